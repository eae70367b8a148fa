"""Losses over a catalogue. Each returns a value per target."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from seqrec.nn.heads import Head

# Low enough that its exponential is zero, and finite so that a wholly masked row has no NaN.
_MASKED = -1e9
_CHUNK_LOGITS = 2**20


def sampled_softmax(positive: Tensor, negatives: Tensor, excluded: Tensor) -> Tensor:
    """-log(e^s⁺ / (e^s⁺ + Σ e^s⁻)) over the negatives that are not excluded.

    The logits are [...] and [..., R], already less their log-Q.
    """
    return F.softplus(_LogSumExp.apply(_precise(negatives), excluded) - _precise(positive))


def binary_cross_entropy(positive: Tensor, negatives: Tensor, excluded: Tensor) -> Tensor:
    """½[softplus(-s⁺) + softplus(s⁻)], with the second term averaged over the negatives."""
    against = F.softplus(_precise(negatives)).masked_fill(excluded, 0).mean(-1)
    return (F.softplus(-_precise(positive)) + against) / 2


def full_softmax(
    head: Head, queries: Tensor, keys: Tensor, targets: Tensor, chunk_logits: int = _CHUNK_LOGITS
) -> Tensor:
    """The exact cross-entropy of [P] targets among all keys.

    Logits are made a chunk of keys at a time, and made again for the gradient, so that no
    [P, items] tensor exists.
    """

    def log_sum(chunk: Tensor) -> Tensor:
        return _LogSumExp.apply(_precise(head.logits(queries, chunk)), None)

    chunks = keys.split(max(1, chunk_logits // len(queries)))
    sums = [checkpoint(log_sum, chunk, use_reentrant=False) for chunk in chunks]
    positive = head.paired(queries, keys.index_select(0, targets))
    return torch.stack(sums).logsumexp(0) - _precise(positive)


def shared_softmax(logits: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The cross-entropy of targets at these places of [P, C] logits. A row may have many."""
    own = logits.flatten().index_select(0, rows * logits.shape[1] + columns)
    return _LogSumExp.apply(_precise(logits), None).index_select(0, rows) - _precise(own)


def _precise(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


class _LogSumExp(torch.autograd.Function):
    """`logsumexp` over the last axis with one exponential per element, where torch takes two."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, excluded: Tensor | None) -> Tensor:
        if excluded is not None:
            # Arithmetic on bytes is vectorised, and `masked_fill` is not.
            logits = excluded.view(torch.uint8).to(logits.dtype).mul_(_MASKED).add_(logits)
        shares = logits.softmax(-1)
        ctx.save_for_backward(shares)
        return logits.amax(-1) - shares.amax(-1).log()

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        (shares,) = ctx.saved_tensors
        return shares * d_out[..., None], None
