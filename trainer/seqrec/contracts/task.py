"""What the preprocess, train and evaluate stages need of a task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from seqrec.contracts.engine import Goal, Metrics, Trainable

if TYPE_CHECKING:
    import polars as pl
    from torch import device

    from seqrec.settings import GateSettings

Json = dict[str, Any]

# The subfolder, of the preprocessed data and of a trained model, for all that names a user. It is
# registered apart from the model, as the users artifact, so that a user can be erased.
USERS = "users"
# In that folder: the features from a table of users. The stage takes forgotten users out of it.
USER_TABLE = "table.parquet"

# An optional column of `Scoring.rows`. Rows with the same number there, such as one user's events,
# are resampled together.
CLUSTER = "cluster"


@dataclass(frozen=True)
class Registered:
    """The files of a registered model."""

    folder: Path
    users: Callable[[], Path]
    """Fetches its users artifact, and gives that folder."""


class Training(Protocol):
    """A task's side of the train stage, which calls these methods in this order."""

    def start_from(self, parent: Registered) -> str | None:
        """Make the fit start from this model's scored weights, or return why it cannot."""

    def sizes(self) -> Json:
        """Values for the recipe's `auto` keys, by dotted name, from the training data alone."""

    def fit(self, recipe: Any) -> Trainable:
        """The phase that makes the scored weights, from the training data."""

    def refit(self, recipe: Any, scored: Any) -> Trainable:
        """The phase that makes the served weights, from the scored model and all the data."""

    def finish(self, recipe: Any, scored: Any, served: Any | None, folder: Path) -> None:
        """Write a model that the task's `predictor.load` opens. `served` is None with no refit.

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
    """The outcome of one of the gate's conditions."""

    name: str
    passed: bool
    detail: str
    """A sentence, which holds no user's id."""


class Scoring(Protocol):
    """Named sets of held-out examples, and the way to score a predictor on them.

    A predictor is whatever the task makes of a model or a baseline. The stages only hand it back.
    """

    @property
    def protocol(self) -> str:
        """How the examples were made and scored, in a few sentences for the report."""

    def model(self, folder: Path, device: device) -> Any:
        """The predictor on a model's scored weights."""

    def count(self, split: str) -> int:
        """The number of examples in a set."""

    def rows(self, predictor: Any, split: str, ids: NDArray[np.int64]) -> pl.DataFrame:
        """The predictor's results, with a row for each of these examples, in their order."""

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        """The metrics of any selection of those rows, such as a bootstrap's resample."""

    def for_keeping(self, predictor: Any, split: str, rows: pl.DataFrame) -> pl.DataFrame:
        """All the rows of a set as they are saved for the user, in the user's own ids."""


class Evaluation(Scoring, Protocol):
    """A task's side of the evaluate stage, which may call these methods in any order.

    A subclass inherits the methods that have a body.
    """

    @property
    def splits(self) -> Sequence[str]:
        """The sets' names: `valid`, which chose the weights, `test`, and any further ones."""

    @property
    def floors(self) -> Sequence[str]:
        """The names of the baselines that the gate requires a model to beat."""

    def variants(self, folder: Path, device: device) -> Mapping[str, Any]:
        """Ablations: predictors that show what each component of the model adds, by name."""
        return {}

    def legend(self, variants: Sequence[str]) -> str:
        """What a reader of the report should be told of these variants, and of the metrics."""
        return ""

    def served(self, folder: Path) -> Mapping[str, Any]:
        """Predictors on the served weights, by name: `model`, and any of the variants.

        There need be none if they are the scored weights.
        """

    def serving_fault(self, folder: Path) -> str | None:
        """What goes wrong, if anything, when the model is loaded and asked as a client would."""

    def baselines(self) -> Mapping[str, Any]:
        """Predictors that a model should beat, by name."""

    def unseen_by(self, model: Registered, split: str) -> str:
        """The name of a set like this one, less all that the model may have trained on."""

    def breadth(self, rows: pl.DataFrame) -> int | None:
        """The coverage (the number of distinct answers), if the gate should watch it."""
        return None

    def check_data(self, champion: Registered, limits: GateSettings) -> list[Check]:
        """The gate's checks of this run's data against the champion's."""
        return []

    def groups(self, split: str) -> Iterable[pl.Series]:
        """For each way of breaking the results down, an Enum column with a row per example."""
        return []

    def examples(self, predictor: Any, split: str) -> list[Example]:
        """A few predictions for the report."""
        return []


@runtime_checkable
class JointScoring(Protocol):
    """An `Evaluation` whose predictors share work, as a ranker does with its network alone."""

    def chunks(self, split: str) -> NDArray[np.int64]:
        """For each example, the number of its chunk: 0 for the first few, then 1, and so on.

        A chunk's examples are scored together, so a worker is dealt whole chunks.
        """

    def rows_of_each(
        self, predictors: Mapping[str, Any], ids: Mapping[str, NDArray[np.int64]]
    ) -> dict[str, dict[str, pl.DataFrame]]:
        """What `rows` gives, by the set and the predictor. Each set has some `ids`, ascending."""


