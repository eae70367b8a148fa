"""Asking a registered model's predictor, for the command line and for Python alike."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from seqrec import tasks
from seqrec.contracts import Recommender
from seqrec.errors import InputError
from seqrec.store.artifacts import open_artifact
from seqrec.store.registry import Registry
from seqrec.store.storage import open_storage
from seqrec.tables.columns import clean_ids
from seqrec.tables.times import parse_time

Time = str | float | datetime

_CHUNK_USERS = 4096
_NOTES = {
    "unknown_users": "{:,} unknown user(s) got the most popular items.",
    "empty_histories": "{:,} history(ies) had no known item, and got the most popular items.",
    "unknown_items": "{:,} unknown item(s) in the history were skipped.",
}


@dataclass(frozen=True)
class Loaded:
    name: str
    version: int
    predictor: Recommender


def load_version(reference: str, store: str | os.PathLike[str] | None) -> Loaded:
    storage = open_storage(store)
    found = Registry(storage).resolve(reference)
    artifact = open_artifact(storage, found.version.model)
    predictor = tasks.load_predictor(
        artifact.summary["task"],
        artifact.folder,
        lambda: open_artifact(storage, found.version.users).folder,
    )
    return Loaded(found.name, found.number, predictor)


def requests_for(users: Iterable[object]) -> pl.DataFrame:
    ids = users if isinstance(users, pl.Series) else pl.Series(map(str, users), dtype=pl.String)
    return ids.rename("user").to_frame().with_columns(as_of=pl.lit(None, pl.Float64))


class Question:
    """One question to a model. It counts what the asker should be told about the answers."""

    def __init__(self, model: Loaded, k: int, as_of: Time | None, new_only: bool = False) -> None:
        if not isinstance(k, int) or k < 1:
            raise InputError(f"k cannot be {k!r}. Give a whole number of at least 1.")
        self._model, self._k, self._new_only = model, k, new_only
        self._as_of = None if as_of is None else parse_time(as_of)
        self.counts = Counter(dict.fromkeys(("lists", *_NOTES), 0))

    def for_history(self, items: Iterable[object]) -> pl.DataFrame:
        answer = self._model.predictor.for_history(
            clean_ids(items), self._as_of, self._k, self._new_only
        )
        return self._counted(answer.with_columns(user=pl.lit(None, pl.String)))

    def for_users(self, requests: pl.DataFrame | None) -> Iterator[pl.DataFrame]:
        """Chunks of answers to `user` and `as_of` rows, or for everyone. Ids return as given."""
        predictor = self._model.predictor
        if requests is None:
            requests = requests_for(predictor.users())
        for start in range(0, max(1, len(requests)), _CHUNK_USERS):
            chunk = requests.slice(start, _CHUNK_USERS)
            as_of = chunk["as_of"] if self._as_of is None else chunk["as_of"].fill_null(self._as_of)
            answers = predictor.for_users(clean_ids(chunk["user"]), as_of, self._k, self._new_only)
            yield self._counted(answers.with_columns(chunk["user"]))

    def rows(self, answers: pl.DataFrame) -> pl.DataFrame:
        """A row for each recommended item."""
        lengths = pl.col("item").list.len()
        ranked = answers.filter(lengths > 0).with_columns(rank=pl.int_ranges(1, lengths + 1))
        return ranked.explode("item", "rank", "score").select(
            "user", "item", "rank", "score", model_version=pl.lit(self._model.version, pl.Int64)
        )

    def notes(self) -> list[str]:
        return [
            note.format(self.counts[name]) for name, note in _NOTES.items() if self.counts[name]
        ]

    def _counted(self, answers: pl.DataFrame) -> pl.DataFrame:
        counts = answers.select(
            lists=pl.len(),
            unknown_users=(~pl.col("known_user")).sum(),
            empty_histories=(pl.col("known_user") & pl.col("popular")).sum(),
            unknown_items=pl.col("unknown_items").sum(),
        )
        self.counts.update(counts.row(0, named=True))
        return answers
