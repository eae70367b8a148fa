"""Rows of text cells under a header, from delimited text or a sheet, as frames."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from seqrec.tables import limits
from seqrec.tables.table import FAULT, LINE, NOTE, REPEATED_HEADER, batched
from seqrec.tables.text import BLANK

WRONG_FIELDS = "wrong number of fields"

Row = tuple[int, list[str]]

# A comment, a rule, or the count that a database's client prints. #1001 is an order's name.
_NOTE = re.compile(r"#+(\s|$)|// |[-=+]{3,}$|\(?\d+ rows?\b")


def grid_frames(path: Path, header: list[str], rows: Iterable[Row]) -> Iterator[pl.DataFrame]:
    """Each row comes with its line."""
    header = list(header)
    while header and not header[-1]:
        header.pop()
    limits.check_columns(path, len(header))
    return (_frame(header or [""], batch) for batch in batched(rows))


def _frame(header: list[str], batch: list[Row]) -> pl.DataFrame:
    width = len(header)
    lines, rows = [line for line, _ in batch], [cells for _, cells in batch]
    faults: list[str | None] = [None] * len(rows)
    for index, cells in enumerate(rows):
        if len(cells) != width:
            if len(cells) < width or "".join(cells[width:]).strip(BLANK):
                faults[index] = NOTE if _NOTE.match(cells[0]) else WRONG_FIELDS
            rows[index] = (cells + [""] * width)[:width]
    columns = list(zip(*rows, strict=True)) or [()] * width
    frame = pl.DataFrame(
        pl.Series(name, cells, pl.String)
        for name, cells in zip(_distinct(header), columns, strict=True)
    ).select(pl.all().str.strip_chars(BLANK))
    repeats = pl.all_horizontal(pl.nth(i) == name for i, name in enumerate(header))
    fault = pl.when(repeats).then(pl.lit(REPEATED_HEADER))
    return frame.with_columns(
        pl.Series(LINE, lines, pl.Int64),
        fault.otherwise(pl.Series(faults, dtype=pl.String)).alias(FAULT),
    )


def _distinct(names: list[str]) -> list[str]:
    """A name that is empty or repeated gets its column's number."""
    return [
        name if name and name not in names[:index] else f"{name} (column {index + 1})".strip()
        for index, name in enumerate(names)
    ]
