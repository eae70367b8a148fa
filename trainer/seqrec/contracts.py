"""What a task, the stages and the engine know of each other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl
    from torch import Tensor, device, nn

    from seqrec.settings import GateSettings

Json = dict[str, Any]
Metrics = dict[str, float]
Mask = NDArray[np.bool_]

# The folder of the preprocessed data, and of a trained model, that is registered apart.
USERS = "users"
# In that folder: what a side's table says of users. The stage takes the forgotten ones out of it.
USER_TABLE = "table.parquet"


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
class Logits:
    """The choices behind a loss, in the same rows and columns for any model on that batch.

    The targets' weighted cross-entropy is the loss, without smoothing and without its `rest`.
    """

    values: Tensor
    """[rows, columns]. A column that is out of a row's contest is -inf, or very low."""
    targets: Tensor
    """[targets] The right column of each."""
    weights: Tensor | None = None
    """[targets] None is 1 for each."""
    rows: Tensor | None = None
    """[targets] The row of each. None is one target a row, in order."""


@dataclass(frozen=True)
class Loss:
    """A sum and its weight. The engine divides by the weight of the whole update."""

    total: Tensor
    weight: float
    statistics: Mapping[str, Tensor] = field(default_factory=dict)
    """Further sums to watch, which are divided by the same weight."""
    logits: Callable[[], Logits] | None = None
    """Only distillation calls it: once, before the next loss is asked for.

    Of a frozen teacher's loss, which is asked for without gradients, nothing else is read.
    """
    rest: Tensor | None = None
    """The part of `total` that is not about the logits. Distillation keeps it as it is."""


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


@runtime_checkable
class Criteria(Protocol):
    """A `Trainable` is also this if `train.stop_on` may name more than its goal."""

    @property
    def criteria(self) -> Sequence[Goal]:
        """Metrics that its `summarize` gives."""


Split = Literal["outputs", "inputs"] | int


@runtime_checkable
class Splittable(Protocol):
    """A model is also this if `train.tensor_parallel` can split it between workers."""

    def splits(self, ways: int) -> Mapping[str, Split]:
        """By a module's name, how it is split. Raises `InputError` if `ways` does not suit it.

        A linear layer that is split by `outputs` gives each worker a slice of them, and one that
        is split by `inputs` takes those slices and gives everyone the whole result. A `Dropout`
        between the two has the axis along which its input is sliced.
        """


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
    teacher: int | None = None
    """Counted from 1, if a teacher made the update. `step` is still the student's."""


@dataclass(frozen=True)
class Validation:
    """`valid` decides; `full_valid` is all examples, beside a sample."""

    epoch: int
    step: int
    valid: Metrics
    full_valid: Metrics | None = None
    patience_left: int | None = None


@dataclass(frozen=True)
class Epoch:
    """What one epoch did, with the figures of its last validation, if it had one."""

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

    def validated(self, validation: Validation) -> None: ...

    def finished_epoch(self, epoch: Epoch) -> None: ...


@dataclass(frozen=True)
class Registered:
    """A registered model's files. `users` fetches its users artifact."""

    folder: Path
    users: Callable[[], Path]


class Training(Protocol):
    """A task's side of the train stage."""

    def start_from(self, parent: Registered) -> str | None:
        """Make the fit start from this model's scored weights, or say why it cannot."""

    def sizes(self) -> Json:
        """Values for the recipe's `auto` keys, by dotted name, from the training data alone."""

    def fit(self, recipe: Any) -> Trainable:
        """The phase that makes the scored weights."""

    def refit(self, recipe: Any, scored: Any) -> Trainable:
        """The phase that makes the served weights, starting from the scored model."""

    def finish(self, recipe: Any, scored: Any, served: Any | None, folder: Path) -> None:
        """Write a model that the task's `predictor.load` opens.

        Users' own parameters go in `folder / USERS`, which joins the preprocessed data's.
        """


@dataclass(frozen=True)
class Example:
    """One prediction to show in the report. It holds no user's id."""

    given: list[str]
    predicted: list[str]
    expected: list[str]


@dataclass(frozen=True)
class Check:
    """One of the gate's conditions. The detail is a sentence, and holds no user's id."""

    name: str
    passed: bool
    detail: str


class Scoring(Protocol):
    """Named sets of examples, and how a model does on them."""

    @property
    def protocol(self) -> str:
        """How the examples were made and scored, in a few sentences."""

    def model(self, folder: Path, device: device) -> Any:
        """The predictor on a model's scored weights."""

    def count(self, split: str) -> int:
        """The number of examples."""

    def rows(self, predictor: Any, split: str, ids: NDArray[np.int64]) -> pl.DataFrame:
        """A row for each of these examples, in their order."""

    def summarize(self, rows: pl.DataFrame) -> Metrics: ...

    def for_keeping(self, predictor: Any, split: str, rows: pl.DataFrame) -> pl.DataFrame:
        """All the rows of a set, in the user's own ids."""


