"""The server's Prometheus metrics."""

from collections.abc import Callable, Mapping
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from seqrec.serving.live.service import LiveStatus

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)
# Each gauge's meaning, and how to read it.
_LIVE_GAUGES: dict[str, tuple[str, Callable[[LiveStatus], float]]] = {
    "live_available": ("1 while the live log answers.", lambda status: status.available),
    "live_lag_seconds": (
        "How far the items' counts are behind the live log.",
        lambda status: status.lag_seconds,
    ),
    "unflushed_events": ("Events that are not yet in the store.", lambda status: status.unflushed),
    "last_flush_timestamp_seconds": (
        "When events were last flushed to the store.",
        lambda status: status.flushed_at,
    ),
    "lost_lists": ("Shown lists that could not be logged.", lambda status: status.lost_lists),
}


class ServerMetrics:
    """The `seqrec_serve_*` metrics of one server, labelled with its model's name."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="seqrec_serve", registry=self.registry)
        gauge = partial(Gauge, namespace="seqrec_serve", registry=self.registry)
        histogram = partial(Histogram, namespace="seqrec_serve", registry=self.registry)

        requests = counter(
            "requests", "Requests to /v1, by their answer.", ["model", "route", "status"]
        )
        # Finding a series by its labels takes longer than counting.
        self._requests_by = cache(partial(requests.labels, model))
        self._popular = counter(
            "popular_lists", "Lists for which there was no history to go on.", ["model"]
        ).labels(model)
        self.reload_failing = gauge(
            "reload_failing",
            "1 while the newest model, or the newest rules, cannot be used as they are.",
            ["model", "what"],
        )
        self._seconds = histogram(
            "request_seconds", "From a request to its answer.", ["model"], buckets=_SECONDS
        ).labels(model)
        self.batch_size = histogram(
            "batch_size", "Requests scored together.", ["model"], buckets=_BATCH_SIZES
        ).labels(model)
        self.waiting = gauge(
            "waiting_requests", "Requests that wait to be scored.", ["model"]
        ).labels(model)
        self.version = gauge("model_version", "The version that answers.", ["model"]).labels(model)
        self.checked = gauge(
            "last_check_timestamp_seconds", "When the model was last found current.", ["model"]
        ).labels(model)

        lists = counter("lists", "Lists from /v1/recommend.", ["model", "arm"])
        self._lists_of = cache(partial(lists.labels, model))
        self._arm_version = gauge("arm_version", "The version behind an arm.", ["model", "arm"])
        self._arm_events = counter(
            "arm_events", "Events of an arm's users, with duplicates.", ["model", "arm"]
        )
        self._events = counter("events", "Events that were answered 200.", ["model", "outcome"])
        self._degraded = counter(
            "degraded_lists", "Lists that were made without the live events.", ["model"]
        ).labels(model)
        self._live = {
            name: gauge(name, meaning, ["model"]) for name, (meaning, _) in _LIVE_GAUGES.items()
        }

    def watch_arms(self, versions: Mapping[str, Callable[[], float]]) -> None:
        """Report each arm's version, and start its counters at 0 so that a rate misses nothing."""
        for arm, version in versions.items():
            self._arm_version.labels(self.model, arm).set_function(version)
            self._lists_of(arm)
            self._arm_events.labels(self.model, arm)

    def watch_live(self, status: Callable[[], LiveStatus]) -> None:
        def read(name: str) -> float:
            _, reading = _LIVE_GAUGES[name]
            return reading(status())

        for name, gauge in self._live.items():
            gauge.labels(self.model).set_function(partial(read, name))
        self.count_events(0, 0, {})

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests_by(route, status).inc()
        self._seconds.observe(seconds)

    def count_list(self, arm: str, popular: bool, degraded: bool) -> None:
        self._lists_of(arm).inc()
        if popular:
            self._popular.inc()
        if degraded:
            self._degraded.inc()

    def count_events(self, accepted: int, duplicates: int, by_arm: Mapping[str, int]) -> None:
        self._events.labels(self.model, "accepted").inc(accepted)
        self._events.labels(self.model, "duplicate").inc(duplicates)
        for arm, count in by_arm.items():
            self._arm_events.labels(self.model, arm).inc(count)
