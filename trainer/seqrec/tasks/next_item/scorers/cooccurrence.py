"""Each item's nearest neighbours, by how often and how closely they occur together in histories.

A *nearness* is the whole-number weight of a co-occurrence at each distance from an item, which is
in the middle of that array.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from seqrec.partitions import map_partitions, partition_spans
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, offsets_of
from seqrec.tasks.next_item.data.sequences import Sequences, ranges
from seqrec.tasks.next_item.scorers.newest import MOST_PAIRED_EVENTS, newest_events

# A log has ten times as many pairs as events. A partition is a run of items with about so many
# pairs, and counts them for a block of items at a time, which stays in the cache.
_PARTITION_PAIRS = 2**23
_BLOCK_PAIRS = 2**16
_BLOCK_ITEMS = 2**14
# With no more cells than this for each pair, adding up in a table is quicker than a sort.
_CELLS_PER_PAIR = 4
# A pair is sorted as one number: its item in the block, the neighbour, and their nearness.
_NEARNESS_BITS = 12
_NEIGHBOUR_BITS = 31

Windows = NDArray[np.int32]
"""[events, distances] The targets around each event, with UNKNOWN where there is none."""


class Neighbours(NamedTuple):
    """The neighbours of consecutive items, end to end."""

    sizes: Ints
    items: NDArray[np.int32]
    weights: NDArray[np.float32]


def nearest_neighbours(
    events: Sequences, most: int, nearness: Ints, raw: bool = False
) -> tuple[Ints, NDArray[np.int32], NDArray[np.float32]]:
    """Up to `most` neighbours of each item, as the three arrays of an `ItemKnn`.

    Only a target event is a neighbour. With `raw` the weights are plain sums, not cosines.
    """
    events = newest_events(events, MOST_PAIRED_EVENTS)
    counts = events.item_counts()
    firsts = offsets_of(counts)
    windows, by_item = _windows(events, len(nearness) // 2)
    used = slice(np.flatnonzero(nearness)[0], None)
    # A click on an item says much about buying that same item.
    with_self = raw or bool(events.target_types)
    counter = _PairCounter(counts.astype(np.int32), nearness[used], most, with_self, raw)
    spans = partition_spans(firsts, _PARTITION_PAIRS // len(counter.nearness))
    partitions = (
        (span, windows[by_item[firsts[span.start] : firsts[span.stop]], used]) for span in spans
    )
    # The pages that stay unused take no memory.
    capacity = np.minimum(np.count_nonzero(nearness) * counts, most).sum()
    items = np.empty(capacity, np.int32)
    weights = np.empty(capacity, np.float32)
    sizes = []
    filled = 0
    for found in map_partitions("neighbours", counter, partitions, len(spans)):
        own = slice(filled, filled + len(found.items))
        items[own] = found.items
        weights[own] = found.weights
        sizes.append(found.sizes)
        filled = own.stop
    return offsets_of(np.concatenate(sizes)), items[:filled], weights[:filled]


def _windows(events: Sequences, reach: int) -> tuple[Windows, Ints]:
    """A view with a window for each event, and the events' rows in it in the order of the items."""
    # All targets lie on one line, where gaps keep two users' events apart.
    line = np.full(len(events.items) + reach * (len(events) + 2) + 1, UNKNOWN, np.int32)
    keys = np.empty(len(events.items), np.int64)
    for span in events.block_spans():
        block = events.span(span)
        own = slice(events.offsets[span.start], events.offsets[span.stop])
        rows = np.arange(own.start, own.stop) + reach * (span.start + block.segment_ids)
        line[reach:][rows] = np.where(block.is_target(), block.items, UNKNOWN)
        keys[own] = block.items * len(line) + rows
    keys.sort()
    keys %= len(line)
    return sliding_window_view(line, 2 * reach + 1), keys


