"""Exact order statistics of more numbers than fit in memory."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqrec.tasks.common.arrays import Floats, Ints

_BINS = 2**16


class RankedValue(NamedTuple):
    """A number, with what comes before it in ascending order."""

    value: float
    smaller: int
    """How many numbers are smaller."""
    previous: float
    """The largest of those, or -inf."""


class _Histogram(NamedTuple):
    counts: Ints
    lows: Floats
    """The smallest number in each bin."""
    highs: Floats


class OrderStatistics:
    """Finds the number at any rank without sorting or holding the numbers, which are finite.

    Each call of `blocks` reads all of them again. A histogram tells which bin holds the rank, and
    that bin gets a histogram of its own, until one value is left. That takes two or three passes.
    """

    def __init__(self, blocks: Callable[[], Iterable[NDArray[np.floating[Any]]]]) -> None:
        self._blocks = blocks
        self._histograms: dict[tuple[float, float], _Histogram] = {}
        self.count = 0
        self.smallest = np.inf
        self.largest = -np.inf
        for block in blocks():
            self.count += len(block)
            self.smallest = float(block.min(initial=self.smallest))
            self.largest = float(block.max(initial=self.largest))

    def count_until(self, value: float) -> int:
        """How many are at most this."""
        if value >= self.largest:
            return self.count
        return sum(int(np.count_nonzero(block <= value)) for block in self._blocks())

    def at(self, rank: int) -> RankedValue:
        """The number that would be at this index if all were sorted."""
        assert 0 <= rank < self.count
        low = self.smallest
        high = self.largest
        smaller = 0
        previous = -np.inf
        while low < high:
            counts, lows, highs = self._histogram(low, high)
            found = np.searchsorted(counts.cumsum(), rank - smaller, "right")
            smaller += int(counts[:found].sum())
            previous = float(highs[:found].max(initial=previous))
            low = float(lows[found])
            high = float(highs[found])
        return RankedValue(low, smaller, previous)

    def median(self) -> float:
        """NaN if there is no number."""
        if not self.count:
            return np.nan
        upper = self.at(self.count // 2)
        if upper.smaller <= (self.count - 1) // 2:
            return upper.value
        return (upper.previous + upper.value) / 2

    def _histogram(self, low: float, high: float) -> _Histogram:
        if (low, high) in self._histograms:
            return self._histograms[low, high]
        size = min(_BINS, self.count)
        counts = np.zeros(size, np.int64)
        lows = np.full(size, np.inf)
        highs = np.full(size, -np.inf)
        for block in self._blocks():
            values = block[(block >= low) & (block <= high)].astype(np.float64, copy=False)
            bins = ((values - low) / (high - low) * (size - 1)).astype(np.int64)
            np.add.at(counts, bins, 1)
            np.minimum.at(lows, bins, values)
            np.maximum.at(highs, bins, values)
        return self._histograms.setdefault((low, high), _Histogram(counts, lows, highs))
