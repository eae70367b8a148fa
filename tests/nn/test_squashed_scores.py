"""The kernel that scales and squashes scores, against NumPy in float64."""

import numpy as np
import pytest
import torch

import kernel_builds
from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.squashed_scores import squashed_scores


@pytest.mark.parametrize("target", kernel_builds.TARGETS)
@pytest.mark.parametrize("width", [5, 203])
def test_it_equals_numpy_for_scores_of_any_size(monkeypatch, target, width):
    loaded = kernel_builds.load(target)
    monkeypatch.setattr(library, "_library", lambda: loaded)
    rng = np.random.default_rng(0)
    table = rng.normal(size=(4, width)) * 10.0 ** rng.integers(-12, 3, size=(4, width))
    table[2] = 0
    sizes = [width + 2, 0, 3, width]
    rows = np.arange(4).repeat(sizes)
    columns = np.concatenate([np.arange(size) for size in sizes])
    scaled = 0.3 * table / np.sqrt((table**2).mean(1, keepdims=True)).clip(min=1e-12)
    expected = np.arcsinh(np.pad(scaled, ((0, 0), (0, 2))))[rows, columns]
    tables = [torch.from_numpy(table), torch.from_numpy(table).float()]
    found = squashed_scores(tables, np.cumsum([0, *sizes]), columns, 0.3)
    np.testing.assert_allclose(found, [expected, expected], rtol=1e-6)
