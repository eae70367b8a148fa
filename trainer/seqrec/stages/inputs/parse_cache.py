"""The cache of parsed files, so that a night parses only the files that are new.

A *part* is the artifact that the task's reader makes of one source file. Its key is the file's
bytes and the recipe keys that change how they are read.
"""

from dataclasses import asdict, replace
from pathlib import Path

from seqrec.contracts import Json
from seqrec.errors import InputError, SeqrecError
from seqrec.stages.inputs.sources import SourceFile
from seqrec.stages.run.privacy import users_in
from seqrec.stages.run.state import Run
from seqrec.store.artifacts import Artifact, artifact_key, make_artifact
from seqrec.store.checksums import checksum, fingerprint
from seqrec.store.housekeeping.forgotten import Forgotten, read_forgotten
from seqrec.tables.connectors.snapshot import Fragment
from seqrec.tables.parsing.times import OpenDateOrder

# The whole summary of a file that cannot be read until others show the order of day and month.
# It is stored like any part, so that a later night need not parse the file to learn that.
_AMBIGUOUS_DATES = {"open_dates": True}
_KIND = "artifacts/part"


def make_parts(run: Run, sources: list[SourceFile]) -> list[Artifact]:
    """Each file's part, in order. A file is parsed only if the store has none for it."""
    config = run.config(lambda key: key.startswith(run.reader.READER_KEYS))
    forgotten = read_forgotten(run.storage)

    def parts_of(these: list[SourceFile]) -> list[Artifact]:
        # All at once, since there may be thousands.
        run.reserve(artifact_key(_KIND, _inputs(each, forgotten), config) for each in these)
        return [_part(run, each, config, forgotten) for each in these]

    parts = parts_of(sources)
    order = _shown_date_order(sources, parts)
    for index, source in enumerate(sources):
        if parts[index].summary != _AMBIGUOUS_DATES:
            continue
        if order is None:
            raise InputError(
                f"The dates in {source.file} could have the day or the month first, and no date "
                "in the data settles it. Set data.date_order to day_first or month_first."
            )
        settled = replace(source, context=replace(source.context, date_order=order))
        (parts[index],) = parts_of([settled])
    return parts


def forgotten_rows(parts: list[Artifact]) -> int:
    """The number of rows that were left out of these parts because their users are forgotten.

    A part that is made again after `forget` has its old key, so later keys include this number.
    """
    return sum(part.summary.get("forgotten", 0) for part in parts)


def _inputs(source: SourceFile, forgotten: Forgotten) -> Json:
    # A fingerprint, because a folder may be named after a user.
    inputs: Json = {"sha256": source.sha256, "context": fingerprint(asdict(source.context))}
    # Until an erasure has finished, the parts from before it may still hold its users.
    return inputs if forgotten.erased else inputs | {"erasing": len(forgotten.hashes)}


def _part(run: Run, source: SourceFile, config: Json, forgotten: Forgotten) -> Artifact:
    def write(folder: Path) -> Json:
        summary = _parse(run, source, folder)
        # Only a run that was suspended, and so taken for dead, can meet this.
        if read_forgotten(run.storage).hashes != forgotten.hashes:
            raise SeqrecError("Users were forgotten while the data was read. Run again.")
        if forgotten.hashes and (users := forgotten.among(users_in(folder))):
            return summary | {"forgotten": run.reader.drop_users(folder, users)}
        return summary

    return make_artifact(run.storage, _KIND, _inputs(source, forgotten), config, write)


def _parse(run: Run, source: SourceFile, folder: Path) -> Json:
    def read(path: Path, **overrides: str) -> Json:
        try:
            report = run.reader.read_file(path, run.recipe, source.context, folder)
        except OpenDateOrder:
            return _AMBIGUOUS_DATES
        return asdict(report) | overrides

    if isinstance(source.file, Fragment):
        with run.storage.scratch() as scratch, source.file.reading(scratch) as path:
            return read(path, layout=source.file.layout)
    with source.file.reading() as path:
        summary = read(path)
    if checksum(path) != source.sha256:
        raise InputError(f"{source.file} changed while it was read. Run again once it is complete.")
    return summary


def _shown_date_order(sources: list[SourceFile], parts: list[Artifact]) -> str | None:
    """Whether the day or the month comes first, if any file's dates show it."""
    witnesses: dict[str, str] = {}
    for source, part in zip(sources, parts, strict=True):
        if order := part.summary.get("date_order"):
            witnesses.setdefault(order, str(source.file))
    if len(witnesses) > 1:
        raise InputError(
            f"The dates in {witnesses['day_first']} have the day first, and those in "
            f"{witnesses['month_first']} the month. Export them alike or, if a date is only "
            "mistyped, set data.date_order to day_first or month_first."
        )
    return next(iter(witnesses), None)
