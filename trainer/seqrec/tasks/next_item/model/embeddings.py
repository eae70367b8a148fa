"""Embeddings of item features, event attributes and time gaps, which add to an item's own.

All tables start at zero, so that a row which is never trained adds nothing. A table's `names`
identify its rows for a warm start.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrec.nn.hstu_attention import TIME_BUCKETS, time_buckets
from seqrec.nn.rows import ScaledRows, lookup
from seqrec.tasks.next_item.data.event_attributes import ATTRIBUTE_NAMES, AttributeLevels
from seqrec.tasks.next_item.data.item_features import ItemFeatures


class FeatureEmbedding(nn.Module):
    """An item's embedding as the sum of its id's and its features'.

    Items from row `trained` on are cold: they have no training event, and share the learnt row
    `no_id` in place of their ids. In training that row also replaces a random share of the other
    ids, so that the model learns to use features alone (DropoutNet, Volkovs et al. 2017).
    """

    bags: Tensor
    weights: Tensor
    vectors: Tensor

    def __init__(self, features: ItemFeatures, trained: int, width: int, id_dropout: float) -> None:
        super().__init__()
        self.names = features.names
        self._axes = features.axes
        self.trained = trained
        self.id_dropout = id_dropout
        self.table = nn.Parameter(torch.zeros(len(self.names), width))
        self.no_id = nn.Parameter(torch.randn(width) * 0.02)
        # They never change, so no checkpoint holds them.
        for name in ("bags", "weights", "vectors"):
            self.register_buffer(name, torch.from_numpy(getattr(features, name)), persistent=False)

    def forward(self, id_embeddings: Tensor, rows: Tensor) -> Tensor:
        """[..., D] The embeddings of the items `rows` [...], from those of their ids."""
        hidden = rows >= self.trained
        if self.training:
            hidden |= torch.rand(rows.shape, device=rows.device) < self.id_dropout
        if rows.numel() >= len(self.bags):
            summed = lookup(self._summed(slice(None)), rows)
        else:
            summed = self._summed(rows.flatten()).view_as(id_embeddings)
        return torch.where(hidden[..., None], self.no_id, id_embeddings) + summed

    def features(self) -> ItemFeatures:
        bags, weights, vectors = (t.cpu().numpy() for t in (self.bags, self.weights, self.vectors))
        return ItemFeatures(self.names, bags, weights, vectors, self._axes)

    def _summed(self, rows: Tensor | slice) -> Tensor:
        vectors = self.vectors[rows]
        summed = (vectors @ self.table[: vectors.shape[1]]).to(self.table.dtype)
        if not self.bags.shape[1]:
            return summed
        bags = self.bags[rows]
        weights = self.weights[rows]
        return summed + F.embedding_bag(bags, self.table, mode="sum", per_sample_weights=weights)


class AttributeEmbedding(nn.Module):
    """Embeds an event's attributes: a row for each level, and one for a missing or new value."""

    def __init__(self, levels: AttributeLevels, width: int) -> None:
        super().__init__()
        self.names = list[str]()
        self._first_rows = list[int]()
        for name, values in zip(ATTRIBUTE_NAMES, levels.values, strict=True):
            self._first_rows.append(len(self.names))
            # The levels of a number move a little from night to night, and keep their order.
            labels = values if name == "type" else range(len(values))
            self.names += [f"{name} {label}" for label in ("missing", *labels)]
            self.register_buffer(f"{name}s", torch.tensor(values), persistent=False)
        self.register_buffer("usual", torch.from_numpy(levels.defaults(1)), persistent=False)
        self.table = nn.Parameter(torch.zeros(len(self.names), width))

    def forward(self, attributes: Tensor | None) -> Tensor:
        """From [T, 3] to [T, D]. None gives [1, D], for an event with the default attributes."""
        attributes = self.get_buffer("usual") if attributes is None else attributes
        rows = [
            first + self._level(name, cells.contiguous())
            for name, first, cells in zip(
                ATTRIBUTE_NAMES, self._first_rows, attributes.T, strict=True
            )
        ]
        return lookup(self.table, torch.stack(rows)).sum(0)

    def _level(self, name: str, cells: Tensor) -> Tensor:
        values = self.get_buffer(f"{name}s")
        if not len(values):
            return torch.zeros_like(cells, dtype=torch.int64)
        nearest = torch.bucketize(cells.double(), (values[:-1].double() + values[1:]) / 2)
        known = values[nearest] == cells if name == "type" else ~cells.isnan()
        return torch.where(known, nearest + 1, 0)


class GapEmbedding(nn.Module):
    """Embeds the time until the next event and since the last, which show where a session ends."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.until = nn.Parameter(torch.zeros(TIME_BUCKETS, width))
        # The last row is for a window's first event.
        self.since = nn.Parameter(torch.zeros(TIME_BUCKETS + 1, width))

    def terms(self, gaps: Tensor, is_first: Tensor) -> list[ScaledRows]:
        """The rows to add, from the seconds after each event [T] and whether it is the first."""
        # The added second gives equal times a bucket of their own.
        until = time_buckets(gaps.clamp(min=0) + 1)
        since = until.roll(1).masked_fill(is_first, TIME_BUCKETS)
        # Doubled, so that these rows keep up with the items', which are scaled too.
        return [ScaledRows(self.until, until, 2), ScaledRows(self.since, since, 2)]
