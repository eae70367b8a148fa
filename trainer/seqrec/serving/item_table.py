"""The table of `--items`, joined to a catalogue: who meets a condition, and who shares a value."""

from collections.abc import Collection
from functools import lru_cache, partial

import numpy as np
import polars as pl

from seqrec.contracts import Mask
from seqrec.errors import InputError
from seqrec.serving.catalogue import PerItem, Rows, ServedItems
from seqrec.tables.columns import named_column, no_such_column
from seqrec.tables.side_tables.id_lists import ItemList

_CONDITIONS_KEPT = 64
_COLUMNS_KEPT = 16


class _Join:
    """Numbers the table's distinct items. A catalogue item that has no row gets the next number."""

    def __init__(self, table: ItemList, items: ServedItems) -> None:
        ids = pl.Series(items.known.spelt(table.cells[table.id_column]), dtype=pl.String)
        distinct = ids.unique().sort().to_list()
        self.table = table
        self.items = items
        self.count = len(distinct) + 1
        self.of_table = ids.rank("dense").to_numpy().astype(np.int64) - 1
        self.of_catalogue = items.positions_in(distinct)

    def meeting(self, where: str) -> PerItem:
        ids = self.table.cells[self.table.id_column]
        meets = np.zeros(self.count, bool)
        meets[self.of_table[ids.is_in(self.table.meeting(where).implode()).to_numpy()]] = True
        return PerItem(len(self.items), lambda part: meets[self.of_catalogue[part]])


class ColumnValues:
    """The values that each item has in one column, as codes. An item may have none, or several."""

    def __init__(self, join: _Join, name: str) -> None:
        pairs = pl.DataFrame({"item": join.of_table, "value": join.table.cells[name]})
        pairs = pairs.drop_nulls().unique().sort("item")
        self._join = join
        self._numbers = pairs["item"].to_numpy()
        self._codes = pairs["value"].rank("dense").to_numpy()
        self._offsets = np.searchsorted(self._numbers, np.arange(join.count + 1))

    def of(self, rows: Rows) -> tuple[Rows, Rows]:
        """[pairs] twice: an index into `rows`, and the code of a value that the item there has."""
        numbers = self._join.of_catalogue.first(len(self._join.items))[rows]
        starts = self._offsets[numbers]
        lengths = self._offsets[numbers + 1] - starts
        indices = np.repeat(np.arange(len(rows)), lengths)
        within = np.arange(len(indices)) - (np.cumsum(lengths) - lengths)[indices]
        return indices, self._codes[starts[indices] + within]

    def having(self, codes: Collection[int], size: int) -> Mask:
        """[size] The items that have any of these values."""
        has = np.zeros(self._join.count, bool)
        has[self._numbers[np.isin(self._codes, list(codes))]] = True
        mask: Mask = has[self._join.of_catalogue.first(size)]
        return mask


class JoinedItemTable:
    """An item table in the order of a catalogue. It keeps what recent requests have asked of it."""

    def __init__(self, table: ItemList, items: ServedItems) -> None:
        join = _Join(table, items)
        self._table = table
        # No method of this object, or the cache's cycle would keep a replaced model in memory.
        self.meeting = lru_cache(_CONDITIONS_KEPT)(join.meeting)
        """Whether each item has a row that meets a condition."""
        self._values = lru_cache(_COLUMNS_KEPT)(partial(ColumnValues, join))

    def values(self, wanted: str) -> ColumnValues:
        names = self._table.cells.columns
        name = named_column(names, wanted)
        if name is None:
            raise no_such_column("The item table", wanted, names, "max_per")
        return self._values(name)


def require_table(table: JoinedItemTable | None, rule: str) -> JoinedItemTable:
    if table is None:
        raise InputError(
            f"{rule} needs an item table. Name one with --items, or with items= in Python."
        )
    return table
