"""Serving: recommendations from a saved model, for stored users and for given histories."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from seqrec.contracts import Answer, Ask, LiveEvent, Mask, WeightsName
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel, NextItemModelConfig
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.sequences import Sequences, joined
from seqrec.tasks.next_item.model.similarity import similarity_vectors
from seqrec.tasks.next_item.rankers.two_stage import VisitorScorer
from seqrec.tasks.next_item.ranking.lists import AllTimeCount, ListMaker, ListRules, Queries
from seqrec.tasks.next_item.ranking.topk import top_k
from seqrec.tasks.next_item.scorers.fading_count import (
    FADING_COUNT,
    FadingCount,
    HalfLives,
    live_count_maker,
)
from seqrec.tasks.next_item.state.counts import HALF_LIVES, ItemCounts
from seqrec.tasks.next_item.state.live_events import is_target
from seqrec.tasks.next_item.state.state import State

_EVENTS_AT_ONCE = 2**21
# No stored session has a negative hash.
_TYPED_SESSION = -1
_MOST_POPULAR = "most_popular"
# For live events, with a model that has chosen none.
_USUAL = HalfLives(frozen="7d", visitors="7d")


class NextItemPredictor:
    """The task's `contracts.LiveRecommender`. It fetches the stored users only when needed."""

    def __init__(self, model: Path, users: Callable[[], Path], name: WeightsName) -> None:
        _keep_freed_memory()
        self._config = NextItemModelConfig.open(model)
        self._model = FittedModel.open(model, name)
        self._rules = ListRules.of(self._config.data)
        self._makers = self._frozen_makers()
        """The model's under None, and each baseline's under its name."""
        self.baselines = tuple(filter(None, self._makers))
        self.items = self._model.catalogue.ids
        self._ids: list[str] = self.items.to_list()
        self._rows = {item: row for row, item in enumerate(self._ids)}
        self._fetch_users = users
        self.context_names = tuple(self._config.data.context.kinds)

    @cached_property
    def _state(self) -> State:
        users = UserHistories.open(self._fetch_users(), self._config.data.target_types)
        return self._state_of(users)

    def _state_of(self, users: UserHistories) -> State:
        counts = self._model.counts or _all_time_counts(self._model)
        return State(users, counts, self._config.data.attributes, self._config.data.context)

    @cached_property
    def _embeddings(self) -> torch.Tensor:
        return similarity_vectors(self._model.network)

    @cached_property
    def _embedding_norms(self) -> torch.Tensor:
        return self._embeddings.norm(dim=1).clamp(min=1e-12)

    def users(self) -> pl.Series:
        return self._state.users()

    def rows(self, items: Sequence[str]) -> Ints:
        return np.array([self._rows.get(item, UNKNOWN) for item in items], np.int64)

    def is_target(self, event_type: str | None) -> bool:
        """Whether the model predicts events of this type."""
        return is_target(event_type, self._config.data.target_types)

    def check_context(self, context: Mapping[str, object]) -> None:
        self._config.data.context.of_request(context, None)

    def data_of(self, users: pl.Series) -> tuple[UserHistories, float]:
        return self._state.stored_of(users), self._state.newest_event

    def with_data(self, data: tuple[UserHistories, float]) -> Self:
        users, newest_event = data
        part = copy.copy(self)
        part._state = self._state_of(users)
        part._state.newest_event = newest_event
        return part

    def live_copy(self) -> Self:
        live = copy.copy(self)
        if self._model.counts is None:
            live._model = replace(self._model, counts=self._state.counts, half_lives=_USUAL)
        retired = self._config.data.retired
        live._state = self._state.live_copy(self._model.until, retired)
        live._ids = list(self._ids)
        live._rows = dict(self._rows)
        live._use_counts(live._state.counts)
        return live

    def advance(self, events: Sequence[LiveEvent]) -> None:
        self._state.advance(events)

    def list_new_items(self) -> None:
        counts = self._state.counts
        if len(counts.items) > len(self.items):
            self._use_counts(counts)

    def _use_counts(self, counts: ItemCounts) -> None:
        new = counts.items[len(self._ids) :].to_list()
        self._rows.update({item: row for row, item in enumerate(new, len(self._ids))})
        self._ids += new
        self._makers = self._live_makers(counts)
        self.items = counts.items

    def _frozen_makers(self) -> dict[str | None, ListMaker]:
        model = self._model
        makers: dict[str | None, ListMaker] = {None: model.list_maker()}
        if model.counts and model.half_lives:
            count = FadingCount(model.counts, model.half_lives.frozen, model.catalogue)
            makers[FADING_COUNT] = ListMaker(model.catalogue, count, self._rules, count)
        most_popular = ListMaker(model.catalogue, AllTimeCount(model.catalogue), self._rules)
        return makers | {_MOST_POPULAR: most_popular}

    def _live_makers(self, counts: ItemCounts) -> dict[str | None, ListMaker]:
        """They read the counts as those change, but list only the items that they have now."""
        model = self._model
        makers = self._makers | {None: model.list_maker(live=counts)}
        if model.half_lives and (trends := model.trends(counts)):
            half_life = model.half_lives.live or model.half_lives.frozen
            count = live_count_maker(trends, model.catalogue, self._rules, half_life)
            makers[FADING_COUNT] = count
        return makers

    def answer(self, asks: Sequence[Ask]) -> list[Answer]:
        # In groups of bounded size, since one very long history may be asked for many times.
        users = [ask.user for ask in asks]
        sizes = self._state.lengths(users) if _any_named(users) else np.zeros(len(asks), np.int64)
        groups = defaultdict(list)
        for index, span in enumerate((sizes.cumsum() // _EVENTS_AT_ONCE).tolist()):
            groups[asks[index].baseline, span].append(index)
        answers: dict[int, Answer] = {}
        for (baseline, _), indices in groups.items():
            made = self._answer([asks[index] for index in indices], self._makers[baseline])
            answers.update(zip(indices, made, strict=True))
        return [answers[index] for index in range(len(asks))]

    @torch.inference_mode()
    def _answer(self, asks: Sequence[Ask], maker: ListMaker) -> list[Answer]:
        as_of = [self._as_of(ask) for ask in asks]
        given = self._histories(asks, as_of)
        # The state's items begin with the list maker's.
        size = len(maker.catalogue)
        is_known = (given.items != UNKNOWN) & (given.items < size)
        known = given if is_known.all() else given.where(is_known)
        known = replace(known, vocabulary=maker.catalogue.ids)
        by_default = not self._rules.repeats
        queries = Queries(known, np.array(as_of), self._segments(asks, as_of))
        lists = maker.top(
            queries,
            max(ask.k for ask in asks),
            np.array([by_default if ask.new_only is None else ask.new_only for ask in asks]),
            [_resized(ask.allowed, size) for ask in asks],
            explain=any(ask.explain for ask in asks),
        )
        explanations = lists.explanations or []
        is_personal = known.lengths > 0
        if isinstance(maker.for_visitors, VisitorScorer):
            is_personal |= maker.for_visitors.is_personal(queries)
        is_popular = (~is_personal).tolist()
        skipped = (given.lengths - known.lengths).tolist()
        return [
            Answer(
                *self._listed(lists.items[index, : ask.k], lists.scores[index]),
                as_of=as_of[index],
                known_user=ask.user is None or bool(ask.live) or self._state.knows(ask.user),
                popular=is_popular[index],
                unknown_items=skipped[index],
                explanations=explanations[index][: ask.k] if ask.explain else None,
            )
            for index, ask in enumerate(asks)
        ]

    def similar(self, row: int, k: int, allowed: Mask | None) -> tuple[list[str], list[float]]:
        """The items whose embeddings have the highest cosine with this one's, and those cosines."""
        table = self._embeddings
        if row >= len(table):
            return [], []  # An item that live events brought has no embedding.
        scores = F.normalize(table[row], dim=0) @ table.mT / self._embedding_norms
        scores[row] = -np.inf
        if (mask := _resized(allowed, len(table))) is not None:
            scores.numpy()[~mask] = -np.inf
        rows, values = top_k(scores[None], min(k, len(scores)))
        return self._listed(rows[0], values[0])

    def item_vectors(self, rows: Ints) -> NDArray[np.float32]:
        table = self._embeddings.numpy()
        vectors = np.zeros((len(rows), table.shape[1]), np.float32)
        is_embedded = rows < len(table)
        vectors[is_embedded] = table[rows[is_embedded]]
        return vectors

    def _segments(self, asks: Sequence[Ask], as_of: Sequence[float]) -> Ints:
        """`Queries.segments`. The hour of an export's last event says nothing of a request's."""
        columns = self._config.data.context
        contexts = [
            columns.of_request(ask.context, ask.as_of if ask.live is None else moment)
            for ask, moment in zip(asks, as_of, strict=True)
        ]
        codes = np.array(contexts, np.int64)
        users = [ask.user for ask in asks]
        return np.hstack([self._state.user_codes(users), codes]) if any(users) else codes

    def _as_of(self, ask: Ask) -> float:
        if ask.as_of is not None:
            return ask.as_of
        newest = self._config.data.newest_event
        if ask.live is not None:
            # A client whose clock is ahead moves the time of its own lists alone.
            anyones = min(self._state.newest_event, time.time())
            return max([newest, anyones, *(event.time for event in ask.live)])
        # The histories may be newer than the weights.
        return newest if ask.user is None else max(newest, self._state.newest_event)

    def _histories(self, asks: Sequence[Ask], as_of: Sequence[float]) -> Sequences:
        """Each request's history. Those that are only stored events are read all at once."""
        stored: list[int] = []
        others: list[int] = []
        for index, ask in enumerate(asks):
            is_stored = ask.user is not None and not ask.live and not ask.history
            (stored if is_stored else others).append(index)
        parts = [self._history(asks[index], as_of[index]) for index in others]
        if not stored:
            return joined(parts)
        users = [asks[index].user for index in stored]
        of_stored = self._state.histories(users, np.array(as_of)[stored])
        if not others:
            return of_stored
        return joined([*parts, of_stored]).select(np.argsort([*others, *stored]))

    def _history(self, ask: Ask, as_of: float) -> Sequences:
        """The user's stored and live events and then the request's own, as one sequence."""
        if ask.user is None and not ask.live:
            return self._typed(ask.history, as_of, -np.inf)
        stored = self._state.history(ask.user, as_of, ask.live or ())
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


def _keep_freed_memory() -> None:
    """Make glibc reuse a batch's tables of scores, and not take new pages for each batch.

    It keeps freed blocks up to the size of the largest that it has unmapped, if under 32 MiB.
    """
    np.empty(31 * 2**20, np.uint8)


def _all_time_counts(model: FittedModel) -> ItemCounts:
    """For a model without fading counts: its training events, as if all were at the newest time.

    So until live events come, visitors get the same list as without them.
    """
    catalogue = model.catalogue
    counts = ItemCounts.empty(catalogue.ids)
    has_events = catalogue.counts > 0
    for name, seconds in HALF_LIVES.items():
        counts.logs[name][has_events] = (
            np.log2(catalogue.counts[has_events]) + model.until / seconds
        )
    return counts


def _any_named(users: Sequence[str | None]) -> bool:
    """Without a user, a request must not make the predictor fetch the stored ones."""
    return any(user is not None for user in users)


def _resized(allowed: Mask | None, size: int) -> Mask | None:
    """A mask for the catalogue's first `size` items. It allows none that came after it was made."""
    if allowed is None or len(allowed) == size:
        return allowed
    return np.pad(allowed[:size], (0, max(0, size - len(allowed))))


def load(
    model: Path, users: Callable[[], Path], weights: WeightsName = "served"
) -> NextItemPredictor:
    return NextItemPredictor(model, users, weights)
