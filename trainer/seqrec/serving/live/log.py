"""The interface of a live log, which SQLite and Valkey both provide."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from seqrec.errors import SeqrecError

Stream = Literal["events", "lists"]
"""What a log holds. A model has one of each: the events that came, and the lists that it showed."""
STREAMS: tuple[Stream, ...] = ("events", "lists")
POSITIONS_A_SECOND = 1_000_000


class LiveUnavailable(SeqrecError):
    """The live log cannot be reached, or can take nothing more for now."""


class Record(NamedTuple):
    """One event or one shown list, as a log holds it."""

    user: str
    time: float
    key: str | None
    """A record whose key the log holds already is not appended."""
    body: str
    """All its fields, as a JSON object."""


class Progress(NamedTuple):
    """How far the upkeep of a log has come."""

    log_id: str
    """Random, and new whenever the log is."""
    flushed: int
    """The records up to this position are in the store."""
    erased: int
    """The number of forgotten ids when the log's files were last purged."""


class LiveLog(Protocol):
    """Records in their order of arrival, with an index by user. Threads and processes may share it.

    A record's *position* is the microsecond of its arrival, or one more than the last position if
    that is larger. So positions grow even across a log that was lost and begun again. Every method
    may raise `LiveUnavailable`.
    """

    def check(self) -> None:
        """Reach the log. It is an InputError if it is set up so that it could lose records."""

    def append(self, records: Sequence[Record]) -> int:
        """Store all of them durably or none, and return how many were new."""

    def after(self, position: int, limit: int) -> list[tuple[int, str]]:
        """The positions and bodies of the next records."""

    def count_after(self, position: int) -> int:
        """The number of records that `after` would give without a limit."""

    def of_users(self, users: Sequence[str], limit: int) -> list[str]:
        """The bodies of each user's `limit` newest records, by time and then by arrival."""

    def users(self) -> Iterator[str]:
        """Every user who has a record, possibly more than once."""

    def progress(self) -> Progress:
        """What `mark` has recorded."""

    def mark(self, name: Literal["flushed", "erased"], value: int) -> None:
        """Raise a number of the `Progress`. A lower value changes nothing."""

    def trim(self, until: int, keep: int = 0) -> None:
        """Drop the oldest records up to a position, but leave at least `keep` in the log."""

    def erase(self, users: Collection[str]) -> None:
        """Drop these users' records."""

    def purge(self) -> None:
        """Rewrite the log's files, so that they hold nothing that was dropped."""

    def close(self) -> None:
        """Release its connections."""
