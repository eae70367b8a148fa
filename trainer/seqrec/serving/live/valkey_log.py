"""The live log in Valkey, which servers on many machines may share."""

import logging
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from valkey import Valkey
from valkey.exceptions import AuthenticationError, ResponseError, ValkeyError

from seqrec.errors import InputError
from seqrec.serving.live.log import LiveUnavailable, Progress, Record

log = logging.getLogger(__name__)

# A list waits for reads, and an event for the disk.
_READ_SECONDS = 1
_WRITE_SECONDS = 5
_REWRITE_SECONDS = 120
_STEP = 1000

# An entry is its position in 16 digits, so that those with the same time sort by arrival, and then
# the body. Sorted sets hold them: a stream only marks a deleted entry, and still writes it to disk.
_DIGITS = 16
_APPEND = """#!lua
local prefix, added = ARGV[1], 0
local now = redis.call('TIME')
local last = tonumber(redis.call('HGET', KEYS[2], 'last') or 0)
last = math.max(last, now[1] * 1000000 + now[2])
for i = 2, #ARGV, 4 do
    local user, time, key, body = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
    if key == '' or redis.call('SADD', KEYS[3], key) == 1 then
        last, added = last + 1, added + 1
        local position = string.format('%016d', last)
        redis.call('ZADD', KEYS[1], position, position .. body)
        redis.call('ZADD', prefix .. user, time, position .. body)
    end
end
redis.call('HSET', KEYS[2], 'last', string.format('%d', last))
return added
"""
# It drops the first entries of the sorted set KEYS[4], as far as a score. The flag lets it run
# when Valkey's memory is full.
_DROP = """#!lua flags=allow-oom
local entries = redis.call('ZRANGE', KEYS[4], '-inf', ARGV[2], 'BYSCORE', 'LIMIT', 0, ARGV[3])
for _, entry in ipairs(entries) do
    local fields = cjson.decode(string.sub(entry, 17))
    redis.call('ZREM', KEYS[1], entry)
    redis.call('ZREM', ARGV[1] .. fields.user, entry)
    if fields.event_id then redis.call('SREM', KEYS[3], fields.event_id) end
end
return #entries
"""
_MARK = """#!lua flags=allow-oom
if tonumber(redis.call('HGET', KEYS[1], ARGV[1]) or 0) < tonumber(ARGV[2]) then
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
end
"""


