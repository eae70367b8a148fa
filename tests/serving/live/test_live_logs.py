"""Both kinds of live log against one set of expectations, and the flush to the store."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from helpers import DAY, START
from seqrec.errors import InputError
from seqrec.serving.live import flushing
from seqrec.serving.live.addresses import LogAddress
from seqrec.serving.live.flushing import flush, flushed_files, read_file, tidy
from seqrec.serving.live.reading import read_events
from seqrec.serving.live.records import ShownList, event_records
from seqrec.store.backends.storage import open_storage
from valkey_server import DURABLE, ValkeyServer


@pytest.fixture
def storage(tmp_path):
    return open_storage(tmp_path / "store")


@pytest.fixture(params=["sqlite", pytest.param("valkey", marks=pytest.mark.integration)])
def valkey(request, tmp_path):
    if request.param == "sqlite":
        yield None
    else:
        with ValkeyServer(tmp_path / "valkey") as server:
            yield server


@pytest.fixture
def open_log(storage, valkey):
    opened = []

    def call():
        opened.append(LogAddress.for_server(storage, "m", valkey and valkey.url).open())
        return opened[-1]["events"]

    yield call
    for logs in opened:
        for log in logs.values():
            log.close()


def events(*rows):
    """From (user, item, seconds, event id)."""
    keys = ("user", "item", "time", "event_id")
    return event_records([dict(zip(keys, row, strict=False)) for row in rows])


def numbered(numbers):
    return events(*((f"user-{n % 7}", f"i{n}", START + n, n) for n in numbers))


def items(bodies):
    return [json.loads(body)["item"] for body in bodies]


def everything(log):
    return items(body for _, body in log.after(0, 10**6))


def flushed_items(storage):
    keys = flushed_files(storage, "m", "events")
    return [item for key in keys for item in read_file(storage, key, "events")["item"]]


def test_an_id_counts_once_also_after_a_restart(open_log, valkey):
    log = open_log()
    assert log.append(events(("a", "x", 1, "e1"), ("a", "y", 2, "e1"), ("a", "z"), ("a", "z"))) == 3
    log.close()
    if valkey:
        valkey.kill()
        valkey.start()
    log = open_log()
    assert log.append(events(("b", "y", 3, "e1"), ("b", "w", 3, "e2"))) == 1
    assert everything(log) == ["x", "z", "z", "w"]
    assert log.count_after(log.after(0, 1)[0][0]) == 3


def test_a_users_newest_records_are_by_time_and_then_by_arrival(open_log):
    log = open_log()
    log.append(events(("a", "z", 5), ("a", "y", 5), ("a*", "other", 4), ("a", "first", 1)))
    log.append(events(("a", "late", 3), ("é \n", "odd", 0)))
    assert items(log.of_users(["a", "nobody", "é \n"], 3)) == ["late", "z", "y", "odd"]
    assert set(log.users()) == {"a", "a*", "é \n"}


def test_a_reader_meets_each_record_of_concurrent_writers_once(open_log):
    logs = [open_log() for _ in range(3)]

    def write(log):
        return sum(log.append(numbered(range(n, n + 5))) for n in range(0, 200, 5))

    seen = [(0, None)]
    with ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(write, log) for log in logs]
        while not all(each.done() for each in writes) or logs[0].count_after(seen[-1][0]):
            seen += logs[0].after(seen[-1][0], 7)
    assert sum(each.result() for each in writes) == 200
    assert items(body for _, body in seen[1:]) == [f"i{n}" for n in range(200)]


def test_trimming_drops_the_oldest_with_their_ids_and_their_place_in_the_index(open_log):
    log = open_log()
    log.append(numbered(range(6000)))
    positions = [position for position, _ in log.after(0, 6000)]
    log.trim(positions[9], keep=5)
    assert everything(log)[0] == "i10"
    log.trim(positions[-1], keep=2)
    assert everything(log) == ["i5998", "i5999"]
    assert len(set(log.users())) == 2
    log.trim(positions[-1])
    assert log.append(numbered([0])) == 1
    assert log.after(0, 5)[0][0] > positions[-1]


def test_after_a_purge_no_file_holds_an_erased_user(open_log, valkey, tmp_path):
    log = open_log()
    other = open_log()
    for n in range(0, 3000, 100):
        log.append(events(*((f"user-{m}-", "x", m, f"e{m}") for m in range(n, n + 100))))
        log.append(events(("secret-person", "x", n, f"secret-{n}")))

    def holders():
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return [path.name for path in files if b"secret-" in path.read_bytes()]

    log.purge()
    assert holders()
    log.erase(["secret-person"])
    log.purge()
    assert holders() == []
    assert other.count_after(0) == 3000


def test_each_record_is_flushed_once_despite_kills_and_rivals(open_log, storage, monkeypatch):
    monkeypatch.setattr(flushing, "RECORDS_A_FILE", 4)
    log = open_log()
    log.append(numbered(range(3)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(log, "mark", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        flush(storage, "m", "events", log)
    log.append(numbered(range(3, 30)))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda each: flush(storage, "m", "events", each), [log, open_log(), log]))
    assert flushed_items(storage) == [f"i{n}" for n in range(30)]


def test_a_log_that_was_lost_overwrites_no_flushed_file(open_log, storage, valkey, tmp_path):
    for numbers in ([0, 1], [2]):
        with closing(open_log()) as log:
            log.append(numbered(numbers))
            flush(storage, "m", "events", log)
        if valkey:
            valkey.kill()
            shutil.rmtree(valkey.folder / "appendonlydir")
            valkey.start()
        else:
            shutil.rmtree(tmp_path / "store/live/m/sqlite")
    assert read_events(storage, "m")["item"].to_list() == ["i0", "i1", "i2"]


def test_past_days_become_one_file_each_and_old_lists_go(storage, monkeypatch):
    logs = LogAddress.for_server(storage, "m", None).open()
    shown = ShownList(
        list_id="l", shown=1, time=1, user=None, session=None, items=["x"], model_version=1
    )
    for n in range(3):
        logs["events"].append(numbered([n]))
        logs["lists"].append([shown.record()])
        for stream, log in logs.items():
            flush(storage, "m", stream, log)
    now = time.time()
    for days, files in ((0, [3, 3]), (1, [1, 1]), (92, [1, 0])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
        tidy(storage, "m")
        assert [len(flushed_files(storage, "m", stream)) for stream in logs] == files
        assert flushed_items(storage) == ["i0", "i1", "i2"]
    for log in logs.values():
        log.close()


@pytest.mark.integration
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "--appendonly yes"),
        (("--appendonly", "yes", "--appendfsync", "no"), "--appendfsync always"),
        ((*DURABLE, "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"), "noeviction"),
        ((*DURABLE, "--requirepass", "open-sesame"), "PASSWORD"),
    ],
)
def test_a_valkey_that_could_lose_events_or_refuses_the_login_is_refused(
    storage, tmp_path, flags, words
):
    with ValkeyServer(tmp_path / "valkey", flags) as server:
        log = LogAddress.for_server(storage, "m", server.url).open()["events"]
        with pytest.raises(InputError, match=words):
            log.check()


@pytest.mark.integration
@pytest.mark.parametrize(
    ("flags", "query"), [((), "?appendonly=optional"), (("--appendonly", "yes"), "")]
)
def test_valkeys_other_ways_of_keeping_events(storage, tmp_path, flags, query):
    with ValkeyServer(tmp_path / "valkey", flags) as server:
        log = LogAddress.for_server(storage, "m", server.url + query).open()["events"]
        log.check()
        assert log.append(numbered([1])) == 1


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1",
        "http://:open-sesame@127.0.0.1:1",
        "valkey://:open-sesame/x@127.0.0.1:1",
        "valkey://:open-sesame@127.0.0.1:1?colour=red",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(storage, url):
    with pytest.raises(InputError, match="--live") as refusal:
        LogAddress.for_server(storage, "m", url).open()
    assert "open-sesame" not in str(refusal.value)
