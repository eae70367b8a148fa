"""Heads turn a user's state and an item's embedding into a logit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

NORM_EPS = 1e-6


@dataclass(frozen=True)
class Scaling:
    output_norm: Literal["l2", "layer"]
    normalize_items: bool
    temperature: float
    item_eps: float = NORM_EPS


class Head(nn.Module, ABC):
    """The one source of logits for losses, evaluation and prediction."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling

    def queries(self, states: Tensor, lean: Tensor | None = None) -> Tensor:
        """`lean` is added to the normed state, once that is over the temperature."""
        # The temperature is applied here, where there are fewer numbers than in the logits.
        if self.scaling.output_norm == "l2":
            scaled = states * (inverse_length(states) / self.scaling.temperature)
        else:
            scaled = F.layer_norm(states, states.shape[-1:], eps=NORM_EPS)
            scaled = scaled / self.scaling.temperature
        return scaled if lean is None else scaled + lean

    def keys(self, embeddings: Tensor) -> Tensor:
        if not self.scaling.normalize_items:
            return embeddings
        return embeddings * inverse_length(embeddings, self.scaling.item_eps)

    @abstractmethod
    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Every query against every key: [..., P, D] and [..., C, D] to [..., P, C]."""

    @abstractmethod
    def paired(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Each query against its own key: [..., D] and [..., D] to [...]."""


class DotProduct(Head):
    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        return queries @ keys.mT

    def paired(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries * keys).sum(-1)


def inverse_length(x: Tensor, eps: float = NORM_EPS) -> Tensor:
    return (x * x).sum(-1, keepdim=True).clamp(min=eps**2).rsqrt()
