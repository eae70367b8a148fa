"""What the stages hand each other: the summaries in their artifacts' manifests, as types.

Field names are part of the stored format. A new field needs a default, so that older artifacts
still load. The evaluate stage's summary is in `evaluation/results.py`, and the preprocess stage's
is whatever facts its task reports.
"""

import json
import math
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from seqrec.contracts import Json
from seqrec.store.artifacts import Artifact

# In a registered model: its `TrainResult`.
TRAINING = "training.json"

# JSON has no NaN or infinity, so a manifest holds null for them.
Figure = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
Figures = dict[str, Figure]


class Result(BaseModel):
    """A stage's result or a piece of one, which is stored and printed as JSON."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        return cls.model_validate(artifact.summary)

    def as_json(self) -> Json:
        return json.loads(self.model_dump_json())


class RowCounts(Result):
    """What became of the source files' rows."""

    read: int
    kept: int
    dropped: dict[str, int]
    """By the reason."""


class IngestResult(Result):
    """The size of the data that the recipe selects."""

    rows: RowCounts
    data: dict[str, int]
    """The task's own counts, such as events, users and items."""
    warnings: list[str] = []


class TrainingStart(Result):
    """Whether the fit started from a registered model's weights and, if not, why."""

    warm: bool
    from_version: int | None = None
    warm_runs: int = 0
    """The warm starts in a row since the last cold one."""
    reason: str | None = None


class EpochRecord(Result):
    """A stored `contracts.Epoch`."""

    model_config = ConfigDict(extra="allow")

    epoch: int
    step: int
    loss: Figure
    valid: Figures | None = None
    full_valid: Figures | None = None


class PhaseHistory(Result):
    """The course of the fit or the refit, and which of its weights were kept."""

    epochs: list[EpochRecord]
    examples: int
    validations: list[Json] = []
    kept_epoch: int
    kept_update: int | None = None
    averaged: int = 1
    stopped_by: str | None


class TrainResult(Result):
    """How a model was trained."""

    recipe: Json
    """The resolved recipe, by dotted key."""
    start: TrainingStart
    parameters: int
    fit: PhaseHistory
    refit: PhaseHistory | None
    last_epoch_losses: list[Figure] = []
    """The scored weights' loss on each of `train.distill.imbalance_parts`, the oldest first."""


class Lineage(Result):
    """Where a registered model came from."""

    run_id: str
    parent: int | None
    start: TrainingStart
    data: str | None
    files: list[dict[str, str]]
    table: dict[str, str | None] | None = None
    """If the data is a table: its format, and Delta's version or Iceberg's snapshot id."""
    counts: dict[str, int]
    split: Json
    artifacts: dict[str, str]
    """The key of each stage's artifact."""
    parents: dict[str, str | None]
    """The key of the champion's model that train, and evaluate, had as an input."""
    source: str
    """The hash of the code that trained it."""

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        return cls.model_validate(artifact.summary["lineage"])


class Registration(Result):
    """How a run ended: its version, and whether that is the champion."""

    version: int
    promoted: bool
    held: bool
    reason: str
