"""The flushed files: a model's live events and shown lists, as Parquet in the store."""

import io
import time
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import polars as pl

from seqrec.serving.live.log import STREAMS, LiveLog, Stream
from seqrec.serving.live.records import as_table
from seqrec.store.backends.storage import Storage
from seqrec.store.files import Files
from seqrec.store.housekeeping.forgotten import Forgotten, read_forgotten
from seqrec.store.housekeeping.inventory import stored_runs
from seqrec.store.housekeeping.lease import leased
from seqrec.store.layout import LIVE, own_keys
from seqrec.tables.events.flushed import POSITION
from seqrec.tables.parsing.times import parse_time
from seqrec.tables.table import scan_parquet

RECORDS_A_FILE = 10_000
_DAY = 86400
_LIST_DAYS = 90
_MERGED = "day-"


def flush(storage: Storage, name: str, stream: Stream, log: LiveLog) -> None:
    """Write the log's new records to the store.

    A file is named after the position that it follows, and is only created if it is absent. So
    each record gets into one file, also if several processes flush at once or one is killed.
    """
    is_last = False
    while not is_last:
        progress = log.progress()
        records = log.after(progress.flushed, RECORDS_A_FILE)
        if not records:
            return
        key = f"{LIVE}/{name}/{stream}/{progress.flushed:016d}-{progress.log_id}.parquet"
        forgotten = read_forgotten(storage)
        if storage.swap(key, None, _encode(_without(as_table(stream, records), forgotten))):
            until = records[-1][0]
            is_last = len(records) < RECORDS_A_FILE
        else:
            # `forget` may have left nothing in it.
            until = max([progress.flushed + 1, *read_file(storage, key, stream)[POSITION]])
        if (since := read_forgotten(storage)).hashes != forgotten.hashes:
            erase_from_file(storage, key, stream, since)
        log.mark("flushed", until)


def flushed_files(storage: Storage, name: str, stream: Stream) -> Files:
    files = storage.files(f"{LIVE}/{name}/{stream}")
    return {key: files[key] for key in sorted(own_keys(files))}


def read_file(storage: Storage, key: str, stream: Stream) -> pl.DataFrame:
    """One flushed file's rows, or none if it is gone. No copy stays on this machine."""
    data = storage.read(key)
    return as_table(stream, []) if data is None else pl.read_parquet(io.BytesIO(data))


def erase_from_file(storage: Storage, key: str, stream: Stream, forgotten: Forgotten) -> None:
    rows = read_file(storage, key, stream)
    others = _without(rows, forgotten)
    if len(others) < len(rows):
        storage.write(key, _encode(others))


def tidy(storage: Storage, name: str) -> None:
    """Merge each past day's files into one, and delete the shown lists of long ago.

    It does nothing while a run is running, which may be reading them.
    """
    if not any(_days_to_tidy(storage, name, stream) for stream in STREAMS):
        return
    with leased(storage) as confirm:
        if any(run.running for run in stored_runs(storage)):
            return
        for stream in STREAMS:
            for day, keys in _days_to_tidy(storage, name, stream).items():
                if not _has_expired(stream, day):
                    date = time.strftime("%Y-%m-%d", time.gmtime(day * _DAY))
                    _merge(storage, keys, f"{LIVE}/{name}/{stream}/{_MERGED}{date}.parquet")
                for key in keys:
                    confirm()
                    storage.remove(key)


def _days_to_tidy(storage: Storage, name: str, stream: Stream) -> dict[int, list[str]]:
    """The files to merge or to delete, by the day on which they were written."""
    days = defaultdict(list)
    for key, file in flushed_files(storage, name, stream).items():
        _, is_merged, date = key.removesuffix(".parquet").rpartition(f"/{_MERGED}")
        written = parse_time(f"{date}T00:00:00Z") if is_merged else file.modified
        day = int(written // _DAY)
        if _has_expired(stream, day) or (not is_merged and day < time.time() // _DAY):
            days[day].append(key)
    return days


def _has_expired(stream: Stream, day: int) -> bool:
    return stream == "lists" and day < time.time() // _DAY - _LIST_DAYS


def _merge(storage: Storage, keys: Collection[str], merged: str) -> None:
    """The merged file is there already if an attempt was cut short. Readers drop the repeats."""
    with storage.scratch() as folder:
        paths: list[Path] = []
        for key in (merged, *keys):
            if (data := storage.read(key)) is not None:
                paths.append(folder / f"{len(paths)}.parquet")
                paths[-1].write_bytes(data)
        pl.concat(map(scan_parquet, paths)).sink_parquet(folder / "merged.parquet")
        storage.put_file(folder / "merged.parquet", merged)


def _without(rows: pl.DataFrame, forgotten: Forgotten) -> pl.DataFrame:
    users = forgotten.among(rows["user"].unique())
    return rows.filter(~pl.col("user").is_in(users))


def _encode(rows: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    rows.write_parquet(file)
    return file.getvalue()
