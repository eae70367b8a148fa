"""What a task, the stages and the engine know of each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray
    from torch import Tensor, device, nn

Json = dict[str, Any]
Metrics = dict[str, float]
Split = Literal["valid", "test"]

# The folder of the preprocessed data that is registered apart from the model.
USERS = "users"


@dataclass(frozen=True)
class Goal:
    """The metric that selects weights and compares models."""

    metric: str
    higher_is_better: bool = True

    def gain(self, metrics: Metrics, over: Metrics) -> float:
        """Positive when `metrics` is the better of the two."""
        difference = metrics[self.metric] - over[self.metric]
        return difference if self.higher_is_better else -difference


@dataclass(frozen=True)
class Loss:
    """A sum and its weight. The engine divides by the weight of the whole update."""

    total: Tensor
    weight: float
    statistics: Mapping[str, Tensor] = field(default_factory=dict)
    """Further sums to watch, which are divided by the same weight."""


class Dataset(Protocol):
    @property
    def costs(self) -> NDArray[np.int64]:
        """The tokens in each example."""

    def collate(self, ids: NDArray[np.int64], rng: np.random.Generator) -> Any:
        """One batch, which only the task looks into. All sampling happens here."""


class Trainable(Protocol):
    """All that the engine knows of a task."""

    @property
    def goal(self) -> Goal: ...

    @property
    def statistics(self) -> tuple[str, ...]:
        """The names in its losses' statistics."""

    def build(self) -> nn.Module:
        """The model at the start of training, on the CPU. The task moves batches to the model."""

    def training_set(self, rng: np.random.Generator) -> Dataset:
        """One epoch's examples. Every epoch has the same number."""

    def validation_set(self) -> Dataset | None:
        """None trains without validation, and keeps the last weights."""

    def losses(self, model: Any, batch: Any, step: int) -> Iterator[Loss]: ...

    def score(self, model: Any, batch: Any) -> pl.DataFrame:
        """A row per example."""

    def summarize(self, rows: pl.DataFrame) -> Metrics: ...


@dataclass(frozen=True)
class Update:
    """What one update did, over all workers. `epoch` and `step` start at 1."""

    epoch: int
    step: int
    loss: float
    statistics: Metrics
    learning_rate: float
    gradient_norm: float
    loss_scale: float
    clipped: bool
    skipped: bool
    """The gradient overflowed float16, and was not applied."""
    examples: int
    tokens: int
    splits: int
    """Of microbatches that were too large for memory."""
    seconds: float
    data_seconds: float
    """What this worker spent on making batches."""


@dataclass(frozen=True)
class Epoch:
    """What one epoch did. `valid` decides; `full_valid` is all examples, beside a sample."""

    epoch: int
    step: int
    loss: float
    seconds: float
    valid: Metrics | None = None
    full_valid: Metrics | None = None
    patience_left: int | None = None


class Observer(Protocol):
    """Watches one phase of training."""

    def started(self, model: nn.Module, epochs: int, updates: int, done: int) -> None:
        """`done` of the updates were made before a resume."""

    def updated(self, update: Update) -> None: ...

    def finished_epoch(self, epoch: Epoch) -> None: ...


class Training(Protocol):
    """A task's side of the train stage."""

    def sizes(self) -> Json:
        """Values for the recipe's `auto` keys, by dotted name, from the training data alone."""

    def fit(self, recipe: Any) -> Trainable:
        """The phase that makes the scored weights."""

    def refit(self, recipe: Any, scored: Any) -> Trainable:
        """The phase that makes the served weights, starting from the scored model."""

    def finish(self, recipe: Any, scored: Any, served: Any | None, folder: Path) -> None:
        """Write a model that the task's `predictor.load` opens."""


@dataclass(frozen=True)
class Example:
    """One prediction to show in the report. It holds no user's id."""

    given: list[str]
    predicted: list[str]
    expected: list[str]


class Evaluation(Protocol):
    """A task's side of the evaluate stage."""

    @property
    def protocol(self) -> str:
        """How the examples were made and scored, in a few sentences for the report."""

    def model(self, folder: Path, device: device) -> Any:
        """The predictor on a model's scored weights."""

    def baselines(self) -> Mapping[str, Any]:
        """Predictors that a model has to beat, by name."""

    def count(self, split: Split) -> int:
        """The number of examples."""

    def rows(self, predictor: Any, split: Split, ids: NDArray[np.int64]) -> pl.DataFrame:
        """A row for each of these examples, in their order."""

    def summarize(self, rows: pl.DataFrame) -> Metrics: ...

    def groups(self, split: Split) -> pl.DataFrame:
        """A row per example and an Enum column for each way of breaking the results down."""

    def examples(self, predictor: Any, split: Split) -> list[Example]: ...


class Task(Protocol):
    """The steps that the stages after ingest hand over: a task's `task` module."""

    GOAL: Goal

    def preprocess(self, parts: list[Path], recipe: Any, folder: Path) -> Json:
        """Write what training and evaluation read, and return facts for the report.

        Whatever serving needs to know of users goes in `folder / USERS`.
        """

    def training(self, prepared: Path, recipe: Any) -> Training: ...

    def evaluation(self, prepared: Path, recipe: Any) -> Evaluation: ...


class Recommender(Protocol):
    """What a task's `predictor.load` returns for serving.

    An answer has a row per request: the lists `item` and `score`, `as_of`, `known_user`,
    `popular` (there was no history to go on) and `unknown_items` (skipped in the history).
    """

    def users(self) -> pl.Series: ...

    def for_users(self, users: pl.Series, as_of: pl.Series, k: int) -> pl.DataFrame:
        """A null `as_of` is the newest ingested event."""

    def for_history(self, items: pl.Series, as_of: float | None, k: int) -> pl.DataFrame: ...
