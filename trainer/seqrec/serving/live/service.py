"""What the HTTP server calls to take live events, and to make lists with them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakKeyDictionary

from seqrec.contracts import SESSION_PREFIX, Ask, Json
from seqrec.errors import InputError, SeqrecError, cause_of
from seqrec.serving.live.addresses import LogAddress
from seqrec.serving.live.follower import Follower
from seqrec.serving.live.log import LiveUnavailable, Record, Stream
from seqrec.serving.live.records import ShownList, decode, event_records, live_events, log_user
from seqrec.serving.live.upkeep import LiveSettings, Upkeep
from seqrec.serving.loaded_model import LoadedModel
from seqrec.store.backends.storage import Storage
from seqrec.telemetry.background import repeating

__all__ = ["Appended", "LiveService", "LiveSettings", "LiveStatus", "LiveUnavailable", "ShownList"]

log = logging.getLogger(__name__)

MAX_USER_EVENTS = 1000
MAX_JOINED_SESSIONS = 50
_MAX_WAITING_LISTS = 10_000
_FOLLOW_SECONDS = 0.1
_UPKEEP_SECONDS = 1
# How long a request may spend on other clients' events.
_CATCH_UP_SECONDS = 0.25
T = TypeVar("T")


class Appended(NamedTuple):
    """What became of a batch of events."""

    accepted: int
    duplicates: int
    """Those whose `event_id` had come before."""


class LiveStatus(NamedTuple):
    """Readings for a server's metrics."""

    available: bool
    lag_seconds: float
    """The counts may lack the events that arrived in so many seconds."""
    unflushed: int
    flushed_at: float
    lost_lists: int


