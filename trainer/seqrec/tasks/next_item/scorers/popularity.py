"""Popularity baselines: the items of the last week, and each user's own favourites."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch

from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.next_item.data.partitioned import map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.scores import GlobalScores, Scores, empty_table, summed

_RECENT_SECONDS = 7 * 86400
_MOST_HELD_EVENTS = 10_000_000
_RECENT_EVENTS = 50
_FEW_EVENTS = 10
# So that an item which the user has had stays above those that they have not, however old.
_LEAST_WEIGHT = 1e-6


class RecentlyPopular:
    """Scores by the targets in the week before `as_of`, or before training's end if earlier.

    It holds the targets for that, and of a very long log an evenly spaced sample.
    """

    def __init__(self, training: Sequences) -> None:
        self._end = training.newest_time()
        self._last_week = LastWeekPopular.refitted(training)
        sample = partial(_spaced_targets, math.ceil(len(training.items) / _MOST_HELD_EVENTS))
        parts = map_sequences("popularity", sample, training, training.offsets[:-1])
        times, items = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(times)
        self._times = times[order]
        self._items = items[order]

    def __call__(self, queries: Queries) -> Scores:
        if queries.as_of.min() >= self._end:
            return self._last_week(queries)
        ends = np.minimum(queries.as_of, self._end)
        spans = np.searchsorted(self._times, np.stack([ends - _RECENT_SECONDS, ends], 1), "right")
        table = empty_table(len(queries), len(self._last_week.counts), torch.float64)
        for row, (start, stop) in zip(table.numpy(), spans, strict=True):
            row[:] = np.bincount(self._items[start:stop], minlength=len(row))
        return table


def _spaced_targets(step: int, events: Sequences, starts: Ints) -> tuple[Floats, Ints]:
    """The times and items of the targets among every `step`th event of the whole log."""
    positions = np.arange(-starts[0] % step, len(events.items), step)
    positions = positions[events.is_target()[positions]]
    return events.times[positions], events.items[positions]


@dataclass(frozen=True)
class LastWeekPopular:
    """`RecentlyPopular` at the end of training, which can be stored without any events."""

    counts: Floats

    @classmethod
    def refitted(cls, events: Sequences) -> Self:
        count = partial(_count_targets_after, events.newest_time() - _RECENT_SECONDS)
        counts = np.zeros(len(events.vocabulary), np.int64)
        repeated = []
        for items, own in map_sequences("popularity", count, events):
            np.add.at(counts, items, own)
            repeated.append(np.stack([items, own])[:, own > _FEW_EVENTS])
        # No one user makes a trend: beyond a few, theirs count only as far as the others' do.
        items, own = np.hstack(repeated)
        excess = (own - np.maximum(_FEW_EVENTS, counts[items] - own)).clip(min=0)
        return cls((counts - np.bincount(items, excess, len(counts))).astype(np.float64))

    @cached_property
    def _scores(self) -> GlobalScores:
        return GlobalScores(torch.from_numpy(self.counts))

    def __call__(self, queries: Queries) -> Scores:
        return self._scores.for_queries(len(queries))


def _count_targets_after(time: float, events: Sequences) -> tuple[Ints, Ints]:
    """For each pair of a user and an item since then, the item and the number of target events."""
    pairs, counts = np.unique(
        events.where((events.times > time) & events.is_target()).pairs(), return_counts=True
    )
    return pairs % len(events.vocabulary), counts


def recency_weights(histories: Sequences, half_life: float) -> Floats:
    """Each event's weight, which is 1 for its user's newest and halves every `half_life` before."""
    if half_life == np.inf:
        return np.ones(len(histories.items))
    newest = histories.times[histories.offsets[1:][histories.segment_ids] - 1]
    return np.maximum(0.5 ** ((newest - histories.times) / half_life), _LEAST_WEIGHT)


@dataclass(frozen=True)
class Favourites:
    """Scores by the user's own baskets that held the item. An infinite half-life is no decay."""

    half_life: float
    timed: bool

    def refitted(self, events: Sequences) -> Self:
        return self

    def __call__(self, queries: Queries) -> Scores:
        histories = queries.histories.once_per_basket() if self.timed else queries.histories
        weights = recency_weights(histories, self.half_life)
        return summed(len(histories), len(histories.vocabulary), histories.pairs(), weights)


class TargetFavourites(Favourites):
    """The same from the user's target events alone: what they bought, not what they clicked."""

    def __call__(self, queries: Queries) -> Scores:
        return super().__call__(Queries(queries.histories.only_targets(), queries.as_of))


@dataclass(frozen=True)
class RecentlySeen:
    """Scores the user's own items by how few events ago they had them. It reads no times."""

    decay: float

    def refitted(self, events: Sequences) -> Self:
        return self

    def __call__(self, queries: Queries) -> Scores:
        recent = queries.histories.last(_RECENT_EVENTS)
        weights = np.float_power(self.decay, recent.ages)
        return summed(len(recent), len(recent.vocabulary), recent.pairs(), weights)
