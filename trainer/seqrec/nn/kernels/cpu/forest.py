"""Boosted regression trees, read from LightGBM's text and evaluated many rows at a time."""

import numpy as np
from numpy.typing import NDArray

from seqrec.nn.kernels.cpu.library import call

_SPLIT = np.dtype(
    [
        ("feature", np.int32),
        ("threshold", np.float32),
        ("missing_goes_left", np.int32),
        ("left", np.int32),
        ("right", np.int32),
    ]
)
# The bits of LightGBM's `decision_type`. Its others are for categories, and for zero as missing.
_DEFAULT_LEFT = 2
_HAS_MISSING = 8


class Forest:
    """The trees of a LightGBM model of numerical features, in the form that the kernel reads.

    Every row reaches the leaves that LightGBM gives it. Their values are added in float32.
    """

    def __init__(self, text: str, features: int) -> None:
        blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
        trees = [_tree(block, features) for block in blocks]
        sizes = [len(splits) for splits, _ in trees]
        self._features = features
        self._most_splits = max(sizes)
        self._starts = np.cumsum([0, *sizes], dtype=np.int64)
        self._splits = np.concatenate([splits for splits, _ in trees])
        self._leaves = np.concatenate([leaves for _, leaves in trees])

    def scores(self, columns: NDArray[np.float32]) -> NDArray[np.float32]:
        """[rows] from [features, rows]"""
        features, rows = columns.shape
        assert features == self._features and columns.dtype == np.float32
        out = np.empty(rows, np.float32)
        trees = self._splits, self._leaves, self._starts, len(self._starts) - 1, self._most_splits
        call("forest_scores", *trees, columns, features, rows, out)
        return out


def _tree(text: str, features: int) -> tuple[NDArray[np.void], NDArray[np.float32]]:
    """A tree's splits, and the values of its leaves."""
    fields = dict(line.split("=") for line in text.splitlines() if "=" in line)

    def numbers(name: str) -> NDArray[np.float64]:
        return np.array(fields[name].split(), np.float64)

    leaves = numbers("leaf_value").astype(np.float32)
    if len(leaves) == 1:
        # A split that leads to the one leaf either way.
        return np.array([(0, 0, 0, ~0, ~0)], _SPLIT), leaves.repeat(2)
    kinds = numbers("decision_type").astype(int)
    thresholds = numbers("threshold")
    splits = np.empty(len(leaves) - 1, _SPLIT)
    splits["feature"] = numbers("split_feature")
    splits["threshold"] = _rounded_down(thresholds)
    # Where training had no missing value, LightGBM takes one for zero.
    splits["missing_goes_left"] = np.where(
        kinds & _HAS_MISSING, kinds & _DEFAULT_LEFT, thresholds >= 0
    )
    splits["left"] = numbers("left_child")
    splits["right"] = numbers("right_child")
    # The kernel checks no bounds.
    children = np.stack([splits["left"], splits["right"]])
    is_sound = (-len(leaves) <= children) & (children < len(splits))
    is_sound &= (splits["feature"] >= 0) & (splits["feature"] < features)
    is_sound &= kinds & ~(_DEFAULT_LEFT | _HAS_MISSING) == 0
    if not is_sound.all():
        raise ValueError("The trees are damaged, or have splits that are not numerical.")
    return splits, leaves


def _rounded_down(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """The largest float32 that is no larger, which divides all float32 as the value itself does."""
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
    return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)
