"""Writing a result as CSV or Parquet."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.table import spool


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Stream frames to a file that appears whole or not at all, and count the rows."""
    kind = path.suffix.lower()
    if kind not in (".csv", ".parquet") or path.is_dir():
        raise InputError(f"{path} cannot be written. Name a file that ends in .csv or .parquet.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=path.parent, prefix=".")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Name another.") from error
    with scratch as folder:
        rows, draft = spool(frames, Path(folder)), Path(folder, "whole")
        (rows.sink_csv if kind == ".csv" else rows.sink_parquet)(draft)
        draft.replace(path)
        return int(rows.select(pl.len()).collect().item())
