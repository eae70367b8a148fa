"""All of a model's live events or shown lists, for a command other than the server."""

import logging
from collections.abc import Iterator

import polars as pl

from seqrec.errors import SeqrecError
from seqrec.serving.live.addresses import noted_logs, read_notes
from seqrec.serving.live.flushing import RECORDS_A_FILE, flush, flushed_files, read_file
from seqrec.serving.live.log import LiveLog, Stream
from seqrec.serving.live.records import as_table
from seqrec.store.backends.storage import Storage
from seqrec.store.housekeeping.forgotten import read_forgotten
from seqrec.tables.events.flushed import POSITION

log = logging.getLogger(__name__)


def read_events(storage: Storage, name: str) -> pl.DataFrame:
    """Each event once, flushed or not, in the order of arrival."""
    return _read(storage, name, "events")


def read_lists(storage: Storage, name: str) -> pl.DataFrame:
    """Each `ShownList` once, flushed or not, in the order of arrival."""
    return _read(storage, name, "lists").with_columns(pl.col("user").replace("", None))


def flush_events(storage: Storage, name: str) -> None:
    """Flush the events that servers have not flushed yet, from each log that can be reached."""
    for note in read_notes(storage, name):
        try:
            with noted_logs(storage, name, note) as logs:
                flush(storage, name, "events", logs["events"])
        except SeqrecError as error:
            _warn_of(note.url, error)


def tables(storage: Storage, name: str, stream: Stream) -> Iterator[pl.DataFrame]:
    """The records in pieces, of which two may hold the same one."""
    # The logs come first, so that a record which is flushed meanwhile is not missed.
    for note in read_notes(storage, name):
        try:
            with noted_logs(storage, name, note) as logs:
                yield from _unflushed(stream, logs[stream])
        except SeqrecError as error:
            _warn_of(note.url, error)
    done: set[str] = set()
    # Again, in case that files were merged meanwhile.
    while keys := flushed_files(storage, name, stream).keys() - done:
        yield from (read_file(storage, key, stream) for key in sorted(keys))
        done |= keys


def _read(storage: Storage, name: str, stream: Stream) -> pl.DataFrame:
    rows = pl.concat([as_table(stream, []), *tables(storage, name, stream)])
    forgotten = read_forgotten(storage).among(rows["user"].unique())
    rows = rows.filter(~pl.col("user").is_in(forgotten)).unique([POSITION, "user"]).sort(POSITION)
    if stream == "events":
        # An id may have come again after the retention, or have reached two logs.
        rows = rows.filter(pl.col("event_id").is_null() | pl.col("event_id").is_first_distinct())
    return rows.drop(POSITION)


def _unflushed(stream: Stream, live_log: LiveLog) -> Iterator[pl.DataFrame]:
    position = live_log.progress().flushed
    while records := live_log.after(position, RECORDS_A_FILE):
        yield as_table(stream, records)
        position = records[-1][0]


def _warn_of(url: str | None, error: SeqrecError) -> None:
    place = url or "in the store"
    log.warning("Of the live log %s, only what its servers have flushed is read. %s", place, error)
