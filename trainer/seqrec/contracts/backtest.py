"""What `seqrec backtest` needs of a task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from seqrec.contracts.task import Json, Measured

if TYPE_CHECKING:
    import polars as pl
    from torch import device


@dataclass(frozen=True)
class PeriodRows:
    """Predictors' results on the period after a cutoff.

    Each frame has a row for each example, in one order, and a column for each metric that is a mean
    over the examples. With no example there are no predictors.
    """

    users: pl.Series
    """Each example's."""
    models: Mapping[str, pl.DataFrame]
    variants: Mapping[str, pl.DataFrame]
    baselines: Mapping[str, pl.DataFrame]
    measured: Measured
    protocol: str
    """How the examples were made and scored, in a few sentences for the report."""


class Timeline(Protocol):
    """A whole log, on which models from earlier times are scored. It may also be `Replaying`."""

    def times(self) -> NDArray[np.float64]:
        """The events' times in epoch seconds, sorted. A log without times is an `InputError`."""

    def fixed_settings(self, prepared: Path) -> Json:
        """The first cutoff's choices that the others must keep, so that they can be pooled."""

    def score(
        self, prepared: Path, models: Mapping[str, Path], start: float, end: float, device: device
    ) -> PeriodRows:
        """Score served weights and baselines on the events after `start`, up to and with `end`.

        `prepared` is the data preprocessed up to `start`, and the first model was trained on it.
        """


@runtime_checkable
class Backtesting(Protocol):
    """A `Task` that can be backtested. Its recipe has `data.until` and `data.holdout`."""

    def timeline(self, parts: list[Path], recipe: Any, day_report: Path | None) -> Timeline:
        """The log, without the events that this stored `DayReport` leaves out."""
