"""The task as the ingest stage sees it. This module is a `tables.reader.Reader`."""

from pathlib import Path

import polars as pl

from seqrec.tables.events import ReaderSettings, scan_events, write_part
from seqrec.tables.reader import FileReport
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.demo import write_demo

__all__ = ["write_demo"]

READER_KEYS = ("data.columns.", "data.layout", "data.date_order", "data.max_bad_share")


def read_file(source: Path, recipe: Recipe, folder: Path) -> FileReport:
    data = recipe.data
    reader = ReaderSettings(
        data.columns.model_dump(), data.layout, data.date_order, data.max_bad_share
    )
    return write_part(source, reader, folder)


def count(parts: list[Path]) -> dict[str, int]:
    counts = scan_events(parts).select(
        events=pl.len(), users=pl.col("user").n_unique(), items=pl.col("item").n_unique()
    )
    return counts.collect().row(0, named=True)


def events(parts: list[Path], recipe: Recipe) -> pl.LazyFrame:
    """The user, item and time of the events that the recipe selects, in file order."""
    return scan_events(parts)
