"""Histories as sequences of baskets. A basket is a user's events with one timestamp."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from seqrec.tasks.common.arrays import Floats, Ints, offsets_of
from seqrec.tasks.next_item.data.partitioned import spill_sequences
from seqrec.tasks.next_item.data.sequences import Sequences, ranges

# A list's cost grows with the items that its user has had, so only their newest events count.
MOST_EVENTS = 10_000


@dataclass(frozen=True)
class Baskets:
    """A batch of histories, each a sequence of baskets.

    History h is the baskets `offsets[h]:offsets[h + 1]`, and basket b is sequence b of `contents`.
    """

    contents: Sequences
    offsets: Ints

    @classmethod
    def of(cls, histories: Sequences) -> "Baskets":
        if histories.lengths.max(initial=0) > MOST_EVENTS:
            histories = histories.last(MOST_EVENTS)
        histories = histories.once_per_basket()
        starts = np.flatnonzero(histories.opens_basket())
        edges = np.append(starts, len(histories.items))
        return cls(replace(histories, offsets=edges), np.searchsorted(starts, histories.offsets))

    @classmethod
    def on_disk(cls, histories: Sequences) -> "Baskets":
        """`of` for a whole log, whose `contents` go to temporary files."""
        lengths = []

        def contents() -> Iterator[Sequences]:
            for block in histories.blocks():
                baskets = cls.of(block)
                lengths.append(baskets.lengths)
                yield baskets.contents

        spilled = spill_sequences(contents(), histories)
        return cls(spilled, offsets_of(np.concatenate(lengths)))

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def segment_ids(self) -> Ints:
        """The index of each basket's history."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def times(self) -> Floats:
        return self.contents.times[self.contents.offsets[:-1]]

    def times_of(self, baskets: Ints) -> Floats:
        """`times[baskets]`, without making all `times`."""
        return self.contents.times[self.contents.offsets[baskets]]

    def cut(self, starts: Ints, lengths: Ints) -> "Baskets":
        """New histories: for each start, the `length` consecutive baskets from there."""
        return Baskets(self.contents.select(ranges(starts, lengths)), offsets_of(lengths))

    def last(self, counts: Ints | int) -> "Baskets":
        """The newest baskets of each history."""
        lengths = np.minimum(self.lengths, counts)
        return self.cut(self.offsets[1:] - lengths, lengths)

    def first_after(self, baskets: Ints, times: Floats) -> Ints:
        """For each basket, the first of its history that is later than the given time.

        It is the history's end if there is none. All are found in one vectorised binary search.
        """
        low = baskets.copy()
        high = self.offsets[np.searchsorted(self.offsets, baskets, "right")]
        while (unsettled := low < high).any():
            middle = np.minimum((low + high) // 2, len(self.contents) - 1)
            after = self.times_of(middle) > times
            low = np.where(unsettled & ~after, middle + 1, low)
            high = np.where(unsettled & after, middle, high)
        return low
