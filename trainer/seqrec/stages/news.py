"""Telling the Pushgateway how a run ended, and how its model stands."""

from contextlib import suppress
from datetime import datetime

from seqrec.errors import SeqrecError
from seqrec.store.registry import CHAMPION, Registry
from seqrec.store.storage import Storage
from seqrec.telemetry.pushgateway import Gateway


def push_run(storage: Storage, model: str, gateway: str | None, succeeded: bool) -> None:
    if gateway:
        Gateway(gateway, model).run_ended(succeeded)
        push_model(storage, model, gateway)


def push_model(storage: Storage, model: str, gateway: str | None) -> None:
    if not gateway:
        return
    with suppress(SeqrecError):
        index = Registry(storage).index(model)
        Gateway(gateway, model).gate(len(index.held_runs), index.checks, index.pin is not None)
        if number := index.aliases.get(CHAMPION):
            created = datetime.fromisoformat(index.versions[number].created).timestamp()
            Gateway(gateway, model).champion(number, created)
