"""Users' ids and whole histories: the only stored model data that names a user."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from seqrec.tasks.next_item.sequences import Sequences


@dataclass(frozen=True)
class Users:
    ids: pl.Series
    histories: Sequences

    def save(self, folder: Path) -> None:
        self.histories.save(folder)
        self.ids.rename("user").to_frame().write_parquet(folder / "users.parquet")

    @classmethod
    def open(cls, folder: Path) -> Self:
        ids = pl.read_parquet(folder / "users.parquet", glob=False)["user"]
        return cls(ids, Sequences.open(folder))
