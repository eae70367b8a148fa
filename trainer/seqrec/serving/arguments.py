"""Ids that a caller passes as Python values: alone, in lists, or in data frames."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.errors import InputError
from seqrec.tables.frames import Frame, is_frame, write_frame
from seqrec.tables.side_tables.id_lists import ItemList, read_items, read_users
from seqrec.tables.table import scan_parquet

_ITEM_SCHEMA = {"item": pl.String}


def id_of(value: object, name: str) -> str:
    """An id as text. A whole number is written without a fraction, also if it is a float."""
    if isinstance(value, str | int):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Iterable):
        raise InputError(f"{name}: an id is a text or a whole number, not {type(value).__name__}.")
    if isinstance(value, float | np.floating) and value.is_integer():
        if abs(np.spacing(value)) > 1:
            raise InputError(
                f"{name}: an id is a float so large that different ids become one number. "
                "Give ids as text or as integers."
            )
        return str(int(value))
    return str(value)


def id_list(ids: Iterable[object] | None, name: str) -> list[str] | None:
    """The argument `name` as texts."""
    if ids is None:
        return None
    # One text would pass for a list of its letters, and a frame for one of its columns.
    if isinstance(ids, str | bytes):
        raise InputError(f"{name} has to be a list of ids, and not one text.")
    if is_frame(ids) or not isinstance(ids, Iterable):
        raise InputError(f"{name} has to be a list of ids, and not {type(ids).__name__}.")
    return [id_of(each, name) for each in ids]


def items_of(items: Iterable[object] | Frame, name: str) -> ItemList:
    """The argument `name`, a list of ids or a frame, as if it had been read from a file."""
    if not is_frame(items):
        return ItemList(name, pl.DataFrame({"item": id_list(items, name)}, _ITEM_SCHEMA), "item")
    source = f"The frame given as {name}"
    with _as_file(items, source) as path:
        return replace(read_items(path), source=source)


def users_of(users: Iterable[object] | Frame, context: Iterable[str] = ()) -> pl.DataFrame:
    """The same for users, with the columns of `read_users`."""
    if not is_frame(users):
        return user_rows(pl.Series(id_list(users, "users"), dtype=pl.String))
    with _as_file(users, "The frame of users") as path:
        # A file without users is a mistake, but a filter in a program may well leave none.
        is_empty = scan_parquet(path).head(1).collect().is_empty()
        return users_of([]) if is_empty else read_users(path, context=context)


def user_rows(users: pl.Series) -> pl.DataFrame:
    """Ids as the rows that a file of users is read into."""
    return users.rename("user").to_frame().with_columns(as_of=pl.lit(None, pl.Float64))


@contextmanager
def _as_file(frame: Frame, source: str) -> Iterator[Path]:
    """A frame gets a file's checks by being one for a moment. Errors call it `source`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frame.parquet")
        write_frame(frame, path, source)
        try:
            yield path
        except InputError as error:
            error.args = (str(error).replace(str(path), source),)
            raise
