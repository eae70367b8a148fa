"""A registered model, from Python."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from seqrec.errors import InputError
from seqrec.serving.answers import Loaded, Question, Time, load_version, requests_for
from seqrec.tables.times import format_time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recommendation:
    items: list[str]
    """Best first. Fewer than k when the catalogue runs out."""
    scores: list[float]
    as_of: str
    known_user: bool
    popular: bool
    """There was no history to go on, so these are the most popular items."""
    unknown_items: int
    """Events of the history that were skipped, because the model does not know their items."""


class Model:
    def __init__(self, loaded: Loaded) -> None:
        self.name, self.version = loaded.name, loaded.version
        self._loaded = loaded

    def __repr__(self) -> str:
        return f"<seqrec model {self.name}@{self.version}>"

    def recommend(
        self,
        user: str | int | None = None,
        *,
        history: Iterable[str | int] | None = None,
        k: int = 10,
        as_of: Time | None = None,
        new_only: bool = False,
    ) -> Recommendation:
        """The top k for a stored user, or for a history of item ids with the oldest first."""
        if (user is None) == (history is None) or isinstance(history, str):
            raise InputError("Give either a user or a history, which is a list of item ids.")
        question = Question(self._loaded, k, as_of, new_only)
        if history is None:
            answer = next(question.for_users(requests_for([user])))
        else:
            answer = question.for_history(history)
        row = answer.row(0, named=True)
        return Recommendation(
            items=row["item"],
            scores=row["score"],
            as_of=format_time(row["as_of"]),
            known_user=row["known_user"],
            popular=row["popular"],
            unknown_items=row["unknown_items"],
        )

    def recommend_many(
        self,
        users: Iterable[str | int] | None = None,
        *,
        k: int = 10,
        as_of: Time | None = None,
        new_only: bool = False,
    ) -> pl.DataFrame:
        """`user`, `item`, `rank`, `score` and `model_version` for these users, or for everyone."""
        if isinstance(users, str):
            raise InputError("Give a list of users. For one user there is `recommend`.")
        question = Question(self._loaded, k, as_of, new_only)
        requests = None if users is None else requests_for(iter(users))
        rows = pl.concat(map(question.rows, question.for_users(requests)))
        for note in question.notes():
            log.warning("%s", note)
        return rows


def load(model: str, store: str | os.PathLike[str] | None = None) -> Model:
    """Load `name`, `name@alias` or `name@3`. A bare name is the champion."""
    return Model(load_version(model, store))
