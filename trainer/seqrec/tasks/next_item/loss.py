"""The loss of a batch."""

from torch import Tensor
from torch.nn import functional as F

from seqrec.contracts import Loss
from seqrec.nn.devices import to_device
from seqrec.nn.losses import binary_cross_entropy, full_softmax, sampled_softmax
from seqrec.tasks.next_item.config import LossSettings
from seqrec.tasks.next_item.negatives import Negatives
from seqrec.tasks.next_item.network import Network
from seqrec.tasks.next_item.windows import Batch

_SAMPLED = {"sampled_softmax": sampled_softmax, "bce": binary_cross_entropy}
# The mean of e^-loss: under a softmax, the target's probability among its negatives.
LIKELIHOOD = "target_likelihood"


def batch_loss(network: Network, batch: Batch, settings: LossSettings) -> Loss:
    weight = float(batch.targets.weights.sum())
    batch = to_device(batch, network.device)
    targets = batch.targets
    queries = network.head.queries(network(batch.events)).index_select(0, targets.positions)
    if batch.negatives is None:
        losses = full_softmax(network.head, queries, network.keys(), targets.items)
    else:
        logits = _sampled_logits(network, queries, targets.items, batch.negatives)
        losses = _SAMPLED[settings.kind](*logits, batch.negatives.excluded).flatten()
    return weighted(losses[: len(queries)], targets.weights, weight)


def weighted(losses: Tensor, weights: Tensor, weight: float) -> Loss:
    likelihood = (losses.detach().neg().exp() * weights).sum()
    return Loss((losses * weights).sum(), weight, {LIKELIHOOD: likelihood})


def _sampled_logits(
    network: Network, queries: Tensor, items: Tensor, negatives: Negatives
) -> tuple[Tensor, Tensor]:
    """The targets' logits, [G, S], and their negatives', [G, S, R], each less its log-Q."""
    groups, size, _ = negatives.excluded.shape
    filler = groups * size - len(items)
    queries = F.pad(queries, (0, 0, 0, filler)).view(groups, size, -1)
    items = F.pad(items, (0, filler)).view(groups, size)
    positive = network.head.paired(queries, network.keys(items))
    negative = network.head.logits(queries, network.keys(negatives.items))
    if negatives.log_q is None:
        return positive, negative
    return positive - negatives.log_q[items], negative - negatives.log_q[negatives.items][:, None]
