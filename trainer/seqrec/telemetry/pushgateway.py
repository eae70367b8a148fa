"""Pushing outcomes to a Pushgateway, since most stages end before Prometheus would scrape them."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from prometheus_client import CollectorRegistry, Gauge, pushadd_to_gateway
from prometheus_client.exposition import basic_auth_handler

from seqrec.contracts import Day
from seqrec.errors import Diverged
from seqrec.telemetry.background import repeating

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3
_HEARTBEAT_SECONDS = 60
_GAUGES = {
    "stage_running": "1 from the stage's start until it reports its end.",
    "stage_started_timestamp_seconds": "When the stage's last attempt began.",
    "stage_heartbeat_timestamp_seconds": "When the stage last said that it was running.",
    "stage_success": "1 if the stage's last attempt succeeded, and else 0.",
    "stage_diverged": "1 if that attempt ended on a loss that was not finite.",
    "stage_duration_seconds": "How long that attempt took.",
    "stage_last_run_timestamp_seconds": "When that attempt ended.",
    "stage_last_success_timestamp_seconds": "When the stage last succeeded.",
    "stage_partitions": "The partitions of the work that the stage last reported on.",
    "stage_partitions_done": "How many of those were done.",
    "run_success": "1 if the last run registered its model, and else 0.",
    "run_last_timestamp_seconds": "When the last run ended.",
    "champion_version": "The champion's number.",
    "champion_created_timestamp_seconds": "When the champion was registered.",
    "champion_pinned": "1 while no run may replace the champion.",
    "gate_held_runs": "The runs in a row that have not passed the gate.",
    "gate_check_passed": "1 if the last run passed this check of the gate, and else 0.",
    "days_set_aside": "The days that the last run was the first to leave out.",
    "days_quarantined": "All the days that it left out.",
    "day_events": "The events of each of the newest days, and of each that is left out.",
    "day_normal_events": "The bounds of such a day's usual number of events.",
}
_LABELS = {
    "stage_partitions": ["work"],
    "stage_partitions_done": ["work"],
    "gate_check_passed": ["check"],
    "day_events": ["day", "status", "signals"],
    "day_normal_events": ["day", "bound"],
}


@dataclass(frozen=True)
class Gateway:
    """A Pushgateway, for one model. A push replaces only the metrics it names, and never raises."""

    url: str
    model: str

    @contextmanager
    def stage(self, stage: str) -> Iterator[None]:
        """Pushes a heartbeat during the block, and then how the stage ended."""
        began = time.time()
        error: BaseException | None = None
        working = True

        def heartbeat() -> None:
            if working:
                alive = {
                    "stage_running": 1,
                    "stage_started_timestamp_seconds": began,
                    "stage_heartbeat_timestamp_seconds": time.time(),
                }
                self._push(alive, stage, warn=False)

        try:
            with repeating(heartbeat, _HEARTBEAT_SECONDS, at_once=True):
                try:
                    yield
                finally:
                    working = False
        except BaseException as raised:
            error = raised
            raise
        finally:
            values = _stage_end(error is None) | {"stage_diverged": isinstance(error, Diverged)}
            self._push(values | {"stage_duration_seconds": time.time() - began}, stage)

    def partitions(self, stage: str, work: str, done: int, total: int) -> None:
        values = {"stage_partitions": {(work,): total}, "stage_partitions_done": {(work,): done}}
        self._push(values, stage, warn=False)

    def stage_died(self, stage: str) -> None:
        self._push(_stage_end(False), stage)

    def run_ended(self, succeeded: bool) -> None:
        self._push({"run_success": succeeded, "run_last_timestamp_seconds": time.time()})

    def champion(self, version: int, created: float) -> None:
        self._push({"champion_version": version, "champion_created_timestamp_seconds": created})

    def gate(self, held_runs: int, checks: Mapping[str, bool], pinned: bool) -> None:
        passed = {(name,): each for name, each in checks.items()}
        self._push(
            {"gate_held_runs": held_runs, "gate_check_passed": passed, "champion_pinned": pinned}
        )

    def days(self, days: Sequence[Day]) -> None:
        events = {(str(day.day), day.status, ",".join(day.faults)): day.events for day in days}
        bounds = {
            (str(day.day), bound): value
            for day in days
            for bound, value in zip(("low", "high"), day.normal or (), strict=False)
        }
        self._push(
            {
                "days_set_aside": sum(day.status == "set_aside" for day in days),
                "days_quarantined": sum(day.left_out for day in days),
                "day_events": events,
                "day_normal_events": bounds,
            }
        )

    def _push(
        self,
        values: Mapping[str, float | Mapping[Any, float]],
        stage: str | None = None,
        warn: bool = True,
    ) -> None:
        registry = CollectorRegistry()
        for name, value in values.items():
            if isinstance(value, Mapping):
                gauge = Gauge(f"seqrec_{name}", _GAUGES[name], _LABELS[name], registry=registry)
                for labels, each in value.items():
                    gauge.labels(*labels).set(each)
            else:
                Gauge(f"seqrec_{name}", _GAUGES[name], registry=registry).set(value)
        try:
            url = urlsplit(self.url if "://" in self.url else f"http://{self.url}")
            user, password = (part and unquote(part) for part in (url.username, url.password))
            pushadd_to_gateway(
                url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),
                "seqrec",
                registry,
                {"model": self.model} | ({"stage": stage} if stage else {}),
                _TIMEOUT_SECONDS,
                partial(basic_auth_handler, username=user, password=password),
            )
        except Exception as error:
            if warn:
                # By its type alone, because the text may repeat a password.
                cause = getattr(error, "code", type(error).__name__)
                log.warning(
                    "The Pushgateway did not take news of %s (%s).", stage or "the run", cause
                )


def _stage_end(succeeded: bool) -> dict[str, float]:
    now = time.time()
    values = {
        "stage_running": 0,
        "stage_success": succeeded,
        "stage_last_run_timestamp_seconds": now,
    }
    return values | ({"stage_last_success_timestamp_seconds": now} if succeeded else {})
