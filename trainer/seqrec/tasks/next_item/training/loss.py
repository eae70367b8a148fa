"""A batch's loss: the sampled softmax, the full softmax or binary cross-entropy.

This picks the kernel and gathers its inputs. The formulas are in `seqrec.nn`.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrec.contracts import Logits, Loss
from seqrec.nn.cross_entropy import full_softmax, shared_softmax
from seqrec.nn.devices import to_device
from seqrec.nn.heads import DotProduct
from seqrec.nn.kernels.cpu import sampled_softmax as fused
from seqrec.nn.kernels.gpu.checks import Kernel, usable
from seqrec.nn.rows import lookup
from seqrec.nn.sampled_softmax import binary_cross_entropy, sampled_softmax
from seqrec.nn.sharded_rows import ShardedParameter
from seqrec.tasks.next_item.config import LossSettings
from seqrec.tasks.next_item.model.basket_network import BasketNetwork
from seqrec.tasks.next_item.model.network import SequenceNetwork
from seqrec.tasks.next_item.training.basket_dataset import BasketBatch
from seqrec.tasks.next_item.training.dataset import EventBatch
from seqrec.tasks.next_item.training.negatives import Negatives

_SAMPLED = {"sampled_softmax": sampled_softmax, "bce": binary_cross_entropy}
# The mean of e^-loss: under a softmax, the target's probability among its negatives.
LIKELIHOOD = "target_likelihood"


def batch_loss(network: SequenceNetwork, batch: EventBatch, settings: LossSettings) -> Loss:
    """The loss of a batch of events."""
    weight = float(batch.targets.weights.sum())
    batch = to_device(batch, network.device)
    targets = batch.targets
    negatives = batch.negatives
    states = network(batch.events)
    logits = partial(_logits, network, states, batch, settings.kind)
    if negatives and settings.kind == "sampled_softmax" and fused.handles(network.head, states):
        table: Tensor = network.items
        own = targets.items
        others = negatives.items
        if network.features or isinstance(table, ShardedParameter):
            rows, own, others = _gathered(own, others)
            table = network.embeddings(rows)
        sampled = fused.SampledTargets(
            targets.positions, own, targets.weights, others, negatives.excluded, negatives.log_q
        )
        total, losses = fused.sampled_softmax(network.head, states, table, sampled)
        return Loss(total, weight, _statistics(losses, targets.weights), logits)
    queries = lookup(network.head.queries(states), targets.positions)
    if negatives is None:
        losses = _full_softmax_losses(network, queries, targets.items)
    else:
        losses = _sampled_losses(network, queries, targets.items, negatives, settings.kind)
    return _weighted_loss(losses, targets.weights, weight, logits)


def basket_loss(network: BasketNetwork, batch: BasketBatch) -> Loss:
    """The loss of a batch of baskets: a softmax over candidates that stand for the catalogue."""
    weight = float(batch.targets.weights.sum())
    batch = to_device(batch, network.device)
    targets = batch.targets
    keys = network.keys(batch.candidates.items)
    logits = network.logits(batch.inputs, batch.candidates, keys) + batch.log_counts
    losses = shared_softmax(logits, targets.positions, targets.items)
    choices = Logits(logits, targets.items, targets.weights, targets.positions)
    return _weighted_loss(losses, targets.weights, weight, lambda: choices)


def _weighted_loss(
    losses: Tensor, weights: Tensor, weight: float, logits: Callable[[], Logits]
) -> Loss:
    return Loss((losses * weights).sum(), weight, _statistics(losses, weights), logits)


def _logits(network: SequenceNetwork, states: Tensor, batch: EventBatch, kind: str) -> Logits:
    """The logits for distillation, which the fused kernels never hold in memory."""
    targets = batch.targets
    negatives = batch.negatives
    queries = lookup(network.head.queries(states), targets.positions)
    if negatives is None:
        return Logits(
            network.head.logits(queries, network.trained_keys()), targets.items, targets.weights
        )
    positive, negative, excluded = (
        each.flatten(0, 1)[: len(queries)]
        for each in (
            *_sampled_logits(network, queries, targets.items, negatives),
            negatives.excluded,
        )
    )
    first = torch.zeros_like(targets.items)
    if kind == "bce":
        # Each score s is a choice of its own, between s for yes and 0 for no.
        scores = torch.cat([positive, negative[:, 0]])
        weights = torch.cat([targets.weights, targets.weights * ~excluded[:, 0]]) / 2
        return Logits(F.pad(scores[:, None], (0, 1)), torch.cat([first, first + 1]), weights)
    values = torch.column_stack([positive, negative.masked_fill(excluded, -torch.inf)])
    return Logits(values, first, targets.weights)


def _statistics(losses: Tensor, weights: Tensor) -> dict[str, Tensor]:
    return {LIKELIHOOD: (losses.detach().neg().exp() * weights).sum()}


def _has_gpu_kernel(name: Kernel, network: SequenceNetwork, queries: Tensor) -> bool:
    shape = queries.device, queries.dtype, queries.shape[1]
    return isinstance(network.head, DotProduct) and usable(name, *shape)


def _full_softmax_losses(network: SequenceNetwork, queries: Tensor, items: Tensor) -> Tensor:
    if _has_gpu_kernel("full_softmax", network, queries):
        from seqrec.nn.kernels.gpu import losses

        return losses.full_softmax(queries, network.trained_keys(), items)
    return full_softmax(network.head, queries, network.trained_keys(), items)


def _sampled_losses(
    network: SequenceNetwork, queries: Tensor, items: Tensor, negatives: Negatives, kind: str
) -> Tensor:
    if kind == "bce" or not _has_gpu_kernel("sampled_softmax", network, queries):
        logits = _sampled_logits(network, queries, items, negatives)
        return _SAMPLED[kind](*logits, negatives.excluded).flatten()[: len(items)]
    from seqrec.nn.kernels.gpu import losses

    rows, own, others = _gathered(items, negatives.items)
    keys = network.keys(rows)
    return losses.sampled_softmax(queries, keys, own, others, negatives.excluded, negatives.log_q)


def _gathered(targets: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The targets' and negatives' items end to end, and the indices of each among those."""
    rows = torch.cat([targets, negatives.flatten()])
    indices = torch.arange(len(rows), device=rows.device)
    return rows, indices[: len(targets)], indices[len(targets) :].view_as(negatives)


def _sampled_logits(
    network: SequenceNetwork, queries: Tensor, items: Tensor, negatives: Negatives
) -> tuple[Tensor, Tensor]:
    """The targets' logits, [G, S], and their negatives', [G, S, R], each less its log-Q."""
    groups, size, _ = negatives.excluded.shape
    count = len(items)
    padding = groups * size - len(items)
    queries = F.pad(queries, (0, 0, 0, padding)).view(groups, size, -1)
    items = F.pad(items, (0, padding)).view(groups, size)
    positive = network.head.paired(queries, network.keys(items))
    negative = network.head.logits(queries, network.keys(negatives.items))
    if negatives.log_q is None:
        return positive, negative
    own = F.pad(negatives.log_q[:count], (0, padding))
    others = negatives.log_q[count:]
    return positive - own.view(groups, size), negative - others.view(groups, 1, -1)
