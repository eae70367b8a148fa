"""Stored histories with newer events after them, for a comparison or a backtest."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import polars as pl

from seqrec.partitions import Portable, partition_spans
from seqrec.tables.partitioned import PartitionedFrame, store
from seqrec.tasks.next_item.data.histories import UserHistories, save_histories
from seqrec.tasks.next_item.data.sequences import TargetTypes
from seqrec.tasks.next_item.data.user_table import UserTable


@dataclass(frozen=True)
class _TemporaryHistories(UserHistories):
    """Histories that are mapped from temporary files, which last as long as this object."""

    files: Portable | None = None


def histories_of(
    events: PartitionedFrame, target_types: TargetTypes, table: UserTable | None = None
) -> UserHistories:
    """`UserHistories.from_events`, in memory that does not grow with the events."""
    files = Portable.temporary()
    save_histories(events, files.path)
    users = UserHistories.open(files.path, target_types).with_table(table)
    return _TemporaryHistories(users.ids, users.histories, table, files)


def after_stored(
    stored: UserHistories, before: float, events: PartitionedFrame
) -> PartitionedFrame:
    """The stored events before a time, and then these, with the columns of both."""

    def of_users(span: slice) -> pl.DataFrame:
        return UserHistories(stored.ids[span], stored.histories.span(span)).events()

    def stored_frames() -> Iterator[pl.DataFrame]:
        for span in spans:
            yield of_users(span).filter(pl.col("time") < before)
            stored.histories.release()

    spans = partition_spans(stored.histories.offsets)
    columns = pl.concat([of_users(slice(0, 0)), pl.DataFrame(schema=events.schema)], how="diagonal")
    frames = chain(stored_frames(), events.frames())
    aligned = (pl.concat([columns, each], how="diagonal") for each in frames)
    return store(aligned, len(spans) + len(events.partitions))