class LiveService:
    """One model's live events in a server. As a context manager it runs its background threads.

    The log is the only copy of users' events: each list reads its user's from there. So all servers
    of a log agree, and their memory does not grow with it. Once a call finds the log unavailable,
    requests leave it alone until a background thread has reached it again.
    """

    def __init__(self, storage: Storage, name: str, settings: LiveSettings) -> None:
        address = LogAddress.for_server(storage, name, settings.url)
        self._logs = address.open()
        self._events = self._logs["events"]
        self._outage: str | None = None
        self._failures: dict[str, str] = {}
        self._reconnect()
        self._upkeep = Upkeep(address, self._logs, settings)
        # By the reloader's predictors, so that a follower goes when its version does.
        self._followers: WeakKeyDictionary[object, Follower] = WeakKeyDictionary()
        self._changing_followers = threading.Lock()
        self._waiting_lists: deque[ShownList] = deque()
        self._lost_lists = 0
        self._threads = ExitStack()

    def __enter__(self) -> Self:
        upkeep = self._upkeep
        for each in self._logs.values():
            self._threads.enter_context(closing(each))
        self._threads.callback(self._attempt, "flushed", upkeep.flush)
        jobs = [
            ("followed", self._follow_log, _FOLLOW_SECONDS),
            ("given the shown lists", self._write_lists, _FOLLOW_SECONDS),
            ("rid of forgotten users", upkeep.erase_forgotten, _UPKEEP_SECONDS),
            ("flushed", upkeep.flush_if_due, _UPKEEP_SECONDS),
            ("tidied", upkeep.tidy_if_due, _UPKEEP_SECONDS),
        ]
        for what, job, seconds in jobs:
            self._threads.enter_context(repeating(partial(self._attempt, what, job), seconds))
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.close()

    def append(self, entries: Sequence[Mapping[str, Any]]) -> Appended:
        """Store a batch of events durably, or refuse it whole. Forgotten users' are discarded."""
        records = event_records(entries)
        if self._outage:
            raise LiveUnavailable(f"{self._outage} Send the events again shortly.")
        if self._upkeep.is_full:
            raise LiveUnavailable(
                "The live log is full, since its events cannot be flushed to the store. The "
                "server's log has the cause."
            )
        duplicates = self._append_remembered("events", records)
        return Appended(len(records) - duplicates, duplicates)

    def log_list(self, shown: ShownList) -> None:
        """Queue a list for the log. It is lost if very many are waiting, as in a long outage."""
        if len(self._waiting_lists) < _MAX_WAITING_LISTS:
            self._waiting_lists.append(shown)
        else:
            self._lost_lists += 1

    def follow(self, loaded: LoadedModel) -> None:
        """Bring a newly loaded version up to date with the whole log, before it takes over."""
        follower = Follower(loaded)
        self._try(partial(follower.catch_up, self._events))
        with self._changing_followers:
            self._followers[loaded.predictor] = follower

    def current(self, loaded: LoadedModel) -> LoadedModel:
        """A followed version with the newest counts and items, or as it is during an outage."""
        follower = self._followers[loaded.predictor]
        self._try(partial(follower.catch_up, self._events, _CATCH_UP_SECONDS))
        return loaded if self._outage else follower.current(loaded)

    def with_events(self, ask: Ask) -> Ask:
        """The request with its user's and session's live events, or as it is during an outage."""
        if ask.user and self._upkeep.forgotten.among([ask.user]):
            # No user has this id. The model's own histories take longer to be loaded anew.
            ask = replace(ask, user="")
        found = self._try(partial(self._events_of, ask.user, ask.session))
        return ask if found is None else replace(ask, live=live_events(found))

    def status(self) -> LiveStatus:
        now = time.time()
        complete_until = min((each.complete_until for each in self._following()), default=now)
        return LiveStatus(
            available=self._outage is None,
            lag_seconds=max(0, now - complete_until),
            unflushed=self._upkeep.unflushed,
            flushed_at=self._upkeep.flushed_at,
            lost_lists=self._lost_lists,
        )

    def _events_of(self, user: str | None, session: str | None) -> list[Json]:
        """The user's events, and those from before a login in any session that the user has had."""
        key = log_user(user, None)
        own = self._read([key] if key else [])
        sessions = [session, *(each.get("session") for each in reversed(own))]
        joined = list(dict.fromkeys(filter(None, sessions)))[:MAX_JOINED_SESSIONS]
        keys = [SESSION_PREFIX + each for each in joined if SESSION_PREFIX + each != key]
        if anonymous := self._read(keys):
            return sorted(anonymous + own, key=lambda event: event["time"])[-MAX_USER_EVENTS:]
        return own

    def _read(self, users: list[str]) -> list[Json]:
        forgotten = self._upkeep.forgotten.among(users)
        users = [user for user in users if user not in forgotten]
        return decode(self._events.of_users(users, MAX_USER_EVENTS)) if users else []

    def _append_remembered(self, stream: Stream, records: list[Record]) -> int:
        """Append the records of the users who are not forgotten, and count the duplicates."""
        forgotten = self._upkeep.forgotten
        theirs = set(forgotten.among({each.user for each in records}))
        records = [each for each in records if each.user not in theirs]
        try:
            return len(records) - self._logs[stream].append(records) if records else 0
        finally:
            # The search for newly forgotten users may have ended before these records came.
            if self._upkeep.forgotten is not forgotten:
                self._upkeep.must_erase = True

    def _write_lists(self) -> None:
        if self._waiting_lists and not self._outage:
            lists = [self._waiting_lists.popleft() for _ in range(len(self._waiting_lists))]
            try:
                self._append_remembered("lists", [each.record() for each in lists])
            except Exception:
                self._lost_lists += len(lists)
                raise

    def _follow_log(self) -> None:
        if self._outage:
            try:
                self._reconnect()
            except InputError as error:
                self._begin_outage(error)
        for follower in self._following():
            self._try(partial(follower.catch_up, self._events, _CATCH_UP_SECONDS))

    def _following(self) -> list[Follower]:
        with self._changing_followers:
            return list(self._followers.values())

    def _reconnect(self) -> None:
        try:
            self._events.check()
        except LiveUnavailable as error:
            self._begin_outage(error)
        else:
            if self._outage:
                log.info("serve: the live log is back")
            self._outage = None

    def _try(self, call: Callable[[], T]) -> T | None:
        """The result of a call that reads the log, or None during an outage."""
        if self._outage:
            return None
        try:
            return call()
        except LiveUnavailable as error:
            self._begin_outage(error)
            return None

    def _begin_outage(self, error: SeqrecError) -> None:
        if self._outage != str(error):
            log.warning("%s Until it is back, lists lack live events and events get 503.", error)
        self._outage = str(error)

    def _attempt(self, what: str, job: Callable[[], None]) -> None:
        """Do a background job, and warn of a failure only if it is a new one."""
        try:
            job()
        except Exception as error:
            cause = cause_of(error)
            if self._failures.get(what) != cause and not self._outage:
                log.warning("The live log cannot be %s. %s", what, cause)
            self._failures[what] = cause
        else:
            self._failures.pop(what, None)
