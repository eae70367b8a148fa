"""An open run, through which the stages find, reuse and make their artifacts."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from seqrec import tasks
from seqrec.contracts import USER_TABLE, USERS, Json, Task
from seqrec.errors import InputError
from seqrec.settings import Recipe
from seqrec.stages.run.privacy import drop_forgotten
from seqrec.store.artifacts import (
    Artifact,
    artifact_key,
    find_artifact,
    make_artifact,
)
from seqrec.store.backends.storage import Storage
from seqrec.store.housekeeping.lease import reserve
from seqrec.store.runs import (
    FinishedStage,
    RunRecord,
    run_key,
)
from seqrec.tables.reader import Reader

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArtifactSpec:
    """What decides a stage's artifact: the inputs and the recipe keys that make its cache key."""

    stage: str
    inputs: Json
    config: Json

    @property
    def kind(self) -> str:
        return f"artifacts/{self.stage}"

    @property
    def key(self) -> str:
        return artifact_key(self.kind, self.inputs, self.config)


@dataclass
class Run:
    """A run as the stages see it: its recipe, its store, and the record of what it has finished."""

    id: str
    storage: Storage
    recipe: Recipe
    record: RunRecord

    @property
    def task(self) -> Task:
        return tasks.steps(self.recipe.task)

    @property
    def reader(self) -> Reader:
        return tasks.reader(self.recipe.task)

    def config(self, concerns: Callable[[str], bool]) -> Json:
        """The recipe's keys that concern a stage."""
        operational = self.recipe.operational_keys()
        return {
            key: value
            for key, value in self.recipe.spelled().items()
            if key == "task" or (concerns(key) and key not in operational)
        }

    def artifact(self, stage: str) -> Artifact:
        """What a finished stage of this run made."""
        if stage not in self.record.stages:
            raise InputError(
                f"The run '{self.id}' has not finished {stage}. "
                f"Run `seqrec {stage} --run-id {self.id}` first."
            )
        artifact = find_artifact(self.storage, self.record.stages[stage].artifact)
        if artifact is None:
            raise self.results_gone(stage)
        return artifact

    def results_gone(self, stage: str) -> InputError:
        done = self.record.registration
        state = f"ended as {self.record.name}@{done['version']}" if done else "cannot go on"
        return InputError(
            f"The run '{self.id}' {state}: what {stage} made is gone, as after `seqrec store gc` "
            "or `seqrec forget`. Start a run with a new --run-id."
        )

    def reserve(self, keys: Iterable[str]) -> None:
        """Keep `store gc` off these artifacts. It comes before looking for them or making them."""
        reserve(self.storage, self.id, keys)

    def make(
        self, kind: str, inputs: Json, config: Json, write: Callable[[Path], Json]
    ) -> Artifact:
        """The artifact for these inputs, without forgotten users. `write` makes it if need be."""

        def write_without_forgotten(folder: Path) -> Json:
            summary = write(folder)
            drop_forgotten(folder / USERS / USER_TABLE, self.storage)
            return summary

        self.reserve([artifact_key(kind, inputs, config)])
        return make_artifact(self.storage, kind, inputs, config, write_without_forgotten)

    def finished(self, stage: str) -> bool:
        return stage in self.record.stages or self.record.registration is not None

    def can_reuse(self, spec: ArtifactSpec) -> bool:
        if self.finished(spec.stage):
            return True
        self.reserve([spec.key])
        return find_artifact(self.storage, spec.key) is not None

    def reuse(self, spec: ArtifactSpec) -> Artifact:
        """This run's own artifact, or an equal one from another run."""
        done = self.record.stages.get(spec.stage)
        artifact = find_artifact(self.storage, done.artifact if done else spec.key)
        if artifact is None:
            raise self.results_gone(spec.stage)
        return self._finish(spec, artifact)

    def produce(self, spec: ArtifactSpec, write: Callable[[Path], Json]) -> Artifact:
        """The stage's artifact, which `write` makes unless one can be reused."""
        if self.finished(spec.stage):
            return self.reuse(spec)
        return self._finish(spec, self.make(spec.kind, spec.inputs, spec.config, write))

    def _finish(self, spec: ArtifactSpec, artifact: Artifact) -> Artifact:
        finished = FinishedStage(artifact=artifact.key, config=spec.config)
        self.record.stages.setdefault(spec.stage, finished)
        self.save()
        if artifact.reused:
            log.info("%s: nothing has changed, so its result is reused", spec.stage)
        return artifact

    def refresh(self) -> None:
        """Learn what other processes have finished."""
        if stored := RunRecord.read(self.storage, run_key(self.id)):
            self._merge(stored)

    def save(self) -> None:
        """Store the record, together with whatever other processes have added to it."""

        def update(stored: RunRecord) -> None:
            self._merge(stored)
            for name, value in self.record:
                setattr(stored, name, value)

        RunRecord.change(self.storage, run_key(self.id), self.record, update)

    def _merge(self, stored: RunRecord) -> None:
        if "ingest" in stored.stages and "ingest" not in self.record.stages:
            self.record.files = stored.files
            self.record.empty_files = stored.empty_files
        for stage, finished in stored.stages.items():
            if self.record.stages.setdefault(stage, finished) != finished:
                raise InputError(
                    f"Another process finished {stage} differently under the run id "
                    f"'{self.id}'. Give each run its own --run-id."
                )
        self.record.promote = self.record.promote and stored.promote
        self.record.registration = self.record.registration or stored.registration
