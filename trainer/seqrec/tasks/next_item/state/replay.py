"""A replay of the log: the item counts as a server with live events would have had them."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property

import numpy as np
import polars as pl

from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, offsets_of, rows_in
from seqrec.tasks.next_item.data.sequences import Sequences, stable_order
from seqrec.tasks.next_item.state.counts import HALF_LIVES, ItemCounts, counted

_BLOCK_EVENTS = 2**20
_LAST = "last"


def later_events(histories: Sequences, start: float) -> pl.DataFrame:
    """The item and the time of each event after `start` that counts, in time order."""
    events = np.flatnonzero(counted(histories) & (histories.times > start))
    events = events[np.argsort(histories.times[events], kind="stable")]
    items = histories.vocabulary[histories.items[events]]
    return pl.DataFrame({"item": items, "time": histories.times[events]})


class Replay:
    """Item counts at any moment after their own, from the `later_events` up to that moment.

    Like `ItemCounts` it is a `LiveCounts`, so lists are made from either. New items follow in the
    order in which they appear.

    It keeps *entries*: one for each item at the start, and then one for each event, with the value
    that its item has after it. An item's value at a moment is that of its newest entry so far, so
    moments may come in any order.
    """

    def __init__(self, counts: ItemCounts, events: pl.DataFrame) -> None:
        self._start = counts.with_items(_new_items(counts.items, events["item"]))
        self.items = self._start.items
        rows = rows_in(self.items, events["item"])
        self._times = events["time"].to_numpy()
        self.first = self._start.first.copy()
        np.minimum.at(self.first, rows, self._times)
        self._entry_items = np.append(np.arange(len(self.items)), rows)
        self._by_item = stable_order(self._entry_items)
        self._keys = self._entry_items[self._by_item] * len(self._by_item) + self._by_item
        self._values: dict[str, Floats] = {}
        self._log_totals: dict[str, Floats] = {}

    def of_items(
        self, half_lives: Sequence[str], as_of: Floats, segment_ids: Ints, items: Ints
    ) -> tuple[Floats, Floats]:
        """The `logs` [half-lives, N] and the `last` [N] of N items, each at its own moment."""
        entries = self._newest_entries(items, self._entries_until(as_of)[segment_ids])
        logs = np.array([self._entry_values(name)[entries] for name in half_lives])
        return logs, self._entry_values(_LAST)[entries]

    def logs_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments, items] `ItemCounts.logs` after the events up to and including each moment."""
        return self._table(self._entry_values(half_life), as_of)

    def last_at(self, as_of: Floats) -> Floats:
        """[moments, items] The same for `ItemCounts.last`."""
        return self._table(self._entry_values(_LAST), as_of)

    def log_total_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments] The same for all items together."""
        if half_life not in self._log_totals:
            start = self._start.log_total_at(half_life, as_of)
            terms = np.append(start, self._times / HALF_LIVES[half_life])
            self._log_totals[half_life] = np.logaddexp2.accumulate(terms)
        return self._log_totals[half_life][np.searchsorted(self._times, as_of, "right")]

    def _entries_until(self, as_of: Floats) -> Ints:
        return len(self.items) + np.searchsorted(self._times, as_of, "right")

    def _newest_entries(self, items: Ints, ends: Ints) -> Ints:
        """Each item's last entry before its end."""
        return self._by_item[self._keys.searchsorted(items * len(self._keys) + ends) - 1]

    def _table(self, values: Floats, as_of: Floats) -> Floats:
        width = len(self.items)
        ends = self._entries_until(as_of)
        table = np.empty((len(ends), width))
        row = values[:width].copy()
        done = width
        for moment in np.argsort(ends):
            end = ends[moment]
            # A search for an item costs about as much as stepping over eight events.
            if end - done > 8 * width:
                row = values[self._newest_entries(np.arange(width), end)]
            else:
                # An item's value never falls.
                np.maximum.at(row, self._entry_items[done:end], values[done:end])
            table[moment] = row
            done = end
        return table

    def _entry_values(self, name: str) -> Floats:
        """[entries] The logs of the half-life with this name, or the last times."""
        if name == _LAST and name not in self._values:
            self._values[name] = self._folded(np.maximum, self._start.last, self._times)
        elif name not in self._values:
            terms = self._times / HALF_LIVES[name]
            self._values[name] = self._folded(np.logaddexp2, self._start.logs[name], terms)
        return self._values[name]

    def _folded(self, fold: np.ufunc, start: Floats, terms: Floats) -> Floats:
        values = np.append(start, terms)
        for entries in self._entry_groups:
            values[entries] = fold.accumulate(values[entries], axis=1)
        return values

    @cached_property
    def _entry_groups(self) -> list[Ints]:
        """[items, entries] each. Items with equally many entries can be folded together."""
        sizes = np.bincount(self._entry_items)
        starts = offsets_of(sizes)[:-1]
        starts = starts[sizes > 1]
        sizes = sizes[sizes > 1]
        return [
            self._by_item[starts[sizes == size, None] + np.arange(size)]
            for size in np.unique(sizes)
        ]


class ReplayLog:
    """All the `later_events` after some counts, to be replayed a stretch at a time.

    Only a block of them is in memory at once.
    """

    def __init__(self, counts: ItemCounts, events: pl.LazyFrame) -> None:
        self._counts = counts
        self._events = events
        self._length: int = events.select(pl.len()).collect().item()

    @cached_property
    def items(self) -> pl.Series:
        """The counts' items, and then the new ones in the order in which they appear."""
        items = self._counts.items
        for block in self._blocks("item", start=0, end=self._length):
            items = pl.concat([items, _new_items(items, block["item"])], rechunk=True)
        return items

    def events_until(self, as_of: Floats) -> Ints:
        """[moments] The number of events up to and including each."""
        found = np.zeros(len(as_of), np.int64)
        for block in self._blocks("time", start=0, end=self._length):
            found += np.searchsorted(block["time"].to_numpy(), as_of, "right")
        return found

    def stretches(self, spans: Iterable[slice]) -> Iterator[tuple[ItemCounts, pl.DataFrame]]:
        """For each span of the events, in order, the counts before it and its own events.

        Within that span, their `Replay` gives the same bits as one of the whole log.
        """
        counts = self._counts.with_items(self.items[len(self._counts.items) :])
        # Once it has been asked for, a total is carried along, and so is rounded as in a replay.
        for half_life in HALF_LIVES:
            counts.log_total_at(half_life, np.zeros(1))
        done = 0
        for span in spans:
            for block in self._blocks("item", "time", start=done, end=span.start):
                counts.add(rows_in(counts.items, block["item"]), block["time"].to_numpy())
            done = span.start
            yield deepcopy(counts), self._events[span].collect()

    def _blocks(self, *columns: str, start: int, end: int) -> Iterator[pl.DataFrame]:
        for first in range(start, end, _BLOCK_EVENTS):
            yield self._events.select(columns)[first : min(first + _BLOCK_EVENTS, end)].collect()


def _new_items(known: pl.Series, items: pl.Series) -> pl.Series:
    appearing = items.unique(maintain_order=True)
    return appearing.filter(rows_in(known, appearing) == UNKNOWN)
