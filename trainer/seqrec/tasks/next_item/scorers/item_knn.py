"""Item-based nearest neighbours (Sarwar et al. 2001), from co-occurrence a few events apart."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray

from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.sparse_rows import SquareCsr, sum_last_rows
from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.data.sequences import Sequences, ranges
from seqrec.tasks.next_item.ranking import scores
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.scores import Scores, summed
from seqrec.tasks.next_item.scorers.cooccurrence import nearest_neighbours

_NEIGHBOURS = 200
_HISTORY_DECAY = 0.7
# Each is a nearness: the weight of a co-occurrence at each distance from the item in the middle.
AROUND = np.array([1, 2, 3, 4, 5, 0, 5, 4, 3, 2, 1])
AFTER = np.array([0] * 11 + [31, 22, 15, 11, 7, 5, 4, 3, 2, 1])
WIDE = np.array([1] * 20 + [0] + [1] * 20)
NEXT = np.array([0, 0, 1])
# 1 / distance, times the least number that makes all ten whole.
_WHOLE = 2520
_INVERSE_DISTANCE = np.array([0] * 11 + [_WHOLE // distance for distance in range(1, 11)])


@dataclass(frozen=True)
class ItemKnn:
    """Scores the neighbours of a user's latest items, the newer the more.

    Item i's neighbours are `items[starts[i]:starts[i + 1]]`, and `weights` are their cosine
    similarities.
    """

    starts: Ints
    items: NDArray[np.int32]
    weights: NDArray[np.float32]

    nearness: ClassVar[Ints] = AROUND
    history_events: ClassVar[int] = 20

    @classmethod
    def fit(cls, training: Sequences) -> Self:
        return cls(*nearest_neighbours(training, _NEIGHBOURS, cls.nearness))

    def refitted(self, events: Sequences) -> Self:
        return self.fit(events)

    def __call__(self, queries: Queries) -> Scores:
        histories = queries.histories
        width = len(self.starts) - 1
        if width <= scores.MOST_DENSE_ITEMS and library.available():
            decays = _HISTORY_DECAY ** np.arange(self.history_events)
            matrix = SquareCsr(self.starts, self.items, self.weights)
            sums = sum_last_rows(matrix, histories.offsets, histories.items, decays)
            return torch.from_numpy(sums)
        recent = histories.last(self.history_events)
        starts = self.starts[recent.items]
        sizes = self.starts[recent.items + 1] - starts
        positions = ranges(starts, sizes)
        pairs = np.repeat(recent.segment_ids * width, sizes) + self.items[positions]
        weights = np.repeat(np.power(_HISTORY_DECAY, recent.ages), sizes) * self.weights[positions]
        return summed(len(recent), width, pairs, weights)


class DirectedItemKnn(ItemKnn):
    """Item kNN in one direction: what others had soon after a user's latest items."""

    nearness = AFTER


class WideItemKnn(ItemKnn):
    """Item kNN over long stretches of a history, which says more about taste than about order."""

    nearness = WIDE


class LastItemKnn(ItemKnn):
    """Item kNN on the user's last item alone."""

    history_events = 1


class LastItemTransitions(LastItemKnn):
    """First-order transitions: what others had straight after the user's last item."""

    nearness = NEXT


class SequentialRules(LastItemKnn):
    """Sequential rules (Ludewig and Jannach 2018), applied to the user's last item.

    The weight of j after i is the sum of 1 / distance over the ten events after each i.
    """

    @classmethod
    def fit(cls, training: Sequences) -> Self:
        starts, items, sums = nearest_neighbours(training, _NEIGHBOURS, _INVERSE_DISTANCE, raw=True)
        sums /= np.float32(_WHOLE)
        return cls(starts, items, sums)


# By their stored names, the scorers that the ranker adds where the order of events means something.
SEQUENTIAL_KNNS: dict[str, type[ItemKnn]] = {
    "followers": DirectedItemKnn,
    "around_last": LastItemKnn,
    "after_last": LastItemTransitions,
}
