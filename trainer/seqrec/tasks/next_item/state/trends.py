"""Items' fading counts as a list sees them at its own moment: frozen, or following live events."""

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


class LiveCounts(Protocol):
    """Counts that follow the events: a `Replay`, or the `ItemCounts` of a `State` that advances."""

    items: pl.Series
    first: Floats

    def logs_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments or 1, items] `ItemCounts.logs` at these moments."""

    def log_total_at(self, half_life: str, as_of: Floats) -> Floats:
        """[moments or 1] The same for all items together."""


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
    days. Otherwise they come back only after a pause, so that the first click is no trend."""

    def counts(self, half_life: str, as_of: Floats, segment_ids: Ints, items: Ints) -> Floats:
        """[N] The counts of N items, each at the moment of its own list."""
        logs = self.frozen.logs[half_life]
        logs = np.where(items < len(logs), logs.take(items, mode="clip"), -np.inf)
        frozen = _faded(logs, self.until, half_life)
        if self.live is None:
            return frozen
        table = self.live.logs_at(half_life, as_of)
        moments = self._moments(as_of)[segment_ids]
        live = _faded(table[segment_ids % len(table), items], moments, half_life)
        return live + frozen * self._restored(half_life, as_of)[segment_ids]

    def table(self, half_life: str, as_of: Floats) -> Floats:
        """[lists, items] The counts of all items."""
        frozen = _faded(self.frozen.logs[half_life], self.until, half_life)
        if self.live is None:
            return np.tile(frozen, (len(as_of), 1))
        table = self.live.logs_at(half_life, as_of)
        table = _faded(table, self._moments(as_of)[:, None], half_life)
        table[:, : len(frozen)] += frozen * self._restored(half_life, as_of)[:, None]
        return table

    def totals(self, half_life: str, as_of: Floats) -> Floats:
        """[lists] The sum of all items' counts."""
        frozen = _faded(self.frozen.log_total_at(half_life, as_of), self.until, half_life)
        if self.live is None:
            return frozen.repeat(len(as_of))
        return self._live_totals(half_life, as_of) + frozen * self._restored(half_life, as_of)

    def ages(self, as_of: Floats, segment_ids: Ints, items: Ints) -> Floats:
        """[N] The seconds since each item's first event, and NaN before that."""
        ages = self._moments(as_of)[segment_ids] - (self.live or self.frozen).first[items]
        return np.where(ages >= 0, ages, np.nan)

    def has_appeared(self, as_of: Floats, items: Ints) -> Mask:
        """[lists, N] Whether each of N items has had an event by each list's moment."""
        return (self.live or self.frozen).first[items] <= as_of[:, None]

    def _moments(self, as_of: Floats) -> Floats:
        if self.live is None:
            return np.full(len(as_of), self.until)
        return np.maximum(as_of, self.until)

    def _live_totals(self, half_life: str, as_of: Floats) -> Floats:
        assert self.live is not None
        return _faded(self.live.log_total_at(half_life, as_of), self._moments(as_of), half_life)

    def _restored(self, half_life: str, as_of: Floats) -> Floats:
        """[lists] The share of the frozen counts that is added back to the live ones."""
        faded_away = 1 - np.exp2((self.until - self._moments(as_of)) / HALF_LIVES[half_life])
        if self.keeps_frozen:
            return faded_away
        usual = self.frozen.log_total_at(_PAUSE_HALF_LIFE, as_of)
        least = _PAUSE_SHARE * _faded(usual, self.until, _PAUSE_HALF_LIFE)
        traffic = self._live_totals(_PAUSE_HALF_LIFE, as_of)
        return faded_away * (1 - traffic / least.clip(min=1e-12)).clip(min=0)


def _faded(logs: Floats, as_of: Floats | float, half_life: str) -> Floats:
    return np.exp2(np.minimum(logs - as_of / HALF_LIVES[half_life], _MOST_DOUBLINGS))
