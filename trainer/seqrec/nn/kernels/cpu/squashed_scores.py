"""Some cells of tables of scores, each set against its row's root mean square and squashed."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.nn.kernels.cpu import library

_TYPES = (torch.float32, torch.float64)


def squashed_scores(
    tables: Sequence[Tensor], offsets: NDArray[np.int64], columns: NDArray[np.int64], gain: float
) -> NDArray[np.float32]:
    """[tables, N] asinh(gain · cell / RMS of its row), from tables [rows, width] of one shape.

    `offsets` [rows + 1] divide the `columns` [N] among the rows. A column past the width gives 0.
    """
    rows, width = tables[0].shape
    assert all(each.shape == (rows, width) and each.dtype in _TYPES for each in tables)
    tables = [each.contiguous() for each in tables]
    assert offsets.dtype == columns.dtype == np.int64 and columns.min(initial=0) >= 0
    assert len(offsets) == rows + 1 and offsets[-1] == len(columns)
    described = np.array([(each.data_ptr(), each.dtype == torch.float64) for each in tables])
    out = np.empty((len(tables), len(columns)), np.float32)
    library.call("squash_scores", described, len(tables), rows, width, offsets, columns, gain, out)
    return out
