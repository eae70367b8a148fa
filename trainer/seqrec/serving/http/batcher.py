"""Dynamic batching. No request waits for others: a batch is what came during the one before."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from seqrec.contracts import Answer, Ask, Json
from seqrec.errors import SeqrecError
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.live.service import LiveService
from seqrec.serving.loaded_model import LoadedModel

_MAX_BATCH_SIZE = 64

Prepare = Callable[[LoadedModel], Ask | Json]
Finish = Callable[[LoadedModel, Ask, Answer], Json]
ModelSource = Callable[[], LoadedModel]


class Overloaded(SeqrecError):
    """The queue of waiting requests is full."""

    def __init__(self) -> None:
        super().__init__("The server is overloaded. Try again shortly.")


@dataclass
class _QueuedRequest:
    prepare: Prepare
    finish: Finish | None
    model: ModelSource
    future: asyncio.Future[Json] = field(default_factory=asyncio.Future)
    outcome: Any = None
    """What `prepare` returned, and in the end the response or an exception."""


class RequestBatcher:
    """A queue of requests, which one thread scores in batches beside the event loop."""

    def __init__(
        self, model: ModelSource, live: LiveService | None, max_waiting: int, metrics: ServerMetrics
    ) -> None:
        self._model = model
        self._live = live
        self._max_waiting = max_waiting
        self._metrics = metrics
        self._waiting: deque[_QueuedRequest] = deque()
        self._thread = ThreadPoolExecutor(1, "scorer")
        self._worker: asyncio.Task[None] | None = None
        metrics.waiting.set_function(lambda: len(self._waiting))

    async def submit(
        self, prepare: Prepare, finish: Finish | None = None, model: ModelSource | None = None
    ) -> Json:
        """The response: what `prepare` returns or, if that is an `Ask`, `finish` of its answer.

        `model` stands in for the server's own, as an experiment's arm does.
        """
        if len(self._waiting) >= self._max_waiting:
            raise Overloaded
        request = _QueuedRequest(prepare, finish, model or self._model)
        self._waiting.append(request)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await request.future

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            size = min(len(self._waiting), _MAX_BATCH_SIZE)
            batch = [self._waiting.popleft() for _ in range(size)]
            self._metrics.batch_size.observe(size)
            await loop.run_in_executor(self._thread, self._run_by_model, batch)
            for request in batch:
                if request.future.cancelled():
                    continue
                if isinstance(request.outcome, Exception):
                    request.future.set_exception(request.outcome)
                else:
                    request.future.set_result(request.outcome)

    def _run_by_model(self, batch: list[_QueuedRequest]) -> None:
        by_model = defaultdict(list)
        for request in batch:
            by_model[request.model].append(request)
        for source, requests in by_model.items():
            try:
                _run(self._live.current(source()) if self._live else source(), requests)
            except Exception as error:
                for request in requests:
                    request.outcome = error


def _run(model: LoadedModel, batch: list[_QueuedRequest]) -> None:
    """Set each request's outcome, all with one model. One request's failure spares the others."""
    for request in batch:
        try:
            request.outcome = request.prepare(model)
        except Exception as error:
            request.outcome = error
    if to_score := [request for request in batch if isinstance(request.outcome, Ask)]:
        _score(model, to_score)


def _score(model: LoadedModel, batch: list[_QueuedRequest]) -> None:
    try:
        answers = model.answer([request.outcome for request in batch])
        responses = [
            request.finish and request.finish(model, request.outcome, answer)
            for request, answer in zip(batch, answers, strict=True)
        ]
    except Exception as error:
        if len(batch) == 1:
            batch[0].outcome = error
        else:
            for request in batch:
                _score(model, [request])
        return
    for request, response in zip(batch, responses, strict=True):
        request.outcome = response
