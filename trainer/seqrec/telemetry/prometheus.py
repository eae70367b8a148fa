"""Training's metrics, served for Prometheus to scrape."""

from __future__ import annotations

import logging
import resource
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server
from prometheus_client.metrics_core import Metric

from seqrec.contracts import Epoch, Update, Validation
from seqrec.telemetry.interval import Interval

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger(__name__)

_COUNTERS = {
    "examples": "Training examples, over all workers.",
    "tokens": "Training tokens, over all workers.",
    "updates": "Updates, skipped ones included.",
    "clipped_updates": "Updates whose gradient was clipped.",
    "skipped_updates": "Updates that were skipped because float16 overflowed.",
    "oom_splits": "Splits of microbatches that were too large for memory.",
    "restarts": "Times that training has been started again under this run id.",
}
_GAUGES = {
    "loss": "The last update's mean loss.",
    "learning_rate": "The last update's rate.",
    "gradient_norm": "The last update's gradient norm, before clipping.",
    "loss_scale": "What the loss is multiplied by. Only float16 has one other than 1.",
    "world_size": "Workers.",
    "epoch": "The epoch of the current phase.",
    "progress_ratio": "The share of the current phase's updates that is done.",
    "patience_left": "Validations without a gain that would end the fit.",
    "last_update_timestamp_seconds": "When the last update ended.",
    "last_checkpoint_timestamp_seconds": "When the last checkpoint was committed.",
}
_LABELLED_GAUGES = {
    "statistic": ("name", "The task's own statistics, of the last update or interval."),
    "teacher_loss": ("teacher", "The mean loss of each teacher's last update."),
    "validation": ("metric", "The last validation."),
    "peak_memory_bytes": ("kind", "The peak of this node's first worker, on the host or the GPU."),
}
_HISTOGRAMS = {
    "step_seconds": "The time of an update.",
    "data_wait_seconds": "The part of an update that the leader spent on making batches.",
    "checkpoint_seconds": "The time to commit a checkpoint, in the background.",
}
_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_USUAL_SCRAPE_SECONDS = 15
_LONGEST_WAIT_SECONDS = 90


class _Registry(CollectorRegistry):
    """A registry that notes the times of the last scrapes, and has no `_created` series."""

    def __init__(self) -> None:
        super().__init__()
        self.scrapes: deque[float] = deque(maxlen=5)

    def collect(self) -> Iterator[Metric]:
        began = time.monotonic()
        for metric in super().collect():
            metric.samples = [s for s in metric.samples if not s.name.endswith("_created")]
            yield metric
        self.scrapes.append(began)


class TrainingMetrics:
    """An observer that keeps training's Prometheus metrics.

    A series appears once it is set, and only the leader sets those of the whole run.
    """

    def __init__(
        self,
        model: str,
        gpu_memory: Callable[[], float] | None = None,
        report_every: int | None = None,
    ) -> None:
        self._model = model
        self._interval = Interval(report_every or 1)
        self._registry = _Registry()
        self._updates = 1
        self._metrics: dict[str, Any] = {}
        for name, text in _COUNTERS.items():
            self._declare(Counter, name, text)
        for name, text in _GAUGES.items():
            self._declare(Gauge, name, text)
        for name, (label, text) in _LABELLED_GAUGES.items():
            self._declare(Gauge, name, text, label)
        for name, text in _HISTOGRAMS.items():
            self._declare(Histogram, name, text, buckets=_BUCKETS)
        self._series("peak_memory_bytes", "host").set_function(_peak_resident_bytes)
        if gpu_memory:
            self._series("peak_memory_bytes", "gpu").set_function(gpu_memory)

    def leading(self, workers: int, restarts: int) -> None:
        """Starts the series that only the leader has."""
        # At zero from the start, so that Prometheus sees a counter's first rise.
        for name in _COUNTERS:
            self._series(name)
        self._series("restarts").inc(restarts)
        self._series("world_size").set(workers)

    def started(self, model: nn.Module, epochs: int, updates: int, done: int) -> None:
        self._updates = updates
        # A fit that stopped early has left part of an interval, which is not the refit's.
        self._interval.close()

    def updated(self, update: Update) -> None:
        # A teacher's update shows that training is alive. All else is about the student.
        self._series("last_update_timestamp_seconds").set_to_current_time()
        if update.teacher:
            self._series("teacher_loss", str(update.teacher)).set(update.loss)
            return
        self._series("examples").inc(update.examples)
        self._series("tokens").inc(update.tokens)
        self._series("updates").inc()
        self._series("clipped_updates").inc(update.clipped)
        self._series("skipped_updates").inc(update.skipped)
        self._series("oom_splits").inc(update.splits)
        for name in ("loss", "learning_rate", "gradient_norm", "loss_scale", "epoch"):
            self._series(name).set(getattr(update, name))
        reported = self._interval.add(update, self._updates) or {}
        for name, value in reported.items():
            self._series("statistic", name).set(value)
        self._series("progress_ratio").set(update.step / self._updates)
        self._series("step_seconds").observe(update.seconds)
        self._series("data_wait_seconds").observe(update.data_seconds)

    def validated(self, validation: Validation) -> None:
        for name, value in validation.valid.items():
            self._series("validation", name).set(value)
        if validation.patience_left is not None:
            self._series("patience_left").set(validation.patience_left)

    def finished_epoch(self, epoch: Epoch) -> None:
        pass

    def committed_checkpoint(self, seconds: float) -> None:
        self._series("checkpoint_seconds").observe(seconds)
        self._series("last_checkpoint_timestamp_seconds").set_to_current_time()

    @contextmanager
    def served(self, port: int) -> Iterator[None]:
        """Serves the metrics during the block. A port that is taken only gives a warning."""
        try:
            server, _ = start_http_server(port, registry=self._registry)
        except OSError as error:
            log.warning("Metrics are not served on port %d: %s.", port, error.strerror)
            yield
            return
        log.info("train: metrics are served on port %d", server.server_port)
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()

    def wait_for_last_scrape(self) -> None:
        """Waits, for a bounded time, until whoever has been scraping has the final counts."""
        ended = time.monotonic()
        scrapes = list(self._registry.scrapes)
        if not scrapes:
            return
        gaps = [later - earlier for earlier, later in pairwise(scrapes)]
        wait = min(2 * max(gaps, default=_USUAL_SCRAPE_SECONDS) + 1, _LONGEST_WAIT_SECONDS)
        while self._registry.scrapes[-1] < ended and time.monotonic() < scrapes[-1] + wait:
            time.sleep(0.05)

    def _declare(self, kind: Any, name: str, text: str, *labels: str, **options: Any) -> None:
        self._metrics[name] = kind(
            f"seqrec_train_{name}", text, ["model", *labels], registry=self._registry, **options
        )

    def _series(self, name: str, *labels: str) -> Any:
        return self._metrics[name].labels(self._model, *labels)


def _peak_resident_bytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
