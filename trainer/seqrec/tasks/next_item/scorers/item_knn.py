"""Item-based nearest neighbours (Sarwar et al. 2001), from co-occurrence a few events apart."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, offsets_of
from seqrec.tasks.next_item.data.sequences import Sequences, ranges, stable_order
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.scores import Scores, summed

_NEIGHBOURS = 200
_HISTORY_DECAY = 0.7
# A log has ten times as many pairs as events, so they are counted for a block of items at a time.
_BLOCK_EVENTS = 2**15
_BLOCK_ITEMS = 2**14
# A pair is one sortable number: its item in the block, the neighbour, and their nearness.
_NEARNESS_BITS = 12
_NEIGHBOUR_BITS = 31
# Nearness: the weight of a co-occurrence at each distance from an item, which is in the middle.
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
        recent = queries.histories.last(self.history_events)
        width = len(self.starts) - 1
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
        return cls(starts, items, sums / np.float32(_WHOLE))


# By their stored names, the scorers that the ranker adds where the order of events means something.
SEQUENTIAL_KNNS: dict[str, type[ItemKnn]] = {
    "followers": DirectedItemKnn,
    "around_last": LastItemKnn,
    "after_last": LastItemTransitions,
}


def nearest_neighbours(
    events: Sequences, most: int, nearness: Ints = AROUND, raw: bool = False
) -> tuple[Ints, NDArray[np.int32], NDArray[np.float32]]:
    """Up to `most` neighbours of each item, as the three arrays of an `ItemKnn`.

    Only a target event is a neighbour. With `raw` the weights are plain sums, not cosines.
    """
    # A click on an item says much about buying that same item.
    with_self = raw or bool(events.target_types)
    counts = events.item_counts()
    firsts = offsets_of(counts)
    surroundings, positions = _surroundings(events, len(nearness) // 2)
    # The pages that stay unused take no memory.
    capacity = np.minimum(np.count_nonzero(nearness) * counts, most).sum()
    neighbours = np.empty(capacity, np.int32)
    cosines = np.empty(capacity, np.float32)
    sizes = np.zeros_like(counts)
    filled = 0
    edges = np.searchsorted(firsts, np.arange(0, firsts[-1], _BLOCK_EVENTS))
    edges = np.unique(np.r_[edges, np.arange(0, len(counts), _BLOCK_ITEMS), len(counts)])
    for low, high in pairwise(edges):
        own = positions[firsts[low] : firsts[high]]
        own_items = np.repeat(np.arange(low, high), counts[low:high])
        items, others, weights = _pairs(surroundings, own, own_items, low, nearness, with_self)
        if not raw:
            weights /= np.sqrt(counts[low:high][items] * counts[others])
        found = np.bincount(items, minlength=high - low)
        kept = _largest(weights, offsets_of(found), most)
        sizes[low:high] = np.minimum(found, most)
        block = slice(filled, filled + int(kept.sum()))
        filled = block.stop
        neighbours[block] = others[kept]
        cosines[block] = weights[kept]
    return offsets_of(sizes), neighbours[:filled], cosines[:filled]


def _surroundings(events: Sequences, reach: int) -> tuple[NDArray[np.int32], Ints]:
    """The targets within `reach` of each event, a row each, and those rows' indices by item."""
    positions = np.arange(len(events.items)) + reach * events.segment_ids
    # The gaps keep two users' events apart.
    line = np.full(len(positions) + reach * (len(events) + 2) + 1, UNKNOWN, np.int32)
    line[reach:][positions] = np.where(events.is_target(), events.items, UNKNOWN)
    return sliding_window_view(line, 2 * reach + 1), positions[stable_order(events.items)]


def _pairs(
    surroundings: NDArray[np.int32],
    positions: Ints,
    items: Ints,
    low: int,
    nearness: Ints,
    with_self: bool,
) -> tuple[Ints, Ints, Floats]:
    """The co-occurring pairs, sorted: the item less `low`, its neighbour, and their nearness."""
    pairs = [np.empty(0, np.int64)]
    weights = [np.empty(0)]
    # One item alone may have far more events than a block should.
    for start in range(0, len(positions), 2 * _BLOCK_EVENTS):
        events = slice(start, start + 2 * _BLOCK_EVENTS)
        rows = surroundings[positions[events]]
        middle = items[events, None]
        keys = ((middle - low) << _NEIGHBOUR_BITS | rows) << _NEARNESS_BITS | nearness
        keys = np.sort(keys[(with_self | (rows != middle)) & (rows != UNKNOWN) & (nearness > 0)])
        distinct, sums = _totals(keys >> _NEARNESS_BITS, keys & 2**_NEARNESS_BITS - 1)
        pairs.append(distinct)
        weights.append(sums)
    distinct = np.concatenate(pairs)
    sums = np.concatenate(weights)
    if len(positions) > 2 * _BLOCK_EVENTS:
        order = np.argsort(distinct)
        distinct, sums = _totals(distinct[order], sums[order])
    return distinct >> _NEIGHBOUR_BITS, distinct & 2**_NEIGHBOUR_BITS - 1, sums


def _totals(keys: Ints, values: Ints | Floats) -> tuple[Ints, Floats]:
    """Of sorted keys, the distinct ones, and the sum of each one's values."""
    lasts = np.flatnonzero(np.diff(keys, append=-1) != 0)
    return keys[lasts], np.diff(values.cumsum()[lasts], prepend=0.0)


def _largest(weights: Floats, offsets: Ints, most: int) -> NDArray[np.bool_]:
    """A mask of the `most` largest weights in each segment. Of equal ones the first are kept."""
    kept = np.ones(len(weights), bool)
    for run in np.flatnonzero(np.diff(offsets) > most):
        own = slice(offsets[run], offsets[run + 1])
        least = np.partition(weights[own], -most)[-most]
        above = weights[own] > least
        kept[own] = above
        kept[own][np.flatnonzero(weights[own] == least)[: most - np.count_nonzero(above)]] = True
    return kept