class Evaluation(Scoring, Protocol):
    """A task's side of the evaluate stage. A subclass inherits the methods that have a body."""

    @property
    def splits(self) -> Sequence[str]:
        """`valid`, which chose the weights, `test`, and any further validation sets."""

    @property
    def floors(self) -> Sequence[str]:
        """The baselines that the gate requires a model to beat."""

    def variants(self, folder: Path, device: device) -> Mapping[str, Any]:
        """Predictors that show what each part of the model adds."""
        return {}

    def legend(self, variants: Sequence[str]) -> str:
        """What a reader of the report should be told of these variants, and of the metrics."""
        return ""

    def served(self, folder: Path) -> Mapping[str, Any]:
        """Predictors on the served weights: `model`, and any of the variants."""

    def serving_fault(self, folder: Path) -> str | None:
        """What goes wrong when the model is loaded and asked as a client would."""

    def baselines(self) -> Mapping[str, Any]:
        """Predictors that a model should beat, by name."""

    def unseen_by(self, model: Registered, split: str) -> str:
        """The name of a set like this one, less all that the model may have trained on."""

    def breadth(self, rows: pl.DataFrame) -> int | None:
        """The number of distinct answers, for a task in which a collapse of it is a fault."""
        return None

    def check_data(self, champion: Registered, limits: GateSettings) -> list[Check]:
        return []

    def groups(self, split: str) -> Iterable[pl.Series]:
        """For each way of breaking the results down, an Enum column with a row per example."""
        return []

    def examples(self, predictor: Any, split: str) -> list[Example]:
        return []


@dataclass(frozen=True)
class Plot:
    """Lines for the report, by name."""

    title: str
    note: str
    x_label: str
    lines: dict[str, list[tuple[float, float]]]


@runtime_checkable
class Plotting(Protocol):
    """An `Evaluation` may also be this."""

    def plots(self, rows: Mapping[str, pl.DataFrame]) -> list[Plot]:
        """From each predictor's rows of one set. The model's are first."""


@runtime_checkable
class Exporting(Protocol):
    """An `Evaluation` may also be this."""

    def export(self, split: str, rows: Mapping[str, pl.DataFrame], folder: Path) -> None:
        """Write files for other tools beside the report. They are registered with the model."""


@dataclass(frozen=True)
class Side:
    """A further input that a recipe names."""

    uri: str
    is_data: bool
    """Data is read into parts, like `--data`. Anything else is one file, handed over as it is."""


class Task(Protocol):
    """The steps that the stages after ingest hand over: a task's `task` module."""

    GOAL: Goal

    def sides(self, recipe: Any) -> Mapping[str, Side]: ...

    def preprocess(
        self, parts: list[Path], recipe: Any, folder: Path, sides: Mapping[str, list[Path]]
    ) -> Json:
        """Write what training and evaluation read, and return facts for the report.

        Whatever serving needs to know of users goes in `folder / USERS`.
        """

    def newest_event(self, prepared: Path) -> float | None:
        """In epoch seconds, if the data has times."""

    def training(self, prepared: Path, recipe: Any) -> Training: ...

    def evaluation(self, prepared: Path, recipe: Any) -> Evaluation: ...

    def comparison(self, parts: list[Path], recipe: Any, models: Sequence[Registered]) -> Scoring:
        """A set named `test`, from data that none of the models trained on."""


@dataclass(frozen=True)
class Ask:
    """One list to make. The history is typed, and follows any stored user's events."""

    user: str | None = None
    history: Sequence[str] = ()
    as_of: float | None = None
    """None is the newest ingested event."""
    k: int = 10
    allowed: Mask | None = None
    new_only: bool | None = None
    """Whether to leave out what the user has had. None is the model's own rule."""


@dataclass(frozen=True)
class Answer:
    items: list[str]
    scores: list[float]
    as_of: float | None = None
    known_user: bool = True
    popular: bool = False
    """There was no history to go on."""
    unknown_items: int = 0
    """Those of the history that were skipped."""


@runtime_checkable
class Recommender(Protocol):
    """What a task's `predictor.load` returns is this, a `RowPredictor`, or both."""

    @property
    def items(self) -> pl.Series:
        """The catalogue, in the order of a mask."""

    def rows(self, items: Sequence[str]) -> NDArray[np.int64]:
        """Their places in the catalogue. An unknown item's is negative."""

    def users(self) -> pl.Series: ...

    def answer(self, asks: Sequence[Ask]) -> list[Answer]: ...

    def similar(self, row: int, k: int, allowed: Mask | None) -> tuple[list[str], list[float]]: ...


@runtime_checkable
class RowPredictor(Protocol):
    """Behind `seqrec predict` and `/v1/predict`. Only the task knows its files and its columns."""

    def read_file(self, path: Path) -> Iterator[pl.DataFrame]:
        """The inputs in chunks, of which each can be predicted alone. There is at least one."""

    def read_rows(self, rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
        """The same from JSON objects."""

    def predict(self, inputs: pl.DataFrame) -> pl.DataFrame:
        """In the inputs' order, and in types that JSON has."""

    def caveats(self, outputs: pl.DataFrame) -> Mapping[str, int]:
        """Counts that the asker should be told, each by the words that follow its number."""

    def fault(self) -> str | None:
        """What goes wrong on a trial input. A server asks before it lets a version answer."""


@runtime_checkable
class Speller(Protocol):
    """A `RowPredictor` whose files are text of its own kind, and no tables, is also this."""

    def spelling(self, suffix: str | None) -> Callable[[pl.DataFrame], str]:
        """What turns outputs into whole lines, for a file that ends so, or else for the screen."""
