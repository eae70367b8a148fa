"""Users' ids, whole histories and rows: the only stored model data that names a user."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.errors import InputError
from seqrec.tasks.common.arrays import UNKNOWN, offsets_of, rows_in
from seqrec.tasks.next_item.data.context import CONTEXT_PREFIX
from seqrec.tasks.next_item.data.event_attributes import ATTRIBUTE_NAMES
from seqrec.tasks.next_item.data.sequences import Sequences, TargetTypes, stable_order
from seqrec.tasks.next_item.data.user_table import UserTable

EVENT_COLUMNS = ["user", "item", "time"]
SESSION = "session"


@dataclass(frozen=True)
class UserHistories:
    """Every user's id and events. `ids[u]` is the user of sequence u of `histories`."""

    ids: pl.Series
    histories: Sequences
    table: UserTable | None = None

    @classmethod
    def from_events(cls, events: pl.LazyFrame, target_types: TargetTypes = ()) -> Self:
        """Groups a log by user. Ids are sorted, and events are by time and then file order."""
        users, items = (
            events.select(pl.col(name).unique().sort()).collect().to_series()
            for name in ("user", "item")
        )
        coded = events.select(
            pl.col("user").cast(pl.Enum(users)).to_physical(),
            pl.col("item").cast(pl.Enum(items)).to_physical(),
            pl.col("time").fill_null(0),
        ).collect()
        segment_ids, rows, times = (column.to_numpy() for column in coded.get_columns())
        del coded
        by_time = np.argsort(times, kind="stable")
        order = by_time[stable_order(segment_ids[by_time])]
        offsets = offsets_of(np.bincount(segment_ids))
        attributes = None
        if ATTRIBUTE_NAMES[0] in events.collect_schema():
            attributes = events.select(ATTRIBUTE_NAMES).collect().to_numpy()[order]
        sessions = None
        if SESSION in events.collect_schema():
            sessions = events.select(pl.col(SESSION).fill_null(0)).collect()[SESSION].to_numpy()
            sessions = sessions[order]
        context = None
        codes = events.select(pl.selectors.starts_with(CONTEXT_PREFIX).fill_null(UNKNOWN))
        if codes.collect_schema():
            context = codes.collect().to_numpy()[order]
        rows = rows[order].astype(np.int64)
        histories = Sequences(
            items, offsets, rows, times[order], attributes, sessions, target_types, context
        )
        return cls(users, histories)

    @cached_property
    def known_ids(self) -> pl.Series:
        """The `ids`, and then those of the users who have only a row."""
        if self.table is None:
            return self.ids
        rows = self.table.ids
        return pl.concat([self.ids, rows.filter(rows_in(self.ids, rows) == UNKNOWN)], rechunk=True)

    def with_table(self, table: UserTable | None) -> "UserHistories":
        codes = None if table is None else table.codes_of(self.ids)
        return UserHistories(self.ids, replace(self.histories, user_codes=codes), table)

    def events(self) -> pl.DataFrame:
        """The log again, with a row for each event."""
        histories = self.histories
        columns = (
            self.ids[histories.segment_ids],
            histories.vocabulary[histories.items],
            histories.times,
        )
        events = pl.DataFrame(dict(zip(EVENT_COLUMNS, columns, strict=True)))
        if histories.sessions is not None:
            events = events.with_columns(pl.Series(SESSION, histories.sessions))
        if histories.context is not None:
            slots = enumerate(histories.context.T)
            events = events.hstack([pl.Series(f"{CONTEXT_PREFIX}{n}", each) for n, each in slots])
        if histories.attributes is None:
            return events
        return events.hstack(pl.DataFrame(histories.attributes, ATTRIBUTE_NAMES, orient="row"))

    def without(self, users: list[str]) -> "UserHistories":
        """Without these users, and without the items that nobody else had."""
        others = np.flatnonzero(~self.ids.is_in(users).to_numpy())
        histories = self.histories.select(others)
        used = histories.item_counts() > 0
        histories = histories.translate(histories.vocabulary.filter(used), np.cumsum(used) - 1)
        return UserHistories(self.ids[others], histories, self.table and self.table.without(users))

    def among(self, others: "UserHistories") -> NDArray[np.bool_]:
        """For each event, whether the others have it too, with the same user, item and time."""
        ours = self.histories
        rows = rows_in(others.ids, self.ids)
        lengths = np.append(others.histories.lengths, 0)[rows]  # An unknown user gets the 0.
        theirs = others.histories.cut(others.histories.offsets[rows], lengths)
        theirs = theirs.translate(ours.vocabulary, rows_in(ours.vocabulary, theirs.vocabulary))
        return ours.among(theirs, timed=True)

    def save(self, folder: Path) -> None:
        self.histories.save(folder)
        self.ids.rename("user").to_frame().write_parquet(folder / "users.parquet")
        if self.table:
            self.table.save(folder)

    @classmethod
    def open(cls, folder: Path, target_types: TargetTypes = ()) -> Self:
        ids = pl.read_parquet(folder / "users.parquet", glob=False)["user"]
        return cls(ids, Sequences.open(folder, target_types), UserTable.open(folder))


def session_hashes(ids: pl.Expr) -> pl.Expr:
    """Session ids as `Sequences.sessions` has them. They are only ever compared with each other."""
    return (ids.hash() % 2**31).cast(pl.Int32).alias(SESSION)


def is_timed(events: pl.LazyFrame) -> bool:
    """Whether the log has times. A log in which only some files do is refused."""
    with_time, total = events.select(pl.col("time").count(), pl.len()).collect().row(0)
    if 0 < with_time < total:
        raise InputError(
            "Some of the files have a time column and some have none. Add it to the others, or "
            "set data.columns.time=none to take all events in file order."
        )
    return bool(with_time)
