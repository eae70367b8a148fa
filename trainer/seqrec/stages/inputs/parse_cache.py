"""The cache of parsed files, so that a night parses only the files that are new.

A *part* is the artifact that the task's reader makes of one source file. Its key is the file's
bytes and the recipe keys that change how they are read.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from seqrec import tasks
from seqrec.contracts import Json
from seqrec.errors import InputError, SeqrecError
from seqrec.partitions import Portable, map_partitions
from seqrec.settings import Recipe
from seqrec.stages.inputs.sources import SourceFile
from seqrec.stages.run.privacy import users_in
from seqrec.stages.run.state import Run
from seqrec.store.artifacts import Artifact, artifact_key, find_artifact, make_artifact
from seqrec.store.checksums import checksum, fingerprint
from seqrec.store.housekeeping.forgotten import Forgotten, read_forgotten
from seqrec.tables.connectors.snapshot import Fragment, named
from seqrec.tables.parsing.times import OpenDateOrder
from seqrec.tables.reader import FileContext

# The whole summary of a file that cannot be read until others show the order of day and month.
# It is stored like any part, so that a later night need not parse the file to learn that.
_AMBIGUOUS_DATES = {"open_dates": True}
_KIND = "artifacts/part"


@dataclass(frozen=True)
class _FileToParse:
    """A source file as it goes to the process that parses it."""

    copy: Portable
    name: str
    """What the user calls it."""
    context: FileContext


def make_parts(run: Run, sources: list[SourceFile]) -> list[Artifact]:
    """Each file's part, in order. A file is parsed only if the store has none for it."""
    forgotten = read_forgotten(run.storage)
    parts = _find_or_parse(run, sources, forgotten)
    order = _shown_date_order(sources, parts)
    undecided = [index for index, part in enumerate(parts) if part.summary == _AMBIGUOUS_DATES]
    if not undecided:
        return parts
    if order is None:
        raise InputError(
            f"The dates in {sources[undecided[0]].file} could have the day or the month first, and "
            "no date in the data settles it. Set data.date_order to day_first or month_first."
        )
    settled = [
        replace(sources[index], context=replace(sources[index].context, date_order=order))
        for index in undecided
    ]
    for index, part in zip(undecided, _find_or_parse(run, settled, forgotten), strict=True):
        parts[index] = part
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


def _find_or_parse(run: Run, sources: list[SourceFile], forgotten: Forgotten) -> list[Artifact]:
    config = run.config(lambda key: key.startswith(run.reader.READER_KEYS))
    keys = [artifact_key(_KIND, _inputs(each, forgotten), config) for each in sources]
    # All at once, since there may be thousands.
    run.reserve(keys)
    parts = {key: part for key in keys if (part := find_artifact(run.storage, key))}
    new: dict[str, SourceFile] = {}
    for key, source in zip(keys, sources, strict=True):
        if key not in parts:
            new.setdefault(key, source)
    made = {}
    if new:
        files = map(_fetch, new.values())
        results = map_partitions("parsing files", partial(_parse, run.recipe), files, len(new))
        for (key, source), parsed in zip(new.items(), results, strict=True):
            write = partial(_take_part, run, source, forgotten, *parsed)
            made[key] = make_artifact(run.storage, _KIND, _inputs(source, forgotten), config, write)
            # For any later file with the same key.
            parts[key] = replace(made[key], reused=True)
    return [made.pop(key, parts[key]) for key in keys]


def _fetch(source: SourceFile) -> _FileToParse:
    if isinstance(source.file, Fragment):
        copy = Portable.temporary()
        copy.path = source.file.save(copy.path)
    else:
        with source.file.reading() as path:
            copy = Portable(path)
    return _FileToParse(copy, str(source.file), source.context)


def _parse(recipe: Recipe, file: _FileToParse) -> tuple[Json, Portable]:
    """A part's summary and its files."""
    part = Portable.temporary()
    try:
        with named(file.copy.path, file.name):
            reader = tasks.reader(recipe.task)
            return asdict(reader.read_file(file.copy.path, recipe, file.context, part.path)), part
    except OpenDateOrder:
        return _AMBIGUOUS_DATES, part


def _take_part(
    run: Run, source: SourceFile, forgotten: Forgotten, summary: Json, part: Portable, folder: Path
) -> Json:
    """Moves a parsed file into its artifact's folder, without any forgotten user."""
    if isinstance(source.file, Fragment):
        if summary != _AMBIGUOUS_DATES:
            summary = summary | {"layout": source.file.layout}
    else:
        with source.file.reading() as path:
            if checksum(path) != source.sha256:
                raise InputError(
                    f"{source.file} changed while it was read. Run again once it is complete."
                )
    # Only a run that was suspended, and so taken for dead, can meet this.
    if read_forgotten(run.storage).hashes != forgotten.hashes:
        raise SeqrecError("Users were forgotten while the data was read. Run again.")
    part.move_into(folder)
    if forgotten.hashes and (users := forgotten.among(users_in(folder))):
        return summary | {"forgotten": run.reader.drop_users(folder, users)}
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
