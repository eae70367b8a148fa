"""The two protocols, which turn a held-out period into examples.

Under `window` a user gets one list at the period's start, against all that follows. Under
`next_event` each event gets a list of its own, from everything before it. Leave-one-out is a window
of one event.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from pydantic import BaseModel

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import UNKNOWN, Ints, rows_in
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.sequences import Sequences, is_first, ranges
from seqrec.tasks.next_item.data.splits import HeldOutPeriod
from seqrec.tasks.next_item.ranking.examples import RankingExamples

# A list is made this long before its event: less than a log's millisecond, and more than the
# microsecond to which a time may be rounded on its way to a server.
_JUST_BEFORE = 0.0005
# With repeats, nothing has to be left out of a list, so a replay need not copy a longer history.
_LONGEST_REPLAYED = 2000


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
    held_out = _HeldOutTargets(users, period, info)
    is_retired = np.zeros(len(held_out.items), bool)
    if retired is not None:
        is_retired = rows_in(retired, users.histories.vocabulary)[held_out.items] != UNKNOWN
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
        users=len(np.unique(held_out.user_rows)),
        users_tested=len(np.unique(examples.user_rows)),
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


class _HeldOutTargets:
    """A period's target events, by user and then by time. Each array has an entry for each."""

    def __init__(self, users: UserHistories, period: HeldOutPeriod, info: DataInfo) -> None:
        self._users = users
        self._period = period
        self._info = info
        active = np.flatnonzero(period.inside)
        before = period.before[active]
        inside = period.inside[active]
        histories = users.histories.cut(users.histories.offsets[active], before + inside)
        is_target = histories.is_target()
        events = ranges(histories.offsets[:-1] + before, inside)
        events = events[is_target[events]]
        segment_ids = histories.segment_ids[events]
        # The first event that each target's list may not know of.
        if info.protocol == "next_event":
            unknown_from = _basket_starts(histories)[events]
        else:
            unknown_from = (histories.offsets[:-1] + before)[segment_ids]
        self._histories = histories
        self._events = events
        self._last_known_times = histories.times[unknown_from - 1]
        self.items = histories.items[events]
        self.user_rows = active[segment_ids]
        self.history_lengths = unknown_from - histories.offsets[segment_ids]
        self.is_distinct = is_first(unknown_from * len(histories.vocabulary) + self.items)
        self.is_repeat = _first_targets(histories, is_target)[events] < unknown_from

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
        return RankingExamples(self._users, rows, np.zeros_like(ends), ends, as_of, targets)

    def _one_for_each_event(self, chosen: Ints) -> RankingExamples:
        """In time order."""
        targets = self._histories.of_events(self._events[chosen], np.arange(len(chosen) + 1))
        ends = self.history_lengths[chosen]
        starts = np.zeros_like(ends)
        if self._info.repeats:
            starts = np.maximum(ends - _LONGEST_REPLAYED, 0)
        last_known = np.where(ends > 0, self._last_known_times[chosen], -np.inf)
        as_of = np.maximum(targets.times - _JUST_BEFORE, last_known)
        rows = self.user_rows[chosen]
        examples = RankingExamples(self._users, rows, starts, ends, as_of, targets)
        return examples.select(np.argsort(as_of, kind="stable"))


def _basket_starts(histories: Sequences) -> Ints:
    """For each event, the first event of its basket."""
    opens = histories.opens_basket()
    return np.flatnonzero(opens)[np.cumsum(opens) - 1]


def _first_targets(histories: Sequences, is_target: Mask) -> Ints:
    """For each target event, its user's first target event of the same item."""
    keys = pl.DataFrame({"key": 2 * histories.pairs() + is_target})
    firsts = keys.select(pl.int_range(pl.len()).alias("event"), "key")
    return firsts.select(pl.col("event").first().over("key")).to_series().to_numpy()
