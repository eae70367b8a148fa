"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class ServerMetrics:
    def __init__(self, model: str) -> None:
        self.model, self.registry = model, CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"seqrec_serve_{name}", meaning, ["model"], registry=self.registry).labels(
                model
            )

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(
                f"seqrec_serve_{name}", meaning, ["model"], registry=self.registry, buckets=buckets
            ).labels(model)

        self.requests = Counter(
            "seqrec_serve_requests",
            "Requests to /v1, by their answer.",
            ["model", "route", "status"],
            registry=self.registry,
        )
        self.popular = Counter(
            "seqrec_serve_popular_lists",
            "Lists for which there was no history to go on.",
            ["model"],
            registry=self.registry,
        ).labels(model)
        self.reload_failing = Gauge(
            "seqrec_serve_reload_failing",
            "1 while the model, or the rules, cannot be read again and the old stay in use.",
            ["model", "what"],
            registry=self.registry,
        )
        self.seconds = histogram("request_seconds", "From a request to its answer.", _SECONDS)
        self.batch_size = histogram(
            "batch_size", "Requests scored together.", (1, 2, 4, 8, 16, 32, 64)
        )
        self.waiting = gauge("waiting_requests", "Requests that wait to be scored.")
        self.version = gauge("model_version", "The version that answers.")
        self.checked = gauge(
            "last_check_timestamp_seconds", "When the model was last found current."
        )
