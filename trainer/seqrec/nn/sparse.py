"""Sparse products whose backward passes are row-wise products too.

Torch's own backward passes convert between layouts at every call, and take several times as long.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Csr:
    """Row i has the entries `offsets[i]:offsets[i + 1]` of `columns` and `values`."""

    offsets: Tensor
    columns: Tensor
    values: Tensor
    width: int

    @cached_property
    def by_column(self) -> Tensor:
        """The entries in the order of the transpose."""
        return self.columns.int().sort(stable=True).indices

    @cached_property
    def transposed(self) -> "Csr":
        rows = torch.repeat_interleave(self.offsets.diff(), output_size=len(self.columns))
        return Csr(
            _offsets(self.columns.bincount(minlength=self.width)),
            rows.index_select(0, self.by_column),
            self.values.index_select(0, self.by_column),
            len(self.offsets) - 1,
        )

    def keeping(self, columns: Tensor) -> "Csr":
        """The columns that a mask marks. A transpose that is known is cut too, not sorted again."""
        entries = columns.index_select(0, self.columns).nonzero()[:, 0]
        kept = Csr(
            torch.searchsorted(entries, self.offsets),
            (columns.cumsum(0) - 1).index_select(0, self.columns.index_select(0, entries)),
            self.values.index_select(0, entries),
            int(columns.sum()),
        )
        if "transposed" in vars(self):
            vars(kept)["transposed"] = self.transposed._rows(columns)
        return kept

    def times(self, dense: Tensor) -> Tensor:
        values = self.values.to(dense.dtype)
        if dense.is_cpu and dense.dtype == torch.float32:
            # The same product, by a kernel that is twice as fast.
            return F.embedding_bag(
                self.columns,
                dense.contiguous(),
                self.offsets,
                mode="sum",
                per_sample_weights=values,
                include_last_offset=True,
            )
        return self.tensor(dense.dtype) @ dense

    def tensor(self, dtype: torch.dtype) -> Tensor:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
            size = (len(self.offsets) - 1, self.width)
            return torch.sparse_csr_tensor(self.offsets, self.columns, self.values.to(dtype), size)

    def _rows(self, rows: Tensor) -> "Csr":
        lengths = self.offsets.diff()[rows]
        offsets = _offsets(lengths)
        entries = torch.repeat_interleave(self.offsets[:-1][rows] - offsets[:-1], lengths)
        entries += torch.arange(len(entries), device=entries.device)
        columns, values = (each.index_select(0, entries) for each in (self.columns, self.values))
        return Csr(offsets, columns, values, self.width)


def product(matrix: Csr, dense: Tensor) -> Tensor:
    """matrix @ dense."""
    with torch.autocast(dense.device.type, enabled=False):
        return _Product.apply(matrix, _at_least_float32(dense))


def sampled_product(pattern: Csr, left: Tensor, right: Tensor) -> Tensor:
    """left[i] · right[j] for each entry (i, j), with no temporary of [entries, width]."""
    with torch.autocast(left.device.type, enabled=False):
        return _SampledProduct.apply(pattern, _at_least_float32(left), _at_least_float32(right))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Csr, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.times(dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix.transposed.times(gradient)


class _SampledProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Csr, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        sampled = torch.sparse.sampled_addmm(pattern.tensor(left.dtype), left, right.mT, beta=0)
        return sampled.values()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        pattern, (left, right) = ctx.pattern, ctx.saved_tensors
        by_row = replace(pattern, values=gradient.contiguous())
        by_column = replace(pattern.transposed, values=gradient.index_select(0, pattern.by_column))
        return None, by_row.times(right), by_column.times(left)


def _offsets(lengths: Tensor) -> Tensor:
    return F.pad(lengths.cumsum(0), (1, 0))


def _at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
