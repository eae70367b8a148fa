"""A progress bar on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import logging
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TextColumn

from seqrec.contracts import Epoch, Goal, Metrics, Update, Validation
from seqrec.telemetry.console import console, is_quiet
from seqrec.telemetry.interval import Interval

if TYPE_CHECKING:
    from torch import nn

    from seqrec.settings import TrainSettings

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_MOST_EPOCH_LINES = 120


class ProgressObserver:
    """Shows one phase of training on the console: its loss, speed, validations and time left."""

    def __init__(self, phase: str, goal: Goal, settings: TrainSettings) -> None:
        self._phase = phase
        self._goal = goal
        self._max_minutes = settings.max_minutes
        self._validates_by_updates = settings.validate_every_updates is not None
        self._reports_by_updates = settings.report_every is not None
        self._interval = Interval(settings.report_every)
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[status]}"),
            console=console(),
            transient=True,
            refresh_per_second=4,
            disable=is_quiet() or not console().is_terminal,
        )
        self._bar_task = self._bar.add_task(phase, status="")
        self._began = time.monotonic()
        self._last_line_time = time.monotonic()
        self._epochs = 0
        self._updates = 0
        self._done_before = 0
        self._tokens = 0

    def started(self, model: nn.Module, epochs: int, updates: int, done: int) -> None:
        counts: dict[str, int] = {}
        for name, parameter in model.named_parameters():
            module = name.partition(".")[0]
            counts[module] = counts.get(module, 0) + parameter.numel()
        log.info(
            "%s: %s updates of %s parameters (%s)",
            self._phase,
            f"{updates:,}",
            f"{sum(counts.values()):,}",
            ", ".join(f"{module} {count:,}" for module, count in counts.items()),
        )
        self._epochs = epochs
        self._updates = updates
        self._done_before = done
        self._began = time.monotonic()
        if not self._bar.disable:
            self._bar.start()

    def updated(self, update: Update) -> None:
        self._tokens += update.tokens
        title = self._title(update.epoch)
        status = self._status(update.loss, update.step)
        if update.teacher:
            title += f" (teacher {update.teacher})"
        self._bar.update(
            self._bar_task,
            description=title,
            completed=update.step,
            total=self._updates,
            status=status,
        )
        line = f"{title}  update {update.step:,}/{self._updates:,}  {status}"
        reported = None if update.teacher else self._interval.add(update, self._updates)
        if reported is not None:
            self._log_line(line + _figures_text(reported))
        elif self._bar.disable and time.monotonic() - self._last_line_time > _SECONDS_BETWEEN_LINES:
            self._log_line(line + self._since_last_line())

    def validated(self, validation: Validation) -> None:
        if self._validates_by_updates:
            place = f"{self._title(validation.epoch)}  update {validation.step:,}/{self._updates:,}"
            self._log_line(place + self._validation_text(validation))

    def finished_epoch(self, epoch: Epoch) -> None:
        validation_text = "" if self._validates_by_updates else self._validation_text(epoch)
        # Of a thousand short epochs, `updated` shows enough.
        shown = self._epochs <= _MOST_EPOCH_LINES or epoch.epoch == self._epochs
        if validation_text or (self._bar.disable and shown):
            status = self._status(epoch.loss, epoch.step)
            figures = self._since_last_line()
            self._log_line(f"{self._title(epoch.epoch)}  {status}{validation_text}{figures}")

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _title(self, epoch: int) -> str:
        return f"{self._phase} epoch {epoch}/{self._epochs}"

    def _validation_text(self, found: Epoch | Validation) -> str:
        metric = self._goal.metric
        text = ""
        if found.valid:
            text += f"  valid {metric} {found.valid[metric]:.4f}"
        if found.full_valid:
            text += f" (all examples {found.full_valid[metric]:.4f})"
        return text

    def _since_last_line(self) -> str:
        """The task's statistics, unless `train.report_every` gives them lines of their own."""
        return "" if self._reports_by_updates else _figures_text(self._interval.close())

    def _status(self, loss: float, step: int) -> str:
        elapsed = time.monotonic() - self._began
        left = elapsed * (self._updates - step) / max(1, step - self._done_before)
        if self._max_minutes:
            left = max(0, min(left, 60 * self._max_minutes - elapsed))
        speed = self._tokens / elapsed
        return f"loss {loss:.4f}  {speed:,.0f} tokens/s  {timedelta(seconds=round(left))} left"

    def _log_line(self, text: str) -> None:
        log.info("%s", text)
        self._last_line_time = time.monotonic()


def _figures_text(figures: Metrics) -> str:
    """The statistics, marked as training's since a validation's may stand on the same line."""
    shown = [
        f"{name} {value:.0f}" if name.endswith("_per_second") else f"{name} {value:.4f}"
        for name, value in figures.items()
    ]
    return f"  train {', '.join(shown)}" if shown else ""
