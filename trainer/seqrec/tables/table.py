"""What every reader returns: a file's cells, not yet interpreted."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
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
    """The rows of one file, in any format.

    `rows` has the file's columns, LINE, and FAULT: why a row could not be split, or null. A
    workbook's rows also have SHEET.
    """

    path: Path
    layout: str
    """The format, in words for the log."""
    rows: pl.LazyFrame
    open_line: int | None = None
    """The last row's line if no line break ends it, in which case it may be cut short."""
    warnings: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [name for name in self.rows.collect_schema() if name not in (LINE, FAULT, SHEET)]


def column(name: str) -> pl.Expr:
    """The column of exactly this name. `pl.col` would take `*` and `^...$` for patterns."""
    return pl.selectors.matches(f"^{pl.escape_regex(name)}$").as_expr()


def faultless(rows: pl.LazyFrame, path: Path) -> pl.LazyFrame:
    """The rows of a file of which none may be lost: the first with a fault stops the reading."""
    rows = rows.filter(~pl.col(FAULT).is_in([NOTE, REPEATED_HEADER]).fill_null(False))
    faults = rows.select(LINE, FAULT).drop_nulls().head(1).collect()
    if not faults.is_empty():
        line, reason = faults.row(0)
        raise InputError(f"Line {line} of {path} cannot be read: {reason}. Mend or remove it.")
    return rows.drop(FAULT)


def check_bad_share(path: Path, dropped: pl.DataFrame, read: int, limit: float) -> None:
    """Stops if too many of the rows that were read are unreadable: `dropped` has line, reason."""
    bad = dropped.filter(~pl.col("reason").is_in([NOTE, REPEATED_HEADER]))
    if len(bad) > limit * read:
        line, reason = bad.select("line", "reason").row(0)
        raise InputError(
            f"{len(bad):,} of the {read:,} rows of {path} cannot be read, the first on line "
            f"{line} ({reason}). Mend the file, or raise data.max_bad_share (now {limit:g})."
        )


def batched(rows: Iterable[T]) -> Iterator[list[T]]:
    """The rows in lists. There is at least one list, which may be empty."""
    rows = iter(rows)
    yield list(islice(rows, _BATCH_ROWS))
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield batch


def scan_parquet(path: Path | list[Path], path_column: str | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(
        path, glob=False, hive_partitioning=False, include_file_paths=path_column
    )


def spool(frames: Iterable[pl.DataFrame], scratch: Path) -> pl.LazyFrame:
    """Pass frames through the disk, so that a large file is never in memory."""
    files = []
    for number, frame in enumerate(frames):
        path = scratch / f"{number}.parquet"
        frame.write_parquet(path, compression="lz4", statistics=False)
        files.append((frame.schema, path))
    # One scan of a thousand files is far cheaper than a thousand scans.
    alike = groupby(files, lambda file: file[0])
    return pl.concat((scan_parquet([path for _, path in run]) for _, run in alike), how="diagonal")
