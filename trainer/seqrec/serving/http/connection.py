"""Limits on HTTP connections: their number, their headers and the time that a client may take.

Uvicorn has none of these. Its one timeout runs only between two requests, and any byte ends it.
Its `limit_concurrency` answers 503, but leaves the connections open.
"""

import asyncio
from dataclasses import dataclass
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_BYTES = 16 * 1024
PIPELINED_REQUESTS = 16

_DETAIL = b'{"detail":"The headers may hold up to %d bytes."}' % HEADER_BYTES
_HEADERS_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%s" % (len(_DETAIL), _DETAIL)
)


@dataclass(frozen=True)
class ConnectionLimits:
    """The limits on connections that `seqrec serve` has flags for."""

    connections: int
    client_seconds: float
    """From connecting, or from one answer, until it is read and the next request is whole."""

    @property
    def idle_seconds(self) -> float:
        """Shorter, so that a request that begins at the last moment has time to arrive."""
        return 0.8 * self.client_seconds


class _JoiningTransport:
    """The transport of one response, which sends its headers together with its body.

    Uvicorn writes them apart. That costs a second system call, and wakes the client twice.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._held = b""
        self._has_begun = False
        self.is_closing = transport.is_closing
        self.close = transport.close

    def write(self, data: bytes) -> None:
        if self._has_begun:
            self._transport.write(self._held + data)
            self._held = b""
        else:
            self._held = data
            self._has_begun = True


class BoundedConnection(HttpToolsProtocol):
    """One client's connection, which is closed when the client keeps the server waiting."""

    _deadline: float
    _timer: asyncio.TimerHandle

    def __init__(self, limits: ConnectionLimits, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._limits = limits
        self._header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_clock()
        self._set_timer()
        if len(self.connections) > self._limits.connections:
            # Refusing the newcomer instead would let idle clients lock out all others.
            waiting = (
                other
                for other in self.connections
                if isinstance(other, BoundedConnection) and other._waits_for_client()
            )
            min(waiting, key=lambda other: other._deadline)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The parser buffers a header until it ends, so it is fed no more than the limit leaves.
        while data and not self.transport.is_closing():
            room = HEADER_BYTES - self._header_bytes
            piece = data[:room]
            data = data[room:]
            self._header_bytes += len(piece)
            super().data_received(piece)
            if len(self.pipeline) > PIPELINED_REQUESTS:
                self._drop()
            elif self._header_bytes >= HEADER_BYTES:
                self.transport.write(_HEADERS_TOO_LARGE)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()
        # These get exactly two writes. HEAD gets no body, and "100 Continue" has to leave at once.
        if self.scope["method"] == "POST" and not self.expect_100_continue:
            self.cycle.transport = _JoiningTransport(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        # Counting goes on between the chunks of a body, which bounds trailers too.
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if self.cycle.response_complete:
            self._restart_clock()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        refused_before_its_end = self.cycle.response_complete and self.cycle.more_body
        if not refused_before_its_end:
            self._restart_clock()
        super().on_response_complete()

    def _waits_for_client(self) -> bool:
        """False only while the server works on a whole request."""
        if self.cycle is None or self.cycle.response_complete or self.flow.write_paused:
            return True
        return self.transport.is_closing() or (self.cycle.more_body and not self.pipeline)

    def _restart_clock(self) -> None:
        """The timer stays as it is, since setting one for each request is slow."""
        self._deadline = self.loop.time() + self._limits.client_seconds

    def _set_timer(self) -> None:
        self._timer = self.loop.call_at(self._deadline, self._check_deadline)

    def _check_deadline(self) -> None:
        if self.loop.time() < self._deadline:
            self._set_timer()
        elif self._waits_for_client():
            self._drop()
        else:
            self._restart_clock()
            self._set_timer()

    def _drop(self) -> None:
        self.connections.discard(self)
        # `close` would wait for the client to read what is still unsent.
        self.transport.abort()
