"""Statistics that tell what kind of log this is, and the stored record of what they decided."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.common.order_statistics import OrderStatistics
from seqrec.tasks.next_item.data.context import ContextColumns
from seqrec.tasks.next_item.data.event_attributes import AttributeLevels
from seqrec.tasks.next_item.data.partitioned import map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences, TargetTypes, is_first
from seqrec.tasks.next_item.data.splits import (
    EvaluationProtocol,
    SplitKind,
    cutoff_before,
    ordered_times,
)

MANY_REPEATS = 0.1
_MANY_IN_BASKETS = 0.5
# Events that share a second in a burst of clicks are no basket: their order still says something.
_LEAST_VISIT_GAP = 600
_LEAST_VISITS = 20


class DataInfo(BaseModel):
    """What preprocessing found in the log or decided from it. A saved model holds a copy."""

    split: SplitKind
    timed: bool
    """Whether the log has times."""
    repeats: bool
    """Whether an item that the user has had can be recommended, and can be a target."""
    baskets: bool
    horizon: float
    """The seconds for which a list has to last: the length of the validation period."""
    trained_until: float
    """The time of the newest training event."""
    newest_event: float
    """The time of the newest event of all, which is the default `as_of`."""
    item_features: bool = False
    attributes: AttributeLevels | None = None
    protocol: EvaluationProtocol = "window"
    anonymous: bool = False
    """Whether most users are sessions that no stored history knows. Requests then bring their own
    history, which has no times, so nothing that makes a list may read times."""
    sessions: bool = False
    """Whether a user's history is divided into sessions by an id."""
    target_types: TargetTypes = ()
    context: ContextColumns = ContextColumns()
    retired: list[str] | None = None
    """The ids in `data.retired`, which no live event may bring back. None in an older model."""

    @property
    def reads_times(self) -> bool:
        """Whether what makes a list may read the times of a history's events."""
        return self.timed and not self.anonymous


class Turnover(NamedTuple):
    """The shares of a period that a list made at its start cannot know of."""

    new_users: float
    """Of its users or of its target events, whichever share is smaller: a few newcomers who rate
    hundreds of films at once do not make a log of sessions."""
    new_items: float
    """Of its target events."""
    events: int = 0
    """The number of those."""

    @property
    def either(self) -> float:
        return 1 - (1 - self.new_users) * (1 - self.new_items)


def turnover(training: Sequences, share: float) -> Turnover:
    """The turnover in the newest `share` of the training events."""
    if not len(training.items):
        return Turnover(0, 0)
    times = ordered_times(training)
    cutoff = cutoff_before(times, times.largest, share)
    is_known = np.zeros(len(training.vocabulary), bool)
    targets = np.zeros(len(training.vocabulary), np.int64)
    users = 0
    new_users = 0
    targets_of_new_users = 0
    for block in training.blocks():
        is_later = block.times > cutoff
        is_known[block.items[~is_later]] = True
        later = block.where(is_later)
        is_new_user = later.lengths == block.lengths
        later = later.only_targets()
        np.add.at(targets, later.items, 1)
        users += int(np.count_nonzero(later.lengths))
        new_users += int(np.count_nonzero(later.lengths[is_new_user]))
        targets_of_new_users += later.lengths[is_new_user].sum()
    if not (events := int(targets.sum())):
        return Turnover(0, 0)
    new_share = min(new_users / users, targets_of_new_users / events)
    return Turnover(float(new_share), float(targets[~is_known].sum() / events), events)


class EventCounts(NamedTuple):
    """The counts that tell whether a log has repeats, baskets and sessions."""

    events: int
    """Without the repeats of an item at one timestamp, if the log has times. So are the others."""
    alone: int
    """The events that are the only one of their user and time."""
    targets: int
    first_targets: int
    """The targets that are their user's first of that item."""
    later_sessions: int
    """The sessions that are not their user's first."""

    @classmethod
    def of(cls, training: Sequences, timed: bool) -> "EventCounts":
        counts = map_sequences("statistics", partial(_event_counts, timed), training)
        return cls(*np.sum(list(counts), axis=0).tolist())

    @property
    def repeat_share(self) -> float:
        """The share of targets whose user had the same item as a target at an earlier time."""
        return 1 - self.first_targets / max(1, self.targets)

    @property
    def basket_share(self) -> float:
        """The share of events that have the same user and time as an event of another item."""
        return 1 - self.alone / self.events if self.events else 0


def _event_counts(timed: bool, training: Sequences) -> Ints:
    """The fields of `EventCounts`."""
    counts = np.zeros(len(EventCounts._fields), np.int64)
    for block in training.blocks():
        later_sessions = np.count_nonzero(block.opens_session()) - np.count_nonzero(block.lengths)
        events = block.once_per_basket() if timed else block
        opens = events.opens_basket()
        alone = np.count_nonzero(opens & np.roll(opens, -1))
        targets = events.only_targets()
        first_targets = np.count_nonzero(is_first(targets.pairs()))
        found = len(events.items), alone, len(targets.items), first_targets, later_sessions
        counts += np.array(found)
    return counts


def has_baskets(training: Sequences, counts: EventCounts) -> bool:
    """Whether most events come in baskets, with real pauses between those."""
    if counts.basket_share < _MANY_IN_BASKETS:
        return False
    pauses = OrderStatistics(lambda: (gaps[gaps > 0] for gaps in _gaps(training)))
    return pauses.count >= _LEAST_VISITS and pauses.median() >= _LEAST_VISIT_GAP


def median_gap(histories: Sequences) -> float:
    """The median of the seconds from an event to its user's next."""
    return OrderStatistics(lambda: _gaps(histories)).median()


def _gaps(histories: Sequences) -> Iterator[Floats]:
    return (block.gaps() for block in histories.blocks())
