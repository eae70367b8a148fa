"""One query's loss, from its candidates' scores and labels."""

from torch import Tensor
from torch.nn import functional as F


def pointwise(scores: Tensor, grades: Tensor) -> Tensor:
    """A score is the difference of two logits, so this is their cross-entropy."""
    return F.binary_cross_entropy_with_logits(scores, (grades > 0).float())


def listwise(scores: Tensor, grades: Tensor) -> Tensor:
    return F.cross_entropy(scores, grades / grades.sum())


def pairwise(scores: Tensor, grades: Tensor) -> Tensor:
    ordered = grades[:, None] > grades
    return (F.softplus(scores - scores[:, None]) * ordered).sum() / ordered.sum().clamp(min=1)


LOSSES = {loss.__name__: loss for loss in (pointwise, listwise, pairwise)}