@runtime_checkable
class Resampling(Protocol):
    """An `Evaluation` that can summarise all of a bootstrap's resamples at once."""

    def summarize_resamples(
        self, rows: pl.DataFrame, times_drawn: NDArray[np.uint8]
    ) -> Mapping[str, NDArray[np.float64]]:
        """[resamples] for each metric of `summarize`. `times_drawn` is [resamples, rows]."""


@dataclass(frozen=True)
class Tested:
    """How many of a held-out period's events, users or targets were tested."""

    tested: int
    held_out: int

    @property
    def share(self) -> float:
        return self.tested / self.held_out if self.held_out else 1.0


@dataclass(frozen=True)
class Measured:
    """How much of a held-out period an evaluation's figures stand for."""

    shares: dict[str, Tested]
    """By what is counted."""
    left_out: dict[str, int]
    """The targets that were not tested, by the reason."""
    notes: list[str]
    warning: str | None
    """If most of the period could not be measured: why, and what to do."""


@runtime_checkable
class Explaining(Protocol):
    """An `Evaluation` that tells the report's reader what its figures do and do not say."""

    def measured(self, split: str) -> Measured | None:
        """How much of that set's period was tested, if it is known."""

    def segments(self) -> Mapping[str, str]:
        """Further sets from the test period, to report apart: each one's name and description."""

    def findings(self, metrics: Mapping[str, Metrics]) -> list[str]:
        """Conclusions in words, from each predictor's metrics on the set that decides."""


@runtime_checkable
class Replaying(Protocol):
    """An `Evaluation` or `Timeline` that may also score predictors as a live server has them."""

    @property
    def live_model(self) -> str:
        """The name of that variant of the model."""

    @property
    def live_baseline(self) -> str:
        """The name of the baseline that follows the same events."""


@dataclass(frozen=True)
class Plot:
    """A line chart for the report."""

    title: str
    note: str
    x_label: str
    lines: dict[str, list[tuple[float, float]]]
    """The points of each line, by its name."""


@runtime_checkable
class Plotting(Protocol):
    """An `Evaluation` that adds charts to the report."""

    def plots(self, rows: Mapping[str, pl.DataFrame]) -> list[Plot]:
        """The charts, from each predictor's rows of one set. The model's are first."""


@runtime_checkable
class Exporting(Protocol):
    """An `Evaluation` that writes files for other tools, which are registered with the model."""

    def export(self, split: str, rows: Mapping[str, pl.DataFrame], folder: Path) -> None:
        """Write each predictor's rows of one set into the report's folder."""


@runtime_checkable
class FineTuning(Protocol):
    """An `Evaluation` of a fine-tuned model, for which the pretrained network is a baseline."""

    def pretrained_baselines(self, folder: Path, device: device) -> Mapping[str, Any]:
        """Predictors with this model's settings and the weights from before training, by name."""


@dataclass(frozen=True)
class Side:
    """A side input: a file that a recipe names beside the data, such as an item table."""

    uri: str
    is_data: bool
    """Whether it is parsed into parts, like `--data`. Otherwise it is handed over as one file."""


class Task(Protocol):
    """A task's `task` module: its side of the stages after ingest.

    A part is the folder into which the task's reader has parsed one file of the data.
    """

    @property
    def GOAL(self) -> Goal: ...

    def sides(self, recipe: Any) -> Mapping[str, Side]:
        """The side inputs that the recipe names, by the names under which `preprocess` has them."""

    def preprocess(
        self, parts: list[Path], recipe: Any, folder: Path, sides: Mapping[str, list[Path]]
    ) -> Json:
        """Write what training and evaluation read, and return a summary for the report.

        Whatever serving needs to know of users goes in `folder / USERS`.
        """

    def newest_event(self, prepared: Path) -> float | None:
        """The time of the preprocessed data's newest event, in epoch seconds, if it has times."""

    def training(self, prepared: Path, recipe: Any) -> Training: ...

    def evaluation(self, prepared: Path, recipe: Any) -> Evaluation: ...

    def comparison(self, parts: list[Path], recipe: Any, models: Sequence[Registered]) -> Scoring:
        """For `models compare`: a set named `test`, of data that none of the models trained on."""


class VectorCache(Protocol):
    """The store's memory of texts' vectors, which lasts from night to night."""

    def vectors(
        self,
        model: str,
        texts: Sequence[str],
        encode: Callable[[Sequence[str]], NDArray[np.float32]],
    ) -> NDArray[np.float32]:
        """[texts, width] Their vectors. `encode` gets only the texts that are new to this model.

        `model` is a fingerprint of all that decides a vector, beside its text.
        """


@runtime_checkable
class EncodingTexts(Protocol):
    """A `Task` whose preprocessing may turn texts into vectors."""

    def preprocess_with_cache(
        self,
        parts: list[Path],
        recipe: Any,
        folder: Path,
        sides: Mapping[str, list[Path]],
        cache: VectorCache,
    ) -> Json:
        """What the stage calls in place of `preprocess`."""
