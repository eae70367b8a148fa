"""Users' ids, whole histories and rows: the only stored model data that names a user."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.errors import InputError
from seqrec.partitions import partition_spans
from seqrec.tables.partitioned import ROW, TARGET, PartitionedFrame, distribute
from seqrec.tasks.common.arrays import UNKNOWN, Ints, offsets_of, rows_in
from seqrec.tasks.next_item.data.context import CONTEXT_PREFIX
from seqrec.tasks.next_item.data.event_attributes import ATTRIBUTE_NAMES
from seqrec.tasks.next_item.data.partitioned import SequencesWriter, map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences, TargetTypes, stable_order
from seqrec.tasks.next_item.data.user_table import UserTable

EVENT_COLUMNS = ["user", "item", "time"]
SESSION = "session"
_IDS = "users.parquet"
# How many events of each partition show where to cut the users into equal runs.
_SAMPLED = 1000


@dataclass(frozen=True)
class UserHistories:
    """Every user's id and events. `ids[u]` is the user of sequence u of `histories`."""

    ids: pl.Series
    histories: Sequences
    table: UserTable | None = None

    @classmethod
    def from_events(cls, events: pl.LazyFrame, target_types: TargetTypes = ()) -> Self:
        """Groups a log by user. Ids are sorted, and events are by time and then file order."""
        rows = events.collect()
        items = rows["item"].unique().sort()
        ids, histories = _by_user(rows.with_columns(_codes("item", items)))
        return cls(ids, replace(histories, vocabulary=items, target_types=target_types))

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

    def among(self, others: "UserHistories") -> NDArray[np.bool_]:
        """For each event, whether the others have it too, with the same user, item and time."""
        ours = self.histories
        rows = rows_in(others.ids, self.ids)
        lengths = np.append(others.histories.lengths, 0)[rows]  # An unknown user gets the 0.
        items = rows_in(ours.vocabulary, others.histories.vocabulary)
        masks = []
        for span in partition_spans(ours.offsets + offsets_of(lengths)):
            theirs = others.histories.cut(others.histories.offsets[rows[span]], lengths[span])
            masks.append(
                ours.span(span).among(theirs.translate(ours.vocabulary, items), timed=True)
            )
            ours.release()
            others.histories.release()
        return np.concatenate(masks)

    def save(self, folder: Path) -> None:
        self.histories.save(folder)
        _save_ids(self.ids, folder)
        if self.table:
            self.table.save(folder)

    def save_without(self, users: list[str], folder: Path) -> None:
        """Saves all but these users, without the items that nobody else had."""
        is_kept = ~self.ids.is_in(users).to_numpy()
        used = np.zeros(len(self.histories.vocabulary), bool)
        for items in map_sequences("finding items", _items_of, self.histories, is_kept):
            used[items] = True
        keep = partial(_kept, np.cumsum(used) - 1)
        with SequencesWriter(folder, self.histories.vocabulary.filter(used)) as writer:
            for histories in map_sequences("copying users", keep, self.histories, is_kept):
                writer.append(histories)
        _save_ids(self.ids.filter(is_kept), folder)
        if self.table:
            self.table.without(users).save(folder)

    @classmethod
    def open(cls, folder: Path, target_types: TargetTypes = ()) -> Self:
        ids = pl.read_parquet(folder / _IDS, glob=False)["user"]
        return cls(ids, Sequences.open(folder, target_types), UserTable.open(folder))


def save_histories(events: PartitionedFrame, folder: Path) -> None:
    """Saves what `UserHistories.from_events` would make, a run of users at a time.

    It is a sample sort: a sample gives each partition its range of ids, and the events go there.
    """
    items = events.counts("counting items", "item")["item"].sort()
    routed = events.map("sending events to their users", _Router(items, _first_users(events)))
    by_user = distribute(routed, len(events.partitions))
    ids = []
    with SequencesWriter(folder, items) as writer:
        for users, histories in by_user.map("sorting histories", _by_user):
            ids.append(users)
            writer.append(histories)
    _save_ids(pl.concat(ids), folder)


def _first_users(events: PartitionedFrame) -> pl.Series:
    """The id at which each partition but the first begins, so that they are about equally large."""
    count = len(events.partitions)
    if count == 1:
        return pl.Series(dtype=pl.String)
    step = max(1, events.totals(pl.len())[0] // (_SAMPLED * count))
    sampled = events.select("user").numbered().filter(pl.col(ROW).hash() % step == 0)
    users = sampled.collect()["user"].sort()
    return users[np.arange(1, count) * len(users) // count]


@dataclass(frozen=True)
class _Router:
    """Gives events the rows of their items, and the TARGET that has their user."""

    items: pl.Series
    first_users: pl.Series

    @cached_property
    def _item_rows(self) -> pl.Expr:
        return _codes("item", self.items)

    def __call__(self, events: pl.DataFrame) -> pl.DataFrame:
        targets = self.first_users.search_sorted(events["user"], side="right")
        return events.with_columns(self._item_rows, targets.alias(TARGET))


def _codes(name: str, distinct: pl.Series) -> pl.Expr:
    return pl.col(name).cast(pl.Enum(distinct)).to_physical()


def _by_user(events: pl.DataFrame) -> tuple[pl.Series, Sequences]:
    """The users and their histories, from events whose items are rows of a vocabulary."""
    users = events["user"].unique().sort()
    segment_ids = events.select(_codes("user", users)).to_series().to_numpy()
    times = events["time"].fill_null(0).to_numpy()
    order = np.argsort(times, kind="stable")
    order = order[stable_order(segment_ids[order])]
    histories = Sequences(
        users.clear(),
        offsets_of(np.bincount(segment_ids)),
        events["item"].to_numpy()[order].astype(np.int64),
        times[order],
    )
    if ATTRIBUTE_NAMES[0] in events:
        histories = replace(histories, attributes=events.select(ATTRIBUTE_NAMES).to_numpy()[order])
    if SESSION in events:
        histories = replace(histories, sessions=events[SESSION].fill_null(0).to_numpy()[order])
    codes = events.select(pl.selectors.starts_with(CONTEXT_PREFIX).fill_null(UNKNOWN))
    if codes.columns:
        histories = replace(histories, context=codes.to_numpy()[order])
    return users, histories


def _items_of(histories: Sequences, is_kept: NDArray[np.bool_]) -> Ints:
    return pl.Series(histories.items[np.repeat(is_kept, histories.lengths)]).unique().to_numpy()


def _kept(rows: Ints, histories: Sequences, is_kept: NDArray[np.bool_]) -> Sequences:
    """These users' histories, with each item's new row."""
    return histories.select(np.flatnonzero(is_kept)).translate(histories.vocabulary.clear(), rows)


def _save_ids(ids: pl.Series, folder: Path) -> None:
    ids.rechunk().rename("user").to_frame().write_parquet(folder / _IDS)


def session_hashes(ids: pl.Expr) -> pl.Expr:
    """Session ids as `Sequences.sessions` has them. They are only ever compared with each other."""
    return (ids.hash() % 2**31).cast(pl.Int32).alias(SESSION)


def is_timed(events: PartitionedFrame) -> bool:
    """Whether the log has times. A log in which only some files do is refused."""
    with_time, total = events.totals(pl.col("time").count(), pl.len())
    if 0 < with_time < total:
        raise InputError(
            "Some of the files have a time column and some have none. Add it to the others, or "
            "set data.columns.time=none to take all events in file order."
        )
    return bool(with_time)
