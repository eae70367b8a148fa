"""What every connector gives: a table's rows at one moment, in pieces that can be cached."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import polars as pl

from seqrec.errors import InputError, SeqrecError, is_disk_full
from seqrec.store.checksums import checksum
from seqrec.store.locations import Location, locate

FRAGMENT_FILE = "rows.parquet"
"""The name under which a reader gets a table's rows."""

# A login, or a signature among the options, in an address that a library's error quotes.
_URL_SECRETS = re.compile(r"(?<=://)[^\s/]*:\S*@|(?<=\?)\w+=\S+")
# Hadoop's spellings, which a table's log keeps.
_HADOOP_SCHEMES = {r"^s3[an]://": "s3://", r"^file:/(?!/)": "file:///"}


@dataclass(frozen=True)
class Fragment:
    """Rows of a table that are parsed together: a data file less its deleted rows, or a query's."""

    name: str
    """For messages and records. It has no partition's folder, which may be named after a user."""
    layout: str
    """The format, in words for the log."""
    digest: str
    """Changes whenever the rows do. Where a log tells that, no data is read for it."""
    scan: Callable[[], AbstractContextManager[pl.LazyFrame]]

    def __str__(self) -> str:
        return self.name

    def save(self, folder: Path) -> Path:
        """Writes the rows as a Parquet file in the folder."""
        path = folder / FRAGMENT_FILE
        with explained(self.name), self.scan() as rows:
            rows.sink_parquet(path, compression="lz4", statistics=False)
        return path


@dataclass(frozen=True)
class Snapshot:
    """A table as it is at one moment."""

    format: str
    """`delta`, `iceberg`, or the kind of database."""
    version: str | None
    """Delta's version or Iceberg's snapshot id. A database has none."""
    fragments: list[Fragment]
    """The oldest first, since that order settles ties in time. There is at least one."""

    def collect(self) -> pl.DataFrame:
        """All the rows, in memory."""
        frames = []
        for fragment in self.fragments:
            with explained(fragment), fragment.scan() as rows:
                frames.append(rows.collect())
        return pl.concat(frames, how="vertical_relaxed")


def no_rows(name: object, layout: str, schema: pl.Schema) -> Fragment:
    """What stands for a table that has no data files, and gives its columns."""
    rows = pl.LazyFrame(schema=schema)
    return Fragment(str(name), layout, digest_of(list(schema.items())), lambda: nullcontext(rows))


def digest_of(*facts: object) -> str:
    return checksum(json.dumps(facts, sort_keys=True, default=str).encode())


def logged_location(uri: str) -> Location:
    """The file that a table's log names in full."""
    for pattern, scheme in _HADOOP_SCHEMES.items():
        uri = re.sub(pattern, scheme, uri)
    # Unlike a user's URI, such a path is not escaped.
    return locate(uri.removeprefix("file://"))


@contextmanager
def named(path: Path, name: str) -> Iterator[None]:
    """Make an InputError about a temporary file speak of what that stands for."""
    try:
        yield
    except InputError as error:
        error.args = (str(error).replace(str(path), name),)
        raise


@contextmanager
def explained(table: object) -> Iterator[None]:
    """Turn a table library's failure, whatever its type, into one message that holds no secret."""
    try:
        yield
    except BaseException as error:
        # A panic in Rust is no Exception, and each library has a type of its own for it.
        if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        if isinstance(error, SeqrecError) or is_disk_full(cast(Exception, error)):
            raise
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).partition("Stack backtrace")[0]
        cause = _URL_SECRETS.sub("", " ".join(text.split()))[:400] or type(error).__name__
        # The network may be back for the pipeline's next attempt.
        may_pass = isinstance(error, OSError) and not isinstance(error, FileNotFoundError)
        kind = SeqrecError if may_pass else InputError
        raise kind(f"{table} cannot be read: {cause}", quoted=cause) from None
