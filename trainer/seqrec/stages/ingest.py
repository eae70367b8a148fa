"""Ingest: a part for each source file, keyed by its bytes, and the list of those parts."""

import logging
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.stages.run import Job, Run
from seqrec.store.artifacts import Artifact, make_artifact, open_artifact
from seqrec.store.checksums import checksum
from seqrec.store.storage import STORE_FOLDERS
from seqrec.tables.files import File, LocalFile, opened
from seqrec.tables.sources import find_files
from seqrec.tables.text import first_bytes
from seqrec.telemetry.console import printable

log = logging.getLogger(__name__)


def ingest(run: Run) -> Artifact:
    config = run.config(lambda key: key.startswith(run.reader.READER_KEYS))
    with run.storage.scratch() as scratch:
        files: list[File]
        if run.record.data is None:
            log.info("ingest: no --data was given, so this run uses the synthetic demo")
            files = [LocalFile(run.reader.write_demo(scratch))]
        else:
            files = find_files(run.record.data, exclude=map(run.storage.uri, STORE_FOLDERS))
        checksums = [_checksum(file) for file in files]
        if "ingest" in run.record.stages:
            _refuse_new_bytes(run, files, checksums)
            parts = open_parts(run)
        else:
            parts = [_part(run, *source, config) for source in zip(files, checksums, strict=True)]
            run.record.files = [
                {"path": _shown_path(run, file), "sha256": sha, **part.summary}
                for file, sha, part in zip(files, checksums, parts, strict=True)
            ]

    def write(folder: Path) -> Json:
        dropped = sum((Counter(part.summary["dropped"]) for part in parts), Counter[str]())
        read = sum(part.summary["read"] for part in parts)
        rows = {"read": read, "kept": read - dropped.total(), "dropped": dict(dropped)}
        if not rows["kept"]:
            raise InputError(
                f"{run.record.data} holds no events ({_describe_rows(rows)}). "
                "Check the export and data.columns."
            )
        return {"rows": rows, "data": run.reader.count([part.folder for part in parts])}

    artifact = run.produce(Job("ingest", {"parts": [part.key for part in parts]}, config), write)
    _report(run.record.files, artifact.summary)
    return artifact


def open_parts(run: Run) -> list[Artifact]:
    return [
        open_artifact(run.storage, key) for key in run.artifact("ingest").manifest.inputs["parts"]
    ]


def _shown_path(run: Run, file: File) -> str:
    # A name need not be UTF-8, and the demo's folder is temporary.
    return printable(str(file)) if run.record.data else file.path.name


def _checksum(file: File) -> str:
    with opened(file) as path:
        first_bytes(path)  # Explains a file that cannot be opened.
        return checksum(path)


def _part(run: Run, file: File, sha256: str, config: Json) -> Artifact:
    def write(folder: Path) -> Json:
        with opened(file) as path:
            report = run.reader.read_file(path, run.recipe, folder)
        if checksum(path) != sha256:
            raise InputError(f"{file} changed while it was read. Run again once it is complete.")
        return asdict(report)

    return make_artifact(run.storage, "artifacts/part", {"sha256": sha256}, config, write)


def _refuse_new_bytes(run: Run, files: list[File], checksums: list[str]) -> None:
    if checksums == [file["sha256"] for file in run.record.files]:
        return
    before = {file["path"]: file["sha256"] for file in run.record.files}
    now = {_shown_path(run, file): sha for file, sha in zip(files, checksums, strict=True)}
    path = next(path for path in before | now if before.get(path) != now.get(path))
    change = "is new" if path not in before else "differs" if path in now else "is gone"
    raise InputError(
        f"The data at {run.record.data} has changed since the run '{run.id}' read it: {path} "
        f"{change}. Use a new --run-id."
    )


def _describe_rows(rows: Json) -> str:
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in rows["dropped"].items())
    dropped = f"{rows['read'] - rows['kept']:,} dropped" + (f" ({reasons})" if reasons else "")
    return f"{rows['read']:,} rows read, {rows['kept']:,} kept, {dropped}"


def _report(files: list[Json], summary: Json) -> None:
    readings = Counter(
        f"{file['layout']}, with " + ", ".join(f"{r}='{c}'" for r, c in file["columns"].items())
        for file in files
    )
    for reading, count in readings.items():
        log.info("ingest: %d file%s of %s", count, "s" * (count != 1), reading)
    counts = ", ".join(f"{count:,} {name}" for name, count in summary["data"].items())
    log.info("ingest: %s; %s", _describe_rows(summary["rows"]), counts)
