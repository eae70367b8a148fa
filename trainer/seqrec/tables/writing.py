"""Writing a result as CSV or Parquet."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.store import cache
from seqrec.store.locations import in_s3, local_path, open_bucket
from seqrec.tables.table import spool


def write_table(frames: Iterable[pl.DataFrame], uri: str) -> int:
    """Stream frames to a file that appears whole or not at all, and count the rows."""
    kind = Path(uri).suffix.lower()
    if kind not in (".csv", ".parquet") or (not in_s3(uri) and local_path(uri).is_dir()):
        raise InputError(f"{uri} cannot be written. Name a file that ends in .csv or .parquet.")
    with _uploaded(uri) if in_s3(uri) else _renamed(local_path(uri)) as draft:
        rows = spool(frames, draft.parent)
        (rows.sink_csv if kind == ".csv" else rows.sink_parquet)(draft)
        return int(rows.select(pl.len()).collect().item())


@contextmanager
def _renamed(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=path.parent, prefix=".")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Name another.") from error
    with scratch as folder:
        yield Path(folder, "whole")
        Path(folder, "whole").replace(path)


@contextmanager
def _uploaded(uri: str) -> Iterator[Path]:
    bucket, key = open_bucket(uri)
    with cache.scratch() as folder:
        yield folder / "whole"
        bucket.upload(key, folder / "whole")
