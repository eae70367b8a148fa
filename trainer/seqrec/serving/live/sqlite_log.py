"""The live log in an SQLite file, which the processes of one machine may share."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any

from filelock import FileLock

from seqrec.serving.live.log import POSITIONS_A_SECOND, LiveUnavailable, Progress, Record

# Long enough for another process to purge a full log.
_BUSY_SECONDS = 30
# Work on many records goes in steps of this size, between which others can write.
_STEP = 5000
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS records (
        position INTEGER PRIMARY KEY, user TEXT NOT NULL, time REAL NOT NULL, key TEXT,
        body TEXT NOT NULL
    );
    CREATE UNIQUE INDEX IF NOT EXISTS by_key ON records (key) WHERE key IS NOT NULL;
    CREATE INDEX IF NOT EXISTS by_user ON records (user, time);
    CREATE TABLE IF NOT EXISTS progress (
        only_row INTEGER PRIMARY KEY, log_id TEXT, last INTEGER, flushed INTEGER, erased INTEGER
    );
"""


class SqliteLog:
    """A `LiveLog` in SQLite's write-ahead mode, where reading never waits for writing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: LifoQueue[sqlite3.Connection] = LifoQueue()
        # Threads that wait for SQLite's own lock sleep for longer than a commit takes.
        self._appending = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite does not wait for another process that is changing the journal's mode.
        with FileLock(path.with_suffix(".lock")), self._connection() as database:
            database.execute("PRAGMA journal_mode = WAL")
            database.executescript(_SCHEMA)
            start = "INSERT OR IGNORE INTO progress VALUES (1, ?, 0, 0, 0)"
            database.execute(start, [secrets.token_hex(6)])

    def check(self) -> None:
        self.progress()

    def append(self, records: Sequence[Record]) -> int:
        with self._appending, self._connection() as database:
            database.execute("BEGIN IMMEDIATE")
            (last,) = database.execute("SELECT last FROM progress").fetchone()
            first = max(last + 1, int(time.time() * POSITIONS_A_SECOND))
            rows = [(position, *record) for position, record in enumerate(records, first)]
            added = database.executemany("INSERT OR IGNORE INTO records VALUES (?,?,?,?,?)", rows)
            database.execute("UPDATE progress SET last = ?", [first + len(rows)])
            return added.rowcount

    def after(self, position: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT position, body FROM records WHERE position > ? ORDER BY position LIMIT ?"
        return self._rows(query, position, limit)

    def count_after(self, position: int) -> int:
        return self._rows("SELECT count(*) FROM records WHERE position > ?", position)[0][0]

    def of_users(self, users: Sequence[str], limit: int) -> list[str]:
        query = "SELECT body FROM records WHERE user = ? ORDER BY time DESC, position DESC LIMIT ?"
        return [body for user in users for (body,) in reversed(self._rows(query, user, limit))]

    def users(self) -> Iterator[str]:
        query = "SELECT DISTINCT user FROM records WHERE user > ? ORDER BY user LIMIT ?"
        last = ""
        while rows := self._rows(query, last, _STEP):
            yield from (user for (user,) in rows)
            (last,) = rows[-1]

    def progress(self) -> Progress:
        return Progress(*self._rows("SELECT log_id, flushed, erased FROM progress")[0])

    def mark(self, name: str, value: int) -> None:
        assert name in Progress._fields
        self._rows(f"UPDATE progress SET {name} = max({name}, ?)", value)

    def trim(self, until: int, keep: int = 0) -> None:
        query = "SELECT position FROM records ORDER BY position DESC LIMIT 1 OFFSET ?"
        surplus = self._rows(query, keep)
        oldest = "SELECT position FROM records WHERE position <= ? ORDER BY position LIMIT ?"
        while surplus and (rows := self._rows(oldest, min(until, surplus[0][0]), _STEP)):
            self._rows("DELETE FROM records WHERE position <= ?", rows[-1][0])

    def erase(self, users: Collection[str]) -> None:
        with self._connection() as database:
            database.execute("BEGIN IMMEDIATE")
            database.executemany("DELETE FROM records WHERE user = ?", [[user] for user in users])

    def purge(self) -> None:
        # `secure_delete` would not do: it leaves the copies that splitting a page has left behind.
        self._rows("VACUUM")
        deadline = time.monotonic() + _BUSY_SECONDS
        # It gives up at once while another connection is making a checkpoint.
        while self._rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > deadline:
                raise LiveUnavailable(f"Another program keeps {self._path} busy. Close it.")
            time.sleep(0.05)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._connection() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """One that no other thread is using. A transaction that it begins ends with the block."""
        try:
            try:
                database = self._idle.get_nowait()
            except Empty:
                database = self._connect()
            try:
                with database:
                    yield database
            finally:
                self._idle.put(database)
        except sqlite3.Error as error:
            raise LiveUnavailable(f"The live log {self._path} cannot be used: {error}.") from error

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(
            self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        database.execute("PRAGMA synchronous = FULL")
        return database
