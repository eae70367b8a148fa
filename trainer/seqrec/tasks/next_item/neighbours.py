"""Each item's nearest neighbours, by how often two items occur a few events apart.

A log has ten times as many pairs as events, so they are counted for a block of items at a time.
"""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from seqrec.tasks.next_item.sequences import (
    UNKNOWN,
    Floats,
    Ints,
    Sequences,
    offsets_of,
    stable_order,
)

_BLOCK_EVENTS = 2**15
_BLOCK_ITEMS = 2**14
# A pair is one sortable number: its item in the block, the neighbour, and their nearness.
_NEARNESS_BITS, _NEIGHBOUR_BITS = 5, 31
# What an item counts for at each place around another, which is in the middle.
AROUND = np.array([1, 2, 3, 4, 5, 0, 5, 4, 3, 2, 1])
AFTER = np.array([0] * 11 + [31, 22, 15, 11, 7, 5, 4, 3, 2, 1])
NEXT = np.array([0, 0, 1])


def nearest(
    events: Sequences, most: int, nearness: Ints = AROUND
) -> tuple[Ints, NDArray[np.int32], NDArray[np.float32]]:
    """Where each item's neighbours start, and all items' neighbours and their cosines."""
    counts = events.item_counts()
    firsts = offsets_of(counts)
    around, places = _surroundings(events, len(nearness) // 2)
    # The pages that stay unused take no memory.
    room = np.minimum(np.count_nonzero(nearness) * counts, most).sum()
    neighbours, cosines = np.empty(room, np.int32), np.empty(room, np.float32)
    sizes, filled = np.zeros_like(counts), 0
    edges = np.searchsorted(firsts, np.arange(0, firsts[-1], _BLOCK_EVENTS))
    edges = np.unique(np.r_[edges, np.arange(0, len(counts), _BLOCK_ITEMS), len(counts)])
    for low, high in pairwise(edges):
        own = places[firsts[low] : firsts[high]]
        items, others, weights = _pairs(around, own, low, nearness)
        weights /= np.sqrt(counts[low:high][items] * counts[others])
        found = np.bincount(items, minlength=high - low)
        kept = _largest(weights, offsets_of(found), most)
        sizes[low:high] = np.minimum(found, most)
        block = slice(filled, filled := filled + int(kept.sum()))
        neighbours[block], cosines[block] = others[kept], weights[kept]
    return offsets_of(sizes), neighbours[:filled], cosines[:filled]


def _surroundings(events: Sequences, reach: int) -> tuple[NDArray[np.int32], Ints]:
    """A row of items for each event, which is in its middle, and those rows in the items' order."""
    places = np.arange(len(events.items)) + reach * events.owners
    # The gaps keep two users' events apart.
    line = np.full(len(places) + reach * (len(events) + 2) + 1, UNKNOWN, np.int32)
    line[reach:][places] = events.items
    return sliding_window_view(line, 2 * reach + 1), places[stable_order(events.items)]


def _pairs(
    around: NDArray[np.int32], places: Ints, low: int, nearness: Ints
) -> tuple[Ints, Ints, Floats]:
    """Sorted: each pair's item, less `low`, its neighbour, and the sum of their nearness."""
    pairs, weights = [np.empty(0, np.int64)], [np.empty(0)]
    # One item alone may have far more events than a block should.
    for start in range(0, len(places), 2 * _BLOCK_EVENTS):
        rows = around[places[start : start + 2 * _BLOCK_EVENTS]]
        middle = rows[:, len(nearness) // 2, None]
        keys = ((middle - np.int64(low)) << _NEIGHBOUR_BITS | rows) << _NEARNESS_BITS | nearness
        keys = np.sort(keys[(rows != middle) & (rows != UNKNOWN) & (nearness > 0)])
        distinct, sums = _totals(keys >> _NEARNESS_BITS, keys & 2**_NEARNESS_BITS - 1)
        pairs.append(distinct)
        weights.append(sums)
    distinct, sums = np.concatenate(pairs), np.concatenate(weights)
    if len(places) > 2 * _BLOCK_EVENTS:
        order = np.argsort(distinct)
        distinct, sums = _totals(distinct[order], sums[order])
    return distinct >> _NEIGHBOUR_BITS, distinct & 2**_NEIGHBOUR_BITS - 1, sums


def _totals(keys: Ints, values: Ints | Floats) -> tuple[Ints, Floats]:
    """Of sorted keys, the distinct ones, and the sum of each one's values."""
    lasts = np.flatnonzero(np.diff(keys, append=-1) != 0)
    return keys[lasts], np.diff(values.cumsum()[lasts], prepend=0.0)


def _largest(weights: Floats, offsets: Ints, most: int) -> NDArray[np.bool_]:
    """Marks the largest in each run, and of equal ones the first."""
    kept = np.ones(len(weights), bool)
    for run in np.flatnonzero(np.diff(offsets) > most):
        own = slice(offsets[run], offsets[run + 1])
        least = np.partition(weights[own], -most)[-most]
        kept[own] = above = weights[own] > least
        kept[own][np.flatnonzero(weights[own] == least)[: most - np.count_nonzero(above)]] = True
    return kept
