"""Scoring heads, which turn a user's state and an item's embedding into a logit."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.elements import UnitRows

NORM_EPS = 1e-6
# Bounds a mixture's memory: each pair of a query and a key has several numbers per component.
_PAIRS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Scaling:
    """How a head normalises states and item embeddings, and the temperature of its logits."""

    output_norm: Literal["l2", "layer"]
    normalize_items: bool
    temperature: float
    item_eps: float = NORM_EPS


class Head(nn.Module, ABC):
    """A similarity of queries (users) and keys (items), for losses, evaluation and prediction."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling

    def queries(self, states: Tensor, offset: Tensor | None = None) -> Tensor:
        """[..., D] states, normalised and divided by the temperature, plus any `offset`."""
        # The temperature is applied here, where there are fewer numbers than in the logits.
        if self.scaling.output_norm == "l2":
            scaled = states * (inverse_length(states) / self.scaling.temperature)
        else:
            scaled = F.layer_norm(states, states.shape[-1:], eps=NORM_EPS)
            scaled = scaled / self.scaling.temperature
        return scaled if offset is None else scaled + offset

    def keys(self, embeddings: Tensor) -> Tensor:
        """[..., D] item embeddings, as `logits` and `paired` take them."""
        if not self.scaling.normalize_items:
            return embeddings
        if embeddings.dtype == torch.float32 and library.handles(embeddings):
            return UnitRows.apply(embeddings, self.scaling.item_eps)
        return embeddings * inverse_length(embeddings, self.scaling.item_eps)

    @abstractmethod
    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Every query against every key: [..., P, D] and [..., C, D] to [..., P, C]."""

    @abstractmethod
    def paired(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Each query against its own key: [..., D] and [..., D] to [...]."""


class DotProduct(Head):
    """The head whose logit is the dot product of a query and a key."""

    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        return queries @ keys.mT

    def paired(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries * keys).sum(-1)


def inverse_length(x: Tensor, eps: float = NORM_EPS) -> Tensor:
    """[..., 1] 1 / ‖x‖ along the last axis."""
    return (x * x).sum(-1, keepdim=True).clamp(min=eps**2).rsqrt()


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class _Tower(nn.Module):
    """Maps a user or an item to a few unit vectors, and to its factor of the gate."""

    def __init__(self, inputs: int, vectors: int, width: int, components: int) -> None:
        super().__init__()
        self.width = width
        self.vectors = _mlp(inputs, 2 * inputs, vectors * width)
        self.gate = _mlp(inputs, inputs, components)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        vectors = self.vectors(x).to(x.dtype).unflatten(-1, (-1, self.width))
        return (vectors * inverse_length(vectors)).flatten(-2), self.gate(x).to(x.dtype)


class MixtureOfLogits(Head):
    """The mixture-of-logits head (Zhai et al. 2023): a gated sum of several cosines.

    The logit is π·l / τ, where l holds the cosine of each user vector with each item vector, and
    π = softmax(SiLU(f(user) ⊙ g(item) + h(l))). A query or a key is its unit vectors, concatenated,
    followed by its factor of the gate.
    """

    def __init__(self, scaling: Scaling, inputs: int, queries: int, keys: int, width: int) -> None:
        super().__init__(scaling)
        self.width = width
        self.components = queries * keys
        self.user = _Tower(inputs, queries, width, self.components)
        self.item = _Tower(inputs, keys, width, self.components)
        self.cross = _mlp(self.components, self.components, self.components)
        # The MLPs are initialised for inputs whose entries are about 1.
        self.user_scale = math.sqrt(inputs) if scaling.output_norm == "l2" else 1.0
        self.item_scale = math.sqrt(inputs)

    def queries(self, states: Tensor, offset: Tensor | None = None) -> Tensor:
        scale = self.scaling.temperature * self.user_scale
        return torch.cat(self.user(super().queries(states, offset) * scale), -1)

    def keys(self, embeddings: Tensor) -> Tensor:
        return torch.cat(self.item(super().keys(embeddings) * self.item_scale), -1)

    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        slices = keys.split(max(1, _PAIRS_AT_ONCE // max(1, queries.shape[:-1].numel())), -2)
        if len(slices) > 1 and torch.is_grad_enabled():
            parts = [checkpoint(self._mix, queries, s, use_reentrant=False) for s in slices]
        else:
            parts = [self._mix(queries, each) for each in slices]
        return torch.cat(parts, -1)

    def paired(self, queries: Tensor, keys: Tensor) -> Tensor:
        return self._mix(queries[..., None, :], keys[..., None, :])[..., 0, 0]

    def _mix(self, queries: Tensor, keys: Tensor) -> Tensor:
        users, f = self._unpack(queries)
        items, g = self._unpack(keys)
        # Components lie before the keys, since a softmax over a short last axis is slow.
        cosines = torch.einsum("...pad,...cbd->...pabc", users, items).flatten(-3, -2).to(f.dtype)
        first, _, second = self.cross
        assert isinstance(first, nn.Linear) and isinstance(second, nn.Linear)
        hidden = F.silu(first.weight @ cosines + first.bias[:, None])
        gates = f[..., None] * g.mT[..., None, :, :] + second.weight @ hidden + second.bias[:, None]
        return (F.silu(gates).softmax(-2) * cosines).sum(-2) / self.scaling.temperature

    def _unpack(self, x: Tensor) -> tuple[Tensor, Tensor]:
        vectors = x[..., : -self.components].unflatten(-1, (-1, self.width))
        return vectors, x[..., -self.components :]
