"""The time split and leave-one-out. In each history training comes first and test last."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqrec.settings import duration_seconds
from seqrec.tasks.common.arrays import Floats, Ints, in_blocks
from seqrec.tasks.common.order_statistics import OrderStatistics
from seqrec.tasks.next_item.data.partitioned import transform_sequences
from seqrec.tasks.next_item.data.sequences import Sequences

SplitKind = Literal["time", "leave_one_out"]
EvaluationProtocol = Literal["window", "next_event"]


@dataclass(frozen=True)
class HeldOutPeriod:
    """The validation or test events of each user. Each array is [users]."""

    before: Ints
    """The number of the user's events before the period."""
    inside: Ints
    """The number in it."""
    as_of: Floats
    """The time at which the user's list is made."""

    def __getitem__(self, users: slice) -> "HeldOutPeriod":
        return HeldOutPeriod(self.before[users], self.inside[users], self.as_of[users])

    def earlier_events(self, histories: Sequences) -> Sequences:
        """Each user's events before the period."""
        return transform_sequences("split", Sequences.first, histories, self.before)

    def events(self, histories: Sequences) -> Sequences:
        """Each user's events in the period."""
        return transform_sequences("split", _events_inside, histories, self)


def _events_inside(histories: Sequences, period: HeldOutPeriod) -> Sequences:
    return histories.cut(histories.offsets[:-1] + period.before, period.inside)


def split_log(
    histories: Sequences, kind: SplitKind, holdout: float | str
) -> tuple[HeldOutPeriod, HeldOutPeriod]:
    """The validation period and the test period."""
    if kind == "time":
        return time_split(histories, holdout)
    return leave_one_out_split(histories)


def leave_one_out_split(histories: Sequences) -> tuple[HeldOutPeriod, HeldOutPeriod]:
    """Holds out each user's last two targets. One with no event before those is only trained on."""
    valid, test = (
        HeldOutPeriod(
            histories.lengths, np.zeros(len(histories), np.int64), np.zeros(len(histories))
        )
        for _ in range(2)
    )
    for span in histories.block_spans():
        block = histories.span(span)
        targets = np.flatnonzero(block.is_target())
        ends = np.searchsorted(targets, block.offsets[1:])
        # Padded, so that a user with too few targets finds one that lies before their own events.
        targets = np.append([-1, -1], targets)
        held = targets[ends] > block.offsets[:-1]
        for period, events in ((valid, targets[ends[held]]), (test, targets[ends[held] + 1])):
            period.before[span][held] = events - block.offsets[:-1][held]
            period.inside[span] = held
            period.as_of[span][held] = block.times[events]
    return valid, test


def time_split(histories: Sequences, holdout: float | str) -> tuple[HeldOutPeriod, HeldOutPeriod]:
    """Holds out the log's newest two periods. Events with equal times are never parted."""
    times = ordered_times(histories)
    test_cutoff = cutoff_before(times, times.largest, holdout)
    valid_cutoff = cutoff_before(times, test_cutoff, holdout)
    return (
        period_between(histories, valid_cutoff, test_cutoff),
        period_between(histories, test_cutoff, np.inf),
    )


def period_between(histories: Sequences, start: float, end: float) -> HeldOutPeriod:
    """The period of the events after `start`, up to and including `end`."""
    before = histories.lengths
    inside = np.empty_like(before)
    for span in histories.block_spans():
        block = histories.span(span)
        after_start = _events_after(block, start)
        before[span] -= after_start
        inside[span] = after_start - _events_after(block, end)
    return HeldOutPeriod(before, inside, np.broadcast_to(np.float64(start), len(histories)))


def _events_after(histories: Sequences, time: float) -> Ints:
    return np.diff(np.searchsorted(np.flatnonzero(histories.times > time), histories.offsets))


def ordered_times(histories: Sequences) -> OrderStatistics:
    return OrderStatistics(lambda: in_blocks(histories.times))


def cutoff_before(times: OrderStatistics, end: float, holdout: float | str) -> float:
    """The start of the period that ends at `end`. A share of the events is met or exceeded."""
    if isinstance(holdout, str):
        return end - (duration_seconds(holdout) or 0)
    size = max(1, round(holdout * times.count))
    return times.at(max(0, times.count_until(end) - size)).previous
