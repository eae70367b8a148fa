"""Showing how many of a stage's partitions are done."""

import logging
import time

from seqrec.telemetry.pushgateway import Gateway

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


class PartitionProgress:
    """Logs a line, and tells any Pushgateway, every few seconds and when work of several ends."""

    def __init__(self, stage: str, gateway: Gateway | None = None) -> None:
        self._stage = stage
        self._gateway = gateway
        self._shown_at = time.monotonic()

    def __call__(self, work: str, done: int, total: int) -> None:
        is_due = time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES
        if total > 1 and (is_due or done == total):
            log.info("%s: %s: %s of %s partitions", self._stage, work, f"{done:,}", f"{total:,}")
            if self._gateway:
                self._gateway.partitions(self._stage, work, done, total)
            self._shown_at = time.monotonic()
