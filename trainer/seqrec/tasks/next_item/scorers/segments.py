"""Scorers on what a query's segments like, relative to everyone. They need no history."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, offsets_of
from seqrec.tasks.next_item.data.partitioned import transform_sequences
from seqrec.tasks.next_item.data.segments import CodeRanges, SegmentSource, segmented_columns
from seqrec.tasks.next_item.data.sequences import Sequences, ranges
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.scores import Scores, summed
from seqrec.tasks.next_item.scorers.newest import newest_events

# The newest so many events are read, and a segment keeps so many items.
_MOST_EVENTS = 2**22
_MOST_ITEMS = 1000
_MOST_IN_A_COLUMN = 2**19
# No one user makes a trend: their repeats count up to a limit, and all their events up to those of
# the user at this quantile. An item rises only in a segment where several have had it.
_MOST_REPEATS = 3
_BUSY_QUANTILE = 0.95
_FEWEST_TO_LIFT = 3
_LEAST_WEIGHT = 1e-3
# In events.
_WEAKEST_PRIOR = 1
_STRONGEST_PRIOR = 200


@dataclass(frozen=True)
class SegmentLift:
    """Scores an item by how much more often the query's segments have it than everyone does.

    The score is the sum, over the segments, of the log of that ratio, as in naive Bayes: added to
    an item's log-probability, it gives that in the segments. It is 0 for an item of which nothing
    is known, and for a query in no segment.
    """

    source: ClassVar[SegmentSource]

    lows: Ints
    highs: Ints
    """[segments] With `lows`, the `CodeRanges`."""
    offsets: Ints
    """[segments + 1] Each one's part of `items` and `log_lifts`."""
    items: Ints
    log_lifts: Floats

    @classmethod
    def refitted(cls, events: Sequences) -> Self:
        if events.target_types:
            events = transform_sequences("targets", Sequences.only_targets, events)
        events = newest_events(events, _MOST_EVENTS)
        weights = _recency_weights(events.times)
        users = events.segment_ids
        none = np.empty(0, np.int64)
        parts = [(none, none, none, none, np.empty(0))]
        for each in segmented_columns(events, cls.source):
            own = each.events
            lifts = _log_lifts(_tally(users[own], each.rows, events.items[own], weights[own]))
            segments, items, values = (column.to_numpy() for column in lifts)
            lengths = np.bincount(segments, minlength=len(each.segments.lows))
            parts.append((*each.segments, lengths, items, values))
        lows, highs, lengths, items, values = map(np.concatenate, zip(*parts, strict=True))
        return cls(lows, highs, offsets_of(lengths), items, values)

    def __call__(self, queries: Queries) -> Scores:
        size = len(queries.histories.vocabulary)
        return summed(len(queries), size, *self.terms(queries, size))

    def terms(self, queries: Queries, size: int) -> tuple[Ints, Floats]:
        """Pairs of a query and one of `size` items, each with its log-lift in one segment."""
        rows = self._segments(queries)
        asked, _ = np.nonzero(rows != UNKNOWN)
        rows = rows[rows != UNKNOWN]
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        entries = ranges(self.offsets[rows], lengths)
        return np.repeat(asked, lengths) * size + self.items[entries], self.log_lifts[entries]

    def knows(self, queries: Queries) -> Mask:
        """[queries] Whether each is in any segment."""
        return (self._segments(queries) != UNKNOWN).any(1)

    def _segments(self, queries: Queries) -> Ints:
        codes = self._codes(queries)
        if codes is None:
            return np.empty((len(queries), 0), np.int64)
        return CodeRanges(self.lows, self.highs).rows_of(codes)

    def _codes(self, queries: Queries) -> Ints | None:
        return queries.segments


class UserTableLift(SegmentLift):
    """By the user's row in the user table."""

    source = "user table"


class ContextLift(SegmentLift):
    """By the request's context."""

    source = "context"


class LastContextLift(ContextLift):
    """By the context of the user's newest event, which a request without one still knows."""

    def _codes(self, queries: Queries) -> Ints | None:
        histories = queries.histories
        if histories.context is None:
            return None
        codes = np.full((len(queries), histories.context.shape[1]), UNKNOWN)
        # A request's own history has no context, and must not hide that of the stored one.
        known = histories.where((histories.context != UNKNOWN).any(1))
        has_one = known.lengths > 0
        codes[has_one] = np.asarray(known.context)[known.offsets[1:][has_one] - 1]
        return codes


SEGMENT_SCORERS: dict[str, type[SegmentLift]] = {
    "user_table": UserTableLift,
    "context": ContextLift,
    "last_context": LastContextLift,
}


