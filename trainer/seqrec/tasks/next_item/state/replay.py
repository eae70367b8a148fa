"""A replay of the log: the item counts as a server with live events would have had them."""

import numpy as np
import polars as pl

from seqrec.tasks.common.arrays import UNKNOWN, Floats, rows_in
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.state.counts import HALF_LIVES, ItemCounts, counted

_LEAST_STEP = 256


def later_events(histories: Sequences, start: float) -> pl.DataFrame:
    """The item and the time of each event after `start` that counts, in time order."""
    events = np.flatnonzero(counted(histories) & (histories.times > start))
    events = events[np.argsort(histories.times[events], kind="stable")]
    items = histories.vocabulary[histories.items[events]]
    return pl.DataFrame({"item": items, "time": histories.times[events]})


class Replay:
    """Item counts at any moment after their own, from the `later_events` up to that moment.

    Like `ItemCounts` it is a `LiveCounts`, so lists are made from either. New items follow in the
    order in which they appear. It folds the events once and keeps snapshots, so that a moment costs
    about as much as copying the counts, in whatever order moments come.
    """

    def __init__(self, counts: ItemCounts, events: pl.DataFrame) -> None:
        appearing = events["item"].unique(maintain_order=True)
        self._start = counts.with_items(
            appearing.filter(rows_in(counts.items, appearing) == UNKNOWN)
        )
        self.items = self._start.items
        self._rows = rows_in(self.items, events["item"])
        self._times = events["time"].to_numpy()
        self._terms = {name: self._times / seconds for name, seconds in HALF_LIVES.items()}
        self.first = self._start.first.copy()
        np.minimum.at(self.first, self._rows, self._times)
        # Growing with the catalogue keeps the snapshots' memory in proportion to the events.
        self._step = max(_LEAST_STEP, len(self.items) // 8)
        self._snapshots: dict[str, list[Floats]] = {}
        self._log_totals: dict[str, Floats] = {}

    def logs_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments, items] `ItemCounts.logs` after the events up to and including each moment."""
        terms = self._terms[half_life]
        return self._folded(half_life, self._start.logs[half_life], np.logaddexp2, terms, as_of)

    def last_at(self, as_of: Floats) -> Floats:
        """[moments, items] The same for `ItemCounts.last`."""
        return self._folded("last", self._start.last, np.maximum, self._times, as_of)

    def log_total_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments] The same for all items together."""
        if half_life not in self._log_totals:
            start = self._start.log_total_at(half_life, as_of)
            terms = np.append(start, self._terms[half_life])
            self._log_totals[half_life] = np.logaddexp2.accumulate(terms)
        return self._log_totals[half_life][np.searchsorted(self._times, as_of, "right")]

    def _folded(
        self, name: str, start: Floats, fold: np.ufunc, terms: Floats, as_of: Floats
    ) -> Floats:
        """For each moment, `start` with the term of each event so far folded into its item."""

        def advanced(values: Floats, events: slice) -> Floats:
            values = values.copy()
            fold.at(values, self._rows[events], terms[events])
            return values

        step = self._step
        ends = np.searchsorted(self._times, as_of, "right")
        snapshots = self._snapshots.setdefault(name, [start])
        while len(snapshots) <= ends.max() // step:
            done = (len(snapshots) - 1) * step
            snapshots.append(advanced(snapshots[-1], slice(done, done + step)))
        table = np.empty((len(ends), len(self.items)))
        for row, end in zip(table, ends, strict=True):
            row[:] = advanced(snapshots[end // step], slice(end - end % step, end))
        return table
