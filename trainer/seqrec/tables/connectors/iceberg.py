"""Iceberg tables, through PyIceberg. Each data file, with its delete files, is a fragment."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import InputFile
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFileIO, schema_to_pyarrow
from pyiceberg.table import DataScan, FileScanTask, StaticTable, Table
from pyiceberg.types import UUIDType
from pyiceberg.utils.config import Config

from seqrec.errors import InputError
from seqrec.store.locations import Location, TableUrl
from seqrec.tables.connectors.snapshot import (
    Fragment,
    Snapshot,
    digest_of,
    explained,
    logged_location,
    no_rows,
)
from seqrec.tables.table import column

_FILE_IO = {"py-io-impl": f"{__name__}.LocationIO"}
_STORAGE_PROPERTIES = ("s3.", "client.", "gcs.", "adls.", "hdfs.")


def open_iceberg(location: Location, version: str | None) -> Snapshot:
    """The table of a catalogue, a metadata file or a folder. `version` may be a tag or a branch."""
    with explained(location):
        if isinstance(location, TableUrl):
            table = _from_catalogue(location)
        else:
            table = StaticTable.from_metadata(str(_metadata_of(location).resolve()), _FILE_IO)
        scan = table.scan(snapshot_id=_snapshot_id(table, location, version))
        snapshot = scan.snapshot()
        schema = digest_of(table.metadata.table_uuid, scan.projection(), table.name_mapping())
        tasks = _oldest_first(scan)
    fragments = [
        Fragment(
            name=f"{location} ({task.file.file_path.rpartition('/')[2]})",
            layout="Iceberg",
            digest=digest_of(schema, _files_of(task)),
            scan=partial(_scan, scan, task),
        )
        for task in tasks
    ]
    if not fragments:
        fragments = [no_rows(location, "Iceberg", _no_batch(scan).schema)]
    return Snapshot("iceberg", str(snapshot.snapshot_id) if snapshot else None, fragments)


def _from_catalogue(url: TableUrl) -> Table:
    name, _, identifier = url.place.partition("/")
    identifier = identifier.strip("/").replace("/", ".")
    if not name or "." not in identifier or url.options:
        raise InputError(
            f"{url.address} is no table's URL. Write it like iceberg://CATALOGUE/NAMESPACE.TABLE, "
            "and name any snapshot with data.version."
        )
    # Read anew: PyIceberg's own copy is from when it was imported.
    settings: Any = Config().get_catalog_config(name)
    if settings is None:
        raise InputError(
            f"There is no Iceberg catalogue '{name}'. Describe it in ~/.pyiceberg.yaml, or set "
            f"PYICEBERG_CATALOG__{name.upper().replace('-', '_')}__URI."
        )
    catalogue = load_catalog(name, **_FILE_IO | {"init_catalog_tables": "false"} | settings)
    try:
        return catalogue.load_table(identifier)
    except (NoSuchTableError, NoSuchNamespaceError):
        raise InputError(f"The catalogue '{name}' has no table {identifier}.") from None


def _metadata_of(location: Location) -> Location:
    """A metadata file, or a folder whose hint names the current one."""
    if not location.is_folder() or (location / "metadata" / "version-hint.text").is_file():
        return location
    # The highest number may belong to a commit that failed.
    raise InputError(
        f"{location} is an Iceberg table, and only its catalogue knows which metadata file is "
        f"current. Name it like iceberg://CATALOGUE/NAMESPACE.TABLE, or name one of "
        f"{location / 'metadata' / '*.metadata.json'}."
    )


def _snapshot_id(table: Table, location: Location, version: str | None) -> int | None:
    if version is None:
        return None
    by_name = {str(each.snapshot_id): each.snapshot_id for each in table.snapshots()}
    by_name |= {name: reference.snapshot_id for name, reference in table.refs().items()}
    if version not in by_name:
        raise InputError(
            f"{location} has no snapshot, tag or branch '{version}'. It may have expired. Change "
            "data.version."
        )
    return by_name[version]


def _oldest_first(scan: DataScan) -> list[FileScanTask]:
    """The data files by their commits' sequence numbers, which a plan does not tell."""
    snapshot = scan.snapshot()
    manifests = snapshot.manifests(scan.io) if snapshot else []
    # Format 1 has no such numbers, but lists the newest manifest first.
    entries = []
    for manifest in reversed(manifests):
        entries += manifest.fetch_manifest_entry(scan.io)
    entries.sort(key=lambda entry: entry.sequence_number or 0)
    ranks = {entry.data_file.file_path: rank for rank, entry in enumerate(entries)}
    return sorted(scan.plan_files(), key=lambda task: ranks[task.file.file_path])


def _files_of(task: FileScanTask) -> list[tuple[str, int]]:
    files = (task.file, *task.delete_files)
    return sorted((file.file_path, file.file_size_in_bytes) for file in files)


@contextmanager
def _scan(scan: DataScan, task: FileScanTask) -> Iterator[pl.LazyFrame]:
    schema = scan.projection()
    reader = ArrowScan(scan.table_metadata, scan.io, schema, scan.row_filter)
    frames = [pl.DataFrame(batch) for batch in reader.to_record_batches([task])]
    uuids = [field.name for field in schema.fields if isinstance(field.field_type, UUIDType)]
    yield pl.concat(frames or [_no_batch(scan)]).lazy().with_columns(map(_uuid_text, uuids))


def _no_batch(scan: DataScan) -> pl.DataFrame:
    return pl.DataFrame(schema_to_pyarrow(scan.projection()).empty_table())


def _uuid_text(name: str) -> pl.Expr:
    digits = column(name).ext.storage().bin.encode("hex")
    return digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")


class LocationIO(PyArrowFileIO):
    """Opens a table's files with seqrec's keys, unless its catalogue has storage settings."""

    def new_input(self, location: str) -> Any:
        configured = any(key.startswith(_STORAGE_PROPERTIES) for key in self.properties)
        if configured and "://" in location:
            return super().new_input(location)
        return _LocationFile(location)


class _LocationFile(InputFile):
    """A `Location` as PyIceberg reads it."""

    def __len__(self) -> int:
        with self.open() as file:
            return file.size()

    def exists(self) -> bool:
        return logged_location(self.location).is_file()

    def open(self, seekable: bool = True) -> Any:
        # A download stays readable while it is open, although its name is gone.
        with logged_location(self.location).reading(cached=False) as path:
            return pa.OSFile(str(path))