@dataclass(frozen=True)
class _PairCounter:
    """Finds the neighbours of a run of items, from the windows around all their events."""

    counts: NDArray[np.int32]
    """[items] Each one's events, in the whole catalogue. Narrow, since it is read at random."""
    nearness: Ints
    """[distances]"""
    most: int
    with_self: bool
    raw: bool

    def __call__(self, partition: tuple[slice, Windows]) -> Neighbours:
        found = [self._neighbours(*block) for block in self._blocks(*partition)]
        return Neighbours(*map(np.concatenate, zip(*found, strict=True)))

    def _blocks(self, span: slice, windows: Windows) -> Iterator[tuple[slice, Windows]]:
        """Shorter runs of items with their windows. An item with very many events is alone."""
        counts = self.counts[span].astype(np.int64)
        firsts = offsets_of(counts)
        size = max(1, _BLOCK_PAIRS // len(self.nearness))
        edges = np.r_[
            np.searchsorted(firsts, np.arange(0, firsts[-1], size)),
            np.flatnonzero(counts > size),
            np.arange(0, len(counts), _BLOCK_ITEMS),
            len(counts),
        ]
        for low, high in pairwise(np.unique(edges).tolist()):
            yield slice(span.start + low, span.start + high), windows[firsts[low] : firsts[high]]

    def _neighbours(self, span: slice, windows: Windows) -> Neighbours:
        counts = self.counts[span].astype(np.int64)
        is_dense = len(counts) * len(self.counts) <= _CELLS_PER_PAIR * windows.size
        rows, others, sums = (self._tabled if is_dense else self._sorted)(span, windows)
        weights = sums.astype(np.float64)
        if not self.raw:
            weights /= np.sqrt(counts[rows] * self.counts[others])
        offsets = np.searchsorted(rows, np.arange(len(counts) + 1))
        kept = _largest(weights, offsets, self.most)
        sizes = np.minimum(np.diff(offsets), self.most)
        return Neighbours(sizes, others[kept].astype(np.int32), weights[kept].astype(np.float32))

    def _tabled(self, span: slice, windows: Windows) -> tuple[Ints, Ints, Ints]:
        """The co-occurring pairs, sorted: the item in the span, its neighbour, and their sum."""
        rows = np.arange(span.stop - span.start)
        # The first column is for UNKNOWN.
        table = np.zeros((len(rows), 1 + len(self.counts)), np.int64)
        starts = np.repeat(rows * table.shape[1] + 1, self.counts[span])
        for others, weight in zip(windows.T, self.nearness, strict=True):
            np.add.at(table.reshape(-1), starts + others, weight)
        table[:, 0] = 0
        if not self.with_self:
            table[rows, 1 + span.start + rows] = 0
        cells = np.flatnonzero(table > 0)
        rows, columns = np.divmod(cells, table.shape[1])
        return rows, columns - 1, table.take(cells)

    def _sorted(self, span: slice, windows: Windows) -> tuple[Ints, Ints, Ints]:
        """The same as `_tabled`, by a sort."""
        rows = np.repeat(np.arange(span.stop - span.start), self.counts[span])[:, None]
        is_pair = (windows != UNKNOWN) & (self.nearness > 0)
        if not self.with_self:
            is_pair &= windows != span.start + rows
        keys = ((rows << _NEIGHBOUR_BITS | windows) << _NEARNESS_BITS | self.nearness)[is_pair]
        keys.sort()
        pairs = keys >> _NEARNESS_BITS
        lasts = np.flatnonzero(np.diff(pairs, append=-1) != 0)
        sums = np.diff((keys & 2**_NEARNESS_BITS - 1).cumsum()[lasts], prepend=0)
        pairs = pairs[lasts]
        return pairs >> _NEIGHBOUR_BITS, pairs & 2**_NEIGHBOUR_BITS - 1, sums


def _largest(weights: Floats, offsets: Ints, most: int) -> Ints:
    """The positions of the `most` largest weights in each segment. Of equal ones, the first."""
    sizes = np.diff(offsets)
    least = np.zeros(len(sizes))
    for segment in np.flatnonzero(sizes > most).tolist():
        own = weights[offsets[segment] : offsets[segment + 1]].copy()
        own.partition(-most)
        least[segment] = own[-most]
    limits = least.repeat(sizes)
    kept = weights > limits
    # The weights that tie with a segment's least fill the places that are left.
    places = most - np.diff(np.flatnonzero(kept).searchsorted(offsets))
    tied = np.flatnonzero(weights == limits)
    starts = tied.searchsorted(offsets)
    kept[tied[ranges(starts[:-1], np.minimum(places, np.diff(starts)))]] = True
    return np.flatnonzero(kept)
