"""Choosing the source files of a run, and accounting for whatever else lies in its data."""

import glob
import logging
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import PurePosixPath

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.stages.run.privacy import redact_path
from seqrec.stages.run.state import Run
from seqrec.store.checksums import checksum
from seqrec.store.locations import Location, locate
from seqrec.tables.connectors.snapshot import FRAGMENT_FILE, Fragment
from seqrec.tables.files.copies import FileContent, HasFileRoles, find_copies
from seqrec.tables.files.discovery import LeftOut, discover_files
from seqrec.tables.files.names import is_shard_name
from seqrec.tables.files.opening import has_versions, is_table, open_snapshot
from seqrec.tables.files.partitions import partition_of
from seqrec.tables.reader import FileContext, Reader
from seqrec.tables.streams import first_bytes
from seqrec.telemetry.console import printable

log = logging.getLogger(__name__)

_LOGGED_FOR_EACH_REASON = 20


@dataclass(frozen=True)
class SourceFile:
    """A data file, with all that decides how it is parsed: its bytes, and its place or name."""

    file: Location | Fragment
    sha256: str
    """Of its bytes, or a fragment's digest."""
    context: FileContext


@dataclass(frozen=True)
class FoundSources:
    """What lies at a URI: the source files, copies included, and what is left out."""

    sources: list[SourceFile]
    left_out: list[LeftOut] = field(default_factory=list)
    table: Json | None = None
    """If they are a table's fragments: its format and its version."""


def source_of(file: Location, data: str | None, reader: Reader) -> SourceFile:
    context = FileContext(partition_of(file, data) if data else {})
    if reader.OWN_NAMES:
        context = replace(context, name=_name_under(file, data))
    with file.reading() as path:
        first_bytes(path)  # Explains a file that cannot be opened.
        return SourceFile(file, checksum(path), context)


def _name_under(file: Location, data: str | None) -> str:
    """The file's path within the folder that `--data` names, or else its bare name."""
    folder = takewhile(lambda part: not glob.has_magic(part), PurePosixPath(data or "").parts)
    root = PurePosixPath(*folder)
    path = PurePosixPath(printable(str(file)))
    return str(path.relative_to(root)) if data and root in path.parents else path.name


def find_sources(
    run: Run, uri: str, marker: Location | None = None, version: str | None = None
) -> FoundSources:
    """The files or the table at a URI. `marker` is data.ready's, and `version` data.version."""
    location = locate(uri)
    if version is not None and not has_versions(location):
        raise InputError(
            f"data.version is set, but {uri} is no Delta or Iceberg table. Check --data, or leave "
            "data.version out."
        )
    if is_table(location):
        snapshot = open_snapshot(location, version)
        context = FileContext(name=FRAGMENT_FILE if run.reader.OWN_NAMES else None)
        sources = [SourceFile(each, each.digest, context) for each in snapshot.fragments]
        return FoundSources(sources, table={"format": snapshot.format, "version": snapshot.version})
    found = discover_files(uri, run.storage.uri(), run.reader.OWN_NAMES)
    skipped = {}
    for file in found.files:
        if marker and file.resolve() == marker.resolve():
            skipped[file] = LeftOut(file, "the marker that data.ready names")
        elif _is_empty_shard(file):
            skipped[file] = LeftOut(file, "an empty shard")
    # If nothing else is there, reading these says that they are empty.
    files = [file for file in found.files if file not in skipped] or found.files
    sources = [source_of(file, uri, run.reader) for file in files]
    return FoundSources(sources, [*found.left_out, *skipped.values()])


def drop_copies(run: Run, sources: list[SourceFile]) -> tuple[list[SourceFile], list[LeftOut]]:
    """The sources without the second copies of files, and those copies."""
    checksums = {each.context.name: each.sha256 for each in sources if each.context.name}
    # Where names matter and the reader does not say how, each name is a role of its own.
    roles = run.reader.file_roles(checksums) if isinstance(run.reader, HasFileRoles) else {}
    contents = []
    for each in sources:
        name = each.context.name or ""
        # A table's log lists no file twice.
        if isinstance(each.file, Location):
            contents.append(
                FileContent(each.file, each.sha256, each.context.partition, roles.get(name, name))
            )
    copies = find_copies(contents)
    left_out = [
        LeftOut(each.file, "a copy", warn=True, copy_of=copies[each.file])
        for each in contents
        if each.file in copies
    ]
    return [each for each in sources if each.file not in copies], left_out


def report_left_out(run: Run, stage: str, left_out: list[LeftOut]) -> list[Json]:
    """Log what is left out, and return it as the result's `left_out`."""
    listed = []
    counts = Counter[str]()
    for each in left_out:
        entry = {"path": stored_path(run, each.location), "reason": each.reason}
        reason = each.reason
        if each.copy_of:
            entry["copy_of"] = stored_path(run, each.copy_of)
            reason = f"the same bytes as {entry['copy_of']}"
        listed.append(entry)
        counts[each.reason] += 1
        if counts[each.reason] <= _LOGGED_FOR_EACH_REASON:
            level = logging.WARNING if each.warn else logging.INFO
            log.log(level, "%s: left out (%s): %s", stage, reason, entry["path"])
    for reason, count in counts.items():
        if count > _LOGGED_FOR_EACH_REASON:
            more = count - _LOGGED_FOR_EACH_REASON
            log.info("%s: left out (%s): %d more, which --json lists", stage, reason, more)
    return listed


def stored_path(run: Run, location: Location | Fragment) -> str:
    """A path as logs and records keep it: printable, and with no user's id."""
    return redact_path(printable(str(location)), run.recipe)


def _is_empty_shard(file: Location) -> bool:
    """Spark and Hive leave an empty file for a task that had no rows."""
    if not is_shard_name(file.name):
        return False
    with file.reading() as path:
        return not first_bytes(path)
