"""Ingest: parse the source files that are new, and count the events that the recipe selects."""

import logging
from collections import Counter, defaultdict
from pathlib import Path

import polars as pl

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.stages.inputs.live_sources import live_sources, reads_only_live, recorded_exports
from seqrec.stages.inputs.parse_cache import forgotten_rows, make_parts
from seqrec.stages.inputs.sources import (
    FoundSources,
    SourceFile,
    drop_copies,
    find_sources,
    report_left_out,
    source_of,
    stored_path,
)
from seqrec.stages.results import IngestResult, RowCounts
from seqrec.stages.run.state import ArtifactSpec, Run
from seqrec.store.artifacts import Artifact, find_artifact
from seqrec.store.locations import locate
from seqrec.store.runs import run_prefix
from seqrec.tables.columns import plain_name
from seqrec.tables.escaping import escape_formulas
from seqrec.tables.events import flushed
from seqrec.tables.files.discovery import LeftOut
from seqrec.tables.files.markers import Marker
from seqrec.tables.reader import DROPPED, FileContext
from seqrec.tables.table import scan_parquet

log = logging.getLogger(__name__)

_TABLE = "table"
_VERSION = "data.version"


def ingest(run: Run) -> Json:
    """Perform the stage, and return its keys of `--json`."""
    parts, left_out, table = _read_sources(run)
    parsed = sum(not part.reused for part in parts)
    if table and table["version"]:
        log.info("ingest: %s table, version %s", table["format"], table["version"])
    _log_files(run.record.files)
    log.info("ingest: files: %d parsed, %d reused", parsed, len(parts) - parsed)
    dropped_rows = None
    if any(part.summary["dropped"] for part in parts):
        dropped_rows = run.storage.uri(_dropped_key(run))
        log.info("ingest: the rows that are no events are listed in %s", dropped_rows)

    keys = run.reader.READER_KEYS + run.reader.SELECTION_KEYS
    inputs: Json = {"parts": [part.key for part in parts], "forgotten": forgotten_rows(parts)}
    config = run.config(lambda key: key.startswith(keys))
    if table:
        inputs[_TABLE] = table
        # So that it cannot change under the run's id.
        config[_VERSION] = run.recipe.spelled().get(_VERSION)
    spec = ArtifactSpec("ingest", inputs, config)
    result = IngestResult.of(run.produce(spec, lambda _: _count(run, parts).as_json()))
    for warning in result.warnings:
        log.warning("%s", warning)
    counts = ", ".join(f"{count:,} {name}" for name, count in result.data.items())
    log.info("ingest: %s; %s", _describe_rows(result.rows), counts)
    return result.as_json() | {
        "parts": {"parsed": parsed, "reused": len(parts) - parsed},
        "dropped_rows": dropped_rows,
        "left_out": left_out,
        "files": run.record.files,
        "table": table,
    }


def table_read(run: Run) -> Json | None:
    """The format and the version of the table that a finished ingest read. None for files."""
    return run.artifact("ingest").manifest.inputs.get(_TABLE)


def _read_sources(run: Run) -> tuple[list[Artifact], list[Json], Json | None]:
    """The source files' parts, what is left out, and any table's format and version.

    A repeat checks that no file has changed. A table is always changing, so it is not read again.
    """
    finished = "ingest" in run.record.stages
    if finished and (table := table_read(run)):
        log.info("ingest: the run goes on with the rows that it has read")
        return open_parts(run), [], table
    with run.storage.scratch() as scratch:
        found = _find(run, finished, scratch)
        listed = report_left_out(run, "ingest", found.left_out)
        sources, copies = drop_copies(run, found.sources)
        if finished:
            # An older release read the copies too, and its unfinished runs go on as they began.
            recorded = [file["sha256"] for file in recorded_exports(run)]
            if recorded == [each.sha256 for each in found.sources]:
                sources = found.sources
                copies = []
            _refuse_new_bytes(run, sources)
            parts = open_parts(run)
        else:
            by_path = _by_path(run, sources) | live_sources(run, scratch)
            parts = make_parts(run, list(by_path.values()))
            run.record.files = [
                {"path": path, "sha256": source.sha256, **part.summary}
                for (path, source), part in zip(by_path.items(), parts, strict=True)
            ]
            _save_dropped_rows(run, parts)
    # Days with no event have equal bytes too, but no row is counted twice or lost.
    exported = zip(sources, parts[: len(sources)], strict=True)
    empty = {source.file for source, part in exported if not part.summary["read"]}
    if found.table is None:
        run.record.empty_files = len(empty) + sum(each.copy_of in empty for each in copies)
    copies = [
        LeftOut(each.location, "it has no rows") if each.copy_of in empty else each
        for each in copies
    ]
    return parts, listed + report_left_out(run, "ingest", copies), found.table


def open_parts(run: Run) -> list[Artifact]:
    """The parts that the run's finished ingest stage lists."""
    inputs = run.artifact("ingest").manifest.inputs
    parts = [part for key in inputs["parts"] if (part := find_artifact(run.storage, key))]
    if len(parts) < len(inputs["parts"]) or forgotten_rows(parts) != inputs["forgotten"]:
        raise run.results_gone("ingest")
    return parts


