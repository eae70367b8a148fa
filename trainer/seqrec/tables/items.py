"""A file that lists items."""

import tempfile
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import as_ids, cell_text, describe_columns, find_column
from seqrec.tables.reading import read_table
from seqrec.tables.table import FAULT, LINE, NOTE, REPEATED_HEADER


def read_items(path: Path) -> pl.Series:
    """The distinct ids, as an event log's would be read. There may be none."""
    with tempfile.TemporaryDirectory() as scratch:
        table = read_table(
            path, lambda names: bool(find_column(names, "item")), "table", Path(scratch)
        )
        name = find_column(table.columns, "item")
        if name is None:
            raise InputError(
                f"{path} has no 'item' column. {describe_columns(table.columns)} "
                "Put a line that says item above the ids."
            )
        rows = table.rows.select(LINE, FAULT, item=as_ids(cell_text(table, name))).collect()
    rows = rows.filter(~pl.col(FAULT).is_in([NOTE, REPEATED_HEADER]).fill_null(False))
    for line, reason in rows.select(LINE, FAULT).drop_nulls().head(1).rows():
        raise InputError(f"Line {line} of {path} cannot be read: {reason}. Mend or remove it.")
    return rows["item"].drop_nulls().unique(maintain_order=True)
