"""Statistics that tell what kind of log this is, and the stored record of what they decided."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from seqrec.tasks.next_item.data.context import ContextColumns
from seqrec.tasks.next_item.data.event_attributes import AttributeLevels
from seqrec.tasks.next_item.data.sequences import Sequences, TargetTypes
from seqrec.tasks.next_item.data.splits import EvaluationProtocol, SplitKind, time_split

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
    _, period = time_split(training, share)
    events = period.events(training).only_targets()
    if not len(events.items):
        return Turnover(0, 0)
    is_new_user = period.before == 0
    new_users = min(is_new_user[events.lengths > 0].mean(), is_new_user[events.segment_ids].mean())
    is_new_item = training.first(period.before).item_counts() == 0
    return Turnover(float(new_users), float(is_new_item[events.items].mean()), len(events.items))


def has_sessions(training: Sequences) -> bool:
    """Whether any user has more than one session."""
    return int(training.opens_session().sum()) > int(np.count_nonzero(training.lengths))


def repeat_share(training: Sequences, timed: bool) -> float:
    """The share of target events whose user had the same item as a target at an earlier time."""
    events = 0
    firsts = 0
    for block in training.blocks():
        block = block.only_targets()
        block = block.once_per_basket() if timed else block
        events += len(block.items)
        firsts += len(block.first_of_each_item().items)
    return 1 - firsts / max(1, events)


def basket_share(training: Sequences) -> float:
    """The share of events that have the same user and time as an event of another item."""
    opens = training.once_per_basket().opens_basket()
    return 1 - float((opens & np.roll(opens, -1)).mean()) if len(opens) else 0


def has_baskets(training: Sequences) -> bool:
    """Whether most events come in baskets, with real pauses between those."""
    gaps = training.gaps()
    gaps = gaps[gaps > 0]
    spaced = len(gaps) >= _LEAST_VISITS and np.median(gaps) >= _LEAST_VISIT_GAP
    return bool(spaced and basket_share(training) >= _MANY_IN_BASKETS)
