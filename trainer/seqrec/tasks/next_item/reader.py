"""The task as the ingest stage sees it. This module is a `tables.reader.Reader`."""

from pathlib import Path

import polars as pl

from seqrec.tables.events import ReaderSettings, drop_users, write_part
from seqrec.tables.reader import FileContext, FileReport, Tally
from seqrec.tables.selection import Selection, select_events, tally
from seqrec.tables.times import TimeSettings
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.demo import write_demo
from seqrec.tasks.next_item.users import Users

__all__ = ["drop_users", "write_demo"]

READER_KEYS = (
    "data.columns.",
    "data.layout",
    "data.sheet",
    "data.date_order",
    "data.time_numbers",
    "data.timezone",
    "data.max_bad_share",
)
SELECTION_KEYS = (
    "data.where",
    "data.min_rating",
    "data.since",
    "data.until",
    "data.drop_duplicates",
)


def marker(recipe: Recipe) -> tuple[str, float] | None:
    data = recipe.data
    return None if data.ready is None else (data.ready, data.ready_timeout_seconds)


def read_file(source: Path, recipe: Recipe, context: FileContext, folder: Path) -> FileReport:
    data = recipe.data
    settings = ReaderSettings(
        columns=data.columns.model_dump(),
        layout=data.layout,
        date_order=data.date_order or context.date_order,
        max_bad_share=data.max_bad_share,
        sheet=data.sheet,
        time_numbers=data.time_numbers,
        timezone=data.timezone,
        partition=context.partition,
    )
    return write_part(source, settings, folder)


def count(parts: list[Path], recipe: Recipe) -> Tally:
    return tally(parts, _selection(recipe))


def events(parts: list[Path], recipe: Recipe) -> pl.LazyFrame:
    """The user, item and time of the events that the recipe selects, in file order."""
    return select_events(parts, _selection(recipe))


def copy_users(source: Path, without: list[str], folder: Path) -> None:
    folder.rmdir()  # `save` makes it.
    Users.open(source).without(without).save(folder)


def _selection(recipe: Recipe) -> Selection:
    data = recipe.data
    return Selection(
        where=(data.where,) if isinstance(data.where, str) else tuple(data.where or ()),
        min_rating=data.min_rating,
        since=data.since,
        until=data.until,
        drop_duplicates=data.drop_duplicates,
        times=TimeSettings(data.date_order, zone=data.timezone),
    )
