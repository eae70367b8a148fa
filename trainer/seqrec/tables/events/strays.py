"""Strays: a few events that are dated far after the rest of a log, as by a wrong clock."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from seqrec.tables.parsing.times import LEAST_EPOCH
from seqrec.tables.partitioned import COUNT, PartitionedFrame

FAR_DAYS = 28
_DAY = 86400
# A pause of so many days, and how many times the events after it the same span before it needs.
_LEAST_EVIDENCE = {3: 1000, FAR_DAYS: 100}
_FEW_EVENTS = 10
_FEW_OF_A_DAY = 0.02
_SMALL_TAIL = 0.1


class Pauses:
    """The pauses after which a log does not really go on. Times are epoch seconds."""

    def __init__(self, times: PartitionedFrame) -> None:
        days = times.filter(pl.col("time") >= LEAST_EPOCH).select(day=pl.col("time") // _DAY)
        counts = days.counts("counting days", "day").sort("day")
        self._days = counts["day"].to_numpy()
        self._before = np.append(0, counts[COUNT].to_numpy().cumsum(dtype=np.int64))

    def strays_from(self) -> float | None:
        """The time from which all events are strays, if any are."""
        for day, pause, before, after in self._unusual():
            is_few = after <= max(_FEW_EVENTS, _FEW_OF_A_DAY * before / pause)
            if is_few and any(
                pause >= n and before >= k * after for n, k in _LEAST_EVIDENCE.items()
            ):
                return day * _DAY
        return None

    def far_from(self) -> float | None:
        """The same for a tail that may be a whole misdated day, which is for the gate to judge."""
        for day, pause, before, after in self._unusual():
            if pause > FAR_DAYS and after <= _SMALL_TAIL * before:
                return day * _DAY
        return None

    def _unusual(self) -> Iterator[tuple[float, float, int, int]]:
        """The pauses that are over twice as long as any in the same span before them.

        Each is the next day, the days until it, the events in that span, and all later events.
        """
        pauses = np.diff(self._days)
        for last in np.flatnonzero(pauses >= min(_LEAST_EVIDENCE)):
            pause = pauses[last]
            first = np.searchsorted(self._days, self._days[last] - pause, "right")
            if pause > 2 * pauses[max(first - 1, 0) : last].max(initial=0):
                events = self._before[last + 1]
                yield (
                    self._days[last + 1],
                    pause,
                    events - self._before[first],
                    self._before[-1] - events,
                )
