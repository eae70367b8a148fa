"""The user table, as the users artifact holds it: each user's values as codes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from seqrec.contracts import USER_TABLE
from seqrec.errors import InputError
from seqrec.tables.side_tables.features import named_features, read_feature_table
from seqrec.tasks.common.arrays import UNKNOWN, Ints
from seqrec.tasks.next_item.config import DataSettings
from seqrec.tasks.next_item.data.segments import category_codes, column_code, number_codes

_KINDS = ("number", "category", "list")
_MOST_ENTRIES = 16
_MOST_COLUMNS = 64


@dataclass(frozen=True)
class UserTable:
    """The rows of `data.user_table`, also of the users who have no event."""

    ids: pl.Series
    """Sorted."""
    codes: Ints
    """[users, slots] A column has one slot, and a column of lists one for each entry."""

    @classmethod
    def read(cls, path: Path, data: DataSettings, logged: pl.Series) -> tuple[Self, dict[str, str]]:
        """The table, and the kind of each column. `logged` are the users who have events."""
        named = named_features(data.user_features, _KINDS)
        text = data.table_text_options
        table = read_feature_table(
            path, "user", data.columns.user, named, _KINDS, text, logged, keep_na=True
        )
        if not table.values:
            raise InputError(
                f"{path} has no column that can be a feature of users: a number, or a category or "
                "a list whose values users share. Name one with data.user_features."
            )
        if len(table.values) > _MOST_COLUMNS:
            raise InputError(
                f"{path} has {len(table.values)} columns of features, and up to {_MOST_COLUMNS} "
                "are taken. Choose among them with data.user_features."
            )
        slots = []
        for name, values in table.values.items():
            column = column_code("user table", name)
            if table.kinds[name] == "number":
                slots.append(number_codes(column, values))
                continue
            entries = np.clip(values.list.len().fill_null(0).to_numpy().max(), 1, _MOST_ENTRIES)
            for entry in range(entries):
                slots.append(category_codes(column, values.list.get(entry, null_on_oob=True)))
        order = table.ids.arg_sort().to_numpy()
        return cls(table.ids[order], np.column_stack(slots)[order]), table.kinds

    def rows_of(self, users: pl.Series) -> Ints:
        """Each user's row, or UNKNOWN. It takes no pass over the table, so a request may ask."""
        if not len(self.ids):
            return np.full(len(users), UNKNOWN)
        rows = self.ids.search_sorted(users).cast(pl.Int64).clip(upper_bound=len(self.ids) - 1)
        return np.where(self.ids[rows].eq_missing(users).to_numpy(), rows.to_numpy(), UNKNOWN)

    def has(self, user: str) -> bool:
        return bool(self.rows_of(pl.Series([user]))[0] != UNKNOWN)

    def codes_of(self, users: pl.Series) -> Ints:
        """[users, slots] All UNKNOWN for a user who has no row, and for a null."""
        rows = self.rows_of(users)
        codes = np.full((len(users), self.codes.shape[1]), UNKNOWN)
        codes[rows != UNKNOWN] = self.codes[rows[rows != UNKNOWN]]
        return codes

    def without(self, users: list[str]) -> "UserTable":
        others = ~self.ids.is_in(users)
        return UserTable(self.ids.filter(others), self.codes[others.to_numpy()])

    def save(self, folder: Path) -> None:
        """Into a folder of users, under the name from which each run drops the forgotten ones."""
        slots = {str(slot): codes for slot, codes in enumerate(self.codes.T)}
        pl.DataFrame({"user": self.ids, **slots}).write_parquet(folder / USER_TABLE)

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        if not (folder / USER_TABLE).exists():
            return None
        rows = pl.read_parquet(folder / USER_TABLE, glob=False)
        return cls(rows["user"].rechunk(), rows.drop("user").to_numpy(order="c"))
