"""Making the lists of one partition of users, in this process or on a node of a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from seqrec.contracts import Answer, Ask, SplitsUsers, WeightsName
from seqrec.partitions import Portable
from seqrec.serving.loaded_model import LoadedModel, ModelFiles, ResolvedModel, Time
from seqrec.serving.rule_files import StandingRules
from seqrec.serving.rules import RequestRules
from seqrec.tables.columns import named_column


@dataclass(frozen=True)
class ListRequest:
    """What a caller asks of every list: the arguments of `LoadedModel.ask`."""

    rules: RequestRules
    k: int | None = None
    as_of: Time | None = None
    user: str | None = None
    history: Sequence[str] | None = None
    explain: bool = False
    context: Mapping[str, object] | None = None


@dataclass(frozen=True)
class UserPartition:
    """Some users to make lists for. Pickled, it brings their stored data with it."""

    rows: pl.DataFrame
    """The columns of `read_users`, with the ids as the model spells them."""
    source: SplitsUsers | None = None
    data: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        data = self.source.data_of(self.rows["user"]) if self.source else self.data
        return UserPartition, (self.rows, None, data)


class UserLister:
    """A request on a model, as a function of a partition. Pickled, it brings the model's files."""

    def __init__(self, model: LoadedModel, request: ListRequest, *files: Portable | None) -> None:
        self.ask = model.ask(**vars(request))
        self._model = model
        self._request = request
        # An unpickled model's files last as long as these objects.
        self._files = files

    def partition(self, rows: pl.DataFrame) -> UserPartition:
        """The partition for some rows of `read_users`."""
        ids = pl.Series("user", self._model.known_users.spelt(rows["user"]), pl.String)
        return UserPartition(rows.with_columns(ids), self._splitter())

    def __call__(self, partition: UserPartition) -> list[Answer]:
        model = self._model
        splitter = self._splitter()
        if splitter and partition.data is not None:
            model = model.with_recommender(splitter.with_data(partition.data))
        return model.answer([self._ask_for(row) for row in partition.rows.iter_rows(named=True)])

    def __reduce__(self) -> tuple[Any, ...]:
        model = self._model
        files = model.files
        users = None if self._splitter() else Portable(files.fetch_users())
        sent = Portable(files.folder), users, files.weights
        return _opened, (model.target, model.task, model.standing, self._request, *sent)

    def _splitter(self) -> SplitsUsers | None:
        recommender = self._model.recommender
        return recommender if isinstance(recommender, SplitsUsers) else None

    def _ask_for(self, row: Mapping[str, Any]) -> Ask:
        """A row's filled cells take the place of the whole request's values."""
        ask = self.ask
        context = ask.context
        if cells := row.get("context"):
            filled = {name: text for name, text in cells.items() if text is not None}
            shared = {key: value for key, value in context.items() if not named_column(filled, key)}
            context = shared | filled
        as_of = ask.as_of if row["as_of"] is None else row["as_of"]
        return replace(ask, user=row["user"], as_of=as_of, context=context)


def _opened(
    target: ResolvedModel,
    task: str,
    standing: StandingRules,
    request: ListRequest,
    folder: Portable,
    users: Portable | None,
    weights: WeightsName,
) -> UserLister:
    def fetch_users() -> Path:
        assert users is not None, "Each partition brings its own."
        return users.path

    model = LoadedModel.of_files(
        target, task, ModelFiles(folder.path, fetch_users, weights), standing
    )
    return UserLister(model, request, folder, users)
