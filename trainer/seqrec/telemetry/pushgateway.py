"""A stage's outcome, pushed, because most stages end before Prometheus would scrape them."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import unquote, urlsplit

from prometheus_client import CollectorRegistry, Gauge, pushadd_to_gateway
from prometheus_client.exposition import basic_auth_handler

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3


@contextmanager
def pushing_outcome(gateway: str, model: str, stage: str) -> Iterator[None]:
    began, succeeded = time.monotonic(), False
    try:
        yield
        succeeded = True
    finally:
        gauges = {
            "success": (succeeded, "1 if the stage's last attempt succeeded, and else 0."),
            "duration_seconds": (time.monotonic() - began, "How long that attempt took."),
            "last_run_timestamp_seconds": (time.time(), "When that attempt ended."),
        }
        if succeeded:
            # A push replaces only the metrics that it names, so a failure leaves this one.
            gauges["last_success_timestamp_seconds"] = (time.time(), "When it last succeeded.")
        registry = CollectorRegistry()
        for name, (value, text) in gauges.items():
            Gauge(f"seqrec_stage_{name}", text, registry=registry).set(value)
        try:
            _push(gateway, registry, {"model": model, "stage": stage})
        except Exception as error:
            # By its type alone, because the text may repeat a password.
            cause = getattr(error, "code", type(error).__name__)
            log.warning("The Pushgateway did not take the outcome of %s (%s).", stage, cause)


def _push(gateway: str, registry: CollectorRegistry, labels: dict[str, str]) -> None:
    url = urlsplit(gateway if "://" in gateway else f"http://{gateway}")
    user, password = (part and unquote(part) for part in (url.username, url.password))
    pushadd_to_gateway(
        url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),
        "seqrec",
        registry,
        labels,
        _TIMEOUT_SECONDS,
        partial(basic_auth_handler, username=user, password=password),
    )
