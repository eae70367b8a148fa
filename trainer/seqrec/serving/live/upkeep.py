"""A server's upkeep of its logs: flushing, the retention, and erasing forgotten users."""

import time
from dataclasses import dataclass

from seqrec.serving.live.addresses import LogAddress, LogNote, Logs
from seqrec.serving.live.erasing import erase_from_log
from seqrec.serving.live.flushing import RECORDS_A_FILE, flush, tidy
from seqrec.serving.live.log import POSITIONS_A_SECOND
from seqrec.store.housekeeping.forgotten import FORGOTTEN, Forgotten

_TIDY_SECONDS = 3600


@dataclass(frozen=True)
class LiveSettings:
    """Where a server keeps live events, how many, and for how long."""

    url: str | None = None
    """Valkey's, or `sqlite:///FOLDER`. None is SQLite in the store."""
    retention_seconds: float = 7 * 86400
    """From an event's arrival, whatever its own time."""
    max_events: int = 2_000_000
    flush_seconds: float = 300


class Upkeep:
    """The slow work on a model's logs. Every server does it, and none gets in another's way."""

    def __init__(self, address: LogAddress, logs: Logs, settings: LiveSettings) -> None:
        self._storage = address.storage
        self._name = address.name
        self._note = address.note
        self._logs = logs
        self._settings = settings
        self._forgotten_bytes: bytes | None = None
        self._tidy_at = time.time() + settings.flush_seconds
        self.forgotten = Forgotten()
        self.must_erase = False
        self.flushed_at = time.time()
        self.unflushed = 0
        self.is_full = False
        """Flushing fails, and the log holds as many unflushed events as it may."""
        self._write_note(erased=0)
        self._read_forgotten()

    def erase_forgotten(self) -> None:
        self._read_forgotten()
        if not self.must_erase:
            return
        self.must_erase = False
        try:
            for log in self._logs.values():
                erase_from_log(log, self.forgotten)
            self._write_note(erased=len(self.forgotten.hashes))
        except Exception:
            self.must_erase = True
            raise

    def flush_if_due(self) -> None:
        settings = self._settings
        waiting = {
            stream: log.count_after(log.progress().flushed) for stream, log in self._logs.items()
        }
        self.unflushed = waiting["events"]
        is_time = time.time() - self.flushed_at >= min(
            settings.flush_seconds, settings.retention_seconds
        )
        if is_time or max(waiting.values()) >= min(RECORDS_A_FILE, settings.max_events):
            self.flush()
        expired = int((time.time() - settings.retention_seconds) * POSITIONS_A_SECOND)
        events = self._logs["events"]
        events.trim(min(expired, events.progress().flushed))

    def flush(self) -> None:
        """Nothing leaves a log before it is in the store."""
        try:
            for stream, log in self._logs.items():
                flush(self._storage, self._name, stream, log)
        except Exception:
            self.is_full = self.unflushed >= self._settings.max_events
            raise
        self.is_full = False
        self.unflushed = 0
        self.flushed_at = time.time()
        for stream, log in self._logs.items():
            keep = self._settings.max_events if stream == "events" else 0
            log.trim(log.progress().flushed, keep)

    def tidy_if_due(self) -> None:
        if time.time() >= self._tidy_at:
            self._tidy_at = time.time() + _TIDY_SECONDS
            tidy(self._storage, self._name)

    def _read_forgotten(self) -> None:
        stored = self._storage.read(FORGOTTEN)
        if stored is None or stored == self._forgotten_bytes:
            return
        forgotten = Forgotten.decode(stored, self._storage.uri(FORGOTTEN))
        self._forgotten_bytes = stored
        if forgotten.hashes != self.forgotten.hashes:
            self.forgotten = forgotten
            self.must_erase = True

    def _write_note(self, erased: int) -> None:
        def record(note: LogNote) -> None:
            note.erased = max(note.erased, erased)

        LogNote.change(self._storage, self._note.key(self._name), self._note, record)
