"""The exact cross-entropy over a whole catalogue or vocabulary. P is the number of targets."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from seqrec.nn.devices import matmul_dtype
from seqrec.nn.functional import at_least_float32, log_sum_exp, pad_rows
from seqrec.nn.heads import DotProduct, Head
from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu import transformer as fused
from seqrec.nn.kernels.cpu.full_softmax import LogSumsOfProducts

_CHUNK_LOGITS = 2**20
_CHUNK_ROWS = 512


def full_softmax(
    head: Head, queries: Tensor, keys: Tensor, targets: Tensor, chunk_logits: int = _CHUNK_LOGITS
) -> Tensor:
    """[P] The cross-entropy of [P, D] queries, whose [P] targets are rows of [C, D] keys.

    Logits are computed a chunk of keys at a time, and again for the gradient, so that no [P, C]
    tensor exists.
    """

    def log_sum(chunk: Tensor) -> Tensor:
        return log_sum_exp(head.logits(queries, chunk))

    positive = at_least_float32(head.paired(queries, keys.index_select(0, targets)))
    is_float32 = matmul_dtype(queries.device, queries.dtype) == torch.float32
    if isinstance(head, DotProduct) and is_float32 and library.handles(queries):
        return LogSumsOfProducts.apply(queries, keys) - positive
    chunks = keys.split(max(1, chunk_logits // len(queries)))
    sums = [checkpoint(log_sum, chunk, use_reentrant=False) for chunk in chunks]
    return torch.stack(sums).logsumexp(0) - positive


def shared_softmax(logits: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[P] The cross-entropy of the targets `logits[rows, columns]`. They may share a row."""
    positive = logits.flatten().index_select(0, rows * logits.shape[1] + columns)
    return log_sum_exp(logits).index_select(0, rows) - at_least_float32(positive)


class CrossEntropySums(NamedTuple):
    """Sums over a batch's targets. Only the first has a gradient."""

    smoothed: Tensor
    plain: Tensor
    correct: Tensor
    """How many targets have the highest logit of their row."""


def smoothed_cross_entropy(
    states: Tensor, table: Tensor, targets: Tensor, smoothing: float
) -> CrossEntropySums:
    """The summed cross-entropy with label smoothing (Szegedy et al. 2016), and without it.

    With p = softmax(states·tableᵀ) for [P, D] states and a [V, D] table, the first is
    Σ (1-ε)·(-log p_y) + ε·mean(-log p). Logits exist only for a chunk of rows at a time.
    """
    needs_grad = torch.is_grad_enabled() and (states.requires_grad or table.requires_grad)
    sums = _SmoothedCrossEntropy.apply(states, table, targets, smoothing, needs_grad)
    return CrossEntropySums(*sums)


class _SmoothedCrossEntropy(torch.autograd.Function):
    """Computes the gradients while a chunk's logits are in the cache. `backward` scales them."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, table: Tensor, targets: Tensor, smoothing: float, needs_grad: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        keys = table.to(matmul_dtype(table.device, table.dtype))
        to_gradients = fused.to_gradients_ if library.handles_typed(keys) else _to_gradients_
        losses = []
        correct = targets.new_zeros(())
        d_states = []
        d_table = torch.zeros_like(table)
        for chunk, ids in zip(states.split(_CHUNK_ROWS), targets.split(_CHUNK_ROWS), strict=True):
            queries = pad_rows(chunk.to(keys.dtype))
            logits = queries @ keys.T
            unpadded = logits[: len(ids)]
            # On a CPU, `amax` is several times as fast as `argmax`.
            correct += (unpadded.gather(1, ids[:, None])[:, 0] == unpadded.amax(1)).sum()
            losses.append(to_gradients(unpadded, ids, smoothing))
            if needs_grad:
                d_states.append((logits @ keys)[: len(ids)])
                d_table += logits.T @ queries
        if needs_grad:
            ctx.gradients = torch.cat(d_states).to(states.dtype), d_table
        smoothed, plain = (column.sum() for column in torch.cat(losses).T)
        ctx.mark_non_differentiable(plain, correct)
        return smoothed, plain, correct

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * d_total for gradient in ctx.gradients), None, None, None


def _to_gradients_(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Overwrite [P, V] logits with their gradients. Returns [P, 2] losses: smoothed, and not."""
    log_p = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    of_target = log_p.gather(1, targets[:, None])
    smoothed = (1 - smoothing) * of_target + smoothing * log_p.mean(1, keepdim=True)
    gradients = log_p.exp_().scatter_(1, targets[:, None], of_target.exp() - (1 - smoothing))
    logits.copy_(gradients.sub_(smoothing / logits.shape[1]))
    return -torch.cat([smoothed, of_target], 1)
