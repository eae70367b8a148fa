"""The two protocols, which turn a held-out period into examples.

Under `window` a user gets one list at the period's start, against all that follows. Under
`next_event` each event gets a list of its own, from everything before it. Leave-one-out is a window
of one event.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from pydantic import BaseModel

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import UNKNOWN, Ints, rows_in
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.partitioned import map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences, is_first, ranges
from seqrec.tasks.next_item.data.splits import HeldOutPeriod
from seqrec.tasks.next_item.ranking.examples import RankingExamples

# A list is made this long before its event: less than a log's millisecond, and more than the
# microsecond to which a time may be rounded on its way to a server.
_JUST_BEFORE = 0.0005
# With repeats, nothing has to be left out of a list, so a replay need not copy a longer history.
_LONGEST_REPLAYED = 2000
_SLOTS_PER_TARGET = 16
# What a partition's examples point into, until the caller gives them the log.
_NO_LOG = UserHistories(
    pl.Series(), Sequences(pl.Series(), np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0))
)


class PeriodCounts(BaseModel):
    """How much of a held-out period became examples, and why the rest did not.

    A target is a distinct item of a user's window or, under `next_event`, of one of their baskets.
    """

    events: int
    target_events: int
    target_events_tested: int
    users: int
    users_tested: int
    held_out_targets: int
    examples: int
    targets: int
    repeats_among_targets: int
    repeats_left_out: int
    retired_left_out: int
    targets_of_new_users_left_out: int
    users_without_history: int
    targets_not_in_vocabulary: int = 0
    items_not_in_vocabulary: int = 0

    @classmethod
    def total(cls, parts: Sequence["PeriodCounts"]) -> "PeriodCounts":
        """Of the counts of different users."""
        return cls(
            **{name: sum(getattr(each, name) for each in parts) for name in cls.model_fields}
        )


@dataclass(frozen=True)
class PeriodExamples:
    """A held-out period under a protocol."""

    examples: RankingExamples
    visitors: RankingExamples
    """Those with no history. They are among the `examples` only under `next_event`."""
    counts: PeriodCounts


def make_examples(
    users: UserHistories, period: HeldOutPeriod, info: DataInfo, retired: pl.Series | None = None
) -> PeriodExamples:
    """The period's examples under `info`'s protocol and its rule on repeats."""
    parts = list(examples_by_partition(users, period, info, retired))
    per_event = info.protocol == "next_event"
    return PeriodExamples(
        RankingExamples.joined([part.examples for part in parts], per_event),
        RankingExamples.joined([part.visitors for part in parts], per_event),
        PeriodCounts.total([part.counts for part in parts]),
    )


def examples_by_partition(
    users: UserHistories, period: HeldOutPeriod, info: DataInfo, retired: pl.Series | None = None
) -> Iterator[PeriodExamples]:
    """`make_examples` for one run of users after another. Each one's examples are by user."""
    histories = users.histories

    def in_log(examples: RankingExamples) -> RankingExamples:
        targets = replace(examples.targets, vocabulary=histories.vocabulary)
        return replace(examples, log=users, targets=targets)

    work = partial(_partition_examples, info, retired_mask(histories.vocabulary, retired))
    for part in map_sequences("examples", work, histories, period, range(len(histories))):
        yield PeriodExamples(in_log(part.examples), in_log(part.visitors), part.counts)


def retired_mask(vocabulary: pl.Series, retired: pl.Series | None) -> Mask:
    """[items] Whether each is retired."""
    if retired is None:
        return np.zeros(len(vocabulary), bool)
    return rows_in(retired, vocabulary) != UNKNOWN


def _partition_examples(
    info: DataInfo, retired: Mask, histories: Sequences, period: HeldOutPeriod, rows: range
) -> PeriodExamples:
    """They have neither their log nor its vocabulary, which the caller has."""
    held_out = _HeldOutTargets(histories, period, info, rows.start)
    is_retired = retired[held_out.items]
    is_allowed = ~is_retired & (info.repeats | ~held_out.is_repeat)
    is_visitor = held_out.history_lengths == 0
    is_tested = is_allowed if info.protocol == "next_event" else is_allowed & ~is_visitor

    def targets_in(mask: Mask) -> int:
        return int(np.count_nonzero(mask & held_out.is_distinct))

    examples = held_out.examples(is_tested)
    counts = PeriodCounts(
        events=int(period.inside.sum()),
        target_events=len(held_out.items),
        target_events_tested=int(is_tested.sum()),
        users=_count_distinct(held_out.user_rows),
        users_tested=_count_distinct(examples.user_rows),
        held_out_targets=int(held_out.is_distinct.sum()),
        examples=len(examples),
        targets=targets_in(is_tested),
        repeats_among_targets=targets_in(is_tested & held_out.is_repeat),
        repeats_left_out=targets_in(~is_allowed & ~is_retired),
        retired_left_out=targets_in(is_retired),
        targets_of_new_users_left_out=targets_in(is_allowed & ~is_tested),
        users_without_history=int(np.count_nonzero((period.before == 0) & (period.inside > 0))),
    )
    return PeriodExamples(examples, held_out.examples(is_allowed & is_visitor), counts)


