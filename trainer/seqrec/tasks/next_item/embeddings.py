"""The served network's item and user vectors, for a vector database."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
import torch
from torch import Tensor

from seqrec.errors import InputError
from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel, NextItemModelConfig
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.model.network import members_of
from seqrec.tasks.next_item.ranking.lists import CHUNK_QUERIES, ListRules, Queries

_CHUNK_USERS = 2**16


class NetworkEmbeddings:
    """The task's `Embeddings`: the network's keys and queries. An ensemble's lie side by side."""

    def __init__(self, model: Path) -> None:
        self._config = NextItemModelConfig.open(model)
        self._model = FittedModel.open(model, "served")
        self._members = members_of(self._model.network)
        self._is_dot_product = self._config.model.head == "dot_product"
        self._has_bias = self._is_dot_product and self._config.data.baskets

    @property
    def similarity(self) -> Literal["cosine", "dot"]:
        # Among keys of one length, the cosine ranks as the dot product does.
        lengths_differ = self._is_dot_product and not self._config.model.normalize_items
        return "dot" if lengths_differ else "cosine"

    @property
    def notes(self) -> list[str]:
        if not self._is_dot_product:
            return [
                "The vectors find similar items. No dot product gives the network's scores, "
                "because model.head is mixture."
            ]
        score = "The network's logit is the dot product of a user's vector and an item's"
        if self._has_bias:
            score += (
                ", plus the column `bias`, which is the item's trend. For an item that the user "
                "has had, the network adds terms for buying again, which no vector holds"
            )
        rest = (
            "The model's own lists may differ: its ranker weighs other scorers in, and it applies "
            "rules, such as leaving out what a user has had."
        )
        return [f"{score}.", rest]

    @torch.no_grad()
    def items(self) -> pl.DataFrame:
        members = self._members
        tables = [each.keys() if self._is_dot_product else each.embeddings() for each in members]
        rows = _with_vectors(self._model.catalogue.ids.rename("item"), torch.hstack(tables))
        if not self._has_bias:
            return rows
        trends = torch.stack([each.trend @ each.trend_weights for each in members])
        return rows.with_columns(bias=trends.mean(0).numpy())

    def users(self, folder: Path) -> Iterator[pl.DataFrame]:
        """Each user's vector at the time of the newest event, as a list without `as_of` has it."""
        if not self._is_dot_product:
            raise InputError(
                "This model has no user vectors, because model.head is mixture. Export the items' "
                "alone, or train with model.head=dot_product."
            )
        data = self._config.data
        users = UserHistories.open(folder, data.target_types)
        as_of = np.full(len(users.ids), users.histories.times.max(initial=data.newest_event))
        rules = ListRules.of(data)
        known = rules.for_catalogue(Queries(users.histories, as_of), self._model.catalogue)
        queries = rules.for_scoring(known)
        rows = np.flatnonzero(queries.histories.lengths)
        if not len(rows):
            raise InputError("No stored user has an event of an item that this model knows.")
        return (
            _with_vectors(users.ids[chunk].rename("user"), self._encode(queries.select(chunk)))
            for chunk in _split(rows, _CHUNK_USERS)
        )

    def _encode(self, queries: Queries) -> Tensor:
        """[queries, members * D]"""
        scorer = self._model.network_scorer
        batches = _split(np.arange(len(queries)), CHUNK_QUERIES)
        vectors = torch.cat([scorer.encode(queries.select(batch)).vectors for batch in batches])
        # A basket network's vector ends in the weight of the trend, which is `bias` here.
        by_member = vectors.unflatten(1, (len(self._members), -1))
        return by_member[..., : self._config.model.width].flatten(1)


def _split(rows: Ints, size: int) -> list[Ints]:
    return np.split(rows, range(size, len(rows), size))


def _with_vectors(ids: pl.Series, vectors: Tensor) -> pl.DataFrame:
    return pl.DataFrame([ids, pl.Series("vector", vectors.float().numpy())])


def load(model: Path) -> NetworkEmbeddings:
    return NetworkEmbeddings(model)
