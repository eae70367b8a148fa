"""Taking events: a batch is answered once the live log has it for good."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from seqrec.contracts import Json
from seqrec.serving.http.arms import ArmRouter
from seqrec.serving.http.batcher import Overloaded
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import EventEntry
from seqrec.serving.live.service import LiveService

_WRITERS = 4


class EventHandler:
    """Writes the batches of /v1/events in threads of its own, so that no list waits for a disk."""

    def __init__(
        self, live: LiveService, router: ArmRouter, max_waiting: int, metrics: ServerMetrics
    ) -> None:
        self._live = live
        self._router = router
        self._max_waiting = max_waiting
        self._metrics = metrics
        self._threads = ThreadPoolExecutor(_WRITERS, "events")
        self._waiting = 0

    async def append(self, events: list[EventEntry]) -> Json:
        if self._waiting >= self._max_waiting:
            raise Overloaded
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(self._write, events))
        finally:
            self._waiting -= 1

    def _write(self, events: list[EventEntry]) -> Json:
        done = self._live.append([event.model_dump() for event in events])
        by_arm = Counter(self._router.choose(event.user, event.session).name for event in events)
        self._metrics.count_events(done.accepted, done.duplicates, by_arm)
        return {"accepted": done.accepted, "duplicates": done.duplicates}
