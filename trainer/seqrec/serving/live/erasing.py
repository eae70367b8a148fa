"""Erasing forgotten users from live logs and flushed files."""

import time
from collections.abc import Collection

import polars as pl

from seqrec.contracts import SESSION_PREFIX
from seqrec.errors import SeqrecError
from seqrec.serving.live.addresses import LogNote, noted_logs, read_notes
from seqrec.serving.live.flushing import erase_from_file, flushed_files
from seqrec.serving.live.log import STREAMS, LiveLog
from seqrec.serving.live.reading import tables
from seqrec.store.backends.storage import Storage
from seqrec.store.housekeeping.forgotten import Forgotten
from seqrec.store.layout import LIVE

_SERVER_SECONDS = 20


def live_users(storage: Storage) -> pl.DataFrame:
    """Each pair of a `user` and a `session` in any model's live events and shown lists."""
    pairs = [pl.DataFrame(schema={"user": pl.String, "session": pl.String})]
    for name in storage.children(LIVE):
        for stream in STREAMS:
            pairs += (
                rows.select("user", "session").unique() for rows in tables(storage, name, stream)
            )
    return pl.concat(pairs).unique().filter(pl.col("user") != "")


def joined_sessions(pairs: pl.DataFrame, users: Collection[str]) -> list[str]:
    """The ids under which the events of these users' sessions are kept from before a login."""
    sessions = pairs.filter(pl.col("user").is_in(list(users)))["session"].drop_nulls()
    return sorted({SESSION_PREFIX + each for each in sessions}.intersection(pairs["user"]))


def erase_from_log(log: LiveLog, forgotten: Forgotten) -> None:
    users = forgotten.among(log.users())
    log.erase(users)
    # The files may also hold a user whose records were trimmed before.
    if users or log.progress().erased < len(forgotten.hashes):
        log.purge()
        log.mark("erased", len(forgotten.hashes))


def erase_everywhere(storage: Storage, forgotten: Forgotten) -> list[str]:
    """Erase the users from all that is live. Returns a sentence for each log that was missed.

    A log that cannot be reached from here is left to its server, which watches the store.
    """
    missed: dict[str, str] = {}
    for name in storage.children(LIVE):
        for note in read_notes(storage, name):
            try:
                with noted_logs(storage, name, note) as logs:
                    for log in logs.values():
                        erase_from_log(log, forgotten)
            except SeqrecError as error:
                missed[note.key(name)] = (
                    f"The live log {note.url or 'in the store'} may still hold them. {error} If "
                    f"that log is gone for good, delete {storage.uri(note.key(name))}."
                )
        for stream in STREAMS:
            for key in flushed_files(storage, name, stream):
                erase_from_file(storage, key, stream, forgotten)
    deadline = time.monotonic() + _SERVER_SECONDS
    while missed and time.monotonic() < deadline:
        for key in list(missed):
            newest = LogNote.read(storage, key)
            if newest is None or newest.erased >= len(forgotten.hashes):
                del missed[key]
        time.sleep(0.2)
    return list(missed.values())