def _find(run: Run, finished: bool, scratch: Path) -> FoundSources:
    marker = None
    keys = run.recipe.spelled()
    if keys.get("data.ready") is not None:
        ready = Marker(keys["data.ready"], run.record.data)
        if not finished:
            ready.wait(keys["data.ready_timeout_seconds"])
        marker = locate(ready.locate())
    if reads_only_live(run):
        return FoundSources([])
    if run.record.data is not None:
        return find_sources(run, run.record.data, marker, keys.get(_VERSION))
    log.info("ingest: no --data was given, so this run uses the synthetic demo")
    demo = locate(run.reader.write_demo(scratch))
    files = demo.children()[0] if demo.is_folder() else [demo]
    return FoundSources([source_of(file, None, run.reader) for file in files])


def _by_path(run: Run, sources: list[SourceFile]) -> dict[str, SourceFile]:
    """The files by their stored paths. Those that differ only in a user's id are numbered."""
    found = {}
    seen = Counter[str]()
    for source in sources:
        # The demo's folder is temporary.
        path = stored_path(run, source.file) if run.record.data else Path(str(source.file)).name
        seen[path] += 1
        found[path if seen[path] == 1 else f"{path} ({seen[path]})"] = source
    return found


def _refuse_new_bytes(run: Run, sources: list[SourceFile]) -> None:
    recorded = recorded_exports(run)
    before = {file["path"]: file["sha256"] for file in recorded}
    now = {path: source.sha256 for path, source in _by_path(run, sources).items()}
    # A new name is harmless, unless it is that of a partition or says what the file is.
    same_bytes = [source.sha256 for source in sources] == [file["sha256"] for file in recorded]
    if before == now or (same_bytes and all(each.context == FileContext() for each in sources)):
        return
    path = next(path for path in before | now if before.get(path) != now.get(path))
    if path not in before:
        change = "is new"
    elif path not in now:
        change = "is gone"
    else:
        change = "differs"
    raise InputError(
        f"The data at {run.record.data} has changed since the run '{run.id}' read it: {path} "
        f"{change}. Use a new --run-id."
    )


def _dropped_key(run: Run) -> str:
    # With the run, because an artifact is shared by the same bytes under any name.
    return f"{run_prefix(run.id)}/dropped.csv"


def _save_dropped_rows(run: Run, parts: list[Artifact]) -> None:
    listed = [
        (file["path"], part.folder / DROPPED)
        for file, part in zip(run.record.files, parts, strict=True)
        if part.summary["dropped"]
    ]
    if not listed:
        return
    # One scan of all the parts is several times faster than one of each.
    rows = scan_parquet(list(dict.fromkeys(table for _, table in listed)), path_column="table")
    files = pl.LazyFrame([{"file": file, "table": str(table)} for file, table in listed])
    rows = rows.join(files, on="table", how="left", maintain_order="left_right")
    named = rows.select("file", pl.exclude("file", "table"))
    with run.storage.scratch() as scratch:
        named.with_columns(escape_formulas()).sink_csv(scratch / "dropped.csv")
        run.storage.put_file(scratch / "dropped.csv", _dropped_key(run))


def _count(run: Run, parts: list[Artifact]) -> IngestResult:
    tally = run.reader.count([part.folder for part in parts], run.recipe)
    dropped = sum((Counter(part.summary["dropped"]) for part in parts), Counter[str]())
    dropped += Counter({"forgotten user": forgotten_rows(parts)})
    dropped.update(tally.dropped)
    read = sum(part.summary["read"] for part in parts)
    rows = RowCounts(read=read, kept=read - dropped.total(), dropped=dropped)
    if not rows.kept:
        raise InputError(
            f"{run.record.data} holds no events ({_describe_rows(rows)}). "
            "Check the export and data.columns."
        )
    return IngestResult(rows=rows, data=tally.data, warnings=tally.warnings)


def _describe_rows(rows: RowCounts) -> str:
    text = f"{rows.read:,} rows read, {rows.kept:,} kept, {rows.read - rows.kept:,} dropped"
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in rows.dropped.items())
    return f"{text} ({reasons})" if reasons else text


def _log_files(files: list[Json]) -> None:
    """Say how the files were read, and give each of their warnings once."""
    readings = Counter(
        f"{file['layout']}, with " + ", ".join(f"{r}='{c}'" for r, c in file["columns"].items())
        for file in files
    )
    for reading, count in readings.items():
        log.info("ingest: %d %s of %s", count, "file" if count == 1 else "files", reading)
    paths_by_warning = defaultdict(list)
    for file in files:
        for warning in file.get("warnings", []):
            paths_by_warning[warning].append(file["path"])
    for warning, paths in paths_by_warning.items():
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        log.warning("%s%s: %s", paths[0], more, warning)
    for role in ("user", "item"):
        names = set()
        for columns in (file["columns"] for file in files if file["layout"] != flushed.LAYOUT):
            name = columns.get(role, "")
            # On a day when nobody logged in, one of these stands in for the user.
            if name not in (columns.get("anonymous"), columns.get("session")):
                names.add(plain_name(name))
        if len(names) > 1:
            log.warning(
                "The files' %ss come from columns with different names. If those hold different "
                "kinds of id, choose one with data.columns.%s.",
                role,
                role,
            )
