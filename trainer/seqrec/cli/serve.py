"""`seqrec serve`: the HTTP server."""

import os
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from seqrec.cli.common import (
    AllowOption,
    BoostOption,
    DenyOption,
    DiversityOption,
    EncodingOption,
    ItemsOption,
    MaxPerOption,
    ModelArgument,
    NewestHistoriesOption,
    PinOption,
    QuotesOption,
    ShapingOption,
    StoreOption,
    WhereOption,
    read_shaping_flags,
    text_options,
)
from seqrec.errors import InputError


class ServeCommand(TyperCommand):
    """The command, with a `--live` whose value may be left out. Typer has no such options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # A URL has a colon, and a model's name has none.
        words = [
            "--live=" if word == "--live" and (":" not in after or after.startswith("-")) else word
            for word, after in pairwise([*args, ""])
        ]
        return super().parse_args(ctx, words)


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
    trusted_network: Annotated[
        bool, typer.Option("--trusted-network", help="Listen beyond loopback with no token.")
    ] = False,
    store: StoreOption = None,
    live: Annotated[
        str | None,
        typer.Option(
            metavar="[URL]",
            help="Take events at /v1/events, and log the lists. They are kept in SQLite, or in the "
            "Valkey of this URL or of $SEQREC_LIVE_URL.",
        ),
    ] = None,
    live_retention: Annotated[
        str, typer.Option(metavar="DURATION", help="How long an event stays in the live state.")
    ] = "7d",
    live_max_events: Annotated[int, _count("The most events in the live state.")] = 2_000_000,
    flush_seconds: Annotated[
        float, typer.Option(metavar="S", min=0.1, help="How often events go to the store.")
    ] = 300,
    split: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ARM=WEIGHT,...",
            help="Split the users between aliases or baselines, like champion=90,staging=10.",
        ),
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of the split. A new name deals users anew.")
    ] = None,
    allow: AllowOption = None,
    deny: DenyOption = None,
    items: ItemsOption = None,
    where: WhereOption = None,
    max_per: MaxPerOption = None,
    boosts: BoostOption = None,
    pins: PinOption = None,
    diversity: DiversityOption = None,
    shaping: ShapingOption = None,
    encoding: EncodingOption = None,
    quotes: QuotesOption = None,
    newest_histories: NewestHistoriesOption = False,
    max_body_bytes: Annotated[int, _count("The largest body.")] = 2**20,
    max_k: Annotated[int, _count("The longest list.")] = 1000,
    max_history: Annotated[int, _count("The longest history in a request.")] = 2000,
    max_inputs: Annotated[int, _count("The most inputs in a request to /v1/predict.")] = 1000,
    max_events: Annotated[int, _count("The most events in a request to /v1/events.")] = 1000,
    max_waiting: Annotated[int, _count("Past this many waiting requests, answer 503.")] = 256,
    max_connections: Annotated[int, _count("Past this many, close the one idle longest.")] = 512,
    client_seconds: Annotated[
        float,
        typer.Option(metavar="S", min=0.1, help="How long a client may take to send or read."),
    ] = 25,
    threads: Annotated[int, _count("Threads that score.")] = 1,
    check_seconds: Annotated[
        float, typer.Option(metavar="S", min=0.05, help="How often to look for changes.")
    ] = 5,
    drain_seconds: Annotated[
        float, typer.Option(metavar="S", min=0, help="How long to go on answering after SIGTERM.")
    ] = 0,
) -> None:
    """Answer over HTTP, following the model's alias."""
    from seqrec.serving.experiments.split import TrafficSplit
    from seqrec.serving.http import server
    from seqrec.serving.http.connection import ConnectionLimits
    from seqrec.serving.http.schemas import Limits
    from seqrec.serving.live.service import LiveSettings
    from seqrec.serving.rule_files import RuleFiles
    from seqrec.settings import duration_seconds
    from seqrec.telemetry.console import messages

    token = os.environ.get("SEQREC_SERVE_TOKEN") if token is None else token
    # The server checks again soon anyway, and an outage has to show in its metrics.
    os.environ.setdefault("SEQREC_S3_WAIT_SECONDS", "0")
    live_settings = None
    if live is not None:
        retention = duration_seconds(live_retention)
        if not retention:
            raise InputError(f"--live-retention cannot be '{live_retention}'. Give one like 7d.")
        url = live or os.environ.get("SEQREC_LIVE_URL", "").strip() or None
        live_settings = LiveSettings(url, retention, live_max_events, flush_seconds)
    if experiment is not None and not split:
        raise InputError(
            "--experiment names a split. Add one, like --split champion=90,staging=10."
        )
    options = server.ServerOptions(
        host=host,
        port=port,
        token=token and token.strip(),
        trusted_network=trusted_network,
        limits=Limits(max_body_bytes, max_k, max_history, max_waiting, max_inputs, max_events),
        connection_limits=ConnectionLimits(max_connections, client_seconds),
        newest_histories=newest_histories,
        threads=threads,
        check_seconds=check_seconds,
        drain_seconds=drain_seconds,
        live=live_settings,
        split=TrafficSplit.parse(",".join(split), experiment) if split else None,
    )
    shaping_flags = read_shaping_flags(max_per, boosts, pins, diversity)
    text = text_options(encoding, quotes)
    files = RuleFiles(allow, deny, items, where, text, shaping, shaping_flags)
    with messages(quiet=False):
        server.serve(model, store, files, options)
