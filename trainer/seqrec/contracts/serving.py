"""What the server and the batch commands need of a registered model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

Mask = NDArray[np.bool_]

# A model has two sets of weights. The scored ones come from the fit on the training data, and
# every metric is theirs. The served ones come from the refit on all the data, and answer requests.
WeightsName = Literal["scored", "served"]

SESSION_PREFIX = "session:"


class LiveEvent(NamedTuple):
    """An event that reached a server, and that a model may or may not have stored since."""

    user: str
    """`SESSION_PREFIX` and the session's id, if nobody was logged in."""
    item: str
    time: float
    type: str | None = None
    session: str | None = None
    context: Mapping[str, object] | None = None


@dataclass(frozen=True)
class Ask:
    """A request for one list of recommendations."""

    user: str | None = None
    history: Sequence[str] = ()
    """Items that the caller gives, oldest first. They follow the user's stored events."""
    as_of: float | None = None
    """The time of the request, in epoch seconds. None is that of the newest ingested event."""
    k: int = 10
    allowed: Mask | None = None
    """[catalogue] The items that may be listed. Those that came after its end may not."""
    new_only: bool | None = None
    """Whether to leave out the items that the user has seen. None is the model's own rule."""
    explain: bool = False
    """Whether to say why each item is listed. A model that cannot may ignore it."""
    session: str | None = None
    live: Sequence[LiveEvent] | None = None
    """The live events of the user and the session. None if they were not, or could not be, read."""
    baseline: str | None = None
    """One of the recommender's `baselines`, to make the list in place of the model."""
    context: Mapping[str, object] = field(default_factory=dict)
    """The request's values in the model's `context_names`, such as its device."""


@dataclass(frozen=True)
class Explanation:
    """Why one item is in a list."""

    sources: list[str]
    """What proposed the item, such as the network or what is trending."""
    reasons: list[tuple[str, float]]
    """The strongest reasons first, each in plain words and with what it adds to the score."""


@dataclass(frozen=True)
class Answer:
    """One list of recommendations, best first."""

    items: list[str]
    scores: list[float]
    as_of: float | None = None
    known_user: bool = True
    popular: bool = False
    """There was no history to go on, so the list is not personal."""
    unknown_items: int = 0
    """How many of the history's items were skipped."""
    explanations: list[Explanation] | None = None
    """One for each item, if they were asked for."""


@runtime_checkable
class Recommender(Protocol):
    """A loaded model that makes lists of items, behind `seqrec recommend` and `/v1/recommend`."""

    @property
    def items(self) -> pl.Series:
        """The catalogue's ids, in the order of a mask. Live events may add to its end."""

    def rows(self, items: Sequence[str]) -> NDArray[np.int64]:
        """The items' positions in the catalogue. An unknown item's is negative."""

    def users(self) -> pl.Series:
        """The ids of the users whose histories are stored."""

    def answer(self, asks: Sequence[Ask]) -> list[Answer]:
        """A list for each request, in their order."""

    def similar(self, row: int, k: int, allowed: Mask | None) -> tuple[list[str], list[float]]:
        """The ids and scores of the `k` items that are most like the one at this position."""


@runtime_checkable
class ItemVectors(Protocol):
    """A `Recommender` that has a vector for each item, which a list's `diversity` needs."""

    def item_vectors(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """[rows, width] Alike items have a high cosine. An item without a vector has zeros."""


@runtime_checkable
class TakesContext(Protocol):
    """A `Recommender` that reads `Ask.context`."""

    @property
    def context_names(self) -> Sequence[str]:
        """The columns that a request may give."""

    def check_context(self, context: Mapping[str, object]) -> None:
        """Raise an InputError if `answer` could not read it."""


@runtime_checkable
class SplitsUsers(Protocol):
    """A `Recommender` that can answer from a few users' data, so that a cluster needs no more."""

    def data_of(self, users: pl.Series) -> Any:
        """What `answer` reads of these users, as something that can be pickled."""

    def with_data(self, data: Any) -> Recommender:
        """The same model, which knows only those users and gives them the same lists."""


@runtime_checkable
class LiveRecommender(Recommender, Protocol):
    """A `Recommender` that can follow live events, behind `seqrec serve --live`."""

    def live_copy(self) -> LiveRecommender:
        """A recommender with the same weights and with counts of its own, which may `advance`."""

    def advance(self, events: Sequence[LiveEvent]) -> None:
        """Add events to the items' counts, but for those that the model has counted already."""

    def list_new_items(self) -> None:
        """Append to `items` those that `advance` has met. Call it between two requests."""


@runtime_checkable
class RowPredictor(Protocol):
    """A loaded model that maps input rows to outputs, behind `seqrec predict` and `/v1/predict`."""

    def read_file(self, path: Path) -> Iterator[pl.DataFrame]:
        """A file's inputs in chunks, of which each can be predicted alone. It has at least one."""

    def read_rows(self, rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
        """The inputs in a request's JSON objects."""

    def predict(self, inputs: pl.DataFrame) -> pl.DataFrame:
        """The outputs, in the inputs' order and in types that JSON has."""

    def caveats(self, outputs: pl.DataFrame) -> Mapping[str, int]:
        """Counts to warn the caller of, each under the words that follow its number."""

    def fault(self) -> str | None:
        """What goes wrong on a trial input, if anything. A server asks before it uses a version."""


@runtime_checkable
class Speller(Protocol):
    """A `RowPredictor` that writes its outputs in a text format of its own, and not as a table."""

    def spelling(self, suffix: str | None) -> Callable[[pl.DataFrame], str]:
        """The function that formats outputs as lines, for a file's suffix or (None) the screen."""


class PredictorLoader(Protocol):
    """A task's `predictor` module."""

    def load(
        self, model: Path, users: Callable[[], Path], weights: WeightsName, /
    ) -> Recommender | RowPredictor:
        """Open a model's folder. `users` fetches its users artifact, for when that is needed."""
