"""The sampled softmax over dot products, fused with its lookups and norms."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seqrec.nn.heads import NORM_EPS, DotProduct, Head
from seqrec.nn.kernels.cpu import library, tables
from seqrec.nn.kernels.cpu.library import as_float32, call, check_rows, padded
from seqrec.nn.rows import table_gradient


@dataclass(frozen=True)
class SampledTargets:
    """P targets in G groups of S, and the R negatives that each group shares.

    The state at `positions[p]` should prefer the table's row `targets[p]` to the negatives.
    """

    positions: Tensor  # [P]
    targets: Tensor  # [P]
    weights: Tensor  # [P]
    negatives: Tensor  # [G, R]
    excluded: Tensor  # [G, S, R]
    log_q: Tensor | None  # [P + G·R]


def handles(head: Head, states: Tensor) -> bool:
    is_supported = isinstance(head, DotProduct) and head.scaling.item_eps == NORM_EPS
    return is_supported and library.handles(states)


def sampled_softmax(
    head: Head, states: Tensor, table: Tensor, sampled: SampledTargets
) -> tuple[Tensor, Tensor]:
    """The weighted sum of the losses, and each target's loss [P], which has no gradient."""
    scaling = head.scaling
    if scaling.output_norm == "l2":
        state_norm = True, 1 / scaling.temperature
    else:
        states = head.queries(states)
        state_norm = False, 1.0
    return _SampledSoftmax.apply(states, table, sampled, state_norm, scaling.normalize_items)


class _SampledSoftmax(torch.autograd.Function):
    """Computes the gradients while the logits are in the cache. `backward` scales them."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        table: Tensor,
        sampled: SampledTargets,
        state_norm: tuple[bool, float],
        unit_keys: bool,
    ) -> tuple[Tensor, Tensor]:
        count = len(sampled.targets)
        width = table.shape[1]
        groups, size, drawn = sampled.excluded.shape
        read = torch.cat([sampled.targets, sampled.negatives.flatten()])
        rows, slots = tables.distinct_rows(read, table.shape[0])
        distinct = rows.shape[0]
        weights = as_float32(sampled.weights)
        check_rows(sampled.positions, states.shape[0])
        assert groups * size >= count and sampled.negatives.shape == (groups, drawn)
        assert sampled.log_q is None or sampled.log_q.shape == read.shape
        vector_room = (2 * count + distinct) * (padded(width) + 1)
        scratch = weights.new_empty(vector_room + groups * (drawn + 1) * padded(size))
        losses = weights.new_empty(count)
        ctx.d_states = weights.new_zeros(states.shape)
        ctx.d_keys = weights.new_empty(distinct, width)
        queries = as_float32(states), sampled.positions, *state_norm
        keys = as_float32(table), unit_keys, width, rows, distinct, slots
        draws = weights, count, sampled.excluded, groups, size, drawn, sampled.log_q
        call("sampled_softmax", *queries, *keys, *draws, scratch, losses, ctx.d_states, ctx.d_keys)
        ctx.table = table
        ctx.rows = rows
        ctx.mark_non_differentiable(losses)
        ctx.set_materialize_grads(False)
        return (losses * weights).sum(), losses

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, _: None) -> tuple[Tensor | None, ...]:
        factor = d_total.item()
        d_states = ctx.d_states if factor == 1 else ctx.d_states * factor
        return d_states, table_gradient(ctx.table, ctx.rows, ctx.d_keys, factor), None, None, None
