"""Where a model's live logs are. The store has a note of it, by which other commands find them."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from seqrec.errors import InputError, require_extra
from seqrec.serving.live.log import STREAMS, LiveLog, LiveUnavailable, Stream
from seqrec.serving.live.sqlite_log import SqliteLog
from seqrec.store.backends.storage import Storage
from seqrec.store.checksums import fingerprint
from seqrec.store.documents import Document
from seqrec.store.layout import LIVE, own_keys
from seqrec.store.locations import local_path

URL_VARIABLE = "SEQREC_LIVE_URL"
_VALKEY_SCHEMES = ("valkey", "valkeys", "redis", "rediss")
_SQLITE = "sqlite://"
_OPTIONAL_AOF = ("appendonly", "optional")

Logs = dict[Stream, LiveLog]


class LogNote(Document):
    """The store's note of a place where servers have kept a model's live logs."""

    url: str | None
    """Without a password. None is SQLite in the store itself."""
    host: str | None = None
    """The machine that has the folder of an SQLite URL."""
    erased: int = 0
    """The number of forgotten ids when a server last erased them there."""

    def key(self, name: str) -> str:
        return f"{LIVE}/{name}/logs/{fingerprint([self.url, self.host])[:12]}.json"


@dataclass(frozen=True)
class LogAddress:
    """The place of one model's two logs."""

    storage: Storage
    name: str
    url: str | None
    """None is SQLite in the store, which is then a local folder."""

    @classmethod
    def for_server(cls, storage: Storage, name: str, url: str | None) -> Self:
        """The place that a server was given, or else the default."""
        if url is None and not storage.uri().startswith("file:"):
            state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
            url = f"{_SQLITE}{state}/seqrec/{fingerprint(storage.uri())[:12]}"
        if url is not None and url.startswith(_SQLITE):
            url = f"{_SQLITE}{Path(url.removeprefix(_SQLITE)).absolute()}"
        elif url is not None:
            _check_valkey_url(url)
        return cls(storage, name, url)

    @property
    def note(self) -> LogNote:
        if self.url is None:
            return LogNote(url=None)
        if self.url.startswith(_SQLITE):
            return LogNote(url=self.url, host=socket.gethostname())
        return LogNote(url=_without_login(self.url))

    @property
    def folder(self) -> Path | None:
        """That of the SQLite files. None for Valkey."""
        if self.url is None:
            return local_path(self.storage.uri(f"{LIVE}/{self.name}/sqlite"))
        if self.url.startswith(_SQLITE):
            return Path(self.url.removeprefix(_SQLITE), self.name)
        return None

    def open(self) -> Logs:
        """Both logs. SQLite's files are made if they are missing, and Valkey is not yet called."""
        if folder := self.folder:
            try:
                return {stream: SqliteLog(folder / f"{stream}.sqlite") for stream in STREAMS}
            except OSError as error:
                raise InputError(
                    f"The live log cannot be kept in {folder}: {error.strerror}. Name another "
                    "folder with --live sqlite:///FOLDER."
                ) from None
        require_extra("live", "Keeping live events in Valkey", "valkey")
        from seqrec.serving.live.valkey_log import ValkeyLog

        parts = urlsplit(self.url or "")
        options = parse_qsl(parts.query)
        query = urlencode([each for each in options if each != _OPTIONAL_AOF])
        url = parts._replace(query=query).geturl()
        durable = _OPTIONAL_AOF not in options
        return {
            # The loss of a shown list would cost an experiment nothing that it could notice.
            stream: ValkeyLog(url, f"seqrec:{self.name}:{stream}", durable and stream == "events")
            for stream in STREAMS
        }


def read_notes(storage: Storage, name: str) -> list[LogNote]:
    keys = sorted(own_keys(storage.files(f"{LIVE}/{name}/logs")))
    return [note for key in keys if (note := LogNote.read(storage, key))]


@contextmanager
def noted_logs(storage: Storage, name: str, note: LogNote) -> Iterator[Logs]:
    """The logs of a note, for a command other than the server. Valkey's password is optional."""
    url = note.url
    given = os.environ.get(URL_VARIABLE, "")
    if given.startswith(_VALKEY_SCHEMES) and _without_login(given) == url:
        url = given
    address = LogAddress(storage, name, url)
    if note.host and address.folder and not address.folder.exists():
        raise LiveUnavailable(f"It is on the machine {note.host}.")
    with ExitStack() as stack:
        logs = address.open()
        for each in logs.values():
            stack.enter_context(closing(each))
        yield logs


def _check_valkey_url(url: str) -> None:
    """No message quotes the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in _VALKEY_SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            "--live is not an address like valkey://HOST:6379, valkey://:PASSWORD@HOST:6379/0 "
            "or sqlite:///FOLDER. In a password, write / as %2F, # as %23 and ? as %3F."
        )


def _without_login(url: str) -> str:
    parts = urlsplit(url)
    options = [each for each in parse_qsl(parts.query) if "password" not in each[0]]
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=urlencode(options)).geturl()
