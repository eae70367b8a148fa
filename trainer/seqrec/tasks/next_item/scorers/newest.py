"""A log's newest events: the bound on each scorer that has to hold events, or pairs of them."""

from functools import partial

import numpy as np

from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.data.partitioned import map_sequences, transform_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.data.splits import ordered_times

# For the item-to-item scorers, which then fit in about a gigabyte however long the log is.
MOST_PAIRED_EVENTS = 20_000_000


def newest_events(events: Sequences, most: int) -> Sequences:
    """The `most` newest events, without the users who have none of them. A shorter log stays whole.

    Of events with one time, those later in the log count as newer.
    """
    dropped = len(events.items) - most
    if dropped <= 0:
        return events
    oldest = ordered_times(events).at(dropped)
    counted = map_sequences("newest events", partial(_count_from, oldest.value), events)
    later, tied = np.hstack(list(counted))
    tied_kept = (tied.cumsum() - (dropped - oldest.smaller)).clip(0, tied)
    return transform_sequences("newest events", _keep_last, events, later + tied_kept)


def _count_from(time: float, events: Sequences) -> Ints:
    """[2, users] Each one's number of events after this time, and at it."""
    masks = events.times > time, events.times == time
    return np.stack([np.diff(np.flatnonzero(mask).searchsorted(events.offsets)) for mask in masks])


def _keep_last(events: Sequences, counts: Ints) -> Sequences:
    return events.where(events.ages < counts.repeat(events.lengths)).select(np.flatnonzero(counts))
