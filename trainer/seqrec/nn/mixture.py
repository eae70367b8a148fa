"""The mixture of logits (Zhai et al. 2023)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from seqrec.nn.heads import Head, Scaling, inverse_length

# Each pair of a query and a key has a number for every component, and several such tensors.
_PAIRS_AT_ONCE = 2**16


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class _Side(nn.Module):
    """From a user or an item to a few unit vectors, and its factor of the gate."""

    def __init__(self, inputs: int, vectors: int, width: int, components: int) -> None:
        super().__init__()
        self.width = width
        self.vectors = _mlp(inputs, 2 * inputs, vectors * width)
        self.gate = _mlp(inputs, inputs, components)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        vectors = self.vectors(x).to(x.dtype).unflatten(-1, (-1, self.width))
        return (vectors * inverse_length(vectors)).flatten(-2), self.gate(x).to(x.dtype)


class MixtureOfLogits(Head):
    """π·l, where l is all dot products over τ, and π = softmax(SiLU(f(user) ⊙ g(item) + h(l))).

    A query or a key is its unit vectors, end to end, and then its factor of the gate.
    """

    def __init__(self, scaling: Scaling, inputs: int, queries: int, keys: int, width: int) -> None:
        super().__init__(scaling)
        self.width, self.components = width, queries * keys
        self.user = _Side(inputs, queries, width, self.components)
        self.item = _Side(inputs, keys, width, self.components)
        self.cross = _mlp(self.components, self.components, self.components)
        # The MLPs are initialised for inputs whose entries are about 1.
        self.user_scale = math.sqrt(inputs) if scaling.output_norm == "l2" else 1.0
        self.item_scale = math.sqrt(inputs)

    def queries(self, states: Tensor, lean: Tensor | None = None) -> Tensor:
        scale = self.scaling.temperature * self.user_scale
        return torch.cat(self.user(super().queries(states, lean) * scale), -1)

    def keys(self, embeddings: Tensor) -> Tensor:
        return torch.cat(self.item(super().keys(embeddings) * self.item_scale), -1)

    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        slices = keys.split(max(1, _PAIRS_AT_ONCE // max(1, queries.shape[:-1].numel())), -2)
        if len(slices) > 1 and torch.is_grad_enabled():
            parts = [checkpoint(self._mixed, queries, s, use_reentrant=False) for s in slices]
        else:
            parts = [self._mixed(queries, each) for each in slices]
        return torch.cat(parts, -1)

    def paired(self, queries: Tensor, keys: Tensor) -> Tensor:
        return self._mixed(queries[..., None, :], keys[..., None, :])[..., 0, 0]

    def _mixed(self, queries: Tensor, keys: Tensor) -> Tensor:
        (users, f), (items, g) = self._parts(queries), self._parts(keys)
        # Components lie before the keys, since a softmax over a short last axis is slow.
        cosines = torch.einsum("...pad,...cbd->...pabc", users, items).flatten(-3, -2).to(f.dtype)
        first, _, second = self.cross
        assert isinstance(first, nn.Linear) and isinstance(second, nn.Linear)
        hidden = F.silu(first.weight @ cosines + first.bias[:, None])
        gates = f[..., None] * g.mT[..., None, :, :] + second.weight @ hidden + second.bias[:, None]
        return (F.silu(gates).softmax(-2) * cosines).sum(-2) / self.scaling.temperature

    def _parts(self, x: Tensor) -> tuple[Tensor, Tensor]:
        vectors, gate = x[..., : -self.components], x[..., -self.components :]
        return vectors.unflatten(-1, (-1, self.width)), gate
