"""What a request to /v1 passes before its route: counting, the token and the limit on its body."""

import hmac
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqrec.errors import InputError
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import RecommendRequest

_ROUTES = ("/v1/recommend", "/v1/similar", "/v1/predict", "/v1/events")
_DETAIL_CHARACTERS = 400


def refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    """An error response. It stays short, however much of the request its message quotes."""
    if len(detail) > _DETAIL_CHARACTERS:
        half = _DETAIL_CHARACTERS // 2
        detail = f"{detail[:half]} ... {detail[-half:]}"
    # JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


@dataclass
class _ApiMiddleware:
    """ASGI middleware that handles the /v1 routes, and lets probes and scrapes pass."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_api = scope["type"] == "http" and scope["path"] in _ROUTES
        handler = self.handle if is_api else self.app
        await handler(scope, receive, send)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        raise NotImplementedError


@dataclass
class MetricsMiddleware(_ApiMiddleware):
    """Counts and times the requests that are answered."""

    metrics: ServerMetrics

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()
        status = None

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_note_status)
        except Exception:
            status = 500
            raise
        finally:
            if status is not None:
                self.metrics.count_request(scope["path"], status, time.monotonic() - began)


@dataclass
class AuthMiddleware(_ApiMiddleware):
    """Answers 401 to a request without the bearer token, before its body is read."""

    token: str

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
        if matches and scheme.lower() == "bearer":
            return await self.app(scope, receive, send)
        response = refusal(401, "Send the server's bearer token.", {"WWW-Authenticate": "Bearer"})
        return await response(scope, receive, send)


@dataclass
class BodyLimitMiddleware(_ApiMiddleware):
    """Answers 413 as soon as a body is known to be too large."""

    max_bytes: int

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = int(Headers(scope=scope).get("content-length", 0))
        body = bytearray()
        more_body = True
        while more_body and size <= self.max_bytes:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            size = max(size, len(body))
            more_body = message.get("more_body", False)
        if size > self.max_bytes:
            response = refusal(413, f"A body may hold up to {self.max_bytes:,} bytes.")
            return await response(scope, receive, send)
        return await self.app(scope, _replaying(bytes(body), receive), send)


@dataclass
class RecommendShortcut:
    """Answers a valid request to /v1/recommend without FastAPI's routing and dependencies.

    Those are the slowest part of the HTTP layer. Any other request goes on to them, so they alone
    say what is wrong with one. It relies on `BodyLimitMiddleware` to give the body in one piece.
    """

    app: ASGIApp
    respond: Callable[[RecommendRequest], Awaitable[Response]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] != "/v1/recommend":
            return await self.app(scope, receive, send)
        body = (await receive())["body"]
        request = _valid_request(Headers(scope=scope).get("content-type", ""), body)
        if request is None:
            return await self.app(scope, _replaying(body, receive), send)
        response = await self.respond(request)
        return await response(scope, receive, send)


def _valid_request(content_type: str, body: bytes) -> RecommendRequest | None:
    if content_type.partition(";")[0] != "application/json":
        return None
    try:
        return RecommendRequest.model_validate(json.loads(body))
    except (ValueError, RecursionError, InputError):
        return None


def _replaying(body: bytes, receive: Receive) -> Receive:
    """A `receive` that first gives a body which has been read already."""
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
