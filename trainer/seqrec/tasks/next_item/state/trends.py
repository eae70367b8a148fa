"""Items' fading counts as a list sees them at its own moment: frozen, or following live events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.next_item.state.counts import HALF_LIVES, ItemCounts

# A request may be dated before events that a server has counted already.
_MOST_DOUBLINGS = 40
# Traffic has paused when this count has fallen below this share of its frozen size: about a week.
_PAUSE_HALF_LIFE = "3d"
_PAUSE_SHARE = 0.2
# What is left of a count without its newest event is rounding below this share of that event.
_ROUNDING = 1e-6
_SLOWEST = max(HALF_LIVES, key=HALF_LIVES.__getitem__)


class LiveCounts(Protocol):
    """Counts that follow the events: a `Replay`, or the `ItemCounts` of a `State` that advances."""

    items: pl.Series
    first: Floats

    def of_items(
        self, half_lives: Sequence[str], as_of: Floats, segment_ids: Ints, items: Ints
    ) -> tuple[Floats, Floats]:
        """The `logs` [half-lives, N] and the `last` [N] of N items, each at its own moment."""

    def logs_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments or 1, items] `ItemCounts.logs` at these moments."""

    def log_total_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments or 1] The same for all items together."""

    def last_at(self, as_of: Floats) -> Floats:
        """[moments or 1, items] `ItemCounts.last` at these moments."""


@dataclass(frozen=True)
class Trends:
    """Each item's faded number of events, at the moment of each of a batch of lists.

    Without `live` counts, time stands still at `until`, so a list does not depend on the clock.
    """

    frozen: ItemCounts
    until: float
    """The time of the newest event in `frozen`."""
    live: LiveCounts | None = None
    """The frozen counts with the events since. Its further items are new."""
    keeps_frozen: bool = False
    """Whether the frozen events stop fading beside the live ones, which suits lists that last for
    days. Otherwise they come back only after a pause, when nothing else is left to go on."""
    waits_for_second: bool = True
    """Whether an item's newest live event counts only once another follows. In a quiet hour a
    single event would make a trend, so that any one client could."""

    def counts(self, half_life: str, as_of: Floats, segment_ids: Ints, items: Ints) -> Floats:
        """[N] The counts of N items, each at the moment of its own list."""
        return self.counts_at_each([half_life], as_of, segment_ids, items)[0]

    def counts_at_each(
        self, half_lives: Sequence[str], as_of: Floats, segment_ids: Ints, items: Ints
    ) -> Floats:
        """[half-lives, N]"""
        seconds = _seconds(half_lives)
        logs = np.array([self.frozen.logs[name].take(items, mode="clip") for name in half_lives])
        frozen = _faded(logs, self.until, seconds) * (items < len(self.frozen.items))
        if self.live is None:
            return frozen
        logs, last = self.live.of_items(half_lives, as_of, segment_ids, items)
        live = self._live(logs, last, self._moments(as_of)[segment_ids], seconds)
        return live + frozen * self._restored(seconds, as_of)[:, segment_ids]

    def table(self, half_life: str, as_of: Floats) -> Floats:
        """[lists, items] The counts of all items."""
        # A server's lists are mostly all of one moment.
        if len(as_of) > 1 and (as_of == as_of[0]).all():
            return self.table(half_life, as_of[:1]).repeat(len(as_of), 0)
        seconds = _seconds([half_life])
        frozen = _faded(self.frozen.logs[half_life], self.until, seconds)
        if self.live is None:
            return frozen.repeat(len(as_of), 0)
        logs = self.live.logs_at(half_life, as_of)
        table = self._live(logs, self.live.last_at(as_of), self._moments(as_of)[:, None], seconds)
        table[:, : frozen.shape[1]] += frozen * self._restored(seconds, as_of).T
        return table

    def totals(self, half_life: str, as_of: Floats) -> Floats:
        """[lists] The sum of all items' counts, with their newest events."""
        return self.totals_at_each([half_life], as_of)[0]

    def totals_at_each(self, half_lives: Sequence[str], as_of: Floats) -> Floats:
        """[half-lives, lists]"""
        frozen = _totals(self.frozen, half_lives, np.array([self.until]))
        if self.live is None:
            return frozen.repeat(len(as_of), 1)
        live = _totals(self.live, half_lives, self._moments(as_of))
        return live + frozen * self._restored(_seconds(half_lives), as_of)

    def ages(self, as_of: Floats, segment_ids: Ints, items: Ints) -> Floats:
        """[N] The seconds since each item's first event, and NaN before that."""
        ages = self._moments(as_of)[segment_ids] - (self.live or self.frozen).first[items]
        return np.where(ages >= 0, ages, np.nan)

    def has_appeared(self, as_of: Floats, items: Ints) -> Mask:
        """[lists, N] Whether each of N items has had an event by each list's moment."""
        return (self.live or self.frozen).first[items] <= as_of[:, None]

    def live_items(self, as_of: Floats) -> Ints:
        """The items that have had a live event by the latest of these moments."""
        last = (self.live or self.frozen).last_at(as_of.max(keepdims=True))
        return np.flatnonzero(last[0] > self.until)

    def changed_items(self, as_of: Floats) -> Ints:
        """The new items, and those whose counts differ from the frozen ones by the last moment.

        Unlike `live_items`, they include those with an event that came late.
        """
        assert self.live is not None
        frozen = self.frozen.logs[_SLOWEST]
        (logs,) = self.live.logs_at(_SLOWEST, as_of.max(keepdims=True))
        changed = np.flatnonzero(logs[: len(frozen)] != frozen)
        return np.append(changed, np.arange(len(frozen), len(logs)))

    def frozen_factors(self, half_lives: Sequence[str], as_of: Floats) -> Floats:
        """[half-lives, lists] Any other item's count is its frozen one times this."""
        seconds = _seconds(half_lives)
        faded = np.exp2((self.until - self._moments(as_of)) / seconds)
        return faded + self._restored(seconds, as_of)

    def _moments(self, as_of: Floats) -> Floats:
        if self.live is None:
            return np.full(len(as_of), self.until)
        return np.maximum(as_of, self.until)

    def _live(self, logs: Floats, last: Floats, moments: Floats, seconds: Floats) -> Floats:
        counts = _faded(logs, moments, seconds)
        if not self.waits_for_second:
            return counts
        newest = _faded(last / seconds, moments, seconds) * (last > self.until)
        counts -= newest
        return np.where(counts > _ROUNDING * newest, counts, 0)

    def _restored(self, seconds: Floats, as_of: Floats) -> Floats:
        """[half-lives, lists] The share of the frozen counts that is added to the live ones."""
        assert self.live is not None
        moments = self._moments(as_of)
        faded_away = 1 - np.exp2((self.until - moments) / seconds)
        if self.keeps_frozen:
            return faded_away
        least = _PAUSE_SHARE * _totals(self.frozen, [_PAUSE_HALF_LIFE], np.array([self.until]))
        traffic = _totals(self.live, [_PAUSE_HALF_LIFE], moments)
        return faded_away * np.maximum(1 - traffic / np.maximum(least, 1e-12), 0)


def _seconds(half_lives: Sequence[str]) -> Floats:
    """[half-lives, 1]"""
    return np.array([[HALF_LIVES[name]] for name in half_lives], float)


def _totals(counts: LiveCounts, half_lives: Sequence[str], as_of: Floats) -> Floats:
    logs = np.array([counts.log_total_at(name, as_of) for name in half_lives])
    return _faded(logs, as_of, _seconds(half_lives))


def _faded(logs: Floats, as_of: Floats | float, seconds: Floats) -> Floats:
    return np.exp2(np.minimum(logs - as_of / seconds, _MOST_DOUBLINGS))
