"""A model's flushed live events as source files of a run, alone or beside its data."""

import re
from pathlib import Path

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.serving.live.flushing import flushed_files
from seqrec.serving.live.reading import flush_events
from seqrec.stages.inputs.sources import SourceFile, source_of
from seqrec.stages.run.state import Run
from seqrec.store.housekeeping.lease import await_housekeeping
from seqrec.store.layout import LIVE
from seqrec.store.locations import locate


def reads_only_live(run: Run) -> bool:
    if run.record.data is None:
        return _is_set(run)
    return _model_in_data(run) is not None


def live_sources(run: Run, scratch: Path) -> dict[str, SourceFile]:
    """The files by their URIs, after a flush of what the servers have taken since their last.

    They are copied to `scratch`, since a copy in the download cache would outlast `forget`.
    """
    name = _model_in_data(run) or (run.record.name if _is_set(run) else None)
    if name is None:
        return {}
    storage = run.storage
    # A server may be merging files. It does not begin that while this run is running.
    await_housekeeping(storage)
    flush_events(storage, name)
    sources = {}
    for key in flushed_files(storage, name, "events"):
        copy = scratch / key.rpartition("/")[2]
        copy.write_bytes(storage.read(key) or b"")
        sources[storage.uri(key)] = source_of(locate(copy), None, run.reader)
    if not sources and reads_only_live(run):
        raise InputError(
            f"The model '{name}' has no live events in {storage.uri()}. Name the model that is "
            "served with --live by --name, or give --data."
        )
    return sources


def recorded_exports(run: Run) -> list[Json]:
    """The run's files less those of `live_sources`, which have grown by the time it is resumed."""
    live = f"{run.storage.uri(LIVE)}/"
    return [file for file in run.record.files if not file["path"].startswith(live)]


def _is_set(run: Run) -> bool:
    return bool(run.recipe.spelled().get("data.live"))


def _model_in_data(run: Run) -> str | None:
    """The model whose folder of live events in the run's own store `--data` names, if it does."""
    data = run.record.data
    if data is None or f"/{LIVE}/" not in data:
        return None
    live = re.escape(str(locate(run.storage.uri(LIVE)).resolve()))
    pattern = rf"{live}/([^/]+)(/events(/\*(\.parquet)?)?)?/?"
    found = re.fullmatch(pattern, str(locate(data).resolve()))
    return found[1] if found else None
