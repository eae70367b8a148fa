"""Embedding tables with sparse gradients, which hold only the rows that were looked up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from seqrec.nn.kernels.cpu import elements, library

# Added to the root of a row's sum of squares in row-wise Adagrad.
ADAGRAD_EPS = 1e-8


class RowParameter(nn.Parameter):
    """A large table that is trained row by row, through `lookup`. Its `grad` stays None."""

    @cached_property
    def row_gradients(self) -> list[tuple[Tensor, Tensor]]:
        """Each backward pass's rows [n], which may repeat, and gradients [n, ...]."""
        return []

    def select_rows(self, rows: Tensor) -> Tensor:
        """[n, ...] The values of the rows [n], which are on the table's device."""
        return self.index_select(0, rows)


# Takes the rows, the width and the standard deviation of the first values, where 0 draws nothing.
TableFactory = Callable[[int, int, float], nn.Parameter]
_factory: ContextVar[TableFactory | None] = ContextVar("table_factory", default=None)


@contextmanager
def tables_from(factory: TableFactory) -> Iterator[None]:
    """Have `new_table` use this factory, so that a model can be built without its whole tables."""
    token = _factory.set(factory)
    try:
        yield
    finally:
        _factory.reset(token)


def new_table(rows: int, width: int, std: float, sparse: bool) -> nn.Parameter:
    """A table [rows, width] of normal numbers, or of zeros if `std` is 0."""
    if factory := _factory.get():
        return factory(rows, width, std)
    values = torch.randn(rows, width).mul_(std) if std else torch.zeros(rows, width)
    return RowParameter(values) if sparse else nn.Parameter(values)


def lookup(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, on the device of `rows`: the table may be in host memory."""
    return _Lookup.apply(table, rows.flatten()).unflatten(0, rows.shape)


def table_gradient(table: Tensor, rows: Tensor, gradients: Tensor) -> Tensor | None:
    """What a custom `backward` returns for a table: a `RowParameter` collects the rows instead."""
    if isinstance(table, RowParameter):
        table.row_gradients.append((rows, gradients))
        return None
    return add_rows(torch.zeros_like(table), rows, gradients)


def add_rows(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """`table[rows] += values`, added in an order that does not depend on the threads."""
    if table.dtype == torch.float32 and library.handles(table):
        return elements.add_rows(table, rows, values)
    return table.index_add_(0, rows, values)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.table = table
        ctx.rows = rows
        if isinstance(table, RowParameter):
            return table.select_rows(rows.to(table.device)).to(rows.device)
        return table.index_select(0, rows.to(table.device)).to(rows.device)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, None]:
        return table_gradient(ctx.table, ctx.rows, d_out), None
