"""A replay of the log: the item counts as a server with live events would have had them."""

import numpy as np
import polars as pl

from seqrec.tasks.common.arrays import UNKNOWN, Floats, rows_in
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.state.counts import HALF_LIVES, ItemCounts, add_to_logs, counted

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
        self.first = self._start.first.copy()
        np.minimum.at(self.first, self._rows, self._times)
        # Growing with the catalogue keeps the snapshots' memory in proportion to the events.
        self._step = max(_LEAST_STEP, len(self.items) // 8)
        self._snapshots: dict[str, list[Floats]] = {}
        self._log_totals: dict[str, Floats] = {}

    def logs_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments, items] `ItemCounts.logs` after the events up to and including each moment."""
        ends = np.searchsorted(self._times, as_of, "right")
        snapshots = self._snapshots.setdefault(half_life, [self._start.logs[half_life]])
        while len(snapshots) <= ends.max() // self._step:
            done = (len(snapshots) - 1) * self._step
            snapshots.append(self._advanced(snapshots[-1], done, done + self._step, half_life))
        table = np.empty((len(ends), len(self.items)))
        for row, end in zip(table, ends, strict=True):
            index = end // self._step
            row[:] = self._advanced(snapshots[index], index * self._step, end, half_life)
        return table

    def log_total_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments] The same for all items together."""
        if half_life not in self._log_totals:
            start = self._start.log_total_at(half_life, as_of)
            terms = np.append(start, self._times / HALF_LIVES[half_life])
            self._log_totals[half_life] = np.logaddexp2.accumulate(terms)
        return self._log_totals[half_life][np.searchsorted(self._times, as_of, "right")]

    def _advanced(self, logs: Floats, start: int, end: int, half_life: str) -> Floats:
        logs = logs.copy()
        add_to_logs(logs, self._rows[start:end], self._times[start:end], half_life)
        return logs
