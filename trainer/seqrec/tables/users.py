"""A file of users to recommend for."""

import logging
import tempfile
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import cell_text, describe_columns, find_column, means_missing
from seqrec.tables.reading import read_table
from seqrec.tables.table import FAULT, LINE, faultless
from seqrec.tables.times import time_column

log = logging.getLogger(__name__)


def read_users(path: Path) -> pl.DataFrame:
    """`user` as it is written, and `as_of` in epoch seconds or null. No row may be lost."""
    with tempfile.TemporaryDirectory() as scratch:
        table = read_table(
            path, lambda names: bool(find_column(names, "user")), "table", Path(scratch)
        )
        for warning in table.warnings:
            log.warning("%s: %s", path, warning)
        user, as_of = (find_column(table.columns, role) for role in ("user", "as_of"))
        if user is None:
            raise InputError(
                f"{path} has no 'user' column. {describe_columns(table.columns)} "
                "Put a line that says user above the ids."
            )
        seconds, written = pl.lit(None, pl.Float64), pl.lit(None, pl.String)
        if as_of is not None:
            seconds, written = time_column(table, as_of).seconds, cell_text(table, as_of)
            written = pl.when(~means_missing(written)).then(written)
        ids = cell_text(table, user)
        fault = pl.coalesce(
            FAULT,
            pl.when(ids.is_null()).then(pl.lit("no user")),
            pl.when(seconds.is_null() & written.is_not_null()).then(pl.lit("as_of is no time")),
        )
        rows = faultless(table.rows.select(LINE, fault, user=ids, as_of=seconds), path).collect()
    if rows.is_empty():
        raise InputError(f"{path} lists no users. Put one id on each line under the header.")
    return rows.select("user", "as_of")
