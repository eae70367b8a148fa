"""Showing how many of a stage's partitions are done."""

import logging
import time

from seqrec.telemetry.pushgateway import Gateway

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


class PartitionProgress:
    """Logs a line and tells any Pushgateway, every few seconds and at the end of slow work.

    With `quick_too`, the end of quick work shows as well.
    """

    def __init__(self, stage: str, quick_too: bool, gateway: Gateway | None = None) -> None:
        self._stage = stage
        self._quick_too = quick_too
        self._gateway = gateway
        self._shown_at = time.monotonic()
        self._last_shown = ""

    def __call__(self, work: str, done: int, total: int) -> None:
        is_due = time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES
        shows_end = self._quick_too or work == self._last_shown
        if total > 1 and (is_due or (done == total and shows_end)):
            log.info("%s: %s: %s of %s partitions", self._stage, work, f"{done:,}", f"{total:,}")
            if self._gateway:
                self._gateway.partitions(self._stage, work, done, total)
            self._shown_at = time.monotonic()
            self._last_shown = work