def _count_distinct(ascending: Ints) -> int:
    return int(np.count_nonzero(np.diff(ascending, prepend=-1)))


class _HeldOutTargets:
    """A period's target events, by user and then by time. Each array has an entry for each."""

    def __init__(
        self, histories: Sequences, period: HeldOutPeriod, info: DataInfo, first_row: int
    ) -> None:
        """`first_row` is the place of the first of these users in the whole log."""
        self._first_row = first_row
        self._period = period
        self._info = info
        active = np.flatnonzero(period.inside)
        before = period.before[active]
        inside = period.inside[active]
        events = ranges(histories.offsets[active] + before, inside)
        is_target = histories.is_target()
        user_rows = np.repeat(active, inside)[is_target[events]]
        events = events[is_target[events]]
        # The first event that each target's list may not know of.
        if info.protocol == "next_event":
            unknown_from = _basket_starts(histories, events)
        else:
            unknown_from = histories.offsets[user_rows] + period.before[user_rows]
        self._histories = histories.without_vocabulary()
        self._events = events
        self._last_known_times = histories.times[unknown_from - 1]
        self.items = histories.items[events]
        self.user_rows = user_rows
        self.history_lengths = unknown_from - histories.offsets[user_rows]
        self.is_distinct = is_first(unknown_from * len(histories.vocabulary) + self.items)
        self.is_repeat = _first_targets(histories, is_target, events) < unknown_from

    def examples(self, mask: Mask) -> RankingExamples:
        chosen = np.flatnonzero(mask & self.is_distinct)
        if self._info.protocol == "next_event":
            examples = self._one_for_each_event(chosen)
        else:
            examples = self._one_for_each_user(chosen)
        # A list that is made at the start of a period cannot know the context of what follows.
        is_ahead = self._info.protocol == "window" and self._info.split == "time"
        if is_ahead or examples.targets.context is None:
            return examples
        return replace(examples, has_context=np.ones(len(examples), bool))

    def _one_for_each_user(self, chosen: Ints) -> RankingExamples:
        firsts = np.flatnonzero(is_first(self.user_rows[chosen]))
        targets = self._histories.of_events(self._events[chosen], np.append(firsts, len(chosen)))
        rows = self.user_rows[chosen[firsts]]
        ends = self._period.before[rows]
        as_of = self._period.as_of[rows]
        return RankingExamples(
            _NO_LOG, self._first_row + rows, np.zeros_like(ends), ends, as_of, targets
        )

    def _one_for_each_event(self, chosen: Ints) -> RankingExamples:
        targets = self._histories.of_events(self._events[chosen], np.arange(len(chosen) + 1))
        ends = self.history_lengths[chosen]
        starts = np.zeros_like(ends)
        if self._info.repeats:
            starts = np.maximum(ends - _LONGEST_REPLAYED, 0)
        last_known = np.where(ends > 0, self._last_known_times[chosen], -np.inf)
        as_of = np.maximum(targets.times - _JUST_BEFORE, last_known)
        rows = self._first_row + self.user_rows[chosen]
        return RankingExamples(_NO_LOG, rows, starts, ends, as_of, targets)


def _basket_starts(histories: Sequences, events: Ints) -> Ints:
    """For each of these events, the first event of its basket."""
    starts = np.flatnonzero(histories.opens_basket())
    return starts[np.searchsorted(starts, events, "right") - 1]


def _first_targets(histories: Sequences, is_target: Mask, events: Ints) -> Ints:
    """For each of these target events, its user's first target event of the same item."""
    pairs = histories.pairs()
    # A table of hashes rules out most other events far sooner than an exact lookup would.
    size = 1 << (_SLOTS_PER_TARGET * len(events)).bit_length()
    hashes = pairs & (size - 1)
    is_wanted = np.zeros(size, bool)
    is_wanted[hashes[events]] = True
    candidates = np.flatnonzero(is_wanted[hashes] & is_target)
    frame = pl.DataFrame({"event": candidates, "pair": pairs[candidates]})
    firsts = frame.select(pl.col("event").first().over("pair")).to_series().to_numpy()
    return firsts[np.searchsorted(candidates, events)]
