"""Nearest neighbours by content: items whose vectors are like those of a user's latest items."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from seqrec.tasks.common.arrays import UNKNOWN, Ints, Matrix, rows_in, stable_hashes
from seqrec.tasks.next_item.data.item_table import ItemTable
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.index import ItemIndex
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.scores import Scores, summed

# An event, or a basket, counts this much less than the one after it.
_DECAY = 0.8
_HISTORY_STEPS = 20
# In a larger catalogue an index finds each query's nearest items, and all others score 0.
_MOST_EXACT_ITEMS = 50_000
_NEIGHBOURS = 200
_SAMPLE_USERS = 1000


@dataclass(frozen=True)
class ContentKnn:
    """Scores an item by the cosine of its vector with the recency-weighted sum of a history's.

    The vectors are the item table's, from text or ready-made, so an item needs no event. The first
    `items` rows are the catalogue's. Any others are of items that a refit adds.
    """

    vectors: Matrix  # [rows, width] of length 1, or 0 for an item without one
    id_hashes: NDArray[np.uint64]  # [rows]
    items: int
    baskets: bool
    stored_index: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))

    @classmethod
    def fit(cls, table: ItemTable, events: Sequences, later_ids: pl.Series, baskets: bool) -> Self:
        """For a table with vectors. `later_ids` is the catalogue that it may be refitted for."""
        assert table.features is not None
        ids = pl.concat([events.vocabulary, later_ids]).unique(maintain_order=True)
        vectors = _rows_or_zeros(table.features.content_vectors(), rows_in(table.ids, ids))
        return cls(vectors, stable_hashes(ids), len(events.vocabulary), baskets)._indexed(events)

    def refitted(self, events: Sequences) -> Self:
        hashes = stable_hashes(events.vocabulary)
        rows = rows_in(pl.Series(self.id_hashes), pl.Series(hashes))
        vectors = _rows_or_zeros(self.vectors, rows)
        return type(self)(vectors, hashes, len(hashes), self.baskets)._indexed(events)

    def __call__(self, queries: Queries) -> Scores:
        profiles = self._profiles(queries.histories)
        if not len(self.stored_index):
            return profiles @ self.keys.T
        searched = np.flatnonzero(profiles.any(1))
        rows, cosines = self._index.search(profiles[searched], _NEIGHBOURS)
        is_near = cosines > 0
        pairs = rows + self.items * searched[:, None]
        return summed(len(queries), self.items, pairs[is_near], cosines[is_near])

    @property
    def keys(self) -> Tensor:
        """[items, width] The catalogue's vectors."""
        return torch.from_numpy(self.vectors[: self.items])

    @cached_property
    def _index(self) -> ItemIndex:
        return ItemIndex.from_bytes(self.stored_index.tobytes(), self.keys, "of content_knn")

    def _indexed(self, events: Sequences) -> Self:
        if self.items <= _MOST_EXACT_ITEMS:
            return self
        rng = np.random.default_rng(0)
        users = rng.permutation(np.flatnonzero(events.lengths))[:_SAMPLE_USERS]
        sample = self._profiles(events.select(users))
        events.release()
        if len(users) < _SAMPLE_USERS:
            # An item's own vector is the query of a history that has only that item.
            items = rng.integers(self.items, size=_SAMPLE_USERS - len(users))
            sample = torch.cat([sample, self.keys[items]])
        sample = sample[sample.any(1)]
        if not len(sample):
            return self
        stored = ItemIndex.build(self.keys, sample).to_bytes()
        return replace(self, stored_index=np.frombuffer(stored, np.uint8))

    def _profiles(self, histories: Sequences) -> Tensor:
        """[histories, width] Of length 1, or 0 if none of the recent items has a vector."""
        steps = histories.ages
        if self.baskets:
            numbers = np.cumsum(histories.opens_basket())
            steps = numbers[histories.offsets[1:][histories.segment_ids] - 1] - numbers
        is_recent = steps < _HISTORY_STEPS
        recent = histories.where(is_recent)
        sums = F.embedding_bag(
            torch.tensor(recent.items),
            self.keys,
            torch.tensor(recent.offsets[:-1]),
            mode="sum",
            per_sample_weights=torch.from_numpy(_DECAY ** steps[is_recent]).float(),
        )
        return F.normalize(sums)


def _rows_or_zeros(vectors: Matrix, rows: Ints) -> Matrix:
    chosen = vectors[rows]
    chosen[rows == UNKNOWN] = 0
    return chosen
