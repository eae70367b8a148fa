"""Heads turn a user's state and an item's embedding into a logit."""

from typing import Literal, Protocol

from torch import Tensor, nn
from torch.nn import functional as F

NORM_EPS = 1e-6


class Head(Protocol):
    """The one source of logits for losses, evaluation and prediction."""

    def queries(self, states: Tensor) -> Tensor: ...

    def keys(self, embeddings: Tensor) -> Tensor: ...

    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Every query against every key: [..., P, D] and [..., C, D] to [..., P, C]."""

    def paired(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Each query against its own key: [..., D] and [..., D] to [...]."""


class DotProduct(nn.Module):
    def __init__(
        self, output_norm: Literal["l2", "layer"], normalize_items: bool, temperature: float
    ) -> None:
        super().__init__()
        self.output_norm = output_norm
        self.normalize_items = normalize_items
        self.temperature = temperature

    def queries(self, states: Tensor) -> Tensor:
        # The temperature is applied here, where there are fewer numbers than in the logits.
        if self.output_norm == "l2":
            return states * (_inverse_length(states) / self.temperature)
        return F.layer_norm(states, states.shape[-1:], eps=NORM_EPS) / self.temperature

    def keys(self, embeddings: Tensor) -> Tensor:
        return embeddings * _inverse_length(embeddings) if self.normalize_items else embeddings

    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        return queries @ keys.mT

    def paired(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries * keys).sum(-1)


def _inverse_length(x: Tensor) -> Tensor:
    return (x * x).sum(-1, keepdim=True).clamp(min=NORM_EPS**2).rsqrt()
