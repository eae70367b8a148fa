"""The server's routes, as a FastAPI application."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.serving.http import schemas
from seqrec.serving.http.arms import ArmRouter
from seqrec.serving.http.batcher import Overloaded, RequestBatcher
from seqrec.serving.http.events import EventHandler
from seqrec.serving.http.lists import ListHandler
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.middleware import (
    AuthMiddleware,
    BodyLimitMiddleware,
    MetricsMiddleware,
    RecommendShortcut,
    refusal,
)
from seqrec.serving.live.service import LiveService, LiveUnavailable
from seqrec.serving.loaded_model import LoadedModel
from seqrec.version import __version__

_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.Refusal, "description": meaning}
    for status, meaning in {
        400: "The body cannot be read.",
        401: "The token is missing or wrong.",
        413: "The body is too large.",
        422: "A value is wrong, or past a limit.",
        503: "The server is overloaded, or its live log is down.",
    }.items()
}
_REFUSED = (InputError, Overloaded, LiveUnavailable)
_UNION_MEMBERS = ("str", "constrained-str")


def make_app(
    model: Callable[[], LoadedModel],
    is_draining: Callable[[], bool],
    limits: schemas.Limits,
    token: str | None,
    metrics: ServerMetrics,
    live: LiveService | None = None,
    arms: ArmRouter | None = None,
) -> FastAPI:
    """The application. `model` is called for each batch, and gives the current version.

    With `arms`, they make the lists of /v1/recommend in its place.
    """
    # The interactive pages are left out, since they load scripts from other hosts.
    app = FastAPI(
        title="seqrec", version=__version__, docs_url=None, redoc_url=None, redirect_slashes=False
    )
    # The middleware checks the token. This only tells OpenAPI of it.
    security = [] if token is None else [Depends(HTTPBearer(auto_error=False))]
    router = APIRouter(prefix="/v1", dependencies=security, responses=_REFUSALS)
    arms = arms or ArmRouter.single(model)
    batcher = RequestBatcher(model, live, limits.waiting, metrics)
    lists = ListHandler(batcher, arms, live, metrics)
    _add_model_routes(router, batcher, lists, limits)
    events = EventHandler(live, arms, limits.waiting, metrics) if live else None
    _add_events_route(router, events, limits)
    app.include_router(router)

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        """Answers 200 while the process lives."""
        return {"status": "ok"}

    @app.get("/readyz", responses={503: {"description": "The server is draining."}})
    async def readyz() -> Response:
        """Gives the model and its version, or 503 while the server drains."""
        if is_draining():
            return refusal(503, "The server is draining.")
        return JSONResponse({"status": "ok", **model().target.json()})

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        """The server's metrics, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for kind in (*_REFUSED, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    # The last to be added is the first that a request meets.
    app.add_middleware(RecommendShortcut, partial(_recommend, lists, limits))
    app.add_middleware(BodyLimitMiddleware, limits.body_bytes)
    if token is not None:
        app.add_middleware(AuthMiddleware, token)
    app.add_middleware(MetricsMiddleware, metrics)
    return app


def _add_model_routes(
    router: APIRouter, batcher: RequestBatcher, lists: ListHandler, limits: schemas.Limits
) -> None:
    @router.post("/recommend", response_model=schemas.Recommendations)
    async def recommend(body: schemas.RecommendRequest) -> Response:
        """The best items for a user, a session, a history, or a history on top of either."""
        return await _recommend(lists, limits, body)

    @router.post("/similar", response_model=schemas.Items)
    async def similar(body: schemas.SimilarRequest) -> Response:
        """The items that are most like one."""
        body.check(limits)
        return JSONResponse(await lists.similar(body))

    @router.post("/predict", response_model=schemas.Predictions)
    async def predict(body: schemas.PredictRequest) -> Response:
        """Outputs for rows of inputs, if the model's task has them."""

        def reply(loaded: LoadedModel) -> Json:
            predictor = loaded.row_predictor
            outputs = predictor.predict(predictor.read_rows(body.inputs))
            return {"outputs": outputs.to_dicts(), "model_version": loaded.target.version}

        body.check(limits)
        return JSONResponse(await batcher.submit(reply))


async def _recommend(
    lists: ListHandler, limits: schemas.Limits, body: schemas.RecommendRequest
) -> Response:
    try:
        body.check(limits)
        reply = await lists.recommend(body)
    except _REFUSED as error:
        return _refusal_of(error)
    # It writes floats several times as fast as the `json` module.
    return Response(to_json(reply), media_type="application/json")


def _add_events_route(
    router: APIRouter, handler: EventHandler | None, limits: schemas.Limits
) -> None:
    batch: Any = schemas.events_request(limits.events)
    not_live = {"model": schemas.Refusal, "description": "The server takes no events."}

    @router.post("/events", response_model=schemas.EventsReceipt, responses={404: not_live})
    async def events(body: batch) -> Response:
        """Stores a batch of events, all or none. It is answered once they are durable."""
        if handler is None:
            return refusal(404, "This server takes no events. Start it with --live.")
        return JSONResponse(await handler.append(body.events))


async def _refuse(request: Request, error: Exception) -> Response:
    return _refusal_of(error)


def _refusal_of(error: Exception) -> Response:
    if isinstance(error, Overloaded | LiveUnavailable):
        return refusal(503, str(error), {"Retry-After": "1"})
    if not isinstance(error, RequestValidationError):
        return refusal(422, str(error))
    # Without the input, which may be large, or no JSON at all.
    first = error.errors()[0]
    if first["type"] == "json_invalid" or isinstance(first.get("input"), bytes):
        return refusal(400, "Send one JSON object, with Content-Type: application/json.")
    cause = first["msg"].removeprefix("Value error, ")
    ending = "" if cause.endswith((".", "?")) else "."
    # Our own checks of a whole body name the keys themselves.
    if first["type"] == "value_error" and len(first["loc"]) == 1:
        return refusal(422, cause + ending)
    return refusal(422, f"{_place(first['loc'])}: {cause}{ending}")


def _place(location: tuple[str | int, ...]) -> str:
    """Where in the body a mistake is, like `events[3]: time`."""
    match location[1:]:
        # Pydantic also names the member of a union that it tried.
        case (field, int(index), str(key), *_) if key not in _UNION_MEMBERS:
            return f"{field}[{index}]: {key}"
        case (field, int(index), *_):
            return f"{field}[{index}]"
        case (field, str(key), *_) if key not in _UNION_MEMBERS:
            return f"{field}: {key}"
        case (field, *_):
            return str(field)
    return "The body"
