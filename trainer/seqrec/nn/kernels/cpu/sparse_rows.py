"""Weighted sums of the rows of a sparse matrix, which is how item-to-item models score.

A bag is the `rows` between two of the `offsets`. Both functions give [bags, width].
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqrec.nn.kernels.cpu.library import call

_Ints = NDArray[np.int64]
_Floats = NDArray[np.floating]


class SquareCsr(NamedTuple):
    """A square sparse matrix. Row i's cells are at `starts[i]:starts[i + 1]` of the other two."""

    starts: _Ints
    columns: NDArray[np.int32]
    values: NDArray[np.float32]


def sum_distinct_rows(matrix: SquareCsr, offsets: _Ints, rows: _Ints, weights: _Floats) -> _Floats:
    """Each bag's sum. A row that comes several times counts once, with its last weight."""
    assert len(weights) == len(rows)
    return _sums(matrix, offsets, rows, weights, newest=0)


def sum_last_rows(matrix: SquareCsr, offsets: _Ints, rows: _Ints, weights: _Floats) -> _Floats:
    """The sum of each bag's last rows: one for each of the `weights`, whose first is the last's."""
    assert len(weights)
    return _sums(matrix, offsets, rows, weights, newest=len(weights))


def _sums(matrix: SquareCsr, offsets: _Ints, rows: _Ints, weights: _Floats, newest: int) -> _Floats:
    width = len(matrix.starts) - 1
    assert [each.dtype for each in matrix] == [np.int64, np.int32, np.float32]
    assert len(rows) == offsets[-1]
    sums = np.empty((len(offsets) - 1, width))
    bags = np.ascontiguousarray(offsets, np.int64), len(sums)
    entries = np.ascontiguousarray(rows, np.int64), np.ascontiguousarray(weights, np.float64)
    if not call("sum_sparse_rows", *bags, *entries, newest, *matrix, width, sums):
        raise IndexError(f"Rows have to be from 0 to {width - 1}.")
    return sums
