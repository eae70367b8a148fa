"""Scorers that give everyone the same list."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from seqrec.tasks.next_item.ranking import Queries
from seqrec.tasks.next_item.sequences import Floats, Sequences

_RECENT_SECONDS = 7 * 86400


class RecentlyPopular:
    """Counts in the week before `as_of`, or in the last week of training if that is earlier."""

    def __init__(self, training: Sequences) -> None:
        order = np.argsort(training.times, kind="stable")
        self._times, self._items = training.times[order], training.items[order]
        self._catalogue = len(training.vocabulary)

    def __call__(self, queries: Queries) -> Tensor:
        ends, which = np.unique(np.minimum(queries.as_of, self._times[-1]), return_inverse=True)
        spans = np.searchsorted(self._times, np.stack([ends - _RECENT_SECONDS, ends], 1), "right")
        counts = [np.bincount(self._items[a:b], minlength=self._catalogue) for a, b in spans]
        return torch.from_numpy(np.stack(counts)[which]).double()


@dataclass(frozen=True)
class LastWeek:
    """`RecentlyPopular` at the end of training, which needs no events to be kept."""

    counts: Floats

    @classmethod
    def refitted(cls, events: Sequences) -> Self:
        recent = events.where(events.times > events.times.max() - _RECENT_SECONDS)
        return cls(recent.item_counts().astype(np.float64))

    def __call__(self, queries: Queries) -> Tensor:
        return torch.from_numpy(self.counts).repeat(len(queries), 1)
