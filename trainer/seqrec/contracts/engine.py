"""What the training loop needs of a task, and what it reports to its observers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl
    from torch import Tensor, nn

Metrics = dict[str, float]


@dataclass(frozen=True)
class Goal:
    """The metric that selects weights and compares models, and its direction."""

    metric: str
    higher_is_better: bool = True

    def gain(self, metrics: Metrics, over: Metrics) -> float:
        """The difference in this metric, signed so that it is positive if `metrics` is better."""
        difference = metrics[self.metric] - over[self.metric]
        return difference if self.higher_is_better else -difference


@dataclass(frozen=True)
class Logits:
    """The logits behind a cross-entropy loss, by which a student is compared with its teachers.

    Every model must give the same rows and columns for one batch. The targets' weighted
    cross-entropy, without label smoothing, equals the `Loss` less its `rest`.
    """

    values: Tensor
    """[rows, columns]. A column that is masked for a row is -inf, or very low."""
    targets: Tensor
    """[targets] The correct column of each."""
    weights: Tensor | None = None
    """[targets] None is 1 for each."""
    rows: Tensor | None = None
    """[targets] The row of each. None is one target a row, in order."""


@dataclass(frozen=True)
class Loss:
    """A microbatch's summed loss and its weight, which is usually the number of targets.

    The engine divides by the weight of the whole update, so that accumulating gradients over
    microbatches and workers equals one large batch.
    """

    total: Tensor
    weight: float
    statistics: Mapping[str, Tensor] = field(default_factory=dict)
    """Further sums to log, which are divided by the same weight.

    One whose name ends in `_tokens` is a count, and is reported as so many a second.
    """
    logits: Callable[[], Logits] | None = None
    """Computes the logits for distillation, which calls it once, before it asks for the next loss.

    Of a frozen teacher's loss, which is computed without gradients, nothing else is read.
    """
    rest: Tensor | None = None
    """The share of `total` that does not come from the logits. Distillation keeps it as it is."""


class Dataset(Protocol):
    """Numbered examples, from which the engine has batches made."""

    @property
    def costs(self) -> NDArray[np.int64]:
        """[examples] The tokens in each, by which the engine fills microbatches."""

    def collate(self, ids: NDArray[np.int64], rng: np.random.Generator) -> Any:
        """These examples as a batch, which is opaque to the engine. All sampling happens here."""


class Trainable(Protocol):
    """One phase of training (the fit or the refit): its model, data, loss and validation."""

    @property
    def goal(self) -> Goal: ...

    @property
    def statistics(self) -> tuple[str, ...]:
        """The keys of its losses' `statistics`."""

    def build(self) -> nn.Module:
        """The model at the start of training, on the CPU. The task moves batches to the model."""

    def training_set(self, rng: np.random.Generator) -> Dataset:
        """One epoch's examples. Every epoch has the same number."""

    def validation_set(self) -> Dataset | None:
        """The examples that select the weights. With None, the last weights are kept."""

    def losses(self, model: Any, batch: Any, step: int) -> Iterator[Loss]:
        """The batch's loss: one, or one for each step of truncated backpropagation."""

    def score(self, model: Any, batch: Any) -> pl.DataFrame:
        """A validation batch's results, with a row per example."""

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        """The metrics of the rows that `score` gave."""


@runtime_checkable
class Criteria(Protocol):
    """A `Trainable` with further metrics that `train.stop_on` may name, beside its goal."""

    @property
    def criteria(self) -> Sequence[Goal]:
        """Metrics that its `summarize` gives."""


@runtime_checkable
class RateScaled(Protocol):
    """A model in which some dense parameters learn at a rate of their own."""

    def rate_scales(self) -> Mapping[str, float]:
        """Their multiples of the learning rate, by parameter name."""


@runtime_checkable
class Shardable(Protocol):
    """A `Trainable` whose large tables, made by `nn.rows.new_table`, can be sharded by row.

    All workers then call `score` together, on the same batch.
    """

    @property
    def shards_tables(self) -> bool:
        """Whether the recipe asks for it."""

    def table_rows(self, batch: Any) -> Tensor:
        """[n] The rows of those tables that a training batch reads. They may repeat."""


Split = Literal["outputs", "inputs"] | int


@runtime_checkable
class Splittable(Protocol):
    """A model that `train.tensor_parallel` can split between workers."""

    def splits(self, ways: int) -> Mapping[str, Split]:
        """How each module is split, by its name. Raises `InputError` if `ways` does not suit it.

        A linear layer that is split by `outputs` (column-parallel) gives each worker a slice of
        them. One that is split by `inputs` (row-parallel) takes those slices and gives everyone the
        whole result. A `Dropout` between the two has the axis along which its input is sliced.
        """


@dataclass(frozen=True)
class Update:
    """The figures of one optimiser step, over all workers. `epoch` and `step` start at 1."""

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
    """How often a microbatch was split because it ran out of memory."""
    seconds: float
    data_seconds: float
    """The time that this worker spent on making batches."""
    teacher: int | None = None
    """Which teacher made the update, if one did, counted from 1. `step` is still the student's."""
    weight: float = 1.0
    """What `loss` and `statistics` are means over, which is usually the number of targets."""
    token_counts: Mapping[str, int] = field(default_factory=dict)
    """The sums of the losses' statistics whose names end in `_tokens`."""


@dataclass(frozen=True)
class Validation:
    """The metrics of one validation during training."""

    epoch: int
    step: int
    valid: Metrics
    """These select the weights. They may be of a sample of the examples."""
    full_valid: Metrics | None = None
    """Of all examples, if `valid` is of a sample."""
    patience_left: int | None = None


@dataclass(frozen=True)
class Epoch:
    """The figures of one epoch, with the metrics of its last validation, if it had one."""

    epoch: int
    step: int
    loss: float
    seconds: float
    valid: Metrics | None = None
    full_valid: Metrics | None = None
    patience_left: int | None = None


class Observer(Protocol):
    """Callbacks for one phase of training, such as a progress bar or a metrics exporter."""

    def started(self, model: nn.Module, epochs: int, updates: int, done: int) -> None:
        """Called before the first update. `done` of the updates were made before a resume."""

    def updated(self, update: Update) -> None: ...

    def validated(self, validation: Validation) -> None: ...

    def finished_epoch(self, epoch: Epoch) -> None: ...
