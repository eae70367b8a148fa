"""Starting the HTTP server, and draining it when it is told to stop."""

import gc
import logging
import math
import os
import socket
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from types import FrameType

import torch
import uvicorn
from starlette.types import ASGIApp

from seqrec.errors import InputError
from seqrec.serving.experiments.split import TrafficSplit
from seqrec.serving.http.app import make_app
from seqrec.serving.http.arms import ServedModels
from seqrec.serving.http.connection import BoundedConnection, ConnectionLimits
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import Limits
from seqrec.serving.live.service import LiveService, LiveSettings
from seqrec.serving.rule_files import RuleFiles
from seqrec.store.backends.storage import open_storage
from seqrec.store.registry import Registry
from seqrec.telemetry.background import in_background

log = logging.getLogger(__name__)

_BACKLOG = 2048
_LAST_REQUESTS_SECONDS = 20


@dataclass(frozen=True)
class ServerOptions:
    """The flags of `seqrec serve`, apart from the model and its rules."""

    host: str
    port: int
    token: str | None
    trusted_network: bool
    limits: Limits
    connection_limits: ConnectionLimits
    newest_histories: bool
    threads: int
    check_seconds: float
    drain_seconds: float
    live: LiveSettings | None
    split: TrafficSplit | None


class DrainingServer(uvicorn.Server):
    """A uvicorn server that answers on for a while after a signal, until balancers take notice."""

    def __init__(self, app: ASGIApp, limits: ConnectionLimits, drain_seconds: float) -> None:
        config = uvicorn.Config(
            app,
            http=partial(BoundedConnection, limits),  # type: ignore[arg-type]
            ws="none",
            # Its warnings are about clients' mistakes, with which anyone could fill the log.
            log_level="error",
            access_log=False,
            # No route reads the client's address.
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=limits.idle_seconds,  # type: ignore[arg-type]
            timeout_graceful_shutdown=_LAST_REQUESTS_SECONDS,
        )
        super().__init__(config)
        self._drain_seconds = drain_seconds
        self._stop_at = math.inf

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._stop_at = 0 if self.is_draining() else time.monotonic() + self._drain_seconds

    def is_draining(self) -> bool:
        return self._stop_at < math.inf

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or time.monotonic() >= self._stop_at


def serve(reference: str, store: str | None, files: RuleFiles, options: ServerOptions) -> None:
    """Answer requests with the model that `reference` names, until a signal comes."""
    address = _resolve(options.host)
    _check_access(address, options)
    torch.set_num_threads(options.threads)
    # Parsing a large body sets off full collections, which need not walk torch's modules.
    gc.freeze()
    storage = open_storage(store)
    # First, so that a mistyped name leaves no live log behind.
    name = Registry(storage).resolve(reference).name
    metrics = ServerMetrics(name)
    live = None
    if options.live:
        live = LiveService(storage, name, options.live)
        metrics.watch_live(live.status)
    elif options.split:
        log.warning("Without --live no list is logged, so the arms cannot be compared.")
    with live or nullcontext():
        models = ServedModels(
            storage, reference, options.split, options.newest_histories, files, metrics, live
        )
        _run(address, options, models, metrics, live)
    log.info("serve: stopped")


def _run(
    address: str,
    options: ServerOptions,
    models: ServedModels,
    metrics: ServerMetrics,
    live: LiveService | None,
) -> None:
    def is_draining() -> bool:
        return server.is_draining()

    app = make_app(
        models.own, is_draining, options.limits, options.token, metrics, live, models.router
    )
    server: DrainingServer = DrainingServer(app, options.connection_limits, options.drain_seconds)
    with closing(_listen(address, options.port)) as listener:
        for check in (models.check_models, models.check_rules):
            in_background(check, options.check_seconds)
        host = f"[{address}]" if ":" in address else address
        # uvicorn takes the signals only once its loop runs, which is after this line is logged.
        with server.capture_signals():
            log.info("serve: listening on http://%s:%d", host, listener.getsockname()[1])
            server.run([listener])


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _resolve(host: str) -> str:
    """The IP address of a host. It is looked up once, so that the one checked is the one bound."""
    try:
        # As for `bind`, no host means every interface.
        first, *_ = socket.getaddrinfo(host or "0.0.0.0", None, _family(host))
    except (OSError, UnicodeError):
        raise InputError(f"{host} cannot be used: no such host. Change --host.") from None
    return str(first[4][0])


def _check_access(address: str, options: ServerOptions) -> None:
    if not (options.token or options.trusted_network or ip_address(address).is_loopback):
        raise InputError(
            f"On {address} with no token, anyone who reaches the port could ask for any user's "
            "list. Give --token or set SEQREC_SERVE_TOKEN, or pass --trusted-network if only "
            "trusted clients can reach it."
        )
    if options.token == "":
        raise InputError("The token is empty. Give one, or leave it out to serve without.")


def _listen(address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=_family(address), backlog=_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"{address}:{port} cannot be used: {cause}. Change --host or --port."
        ) from None
    # Connections inherit it. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
