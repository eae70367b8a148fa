"""A run as the stages see it: its recipe, its store and what it has finished."""

import logging
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from seqrec import tasks
from seqrec.contracts import Json, Task
from seqrec.errors import InputError, did_you_mean
from seqrec.recipes.builtin import DEFAULT_RECIPE
from seqrec.recipes.loader import check_recipe, read_recipe, recipe_name
from seqrec.settings import Recipe
from seqrec.store.artifacts import Artifact, make_artifact, open_artifact
from seqrec.store.documents import check_name, now
from seqrec.store.registry import CHAMPION, Registry
from seqrec.store.runs import FinishedStage, RunRecord, run_key
from seqrec.store.storage import Storage, local_path, open_storage

log = logging.getLogger(__name__)

# Apart from the recipes' names, so that the demo never becomes the champion of a real model.
DEMO_NAME = "demo"


@dataclass(frozen=True)
class Request:
    """The flags that `seqrec run` and every stage take. None means that a flag was not given."""

    recipe: str | None = None
    data: str | None = None
    store: str | os.PathLike[str] | None = None
    name: str | None = None
    run_id: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Run:
    id: str
    storage: Storage
    recipe: Recipe
    record: RunRecord

    @property
    def task(self) -> Task:
        return tasks.steps(self.recipe.task)

    def config(self, concerns: Callable[[str], bool]) -> Json:
        """The recipe's keys that concern a stage."""
        values = self.recipe.spelled()
        return {key: value for key, value in values.items() if key == "task" or concerns(key)}

    def artifact(self, stage: str) -> Artifact:
        if stage not in self.record.stages:
            raise InputError(
                f"The run '{self.id}' has not finished {stage}. "
                f"Run `seqrec {stage} --run-id {self.id}` first."
            )
        return open_artifact(self.storage, self.record.stages[stage].artifact)

    def produce(
        self, stage: str, inputs: Json, config: Json, write: Callable[[Path], Json]
    ) -> Artifact:
        """The stage's artifact: this run's own, an equal one from another run, or a new one."""
        if stage in self.record.stages:
            artifact = self.artifact(stage)
        else:
            artifact = make_artifact(self.storage, f"artifacts/{stage}", inputs, config, write)
            self.record.stages[stage] = FinishedStage(artifact=artifact.key, config=config)
        self.save()
        if artifact.reused:
            log.info("%s: nothing has changed, so its result is reused", stage)
        return artifact

    def save(self) -> None:
        def merge(stored: RunRecord) -> None:
            for stage, finished in stored.stages.items():
                if self.record.stages.setdefault(stage, finished) != finished:
                    raise InputError(
                        f"Another process finished {stage} differently under the run id "
                        f"'{self.id}'. Give each run its own --run-id."
                    )
            self.record.registration = self.record.registration or stored.registration
            for name, value in self.record:
                setattr(stored, name, value)

        RunRecord.change(self.storage, run_key(self.id), self.record, merge)


def open_run(request: Request, may_start: bool) -> Run:
    """Continue the run with the request's id or, if `may_start`, begin it."""
    storage = open_storage(request.store)
    if request.run_id is None and not may_start:
        raise InputError("This stage needs --run-id. Give the id that `seqrec ingest` printed.")
    run_id = _new_id() if request.run_id is None else request.run_id
    record = RunRecord.read(storage, run_key(run_id))
    if record is None and not may_start:
        raise InputError(
            f"There is no run '{run_id}' in the store {storage.uri()}."
            f"{did_you_mean(run_id, storage.children('runs'))} Start it with `seqrec ingest`."
        )
    source = DEFAULT_RECIPE if request.recipe is None else request.recipe
    # Flags that could start the run say all of its recipe, so a --set that is left out is gone.
    restated = may_start and (request.data is not None or bool(request.settings))
    inherits = request.recipe is None and not restated
    values = record.recipe if record and inherits else read_recipe(source)
    recipe = check_recipe(values, request.settings, source)
    data = None if request.data is None else str(local_path(request.data).absolute())
    if record is None:
        name = request.name
        if name is None:
            name = DEMO_NAME if data is None else recipe_name(source)
        parent = _champion(storage, name)
        record = RunRecord(created=now(), name=name, parent=parent, data=data, recipe={})
    else:
        _refuse_changes(run_id, record, recipe, data, request.name)
        if request.name not in (None, record.name):
            record.name, record.parent = request.name, _champion(storage, request.name)
    record.recipe = recipe.spelled()
    return Run(run_id, storage, recipe, record)


def _new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def _champion(storage: Storage, name: str) -> int | None:
    index = Registry(storage).find(check_name(name, "model name (--name)"))
    return None if index is None else index.aliases.get(CHAMPION)


def _refuse_changes(
    run_id: str, record: RunRecord, recipe: Recipe, data: str | None, name: str | None
) -> None:
    """Whatever has not yet gone into a finished stage may still change."""
    values = recipe.spelled()
    changes = {
        key: (used, values.get(key))
        for stage in record.stages.values()
        for key, used in stage.config.items()
        if used != values.get(key)
    }
    if data not in (None, record.data):
        changes["--data"] = (record.data or "the demo", data)
    if record.registration and name not in (None, record.name):
        changes["--name"] = (record.name, name)
    if changes:
        listed = "; ".join(
            f"{key} was {old} and is now {new}" for key, (old, new) in changes.items()
        )
        raise InputError(f"The run '{run_id}' cannot change: {listed}. Use a new --run-id.")
