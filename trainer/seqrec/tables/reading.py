"""Choosing a reader by a file's content, whatever its name."""

import shutil
from itertools import islice
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.delimited import SAMPLE_LINES, HeaderTest, read_delimited
from seqrec.tables.json_lines import read_json_lines
from seqrec.tables.table import FAULT, LINE, Table, scan_parquet
from seqrec.tables.text import first_bytes, open_bytes, open_text, torn

# All that a spreadsheet writes for a sheet of empty cells.
_NO_CONTENT = ' \t\r\n\x1a\ufeff,;|:"'


def read_table(path: Path, is_header: HeaderTest, layout: str | None, scratch: Path) -> Table:
    """The table is lazy, and needs `scratch` for as long as it is used."""
    if first_bytes(path).startswith(b"PAR1"):
        return _read_parquet(path, scratch)
    with open_text(path) as file:
        sample = list(islice(file, SAMPLE_LINES))
    start = "".join(sample).strip()
    if not start.strip(_NO_CONTENT):
        raise InputError(f"{path} is empty. Export it again, or leave it out.")
    if start.startswith("{") or (start.startswith("[") and start[1:].lstrip().startswith("{")):
        return read_json_lines(path, scratch)
    return read_delimited(path, sample, is_header, layout, scratch)


def _read_parquet(path: Path, scratch: Path) -> Table:
    plain, checked = scratch / "plain.parquet", scratch / "checked.parquet"
    with open_bytes(path) as source, plain.open("wb") as target:
        shutil.copyfileobj(source, target)
    try:
        # Every page is decoded here, so that damage is reported against this file.
        scan_parquet(plain).sink_parquet(checked, compression="lz4")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise torn(path, f"it is not whole Parquet ({str(error).splitlines()[0]})") from error
    rows = scan_parquet(checked).with_row_index(LINE, offset=1)
    rows = rows.with_columns(pl.col(LINE).cast(pl.Int64), pl.lit(None, pl.String).alias(FAULT))
    return Table(path, "Parquet", rows)
