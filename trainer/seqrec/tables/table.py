"""What every reader returns: a file's cells, not yet interpreted."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import polars as pl

from seqrec.errors import InputError

# The reader's own columns. No header can hold a NUL, so they never collide with the file's.
LINE = "\0line"
FAULT = "\0fault"
SHEET = "\0sheet"

# Faults of rows that were never meant as data.
REPEATED_HEADER = "repeated header"
NOTE = "a note, not data"

HeaderTest = Callable[[list[str]], bool]
"""Whether these names include the columns that are wanted."""

_BATCH_ROWS = 50_000
T = TypeVar("T")


@dataclass(frozen=True)
class Table:
    """`rows` has the file's columns, LINE, and FAULT: why a row could not be split, or null.

    A workbook's rows also have SHEET.
    """

    path: Path
    layout: str
    rows: pl.LazyFrame
    open_line: int | None = None
    """The last row's line if no line break ends it, in which case it may be cut short."""
    warnings: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [name for name in self.rows.collect_schema() if name not in (LINE, FAULT, SHEET)]


def column(name: str) -> pl.Expr:
    """`pl.col` would take `*` and `^...$` for patterns."""
    return pl.selectors.matches(f"^{pl.escape_regex(name)}$").as_expr()


def faultless(rows: pl.LazyFrame, path: Path) -> pl.LazyFrame:
    """The data of a file of which no row may be lost."""
    rows = rows.filter(~pl.col(FAULT).is_in([NOTE, REPEATED_HEADER]).fill_null(False))
    for line, reason in rows.select(LINE, FAULT).drop_nulls().head(1).collect().rows():
        raise InputError(f"Line {line} of {path} cannot be read: {reason}. Mend or remove it.")
    return rows.drop(FAULT)


def batched(rows: Iterable[T]) -> Iterator[list[T]]:
    """At least one batch, which may be empty."""
    rows = iter(rows)
    yield list(islice(rows, _BATCH_ROWS))
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield batch


def scan_parquet(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def spool(frames: Iterable[pl.DataFrame], scratch: Path) -> pl.LazyFrame:
    """Pass frames through the disk, so that a large file is never in memory."""
    scans = []
    for number, frame in enumerate(frames):
        frame.write_parquet(scratch / f"{number}.parquet", compression="lz4", statistics=False)
        scans.append(scan_parquet(scratch / f"{number}.parquet"))
    return pl.concat(scans, how="diagonal")
