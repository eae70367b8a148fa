"""The record of a run: its inputs, and the artifact of each stage that it has finished."""

from pydantic import BaseModel

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.store.documents import Document, check_name


class FinishedStage(BaseModel):
    artifact: str
    config: Json
    """The recipe's keys that went into it, which can no longer change under this run id."""


class RunRecord(Document):
    created: str
    name: str
    parent: int | None
    """The model's champion when the run began."""
    data: str | None
    """None is the demo."""
    recipe: Json
    promote: bool = True
    """False only reports the gate's verdict."""
    files: list[Json] = []
    stages: dict[str, FinishedStage] = {}
    registration: Json | None = None


def refuse_changes(run_id: str, used: Json, now: Json) -> None:
    changed = {key: old for key, old in used.items() if old != now.get(key)}
    if changed:
        listed = "; ".join(f"{k} was {old} and is now {now.get(k)}" for k, old in changed.items())
        raise InputError(f"The run '{run_id}' cannot change: {listed}. Use a new --run-id.")


def run_prefix(run_id: str) -> str:
    return f"runs/{check_name(run_id, 'run id')}"


def run_key(run_id: str) -> str:
    return f"{run_prefix(run_id)}/run.json"
