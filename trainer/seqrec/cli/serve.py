"""`seqrec serve`."""

import os
from typing import Annotated

import typer

from seqrec.cli.common import (
    AllowOption,
    DenyOption,
    ItemsOption,
    ModelArgument,
    NewestHistoriesOption,
    StoreOption,
    WhereOption,
)
from seqrec.errors import InputError


def _count(meaning: str) -> object:
    return typer.Option(metavar="N", min=1, help=meaning)


def serve(
    model: ModelArgument,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")
    ] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option("--token", help="A bearer token for /v1. Default: $SEQREC_SERVE_TOKEN."),
    ] = None,
    store: StoreOption = None,
    allow: AllowOption = None,
    deny: DenyOption = None,
    items: ItemsOption = None,
    where: WhereOption = None,
    newest_histories: NewestHistoriesOption = False,
    max_body_bytes: Annotated[int, _count("The largest body.")] = 2**20,
    max_k: Annotated[int, _count("The longest list.")] = 1000,
    max_history: Annotated[int, _count("The longest history in a request.")] = 2000,
    max_inputs: Annotated[int, _count("The most inputs in a request to /v1/predict.")] = 1000,
    max_waiting: Annotated[int, _count("Past this many waiting requests, answer 503.")] = 256,
    threads: Annotated[int, _count("Threads that score.")] = 1,
    check_seconds: Annotated[
        float, typer.Option(metavar="S", min=0.05, help="How often to look for changes.")
    ] = 5,
    drain_seconds: Annotated[
        float, typer.Option(metavar="S", min=0, help="How long to go on answering after SIGTERM.")
    ] = 0,
) -> None:
    """Answer over HTTP, following the model's alias."""
    from seqrec.serving.http import server
    from seqrec.serving.http.schemas import Limits
    from seqrec.serving.rule_files import RuleFiles
    from seqrec.telemetry.console import messages

    token = os.environ.get("SEQREC_SERVE_TOKEN") if token is None else token
    if token is not None and not token.strip():
        raise InputError("The token is empty. Give one, or leave it out to serve without.")
    # The server checks again soon anyway, and an outage has to show in its metrics.
    os.environ.setdefault("SEQREC_S3_WAIT_SECONDS", "0")
    options = server.Options(
        host=host,
        port=port,
        token=token and token.strip(),
        limits=Limits(max_body_bytes, max_k, max_history, max_waiting, max_inputs),
        newest_histories=newest_histories,
        threads=threads,
        check_seconds=check_seconds,
        drain_seconds=drain_seconds,
    )
    with messages(quiet=False):
        server.serve(model, store, RuleFiles(allow, deny, items, where), options)
