"""The largest cells of each row of a table, unordered, which is much faster than a top k."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.nn.kernels.cpu import library


def largest_in_rows(table: Tensor, is_open: Tensor, count: int, least: float) -> NDArray[np.int64]:
    """Each row's open cells above `least` that are larger than its next after the first `count`.

    `table` is [rows, width], of float32 or float64. `is_open` is [rows, width or more], and the
    result is sorted indices of its flattened form.
    """
    rows, width = table.shape
    stride = is_open.shape[1]
    assert is_open.shape[0] == rows and stride >= width and is_open.dtype == torch.bool
    count = min(count, width)
    if table.dtype not in (torch.float32, torch.float64) or not library.available():
        return _plain(table, is_open, count, least)
    cells = np.empty(rows * count, np.int64)
    values = table.contiguous(), table.dtype == torch.float64
    sizes = rows, width, stride, count
    library.call("largest_in_rows", *values, is_open, *sizes, float(least), cells)
    return cells[cells >= 0]


def _plain(table: Tensor, is_open: Tensor, count: int, least: float) -> NDArray[np.int64]:
    width = table.shape[1]
    table = table.where(is_open[:, :width] & (table > least), least)
    limits = table.topk(count + 1).values[:, -1:] if count < width else least
    rows, columns = (table > limits).numpy().nonzero()
    return rows * is_open.shape[1] + columns
