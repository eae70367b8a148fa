"""Each item's count of events, fading at several rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from torch import Tensor

from seqrec.store.files import usual_permissions
from seqrec.tasks.common.arrays import Floats, Ints, in_blocks
from seqrec.tasks.next_item.data.partitioned import transform_sequences
from seqrec.tasks.next_item.data.sequences import Sequences, is_first

DAY = 86400
# In seconds and ascending, by the names that reports and stored models use.
HALF_LIVES = {
    "10m": 600,
    "1h": 3600,
    "6h": 6 * 3600,
    "1d": DAY,
    "3d": 3 * DAY,
    "7d": 7 * DAY,
    "28d": 28 * DAY,
}
_MOST_ITEMS_A_DAY = 100
# In half-lives. An event that is this much older than its item's last is lost in rounding.
_NEGLIGIBLE_AFTER = 64


def counted(histories: Sequences) -> NDArray[np.bool_]:
    """Which events add to their item's count, so that no one user can make a trend.

    A target event counts if it is its user's first of that item on that day (UTC), and only for the
    user's first hundred items of the day. That depends on the user's earlier events alone.
    """
    masks = [np.empty(0, bool)]
    for block in histories.blocks():
        is_target = block.is_target()
        days = np.floor(block.times / DAY)
        # With days for times, a basket is one user's day.
        opens_day = replace(block, times=days).opens_basket()
        user_days = opens_day.cumsum()
        keys = user_days * len(block.vocabulary) + block.items
        mask = is_first(2 * keys + is_target) & is_target
        earlier = mask.cumsum() - mask
        mask &= earlier - earlier[opens_day][user_days - 1] < _MOST_ITEMS_A_DAY
        masks.append(mask)
    return np.concatenate(masks)


def _counted_events(histories: Sequences) -> Sequences:
    """Only their items and times."""
    bare = Sequences(histories.vocabulary, histories.offsets, histories.items, histories.times)
    return bare.where(counted(histories))


@dataclass
class ItemCounts:
    """Every item's fading counts, and the times of its first and last counted event.

    A count with half-life h is kept as log₂ Σ 2^(t / h) over the events' times t. This is forward
    decay (Cormode et al. 2009): an event changes only its own item, nothing has to fade as time
    passes, and late events may come in any order.
    """

    items: pl.Series
    logs: dict[str, Floats]
    """[items] for each half-life. An item with no event has -inf."""
    first: Floats
    last: Floats
    _log_totals: dict[str, float] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def empty(cls, items: pl.Series) -> Self:
        def filled(value: float) -> Floats:
            return np.full(len(items), value)

        logs = {name: filled(-np.inf) for name in HALF_LIVES}
        return cls(items, logs, filled(np.inf), filled(-np.inf))

    @classmethod
    def of(cls, histories: Sequences) -> Self:
        counts = cls.empty(histories.vocabulary)
        events = transform_sequences("item counts", _counted_events, histories)
        for items, times in zip(in_blocks(events.items), in_blocks(events.times), strict=True):
            np.minimum.at(counts.first, items, times)
            np.maximum.at(counts.last, items, times)
        # Faded to its item's last event, a term needs no logarithm, which makes `add` slow.
        sums = {name: np.zeros(len(counts.items)) for name in HALF_LIVES}
        for items, times in zip(in_blocks(events.items), in_blocks(events.times), strict=True):
            ages = counts.last[items] - times
            for name, seconds in reversed(HALF_LIVES.items()):
                matters = np.flatnonzero(ages < _NEGLIGIBLE_AFTER * seconds)
                items = items[matters]
                ages = ages[matters]
                np.add.at(sums[name], items, np.exp2(ages / -seconds))
        for name, seconds in HALF_LIVES.items():
            # An item's last event adds 1. Without one, `last` is -inf.
            counts.logs[name] = counts.last / seconds + np.log2(np.maximum(sums[name], 1))
        return counts

    def add(self, items: Ints, times: Floats) -> None:
        """Folds in events that `counted` has chosen."""
        for half_life, logs in self.logs.items():
            np.logaddexp2.at(logs, items, times / HALF_LIVES[half_life])
        for half_life, total in self._log_totals.items():
            added = times / HALF_LIVES[half_life]
            self._log_totals[half_life] = np.logaddexp2.reduce(added, initial=total)
        np.minimum.at(self.first, items, times)
        np.maximum.at(self.last, items, times)

    def with_items(self, items: pl.Series) -> "ItemCounts":
        """A copy with these further items at the end, which have no events yet."""
        more = ItemCounts.empty(items)
        return ItemCounts(
            pl.concat([self.items, items], rechunk=True),
            {name: np.append(logs, more.logs[name]) for name, logs in self.logs.items()},
            np.append(self.first, more.first),
            np.append(self.last, more.last),
            dict(self._log_totals),
        )

    def total(self, half_life: str, as_of: float) -> float:
        """The faded number of all events at that moment."""
        return float(np.exp2(self.logs[half_life] - as_of / HALF_LIVES[half_life]).sum())

    def logs_at(self, half_life: str, as_of: Floats) -> Floats:
        """[1, items] The counts of all events so far, which is all that a server has."""
        return self.logs[half_life][None]

    def log_total_at(self, half_life: str, as_of: Floats) -> Floats:
        """[1] The same for all items together."""
        if half_life not in self._log_totals:
            self._log_totals[half_life] = np.logaddexp2.reduce(self.logs[half_life])
        return np.array([self._log_totals[half_life]])

    def last_at(self, as_of: Floats) -> Floats:
        return self.last[None]

    def of_items(
        self, half_lives: Sequence[str], as_of: Floats, segment_ids: Ints, items: Ints
    ) -> tuple[Floats, Floats]:
        """The `logs` [half-lives, N] and the `last` [N] of N items."""
        return np.array([self.logs[name][items] for name in half_lives]), self.last[items]

    def save(self, path: Path) -> None:
        """The items' ids are left to the caller, who has them already."""
        with usual_permissions(path):
            save_file(self.logs | {"first": self.first, "last": self.last}, path)

    @classmethod
    def open(cls, path: Path, items: pl.Series) -> Self:
        logs = load_file(path)
        first = logs.pop("first")
        last = logs.pop("last")
        return cls(items, logs, first, last)


def shares(logs: Floats) -> Tensor:
    """[..., items] Each item's share of the faded events. Time passing does not change it."""
    return torch.from_numpy(logs * math.log(2)).softmax(-1).nan_to_num_(nan=0)
