"""Opening one table that a user names: a file, a lakehouse table or a database's."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

from seqrec.errors import require_extra
from seqrec.store.locations import Location, PathOrUri, TableUrl, locate
from seqrec.store.s3_client import cache as download_cache
from seqrec.tables.connectors.snapshot import FRAGMENT_FILE, Snapshot, named
from seqrec.tables.files.lakehouse import (
    DELTA,
    ICEBERG,
    ICEBERG_METADATA,
    LakehouseGuard,
    table_format,
)
from seqrec.tables.files.names import has_table_extension

_DATABASE_POLL_SECONDS = 60


def is_table(location: Location) -> bool:
    """Whether it is for `open_snapshot`, and not a file, a folder of files or a glob."""
    return _kind_of(location) is not None


def has_versions(location: Location) -> bool:
    """Whether it is a Delta or an Iceberg table."""
    return _kind_of(location) in (DELTA, ICEBERG)


def open_snapshot(location: Location, version: str | None = None, sample: bool = False) -> Snapshot:
    """A table at a version, or as it is now. A `sample` need not have all its rows."""
    kind = _kind_of(location)
    if kind == DELTA:
        require_extra("delta", f"The Delta table {location}", "deltalake")
        from seqrec.tables.connectors.delta import open_delta

        return open_delta(location, version)
    if kind == ICEBERG:
        require_extra("iceberg", f"The Iceberg table {location}", "pyiceberg", "pyarrow")
        from seqrec.tables.connectors.iceberg import open_iceberg

        return open_iceberg(location, version)
    assert isinstance(location, TableUrl)
    require_extra("databases", f"The database {location.address}", "connectorx", "pyarrow")
    from seqrec.tables.connectors.database import open_database

    return open_database(location, sample)


@contextmanager
def open_table(table: Location | PathOrUri, cached: bool = True) -> Iterator[Path]:
    """One file with a whole table, such as an item table, a rule file or a list of users.

    A file is opened by `Location.reading`. Any other table is copied, for the block alone.
    """
    location = table if isinstance(table, Location) else locate(table)
    if is_table(location):
        with download_cache.scratch() as folder, named(folder / FRAGMENT_FILE, str(location)):
            open_snapshot(location).collect().write_parquet(folder / FRAGMENT_FILE)
            yield folder / FRAGMENT_FILE
        return
    if _may_be_in_table(location):
        LakehouseGuard().check(location)
    with location.reading(cached) as path:
        yield path


def table_version(location: Location) -> Hashable:
    """A stamp that changes when a table does. A database has none, so it changes every minute."""
    if not is_table(location):
        return location.version()
    if has_versions(location):
        return tuple(fragment.digest for fragment in open_snapshot(location).fragments)
    return time.monotonic() // _DATABASE_POLL_SECONDS


def _kind_of(location: Location) -> str | None:
    if isinstance(location, TableUrl):
        return ICEBERG if location.system == "iceberg" else location.system
    if ICEBERG_METADATA.fullmatch(location.name):
        return ICEBERG
    if location.is_remote and not _may_be_in_table(location):
        return None  # This saves requests.
    found = table_format(location)
    return found if found in (DELTA, ICEBERG) else None


def _may_be_in_table(location: Location) -> bool:
    """False for a name like `items.csv`, which is no table's folder and none of its data files."""
    is_parquet = location.name.lower().endswith((".parquet", ".pq"))
    return is_parquet or not has_table_extension(location.name)
