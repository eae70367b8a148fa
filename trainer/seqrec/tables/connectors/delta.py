"""Delta tables. deltalake reads the log, and each live data file is a fragment.

The files are read here, one by one, because no library's scan can be held to the changed ones.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote, unquote

import polars as pl
from deltalake import DeltaTable

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.store.locations import BucketPath, Location
from seqrec.tables.connectors.snapshot import (
    Fragment,
    Snapshot,
    digest_of,
    explained,
    logged_location,
    no_rows,
)
from seqrec.tables.table import column, scan_parquet

# The protocol's reader features that are applied here, or that concern only the log.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}


def open_delta(folder: Location, version: str | None) -> Snapshot:
    """The table at a version or, with None, at its current one."""
    place = folder.resolve()
    uri = place.uri
    options = None
    if isinstance(place, BucketPath):
        uri = f"{place.root}/{quote(place.key)}"
        options = place.connect().storage_options()
    with explained(folder):
        table = DeltaTable(uri, storage_options=options)
        if version is not None:
            if not version.isdecimal() or int(version) > table.version():
                raise InputError(
                    f"{folder} has no version {version}: its newest is {table.version()}. "
                    "Change data.version."
                )
            table.load_as_version(int(version))
        listed = table.protocol().reader_features or []
        features = {name.removesuffix("-preview") for name in listed}
        if unknown := features - _KNOWN_FEATURES:
            raise InputError(
                f"{folder} uses Delta's feature {min(unknown)}, which seqrec cannot read. Export "
                "its rows as Parquet to a place outside it, and name that."
            )
        return Snapshot("delta", str(table.version()), _DataFiles(folder, table).fragments())


class _DataFiles:
    """The live files of one version. An *action* is what the log says of one."""

    def __init__(self, folder: Location, table: DeltaTable) -> None:
        self._folder = folder
        self._table = table
        self._types = pl.Schema(table.schema())
        self._fields = json.loads(table.schema().to_json())["fields"]

    def fragments(self) -> list[Fragment]:
        actions = pl.DataFrame(self._table.get_add_actions())
        if actions.is_empty():
            return [no_rows(self._folder, "Delta", self._types)]
        wanted = "^(path|size_bytes|modification_time|partition|deletion_vector)$"
        table = digest_of(self._table.metadata().id, self._fields)
        oldest_first = actions.select(wanted).sort("modification_time", "path")
        return [
            Fragment(
                name=str(self._folder / unquote(action["path"]).rpartition("/")[2]),
                layout="Delta",
                digest=digest_of(table, action),
                scan=partial(self._scan, action),
            )
            for action in oldest_first.iter_rows(named=True)
        ]

    @contextmanager
    def _scan(self, action: Json) -> Iterator[pl.LazyFrame]:
        name = unquote(action["path"])
        # A shallow clone names another table's files in full.
        file = logged_location(name) if ":/" in action["path"] else self._folder / name
        if not file.is_remote and not file.is_file():
            raise InputError(
                f"{file} is gone, so version {self._table.version()} of the table cannot be read, "
                "as after a vacuum. Read a newer one."
            )
        with file.reading(cached=False) as path:
            rows = scan_parquet(path)
            if action.get("deletion_vector"):
                deleted = self._deleted_rows[unquote(self._uri_of(action))]
                rows = rows.with_row_index("\0row")
                rows = rows.filter(~pl.col("\0row").is_in(deleted.implode()))
            yield self._as_table_has_them(rows, action.get("partition") or {})

    def _uri_of(self, action: Json) -> str:
        path = action["path"]
        return path if ":/" in path else f"{self._table.table_uri.rstrip('/')}/{path}"

    @cached_property
    def _deleted_rows(self) -> dict[str, pl.Series]:
        """The numbers of the deleted rows, by the URI of each file that has any."""
        found = {}
        for batch in self._table.deletion_vectors():
            vectors = pl.DataFrame(batch)
            for uri, live in zip(vectors["filepath"], vectors["selection_vector"], strict=True):
                found[unquote(uri)] = (~live).arg_true()
        return found

    def _as_table_has_them(self, rows: pl.LazyFrame, partition: Json) -> pl.LazyFrame:
        """A file's rows with the table's names and types. A file may be older than a column."""
        stored = rows.collect_schema()
        cells = []
        for field in self._fields:
            name = field["name"]
            if name in partition:
                cell = pl.lit(partition[name], self._types[name])
            elif own := _stored_name(field, stored.names()):
                cell = _renamed(column(own), stored[own], field["type"])
            else:
                cell = pl.lit(None, self._types[name])
            if not self._types[name].is_nested():
                cell = cell.cast(self._types[name])
            cells.append(cell.alias(name))
        return rows.with_columns(cells).select(map(column, self._types))


def _stored_name(field: Json, names: list[str]) -> str | None:
    """What a data file calls a field. Column mapping gives it a name that survives renaming."""
    wanted = field["metadata"].get("delta.columnMapping.physicalName", field["name"])
    return next((name for name in names if name.lower() == wanted.lower()), None)


def _renamed(cells: pl.Expr, stored: Any, declared: Json | str) -> pl.Expr:
    """Nested cells with the fields' names from `declared`, which is their type in the log."""
    if isinstance(declared, str):
        return cells
    if declared["type"] == "array":
        return cells.list.eval(_renamed(pl.element(), stored.inner, declared["elementType"]))
    if declared["type"] != "struct":
        return cells
    types = stored.to_schema()
    fields = []
    for field in declared["fields"]:
        cell = pl.lit(None, pl.String)
        if own := _stored_name(field, list(types)):
            cell = _renamed(cells.struct.field(own), types[own], field["type"])
        fields.append(cell.alias(field["name"]))
    return pl.struct(fields)
