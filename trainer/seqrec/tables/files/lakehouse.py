"""Recognising Delta, Iceberg and Hudi tables.

Such a table's log says which of its Parquet files and rows are current. Read as loose files, it
would give back deleted users, and each compacted row twice.
"""

import re
from collections.abc import Collection
from contextlib import suppress

from seqrec.errors import InputError
from seqrec.store.locations import Location

DELTA = "a Delta Lake"
ICEBERG = "an Iceberg"
ICEBERG_METADATA = re.compile(r"v?\d.*\.metadata\.json(\.gz)?")

_FORMAT_BY_FOLDER = {"_delta_log": DELTA, ".hoodie": "a Hudi", "metadata": ICEBERG}
# Any export may have a folder called `metadata`.
_ICEBERG_FILE = re.compile(rf"{ICEBERG_METADATA.pattern}|version-hint\.text|snap-.*\.avro")
_ADVICE = {
    DELTA: "Name the table's own folder, and choose among its rows with data.where.",
    ICEBERG: "Name one of its metadata files, or iceberg://CATALOGUE/NAMESPACE.TABLE.",
}
_EXPORT = "Export the table's current rows as Parquet or CSV to a place outside it, and name that."


def table_format(folder: Location) -> str | None:
    """The format of the table whose own folder this is, if any."""
    # A user need not have the right to list what lies above the data.
    with suppress(InputError, OSError):
        names = {name for name in _FORMAT_BY_FOLDER if (folder / name).is_folder()}
        return _format_of(folder, names)
    return None


class LakehouseGuard:
    """Refuses to take a lakehouse table for loose files, and looks at each folder only once."""

    def __init__(self) -> None:
        self._formats: dict[Location, str | None] = {}

    def note_listing(self, folder: Location, subfolders: Collection[Location]) -> None:
        """Use a listing that is at hand, to save requests to a bucket."""
        names = {each.name for each in subfolders}
        self._formats[folder.resolve()] = _format_of(folder, names)

    def check(self, folder: Location) -> None:
        """Stop if the folder is a table, or is inside one."""
        for each in folder.resolve().lineage():
            if each not in self._formats:
                self._formats[each] = table_format(each)
            if found := self._formats[each]:
                raise InputError(
                    f"{each} is {found} table, so its files cannot be read one by one: they also "
                    f"hold rows that were deleted or rewritten. {_ADVICE.get(found, _EXPORT)}"
                )


def _format_of(folder: Location, subfolders: Collection[str]) -> str | None:
    found = next((name for name in _FORMAT_BY_FOLDER if name in subfolders), None)
    if found == "metadata":
        files, _ = (folder / found).children()
        if not any(_ICEBERG_FILE.fullmatch(file.name) for file in files):
            return None
    return _FORMAT_BY_FOLDER[found] if found else None
