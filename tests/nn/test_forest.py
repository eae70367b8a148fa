"""The kernel for boosted trees, against LightGBM's own predictions."""

import lightgbm
import numpy as np
import pytest

from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.forest import Forest

FEATURES = 5


def booster_of(rows, categorical="auto", **settings):
    """Its features have gaps, zeros and few values, and only the first two are ever missing."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(rows, FEATURES)).astype(np.float32)
    table[:, 1] *= rng.random(rows) < 0.5
    table[:, 2] = rng.integers(4, size=rows)
    table[:, :2][rng.random((rows, 2)) < 0.2] = np.nan
    labels = np.sin(3 * np.nan_to_num(table, nan=0.7)).sum(1)
    dataset = lightgbm.Dataset(table, labels, categorical_feature=categorical)
    return lightgbm.train({"verbose": -1, "num_threads": 1} | settings, dataset, 12)


@pytest.mark.parametrize("rows", [0, 1, 129, 9000])
@pytest.mark.parametrize(("trained_on", "leaves"), [(5, 2), (600, 2), (2000, 40)])
def test_the_scores_are_lightgbms_also_at_the_thresholds(trained_on, leaves, rows):
    if not library.available():
        pytest.skip(library.describe())
    booster = booster_of(trained_on, num_leaves=leaves)
    text = booster.model_to_string()
    lines = (line.partition("=")[2] for line in text.splitlines() if line.startswith("threshold="))
    thresholds = np.array(" ".join(lines).split(), float)
    # LightGBM reads anything nearer to zero as zero.
    near = thresholds[(np.abs(thresholds) > 1e-30) & (np.abs(thresholds) < 1e30)].astype(np.float32)
    values = [near, np.nextafter(near, 9), np.nextafter(near, -9), [0, np.nan, -np.inf, 1e30] * 20]
    columns = np.random.default_rng(1).choice(np.concatenate(values), (FEATURES, rows))
    columns = columns.astype(np.float32)
    expected = booster.predict(columns.T) if rows else []
    np.testing.assert_allclose(Forest(text, FEATURES).scores(columns), expected, atol=2e-6)


def test_trees_that_the_kernel_cannot_read_are_refused():
    with pytest.raises(ValueError, match="not numerical"):
        Forest(booster_of(2000, categorical=[2]).model_to_string(), FEATURES)
    with pytest.raises(ValueError, match="damaged"):
        Forest(booster_of(2000).model_to_string(), 2)