def fit_segment_scorers(events: Sequences) -> dict[str, SegmentLift]:
    """Those for which these events have a segment, by their stored names."""
    scorers: dict[str, SegmentLift] = {}
    if events.user_codes is not None:
        scorers["user_table"] = UserTableLift.refitted(events)
    if events.context is not None:
        scorers["context"] = ContextLift.refitted(events)
        scorers["last_context"] = LastContextLift(**vars(scorers["context"]))
    return {name: scorer for name, scorer in scorers.items() if len(scorer.lows)}


class _Tally(NamedTuple):
    """One column's counts of events by segment and item."""

    cells: pl.DataFrame
    """The segment, the item, its number of users there and their weighted count."""
    shares: Floats
    """[segments] Each one's share of all events."""
    totals: Floats
    """[items] The counts over all segments."""

    def expected(self, cells: pl.DataFrame) -> Floats:
        """The counts that these cells would have if all segments liked the same."""
        return self.shares[cells["segment"].to_numpy()] * self.totals[cells["item"].to_numpy()]


def _recency_weights(times: Floats) -> Floats:
    """The half-life is the time that the newest quarter of the events took."""
    ages = times.max(initial=-np.inf) - times
    half_life = np.quantile(ages, 0.25) if len(ages) else 0
    if not half_life:
        return np.ones(len(ages))
    return np.maximum(np.exp2(-ages / half_life), _LEAST_WEIGHT)


def _tally(users: Ints, segments: Ints, items: Ints, weights: Floats) -> _Tally:
    """One column's weighted events, added up."""
    order = np.lexsort((users, items, segments))
    opens_cell = (np.diff(segments[order], prepend=-1) | np.diff(items[order], prepend=-1)) != 0
    opens_user = np.flatnonzero(opens_cell | (np.diff(users[order], prepend=-1) != 0))
    # From here on there is one entry for each user of a cell.
    weights = np.minimum(np.add.reduceat(weights[order], opens_user), _MOST_REPEATS)
    users, segments, items = (each[order[opens_user]] for each in (users, segments, items))
    of_users = np.bincount(users, weights)
    weights *= np.minimum(1, np.quantile(of_users[of_users > 0], _BUSY_QUANTILE) / of_users[users])
    shares = np.bincount(segments, weights) / weights.sum()
    # An item's weights are scaled to add up to their effective sample size (Kish 1965).
    weights *= np.bincount(items, weights)[items] / np.bincount(items, weights**2)[items]
    starts = np.flatnonzero(opens_cell[opens_user])
    cells = {
        "segment": segments[starts],
        "item": items[starts],
        "users": np.diff(starts, append=len(users)),
        "count": np.add.reduceat(weights, starts),
    }
    return _Tally(pl.DataFrame(cells), shares, np.bincount(items, weights).astype(float))


def _prior(tally: _Tally) -> float:
    """The gamma prior's strength, by moments: the more the counts look like chance, the greater."""
    counts = tally.cells["count"].to_numpy()
    chi_squared = (counts**2 / tally.expected(tally.cells)).sum() - counts.sum()
    by_chance = np.count_nonzero(tally.totals) * (len(tally.shares) - 1)
    variance = (chi_squared - by_chance) / counts.sum()
    return float(1 / np.clip(variance, 1 / _STRONGEST_PRIOR, 1 / _WEAKEST_PRIOR))


def _log_lifts(tally: _Tally) -> pl.DataFrame:
    """Each segment's most telling items, with their log-lifts.

    A lift is (count + prior) / (expected count + prior), the posterior mean of a gamma-Poisson
    model (DuMouchel 1999).
    """
    most = min(_MOST_ITEMS, _MOST_IN_A_COLUMN // len(tally.shares))
    # That a segment never has a popular item says as much as what it does have.
    popular = pl.DataFrame({"item": np.argsort(-tally.totals, kind="stable")[:most]})
    grid = pl.DataFrame({"segment": np.arange(len(tally.shares))}).join(popular, how="cross")
    cells = tally.cells.join(grid, on=["segment", "item"], how="full", coalesce=True).fill_null(0)
    prior = _prior(tally)
    count = cells["count"].to_numpy()
    expected = tally.expected(cells)
    log_lifts = np.log((count + prior) / (expected + prior))
    cells = cells.with_columns(log_lift=log_lifts, gain=(count - expected) * log_lifts)
    cells = cells.filter((pl.col("log_lift") < 0) | (pl.col("users") >= _FEWEST_TO_LIFT))
    cells = cells.sort("segment", "gain", "item", descending=[False, True, False])
    cells = cells.filter(pl.int_range(pl.len()).over("segment") < most)
    return cells.select("segment", "item", "log_lift")
