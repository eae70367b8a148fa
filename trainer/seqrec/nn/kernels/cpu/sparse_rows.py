"""Weighted sums of the rows of a sparse matrix, which is how item-to-item models score."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqrec.nn.kernels.cpu.library import call


class SquareCsr(NamedTuple):
    """A square sparse matrix. Row i's cells are at `starts[i]:starts[i + 1]` of the other two."""

    starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: NDArray[np.float32]


def sum_rows(
    matrix: SquareCsr,
    offsets: NDArray[np.int64],
    rows: NDArray[np.int64],
    weights: NDArray[np.float64],
) -> NDArray[np.float64]:
    """[bags, width] Each bag's weighted sum of the matrix's `rows`, which `offsets` divide."""
    width = len(matrix.starts) - 1
    assert [each.dtype for each in matrix] == [np.int64, np.int32, np.float32]
    assert len(rows) == len(weights) == offsets[-1]
    if len(rows) and not 0 <= rows.min() <= rows.max() < width:
        raise IndexError(f"Rows have to be from 0 to {width - 1}.")
    sums = np.empty((len(offsets) - 1, width))
    bags = np.ascontiguousarray(offsets, np.int64), len(sums)
    entries = np.ascontiguousarray(rows, np.int64), np.ascontiguousarray(weights, np.float64)
    call("sum_sparse_rows", *bags, *entries, *matrix, width, sums)
    return sums
