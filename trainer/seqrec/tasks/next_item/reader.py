"""The task as the ingest stage sees it. This module is a `tables.reader.Reader`."""

from pathlib import Path

import polars as pl

from seqrec.tables import logs
from seqrec.tables.events import drop_users, write_part
from seqrec.tables.logs import READER_KEYS, SELECTION_KEYS
from seqrec.tables.reader import FileContext, FileReport, Tally
from seqrec.tables.selection import select_events, tally
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.demo import write_demo
from seqrec.tasks.next_item.users import Users

__all__ = ["READER_KEYS", "SELECTION_KEYS", "drop_users", "write_demo"]

OWN_NAMES = None


def read_file(source: Path, recipe: Recipe, context: FileContext, folder: Path) -> FileReport:
    return write_part(source, logs.reader_settings(recipe.data, context), folder)


def count(parts: list[Path], recipe: Recipe) -> Tally:
    return tally(parts, logs.selection_of(recipe.data))


def events(parts: list[Path], recipe: Recipe) -> pl.LazyFrame:
    """The user, item and time of the events that the recipe selects, in file order."""
    return select_events(parts, logs.selection_of(recipe.data))


def copy_users(source: Path, without: list[str], folder: Path) -> None:
    folder.rmdir()  # `save` makes it.
    Users.open(source).without(without).save(folder)
