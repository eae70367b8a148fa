"""Serving: recommendations from a saved model, for stored users and for given histories."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from seqrec.contracts import Answer, Ask, Mask, WeightsName
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel, NextItemModelConfig
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.sequences import Sequences, joined
from seqrec.tasks.next_item.model.network import members_of
from seqrec.tasks.next_item.ranking.ranker import ListRules, Queries
from seqrec.tasks.next_item.ranking.topk import top_k
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.state import State

_EVENTS_AT_ONCE = 2**21
# No stored session has a negative hash.
_TYPED_SESSION = -1


class NextItemPredictor:
    """The task's `contracts.Recommender`. It fetches the stored users only if one is asked for."""

    def __init__(self, model: Path, users: Callable[[], Path], name: WeightsName) -> None:
        self._config = NextItemModelConfig.open(model)
        self._model = FittedModel.open(model, name)
        self._ranker = self._model.ranker(self._config.blend, ListRules.of(self._config.data))
        self.items = self._ranker.catalogue.ids
        self._ids: list[str] = self.items.to_list()
        self._rows = {item: row for row, item in enumerate(self._ids)}
        self._fetch_users = users

    @cached_property
    def _state(self) -> State:
        users = UserHistories.open(self._fetch_users(), self._config.data.target_types)
        return State(users, self._model.counts or ItemCounts.empty(self.items))

    @cached_property
    def _embeddings(self) -> torch.Tensor:
        tables = [member.embeddings().detach() for member in members_of(self._model.network)]
        return torch.hstack(tables) if len(tables) > 1 else tables[0]

    def users(self) -> pl.Series:
        return self._state.users()

    def rows(self, items: Sequence[str]) -> Ints:
        return np.array([self._rows.get(item, UNKNOWN) for item in items], np.int64)

    def answer(self, asks: Sequence[Ask]) -> list[Answer]:
        # In spans of bounded size, since one very long history may be asked for many times.
        sizes = [0 if ask.user is None else self._state.length(ask.user) for ask in asks]
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _EVENTS_AT_ONCE)) + 1
        spans = pairwise([0, *cuts.tolist(), len(asks)])
        return [answer for start, end in spans for answer in self._answer(asks[start:end])]

    @torch.inference_mode()
    def _answer(self, asks: Sequence[Ask]) -> list[Answer]:
        as_of = [self._as_of(ask) for ask in asks]
        given = joined(list(map(self._history, asks, as_of)))
        # The state's items begin with the catalogue.
        known = given.where((given.items != UNKNOWN) & (given.items < len(self.items)))
        known = replace(known, vocabulary=self.items)
        by_default = not self._ranker.rules.repeats
        lists = self._ranker.top(
            Queries(known, np.array(as_of)),
            max(ask.k for ask in asks),
            np.array([by_default if ask.new_only is None else ask.new_only for ask in asks]),
            [ask.allowed for ask in asks],
        )
        used = known.lengths.tolist()
        skipped = (given.lengths - known.lengths).tolist()
        return [
            Answer(
                *self._listed(lists.items[index, : ask.k], lists.scores[index]),
                as_of=as_of[index],
                known_user=ask.user is None or self._state.knows(ask.user),
                popular=used[index] == 0,
                unknown_items=skipped[index],
            )
            for index, ask in enumerate(asks)
        ]

    def similar(self, row: int, k: int, allowed: Mask | None) -> tuple[list[str], list[float]]:
        """The items whose embeddings have the highest cosine with this one's, and those cosines."""
        table = self._embeddings
        scores = F.normalize(table[row], dim=0) @ table.mT / table.norm(dim=1).clamp(min=1e-12)
        scores[row] = -np.inf
        if allowed is not None:
            scores[~allowed] = -np.inf
        rows, values = top_k(scores[None], min(k, len(scores)))
        return self._listed(rows[0], values[0])

    def item_vectors(self, rows: Ints) -> NDArray[np.float32]:
        table = self._embeddings.numpy()
        vectors = np.zeros((len(rows), table.shape[1]), np.float32)
        is_embedded = rows < len(table)
        vectors[is_embedded] = table[rows[is_embedded]]
        return vectors

    def _as_of(self, ask: Ask) -> float:
        if ask.as_of is not None:
            return ask.as_of
        newest = self._config.data.newest_event
        # The histories may be newer than the weights.
        return newest if ask.user is None else max(newest, self._state.newest_event)

    def _history(self, ask: Ask, as_of: float) -> Sequences:
        """The user's stored events and then the request's own, as one sequence."""
        if ask.user is None:
            return self._typed(ask.history, as_of, -np.inf)
        stored = self._state.history(ask.user, as_of)
        if not ask.history:
            return stored
        both = joined([stored, self._typed(ask.history, as_of, stored.times.max(initial=-np.inf))])
        return replace(both, offsets=both.offsets[[0, -1]])

    def _typed(self, items: Sequence[str], as_of: float, earliest: float) -> Sequences:
        """A request's own history: a new session of usual events, at the usual pace until now."""
        rows = self.rows(items)
        # Only known items take up time, so that a skipped one changes nothing.
        times = as_of - self._config.usual_gap * np.cumsum(rows[::-1] != UNKNOWN)[::-1]
        levels = self._config.data.attributes
        return Sequences(
            self.items,
            np.array([0, len(rows)]),
            rows,
            np.maximum(times, earliest),
            levels.defaults(len(rows)) if levels else None,
            np.full(len(rows), _TYPED_SESSION, np.int32),
        )

    def _listed(self, rows: Ints, scores: Floats) -> tuple[list[str], list[float]]:
        items = [self._ids[row] for row in rows.tolist() if row != UNKNOWN]
        return items, scores[: len(items)].tolist()


def load(
    model: Path, users: Callable[[], Path], weights: WeightsName = "served"
) -> NextItemPredictor:
    return NextItemPredictor(model, users, weights)