class ValkeyLog:
    """A `LiveLog` in one Valkey server, under keys that begin with `prefix`.

    If it is `durable`, an append returns only once Valkey's append-only file is on the disk.
    """

    def __init__(self, url: str, prefix: str, durable: bool) -> None:
        def client(seconds: float) -> Any:
            return Valkey.from_url(
                url, decode_responses=True, socket_timeout=seconds, socket_connect_timeout=1
            )

        try:
            self._reader = client(_READ_SECONDS)
            self._writer = client(_WRITE_SECONDS)
            # This tries the URL's options, and does not connect.
            self._reader.connection_pool.make_connection()
        except (TypeError, ValueError) as error:
            raise InputError(f"--live has an option that cannot be used: {error}.") from None
        self._durable = durable
        self._records = f"{prefix}:records"
        self._progress = f"{prefix}:progress"
        self._keys = [self._records, self._progress, f"{prefix}:keys"]
        self._user_prefix = f"{prefix}:user:"

    def check(self) -> None:
        """Refuse a password that Valkey refuses, and a Valkey that could lose answered events."""
        with _reaching():
            try:
                info = self._writer.info()
            except AuthenticationError:
                raise InputError(
                    "Valkey refuses the login. Give it as in valkey://:PASSWORD@HOST:6379."
                ) from None
            # Unlike INFO, this fails while Valkey is loading its files.
            self._reader.exists(self._records)
        syncs = self._setting("appendfsync")
        if self._durable and (syncs == "no" or not info.get("aof_enabled")):
            raise InputError(
                "This Valkey would lose events when it restarts. Start it with `--appendonly yes "
                "--appendfsync always` or, if it keeps them in another way, end the URL with "
                "?appendonly=optional."
            )
        if info.get("maxmemory") and info["maxmemory_policy"].startswith("allkeys"):
            raise InputError(
                "This Valkey would evict events when its memory is full. Start it with "
                "`--maxmemory-policy noeviction`."
            )
        if self._durable and syncs == "everysec":
            log.warning(
                "Each batch of events will wait up to a second for Valkey to write it. Start "
                "Valkey with `--appendfsync always`."
            )

    def append(self, records: Sequence[Record]) -> int:
        values = [x for r in records for x in (r.user, repr(r.time), r.key or "", r.body)]
        with _reaching():
            # On one connection, since WAITAOF is about the connection's own writes.
            commands = self._writer.pipeline(transaction=False)
            commands.eval(_APPEND, len(self._keys), *self._keys, self._user_prefix, *values)
            if self._durable:
                commands.execute_command("WAITAOF", 1, 0, 0)
            return commands.execute()[0]

    def after(self, position: int, limit: int) -> list[tuple[int, str]]:
        with _reaching():
            entries = self._reader.zrangebyscore(self._records, f"({position}", "+inf", 0, limit)
        return [(int(entry[:_DIGITS]), entry[_DIGITS:]) for entry in entries]

    def count_after(self, position: int) -> int:
        with _reaching():
            return self._reader.zcount(self._records, f"({position}", "+inf")

    def of_users(self, users: Sequence[str], limit: int) -> list[str]:
        with _reaching():
            commands = self._reader.pipeline(transaction=False)
            for user in users:
                commands.zrange(self._user_prefix + user, -limit, -1)
            return [entry[_DIGITS:] for entries in commands.execute() for entry in entries]

    def users(self) -> Iterator[str]:
        with _reaching():
            for key in self._writer.scan_iter(f"{self._user_prefix}*", _STEP):
                yield key.removeprefix(self._user_prefix)

    def progress(self) -> Progress:
        with _reaching():
            while "log_id" not in (found := self._reader.hgetall(self._progress)):
                self._writer.hsetnx(self._progress, "log_id", secrets.token_hex(6))
        return Progress(found["log_id"], int(found.get("flushed", 0)), int(found.get("erased", 0)))

    def mark(self, name: str, value: int) -> None:
        with _reaching():
            self._writer.eval(_MARK, 1, self._progress, name, value)

    def trim(self, until: int, keep: int = 0) -> None:
        with _reaching():
            for entry in self._writer.zrange(self._records, -keep - 1, -keep - 1):
                self._drop(self._records, min(until, int(entry[:_DIGITS])))

    def erase(self, users: Collection[str]) -> None:
        with _reaching():
            for user in users:
                self._drop(self._user_prefix + user, "+inf")

    def purge(self) -> None:
        with _reaching():
            if self._writer.info("persistence")["aof_enabled"]:
                self._rewrite(self._writer.bgrewriteaof, "aof_last_bgrewrite_status")
            # A snapshot may lie there from before, whatever the settings are now.
            self._rewrite(self._writer.bgsave, "rdb_last_bgsave_status")

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _drop(self, source: str, until: int | str) -> None:
        arguments = [*self._keys, source, self._user_prefix, until, _STEP]
        while self._writer.eval(_DROP, len(self._keys) + 1, *arguments) == _STEP:
            pass

    def _rewrite(self, start: Callable[[], object], outcome: str) -> None:
        """Have Valkey write a file anew. A rewrite that is under way may have begun too early."""
        self._await_rewrites()
        try:
            start()
        except ResponseError as error:
            # Another server has started one since, which is as good.
            if "in progress" not in str(error):
                raise
        if self._await_rewrites()[outcome] != "ok":
            raise LiveUnavailable("Valkey could not rewrite its files. Its log has the cause.")

    def _await_rewrites(self) -> dict[str, Any]:
        deadline = time.monotonic() + _REWRITE_SECONDS
        signs = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
        while time.monotonic() < deadline:
            info = self._writer.info("persistence")
            if not any(map(info.get, signs)):
                return info
            time.sleep(0.05)
        raise LiveUnavailable(f"Valkey has been rewriting its files for {_REWRITE_SECONDS} s.")

    def _setting(self, name: str) -> str | None:
        """None where it cannot be read, as with most providers."""
        try:
            return self._writer.config_get(name).get(name)
        except ValkeyError:
            return None


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (ValkeyError, OSError) as error:
        # A pipeline's error begins with the command, and so with users' ids.
        cause = str(error).rpartition("of pipeline caused error: ")[2].rstrip(".")
        raise LiveUnavailable(f"Valkey cannot be used: {cause}.") from None
