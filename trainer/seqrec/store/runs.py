"""The record of a run: its inputs, and the artifact of each stage that it has finished."""

from pydantic import BaseModel

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.store.backends.storage import Storage
from seqrec.store.documents import Document, check_name
from seqrec.store.layout import RUN_DOCUMENTS

# The last stage of a backtest's runs, which register nothing.
BACKTEST = "backtest"


class FinishedStage(BaseModel):
    """The result of a stage that a run has finished."""

    artifact: str
    """Its key."""
    config: Json
    """The recipe's keys that went into it, which can no longer change under this run id."""


class RunRecord(Document):
    """A run: its model, data and recipe, and what it has finished."""

    created: str
    name: str
    """The model's."""
    parent: int | None
    """The model's champion when the run began."""
    data: str | None
    """None is the demo."""
    recipe: Json
    promote: bool = True
    """False only reports the gate's verdict."""
    files: list[Json] = []
    """The source files, and how each was read."""
    empty_files: int = 0
    """The source files with no rows, copies of each other included."""
    stages: dict[str, FinishedStage] = {}
    registration: Json | None = None
    """The result of the last stage."""
    backtest: str | None = None
    """The id of the backtest that it belongs to, which may be its own."""
    previous: str | None = None
    """In a backtest: the run of the cutoff before, whose model stands in for the champion."""


def refuse_changes(run_id: str, used: Json, now: Json) -> None:
    """Stop if a setting that has gone into a result of the run has another value now."""
    changed = {key: old for key, old in used.items() if old != now.get(key)}
    if changed:
        listed = "; ".join(f"{k} was {old} and is now {now.get(k)}" for k, old in changed.items())
        raise InputError(f"The run '{run_id}' cannot change: {listed}. Use a new --run-id.")


def refuse_foreign_run_folder(storage: Storage, run_id: str) -> None:
    """Stop if a new run's folder is a user's, with files that the run could overwrite."""
    names = set(storage.children(run_prefix(run_id)))
    if names & {"dropped.csv", "profile"} and not names & RUN_DOCUMENTS:
        raise InputError(
            f"{storage.uri(run_prefix(run_id))} holds files that seqrec did not write. Use another "
            "--run-id or --store."
        )


def run_prefix(run_id: str) -> str:
    return f"runs/{check_name(run_id, 'run id')}"


def run_key(run_id: str) -> str:
    return f"{run_prefix(run_id)}/run.json"
