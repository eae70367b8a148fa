"""Lists of ids: items for business rules, and users to recommend for or to forget."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import (
    cell_text,
    clear_ids,
    find_column,
    id_text,
    means_missing,
    named_column,
    no_such_column,
)
from seqrec.tables.filters import (
    Comparison,
    check_comparison,
    compare_text,
    compare_times,
    compares_times,
    parse_conditions,
)
from seqrec.tables.parsing.times import time_column
from seqrec.tables.side_tables.opening import open_side_table
from seqrec.tables.streams import NO_OPTIONS, TextOptions
from seqrec.tables.table import FAULT, LINE, Table, column, faultless


@dataclass(frozen=True)
class ItemList:
    """A file of items, with any further columns to filter them by. It may have no rows.

    All cells are text. `KnownIds.spelt` makes its ids a model's or a log's.
    """

    source: str
    """The file, for messages."""
    cells: pl.DataFrame
    id_column: str

    @property
    def ids(self) -> pl.Series:
        return self.cells[self.id_column].unique(maintain_order=True)

    def meeting(self, where: str) -> pl.Series:
        """The ids with a row that meets a condition in the language of `data.where`."""
        try:
            conditions = [each.holds(self._holds) for each in parse_conditions(where)]
        except ValueError as error:
            raise InputError(f"The filter on items cannot be used: {error}.") from None
        # Polars cannot tell the type of a condition on no rows.
        return self.cells.filter(*conditions)[self.id_column] if len(self.cells) else self.ids

    def _holds(self, comparison: Comparison) -> pl.Expr:
        check_comparison(comparison)
        names = self.cells.columns
        wanted = comparison.column
        name = named_column(names, wanted) or (self.id_column if wanted == "item" else None)
        if name is None:
            raise no_such_column("The item table", wanted, names)
        if compares_times(comparison):
            table = Table(Path("the item table"), "items", self.cells.lazy())
            return compare_times(comparison, time_column(table, name).seconds, None)
        return compare_text(comparison, column(name), is_id=name == self.id_column)


def read_items(path: Path, text: TextOptions = NO_OPTIONS, id_name: str | None = None) -> ItemList:
    """A list of items. `id_name` is what the log calls them, if that is known."""
    with open_side_table(path, {"item": id_name}, text, catalogue=True) as (table, chosen):
        name = chosen["item"]
        schema = table.rows.collect_schema()
        texts = {n: cell_text(table, n) for n in table.columns if not schema[n].is_nested()}
        texts[name] = clear_ids(table, name)
        rows = table.rows.select(LINE, FAULT, *(cells.alias(n) for n, cells in texts.items()))
        cells = faultless(rows, path).drop(LINE).collect()
    return ItemList(str(path), cells.filter(column(name).is_not_null()), name)


def read_users(
    path: Path, text: TextOptions = NO_OPTIONS, context: Iterable[str] = ()
) -> pl.DataFrame:
    """A list of users: `user` as it is written, and `as_of` in epoch seconds or null.

    If the file has any of the `context` columns, a struct `context` holds them as text.
    """
    with open_side_table(path, {"user": None}, text) as (table, chosen):
        ids = id_text(table, chosen["user"])
        faults = [pl.when(ids.is_null()).then(pl.lit("no user"))]
        seconds = pl.lit(None, pl.Float64)
        if as_of := find_column(table.columns, "as_of"):
            seconds = time_column(table, as_of).seconds
            unreadable = seconds.is_null() & ~means_missing(cell_text(table, as_of))
            faults.append(pl.when(unreadable).then(pl.lit("as_of is no time")))
        columns = {"user": ids, "as_of": seconds}
        found = {name: named_column(table.columns, name) for name in context}
        if cells := [cell_text(table, own).alias(name) for name, own in found.items() if own]:
            columns["context"] = pl.struct(cells)
        rows = table.rows.select(LINE, pl.coalesce(FAULT, *faults), **columns)
        users = faultless(rows, path).select(*columns).collect()
    if users.is_empty():
        raise InputError(f"{path} lists no users. Put one id on each line under the header.")
    return users
