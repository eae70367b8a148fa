"""A table that is larger than memory, and the few ways of working on it a partition at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from seqrec.partitions import Portable, map_partitions, partition_spans
from seqrec.partitions.executor import PARTITION_EVENTS

R = TypeVar("R")

ROW = "\0row"
"""A row's place in a `numbered` frame: its partition's number, and then its own within that."""
COUNT = "\0count"
TARGET = "\0target"
"""For `distribute`: the partition that a row goes to."""

_ROWS_IN_PARTITION = 2**32
_MOST_PARTITIONS = 2**16


@dataclass(frozen=True)
class PartitionedFrame:
    """A table as consecutive runs of rows, of which only one is in memory at a time.

    Row-wise steps are lazy, and happen as this process reads a partition. What is given to `map`
    may run on a cluster. Rows that have to meet are `shuffled` through temporary files, which go
    with the last frame that needs them. A table of one partition never touches the disk.
    """

    partitions: Sequence[pl.LazyFrame]
    """At least one. All have the same columns."""

    @property
    def schema(self) -> pl.Schema:
        return self.partitions[0].collect_schema()

    def pipe(self, step: Callable[..., pl.LazyFrame], *arguments: Any) -> "PartitionedFrame":
        """With a step applied to each partition by itself, whenever that is read."""
        return PartitionedFrame([step(each, *arguments) for each in self.partitions])

    def select(self, *columns: str | pl.Expr, **named: pl.Expr) -> "PartitionedFrame":
        return self.pipe(lambda rows: rows.select(*columns, **named))

    def with_columns(self, *columns: pl.Expr, **named: pl.Expr) -> "PartitionedFrame":
        return self.pipe(lambda rows: rows.with_columns(*columns, **named))

    def filter(self, condition: pl.Expr) -> "PartitionedFrame":
        return self.pipe(lambda rows: rows.filter(condition))

    def drop(self, *names: str) -> "PartitionedFrame":
        return self.pipe(lambda rows: rows.drop(pl.selectors.by_name(names)))

    def beside(self, other: "PartitionedFrame") -> "PartitionedFrame":
        """With the columns of a frame that has the same rows in the same partitions."""
        pairs = zip(self.partitions, other.partitions, strict=True)
        return PartitionedFrame([pl.concat(pair, how="horizontal") for pair in pairs])

    def lazy(self) -> pl.LazyFrame:
        """All the rows as one frame, whose memory has no bound."""
        return pl.concat(self.partitions)

    def frames(self) -> Iterator[pl.DataFrame]:
        return (each.collect() for each in self.partitions)

    def collect(self) -> pl.DataFrame:
        return pl.concat(self.frames())

    def totals(self, *sums: pl.Expr) -> tuple[int, ...]:
        """Counts that add up over the partitions, such as `pl.len()`."""
        named = (each.cast(pl.Int64).alias(str(index)) for index, each in enumerate(sums))
        return self.select(*named).collect().sum().row(0)

    def map(self, name: str, function: Callable[[pl.DataFrame], R]) -> Iterator[R]:
        """The function's result for each partition, under the rules of `map_partitions`."""
        return map_partitions(name, function, self.frames(), len(self.partitions))

    def apply(
        self, name: str, function: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> "PartitionedFrame":
        """Like `map`, with each result kept as a partition."""
        return store(self.map(name, function), len(self.partitions))

    def stored(self) -> "PartitionedFrame":
        """The same rows, computed once and for all."""
        return store(self.frames(), len(self.partitions))

    def cached(self) -> "PartitionedFrame":
        """`stored`, if that takes no disk."""
        return self.stored() if len(self.partitions) == 1 else self

    def counts(self, name: str, *keys: str) -> pl.DataFrame:
        """The distinct values of these columns, in no order, each with its rows as COUNT."""
        results = self.select(pl.selectors.by_name(keys)).map(name, _count)
        waiting = [next(results)]
        for result in results:
            # A merge waits for as many rows as it has to read again, which keeps the time linear.
            if sum(map(len, waiting[1:])) >= max(len(waiting[0]), PARTITION_EVENTS):
                waiting = [_add_up(waiting)]
            waiting.append(result)
        return _add_up(waiting)

    def shuffled(self, *keys: str) -> "PartitionedFrame":
        """With equal keys in one partition, where the rows are in their former order."""
        count = len(self.partitions)
        if count == 1:
            return self
        target = pl.struct(pl.selectors.by_name(keys)).hash() % count
        return distribute(self.with_columns(target.alias(TARGET)).frames(), count)

    def numbered(self) -> "PartitionedFrame":
        """With ROW, by which what is found after a shuffle gets back to its row."""
        place = pl.col(ROW).cast(pl.Int64)
        return PartitionedFrame(
            [
                each.with_row_index(ROW).with_columns(place + number * _ROWS_IN_PARTITION)
                for number, each in enumerate(self.partitions)
            ]
        )

    def joined(self, found: Iterable[pl.DataFrame]) -> "PartitionedFrame":
        """A `numbered` frame with the columns that were found for some of its ROWs, or nulls."""
        target = (pl.col(ROW) // _ROWS_IN_PARTITION).alias(TARGET)
        values = distribute((each.with_columns(target) for each in found), len(self.partitions))
        return PartitionedFrame(
            [
                rows.join(each.unique(ROW), on=ROW, how="left", maintain_order="left")
                for rows, each in zip(self.partitions, values.partitions, strict=True)
            ]
        )

    def marked(self, name: str, found: Iterable[pl.DataFrame]) -> "PartitionedFrame":
        """A `numbered` frame with a column that says whether a row is among the ROWs found."""
        marks = (each.select(ROW, pl.lit(True).alias(name)) for each in found)
        return self.joined(marks).with_columns(pl.col(name).is_not_null())

    def repeats(self, name: str, *keys: str) -> Iterator[pl.DataFrame]:
        """The ROWs of a `numbered` frame that have the keys of an earlier row."""
        return self.select(ROW, *keys).shuffled(*keys).map(name, _repeats)

    def shared(self, name: str, other: "PartitionedFrame", *keys: str) -> Iterator[pl.DataFrame]:
        """The ROWs of a `numbered` frame that pair off with the other's rows, by these keys.

        Each of the other's rows takes the first that is still free. A null key pairs with nothing.
        """
        theirs = other.select(pl.lit(None, pl.Int64).alias(ROW), *keys)
        both = concat(self.select(ROW, *keys), theirs).pipe(lambda rows: rows.drop_nulls(keys))
        return both.shuffled(*keys).map(name, _shared)


def row_spans(count: int) -> list[slice]:
    """Cuts so many rows into partitions."""
    marks = np.linspace(0, count, min(count, _MOST_PARTITIONS) + 1).round().astype(np.int64)
    return [slice(int(marks[each.start]), int(marks[each.stop])) for each in partition_spans(marks)]


def partitioned(rows: pl.DataFrame) -> PartitionedFrame:
    return PartitionedFrame([rows[span].lazy() for span in row_spans(len(rows))])


def concat(first: PartitionedFrame, second: PartitionedFrame) -> PartitionedFrame:
    """The rows of one and then of the other, with the columns of both."""
    empty = pl.concat(
        [pl.LazyFrame(schema=each.schema) for each in (first, second)], how="diagonal_relaxed"
    )
    partitions = [
        pl.concat([empty, each], how="diagonal_relaxed")
        for each in (*first.partitions, *second.partitions)
    ]
    # Two small tables stay off the disk.
    return PartitionedFrame([pl.concat(partitions)] if len(partitions) == 2 else partitions)


def store(frames: Iterable[pl.DataFrame], count: int) -> PartitionedFrame:
    """Keeps each of so many frames as a partition."""
    return _spill(enumerate(frames), count)


def distribute(frames: Iterable[pl.DataFrame], count: int) -> PartitionedFrame:
    """Sends each row of these frames, in order, to its TARGET among so many partitions."""

    def chunks() -> Iterator[tuple[int, pl.DataFrame]]:
        for frame in frames:
            if count == 1 or frame.is_empty():
                yield 0, frame.drop(TARGET)
                continue
            groups = frame.partition_by(TARGET, include_key=False, as_dict=True)
            yield from ((target, rows) for (target,), rows in groups.items())

    return _spill(chunks(), count)


def _spill(chunks: Iterable[tuple[int, pl.DataFrame]], count: int) -> PartitionedFrame:
    """A file for each partition, to which its chunks are appended. There is at least one chunk."""
    if count == 1:
        return PartitionedFrame([pl.concat(chunk for _, chunk in chunks).lazy()])
    folder = Portable.temporary()
    sizes: list[list[int]] = [[] for _ in range(count)]
    for number, chunk in chunks:
        schema = chunk.schema
        with (folder.path / str(number)).open("ab") as file:
            sizes[number].append(file.write(chunk.write_ipc_stream(None).getbuffer()))
    empty = pl.LazyFrame(schema=schema)
    return PartitionedFrame(
        [
            pl.defer(partial(_read, folder, number, each), schema=schema) if each else empty
            for number, each in enumerate(sizes)
        ]
    )


def _read(folder: Portable, number: int, sizes: list[int]) -> pl.DataFrame:
    with (folder.path / str(number)).open("rb") as file:
        return pl.concat(pl.read_ipc_stream(file.read(size)) for size in sizes)


def _count(rows: pl.DataFrame) -> pl.DataFrame:
    counts = rows.lazy().group_by(pl.all()).agg(pl.len().cast(pl.Int64).alias(COUNT))
    return counts.collect()


def _add_up(counts: list[pl.DataFrame]) -> pl.DataFrame:
    if len(counts) == 1:
        return counts[0]
    return pl.concat(counts).lazy().group_by(pl.exclude(COUNT)).agg(pl.sum(COUNT)).collect()


def _repeats(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(~pl.struct(pl.exclude(ROW)).is_first_distinct()).select(ROW)


def _shared(rows: pl.DataFrame) -> pl.DataFrame:
    keys = rows.drop(ROW).columns
    ours = rows.filter(pl.col(ROW).is_not_null())
    theirs = rows.filter(pl.col(ROW).is_null()).join(ours, on=keys, how="semi")
    ours = ours.join(_count(theirs.drop(ROW)), on=keys, maintain_order="left")
    return ours.filter(pl.int_range(pl.len()).over(keys) < pl.col(COUNT)).select(ROW)
