import numpy as np
import polars as pl
import pytest

from seqrec.contracts import CLUSTER, Goal
from seqrec.stages.evaluation.paired_bootstrap import PairedBootstrap


def mean(rows):
    return {"x": rows["x"].mean()}


@pytest.mark.parametrize("examples", [2_000, 80_000])
def test_an_interval_is_the_textbook_one_for_a_mean(examples):
    values = np.random.default_rng(0).normal(5, 2, examples)
    bootstrap = PairedBootstrap({"a": pl.DataFrame({"x": values})}, mean, Goal("x"), 1000)
    low, high = bootstrap.intervals("a")["x"]
    half = 1.96 * values.std() / examples**0.5
    assert (values.mean() - low, high - values.mean()) == pytest.approx((half, half), rel=0.12)


@pytest.mark.parametrize("higher_is_better, expected", [(True, 0.01), (False, -0.01)])
def test_a_paired_gain_cancels_the_noise_that_both_share(higher_is_better, expected):
    values = np.random.default_rng(0).normal(0, 10, 300)
    rows = {"a": pl.DataFrame({"x": values + 0.01}), "b": pl.DataFrame({"x": values})}
    gain = PairedBootstrap(rows, mean, Goal("x", higher_is_better), 100).gain("a", over="b")
    assert (gain.gain, *gain.interval) == pytest.approx([expected] * 3)


@pytest.mark.parametrize(
    "loss, noise, behind", [(0.1, 0.01, True), (0.01, 0.001, False), (0.1, 10, False)]
)
def test_falling_behind_takes_more_than_the_margin_and_more_than_chance(loss, noise, behind):
    rows = {
        "old": pl.DataFrame({"x": [1.0] * 100}),
        "new": pl.DataFrame({"x": [1 - loss + noise, 1 - loss - noise] * 50}),
    }
    test = PairedBootstrap(rows, mean, Goal("x"), 200)
    assert test.falls_behind("new", "old", margin=0.02, confidence=0.9) == behind


def test_the_noise_between_two_trainings_seldom_falls_behind():
    """The standard error of the gain is 4% of the value, as on a small shop."""
    rng = np.random.default_rng(0)

    def is_held(loss):
        rows = {"old": np.ones(100), "new": rng.normal(1 - loss, 0.4, 100)}
        frames = {name: pl.DataFrame({"x": values}) for name, values in rows.items()}
        return PairedBootstrap(frames, mean, Goal("x"), 50).falls_behind("new", "old", 0.02, 0.9)

    assert sum(is_held(0) for _ in range(200)) < 8
    assert sum(is_held(0.15) for _ in range(20)) >= 17


def test_copies_of_a_users_row_do_not_narrow_the_interval():
    values = np.random.default_rng(0).random(200)

    def width(rows):
        bootstrap = PairedBootstrap(
            {"a": rows}, lambda rows: {"x": rows["x"].mean()}, Goal("x"), resamples=400
        )
        low, high = bootstrap.intervals("a")["x"]
        return high - low

    copies = pl.DataFrame({"x": np.tile(values, 16), CLUSTER: np.tile(np.arange(200), 16)})
    assert width(copies) == pytest.approx(width(pl.DataFrame({"x": values})))
    assert width(copies.drop(CLUSTER)) < width(copies) / 3
