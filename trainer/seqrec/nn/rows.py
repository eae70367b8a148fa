"""Embedding tables with sparse gradients, which hold only the rows that were looked up."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqrec.nn.kernels.cpu import library, tables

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
    values = large_zeros((rows, width), like=torch.empty(0))
    if std:
        values.normal_().mul_(std)
    return RowParameter(values) if sparse else nn.Parameter(values)


def large_zeros(shape: Sequence[int], like: Tensor) -> Tensor:
    """`like.new_zeros(shape)`, for rows that are read in no order.

    On a CPU it is NumPy's memory, which unlike torch's asks for huge pages.
    """
    if like.is_cpu and like.dtype == torch.float32:
        return torch.from_numpy(np.zeros(shape, np.float32))
    return like.new_zeros(shape)


class ScaledRows(NamedTuple):
    """The term `factor * table[rows]` of a sum. `rows` is [n]."""

    table: Tensor
    rows: Tensor
    factor: float = 1.0


def lookup(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, on the device of `rows`: the table may be in host memory."""
    return lookup_sum([ScaledRows(table, rows.flatten())]).unflatten(0, rows.shape)


def lookup_sum(terms: Sequence[ScaledRows]) -> Tensor:
    """[n, ...] The sum of several lookups, with no tensor for each."""
    if not torch.is_grad_enabled():
        return _summed(terms)
    return _LookupSum.apply(terms, *(term.table for term in terms))


_in_place: ContextVar[bool] = ContextVar("table_gradients_in_place", default=False)


@contextmanager
def table_gradients_in_place() -> Iterator[None]:
    """Let a backward pass on this thread add rows straight to a table's `grad`, where it has one.

    Autograd would first fill a whole table with zeros for each lookup.
    """
    token = _in_place.set(True)
    try:
        yield
    finally:
        _in_place.reset(token)


def table_gradient(
    table: Tensor, rows: Tensor, gradients: Tensor, factor: float = 1.0
) -> Tensor | None:
    """What a custom `backward` returns for a table whose rows have `factor * gradients`.

    A `RowParameter` collects the rows instead.
    """
    if isinstance(table, RowParameter):
        table.row_gradients.append((rows, gradients if factor == 1 else gradients * factor))
        return None
    if _in_place.get() and table.is_leaf and table.grad is not None:
        add_rows(table.grad, rows, gradients, factor)
        return None
    return add_rows(torch.zeros_like(table), rows, gradients, factor)


def add_rows(table: Tensor, rows: Tensor, values: Tensor, factor: float = 1.0) -> Tensor:
    """`table[rows] += factor * values`, added in an order that does not depend on the threads."""
    if tables.handles(table):
        return tables.add_rows(table, rows, values, factor)
    return table.index_add_(0, rows, values if factor == 1 else values * factor)


def distinct_rows(rows: Tensor, height: int) -> tuple[Tensor, Tensor]:
    """The distinct `rows` [n] of a table of this height, ascending, and each one's index there."""
    if library.handles(rows):
        return tables.distinct_rows(rows, height)
    return rows.unique(return_inverse=True)


class _LookupSum(torch.autograd.Function):
    """Takes the terms' tables once more, so that autograd sees them."""

    @staticmethod
    def forward(ctx: Any, terms: Sequence[ScaledRows], *_: Tensor) -> Tensor:
        ctx.terms = terms
        return _summed(terms)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(
            table_gradient(table, rows, d_out, factor) if table.requires_grad else None
            for table, rows, factor in ctx.terms
        )


def _summed(terms: Sequence[ScaledRows]) -> Tensor:
    total = _add_term(None, *terms[0])
    for term in terms[1:]:
        total = _add_term(total, *term)
    return total


def _add_term(total: Tensor | None, table: Tensor, rows: Tensor, factor: float) -> Tensor:
    # A subclass of `RowParameter` may hold only some of its rows.
    is_whole = type(table) is RowParameter or not isinstance(table, RowParameter)
    if is_whole and rows.is_cpu and tables.handles(table):
        return tables.gather_rows(table, rows, factor, total)
    own = rows.to(table.device)
    if isinstance(table, RowParameter):
        values = table.select_rows(own).to(rows.device)
    else:
        values = table.index_select(0, own).to(rows.device)
    if total is not None:
        return total.add_(values, alpha=factor)
    return values if factor == 1 else values.mul_(factor)
