"""Events and shown lists: checking them, and their forms in a log and in a table."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from seqrec.contracts import SESSION_PREFIX, Json, LiveEvent
from seqrec.errors import InputError
from seqrec.serving.live.log import POSITIONS_A_SECOND, Record, Stream
from seqrec.tables.columns import clean_ids
from seqrec.tables.events.flushed import POSITION
from seqrec.tables.parsing.times import format_time, parse_time

LOGIN = "login"
MAX_SECONDS_AHEAD = 300

_TEXTS = ("user", "item", "type", "session", "event_id", "list_id")
_TEXT = pl.String()
_SECONDS = pl.Float64()
_FIELDS: dict[Stream, dict[str, pl.DataType]] = {
    "events": {
        "user": _TEXT,
        "item": _TEXT,
        "time": _SECONDS,
        **dict.fromkeys(("type", "session", "event_id", "list_id", "context"), _TEXT),
    },
    "lists": {
        "list_id": _TEXT,
        "shown": _SECONDS,
        "time": _SECONDS,
        "user": _TEXT,
        "session": _TEXT,
        "items": pl.List(_TEXT),
        "model_version": pl.Int64(),
        **dict.fromkeys(("arm", "experiment", "split"), _TEXT),
    },
}


@dataclass(frozen=True, kw_only=True)
class ShownList:
    """A list that a server gave, as an experiment's report needs it."""

    list_id: str
    shown: float
    """By the server's clock."""
    time: float
    """The request's `as_of`, or else `shown`."""
    user: str | None
    session: str | None
    items: list[str]
    model_version: int
    arm: str | None = None
    experiment: str | None = None
    split: str | None = None

    def record(self) -> Record:
        """A list for a bare history has the user ''."""
        user = log_user(self.user, self.session) or ""
        return Record(user, self.time, None, _encode(vars(self) | {"user": user}))


def log_user(user: str | None, session: str | None) -> str | None:
    """The id under which a log keeps the records of a user or, without one, of a session."""
    if user:
        return clean_ids([user])[0]
    return SESSION_PREFIX + session if session else None


def event_records(entries: Sequence[Mapping[str, Any]]) -> list[Record]:
    """The records of a batch of events. The first that is wrong raises an InputError."""
    now = time.time()
    records = []
    for index, entry in enumerate(entries):
        try:
            records.append(_event_record(entry, now))
        except InputError as error:
            raise InputError(f"events[{index}]: {error} No event was stored.") from None
    return records


def decode(bodies: Iterable[str]) -> list[Json]:
    """Records' fields. Those that have no value are left out."""
    return json.loads(f"[{','.join(bodies)}]")


def live_events(events: Iterable[Json]) -> list[LiveEvent]:
    """Decoded events as a model takes them, without the logins that have no item."""
    return [
        LiveEvent(
            each["user"],
            each["item"],
            each["time"],
            each.get("type"),
            each.get("session"),
            json.loads(each["context"]) if "context" in each else None,
        )
        for each in events
        if "item" in each
    ]


def as_table(stream: Stream, records: Sequence[tuple[int, str]]) -> pl.DataFrame:
    """Positions and bodies as they are flushed: the fields, `received` and the position."""
    positions = pl.Series(POSITION, [position for position, _ in records], pl.Int64)
    fields = pl.from_dicts(decode(body for _, body in records), _FIELDS[stream])
    return fields.with_columns((positions / POSITIONS_A_SECOND).alias("received"), positions)


def _event_record(entry: Mapping[str, Any], now: float) -> Record:
    fields: Json = {name: str(entry[name]) for name in _TEXTS if entry.get(name) is not None}
    for name, text in fields.items():
        if not text.strip():
            raise InputError(f"{name} is empty. Give a value, or leave the key out.")
    is_login = fields.get("type") == LOGIN and {"user", "session"} <= fields.keys()
    if "item" not in fields and not is_login:
        raise InputError(
            f"item is missing. Only an event of the type {LOGIN}, with a user and a session, "
            "needs none."
        )
    fields["user"] = log_user(fields.get("user"), fields.get("session"))
    if fields["user"] is None:
        raise InputError("user is missing. Give a user, a session or both.")
    fields["time"] = _event_time(entry.get("time"), now)
    try:
        if entry.get("context"):
            fields["context"] = _encode(entry["context"])
        body = _encode(fields)
        body.encode()
    except ValueError:
        raise InputError("it holds a broken character, or a number that is not finite.") from None
    return Record(fields["user"], fields["time"], fields.get("event_id"), body)


def _event_time(given: str | float | None, now: float) -> float:
    if given is None:
        return now
    seconds = _text_seconds(given) if isinstance(given, str) else given
    if not 0 <= seconds < math.inf:
        raise InputError("time is before 1970, or is no number. Give epoch seconds, or ISO.")
    if seconds > now + MAX_SECONDS_AHEAD:
        raise InputError(
            f"time is more than {MAX_SECONDS_AHEAD} s in the future: it is now {format_time(now)}. "
            "Give epoch seconds, not milliseconds, and check the client's clock."
        )
    return float(seconds)


def _text_seconds(text: str) -> float:
    """Only epoch seconds and ISO: other spellings would take milliseconds an event to read."""
    if re.fullmatch(r"\d{9,}(\.\d+)?", text):
        return float(text)
    try:
        return parse_time(datetime.fromisoformat(text))
    except ValueError:
        raise InputError(
            "time cannot be read. Give epoch seconds, or ISO like 2026-03-04T12:00:00Z."
        ) from None


def _encode(fields: Mapping[str, Any]) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(given, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
