"""Recommendations from the served weights, for stored users and typed histories."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.tasks.next_item.ranking import Queries
from seqrec.tasks.next_item.saved import Description, load_ranker
from seqrec.tasks.next_item.sequences import UNKNOWN, Sequences, rows_in
from seqrec.tasks.next_item.users import Users


class Predictor:
    """A `contracts.Recommender`."""

    def __init__(self, model: Path, users: Callable[[], Path]) -> None:
        self._description = Description.open(model)
        self._ranker = load_ranker(model, "served")
        self._fetch_users = users

    @cached_property
    def _users(self) -> Users:
        return Users.open(self._fetch_users())

    def users(self) -> pl.Series:
        return self._users.ids

    def for_users(self, users: pl.Series, as_of: pl.Series, k: int, new_only: bool) -> pl.DataFrame:
        times = as_of.fill_null(self._description.data.newest_event).to_numpy()
        rows = rows_in(self._users.ids, users)
        known, stored = rows != UNKNOWN, self._users.histories
        lengths = np.where(known, stored.offsets[rows + 1] - stored.offsets[rows], 0)
        histories = stored.cut(stored.offsets[rows], lengths)
        histories = histories.where(histories.times <= times[histories.owners])
        answers = self._answer(Queries(histories, times), k, new_only)
        return answers.with_columns(known_user=pl.Series(known))

    def for_history(
        self, items: pl.Series, as_of: float | None, k: int, new_only: bool
    ) -> pl.DataFrame:
        time = self._description.data.newest_event if as_of is None else as_of
        # Only known items take up time, so that a skipped one changes nothing.
        known = rows_in(self._ranker.catalogue.ids, items) != UNKNOWN
        times = time - self._description.usual_gap * np.cumsum(known[::-1])[::-1]
        history = Sequences(items, np.array([0, len(items)]), np.arange(len(items)), times)
        answer = self._answer(Queries(history, np.array([time])), k, new_only)
        return answer.with_columns(known_user=True)

    def _answer(self, queries: Queries, k: int, new_only: bool) -> pl.DataFrame:
        lists = self._ranker.top(queries, k, new_only)
        items = self._ranker.catalogue.ids.gather(lists.items.ravel()).reshape(lists.items.shape)
        lengths = pl.lit(pl.Series((lists.items != UNKNOWN).sum(1)))
        return pl.DataFrame({"item": items, "score": pl.Series(lists.scores)}).select(
            pl.col("item", "score").arr.to_list().list.head(lengths),
            as_of=pl.Series(queries.as_of),
            popular=pl.Series(lists.known_events == 0),
            unknown_items=pl.Series(queries.histories.lengths - lists.known_events),
        )


def load(model: Path, users: Callable[[], Path]) -> Predictor:
    return Predictor(model, users)
