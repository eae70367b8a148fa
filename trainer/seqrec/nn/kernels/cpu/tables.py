"""Bindings of the kernels that read and change some rows of a float32 table."""

import math

import torch
from torch import Tensor

from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.library import as_float32, call, check_rows


def handles(table: Tensor) -> bool:
    return table.dtype == torch.float32 and table.is_contiguous() and library.handles(table)


def distinct_rows(rows: Tensor, height: int) -> tuple[Tensor, Tensor]:
    """`rows.unique(return_inverse=True)`, for rows [n] of a table that has `height`."""
    check_rows(rows, height)
    rows = rows.contiguous()
    distinct = torch.empty_like(rows)
    slots = torch.empty_like(rows)
    found = call("distinct_rows", rows, rows.numel(), height, distinct, slots)
    return distinct[:found], slots


def gather_rows(table: Tensor, rows: Tensor, factor: float, onto: Tensor | None) -> Tensor:
    """`factor * table[rows]`, which is added to `onto` in place if that is given."""
    check_rows(rows, table.shape[0])
    count = rows.numel()
    shape = count, *table.shape[1:]
    out = table.new_empty(shape) if onto is None else onto
    assert out.shape == shape and out.dtype == torch.float32
    sizes = count, math.prod(shape[1:])
    call("gather_rows", table, rows.contiguous(), float(factor), *sizes, onto is not None, out)
    return out


def add_rows(table: Tensor, rows: Tensor, values: Tensor, factor: float) -> Tensor:
    """`table[rows] += factor * values`, where rows may repeat."""
    sizes = _checked_sizes(table, rows, values)
    call("add_rows", table, rows.contiguous(), as_float32(values), float(factor), *sizes)
    return table


def rowwise_adagrad(
    table: Tensor,
    squares: Tensor,
    rows: Tensor,
    gradients: Tensor,
    kept: float,
    rate: float,
    eps: float,
) -> None:
    """s += mean(g²); w = kept·w - rate·g / (√s + ε), for distinct rows."""
    sizes = _checked_sizes(table, rows, gradients)
    assert squares.dtype == torch.float32 and squares.shape == table.shape[:1]
    arrays = table, squares, rows.contiguous(), as_float32(gradients)
    call("rowwise_adagrad", *arrays, *sizes, float(kept), float(rate), eps)


def _checked_sizes(table: Tensor, rows: Tensor, values: Tensor) -> tuple[int, int]:
    """The number of rows, and their width."""
    height, *row_shape = table.shape
    check_rows(rows, height)
    assert table.dtype == torch.float32 and values.shape == (rows.numel(), *row_shape)
    return rows.numel(), math.prod(row_shape)
