import pickle
import socket

import numpy as np
import polars as pl
import pytest

import seqrec
from helpers import QUICK, save, walks
from pickling import in_partitions
from seqrec.errors import InputError
from seqrec.partitions import Portable, map_partitions, partition_spans, ray_worker
from seqrec.partitions.executor import Executor, executing
from seqrec.partitions.ray_worker import Job, Pickled
from seqrec.tasks.common.arrays import offsets_of


@pytest.mark.parametrize("seed", range(20))
def test_spans_cover_the_rows_and_none_is_heavier_than_it_has_to_be(seed):
    rng = np.random.default_rng(seed)
    weights = rng.zipf(1.5, rng.integers(1, 200)).clip(max=5000) - 1
    spans = partition_spans(offsets_of(weights), most=100)
    assert [row for span in spans for row in range(span.start, span.stop)] == list(
        range(len(weights))
    )
    if len(weights) * 100 >= weights.sum():
        assert all(weights[span].sum() <= 100 + weights[span].max() for span in spans)


def test_no_rows_are_one_empty_partition():
    assert partition_spans(np.zeros(1, np.int64)) == [slice(0, 0)]


def test_a_partition_is_taken_only_when_its_result_is_wanted():
    taken = []
    progress = []
    partitions = (taken.append(n) or n for n in range(3))
    with executing(Executor(on_progress=lambda *news: progress.append(news))):
        results = map_partitions("negating", np.negative, partitions, 3)
        assert (next(results), taken) == (0, [0])
        assert list(results) == [-1, -2]
    assert progress == [("negating", done, 3) for done in range(4)]


def test_a_portable_folder_arrives_whole_and_is_deleted_with_its_object(tmp_path):
    (tmp_path / "sent" / "empty folder").mkdir(parents=True)
    (tmp_path / "sent" / "empty").touch()
    (tmp_path / "sent" / "bytes").write_bytes(b"\0abc")
    arrived = Pickled.of(Portable(tmp_path / "sent")).load()
    path = arrived.path
    assert path != tmp_path / "sent" and path.name == "sent"
    assert sorted(each.name for each in path.iterdir()) == ["bytes", "empty", "empty folder"]
    assert (path / "bytes").read_bytes() == b"\0abc"
    del arrived
    assert not path.exists()


def test_an_array_that_was_writable_arrives_so():
    sent = Pickled.of(np.arange(5))
    sent.buffers[0].flags.writeable = False
    assert sent.load().flags.writeable


def test_a_node_with_other_code_refuses_to_work():
    failure = ray_worker.run_partition(Job("job", "session", "other"), [], Pickled.of(1)).load()
    assert isinstance(failure.error, InputError)
    assert "another version" in str(failure.error)


def test_an_error_keeps_what_must_not_be_stored():
    assert pickle.loads(pickle.dumps(InputError("no ann", quoted="ann"))).quoted == "ann"


@pytest.mark.parametrize("address", ["local", "head", "http://head:8265", "head:99999", ""])
def test_what_is_no_clusters_address_is_refused_before_any_work(cli, tmp_path, address):
    cli("run", "--ray", address).refused("not the address of a Ray cluster")
    assert not (tmp_path / "seqrec-store").exists()


def test_an_address_at_which_nothing_listens_fails_at_once(cli, log, monkeypatch):
    # The command sets these for good.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = cli("ingest", "--data", log, "--ray", f"127.0.0.1:{closed.getsockname()[1]}")
    assert outcome.code == 1
    assert "No Ray cluster answers" in outcome.err


def test_lists_are_the_same_from_partitions_that_bring_their_own_users(tmp_path, monkeypatch):
    monkeypatch.setattr("seqrec.serving.batch._CHUNK_USERS", 16)
    log = walks().with_columns(device=pl.col("item").str.tail(1).cast(int) % 2)
    people = pl.DataFrame({"user": [f"person-{n}" for n in range(60, 130)], "age": range(70)})
    settings = QUICK | {"data.context": "device", "data.user_table": people}
    seqrec.run(data=save(log, tmp_path / "log.csv"), name="m", settings=settings, quiet=True)
    items = pl.DataFrame({"item": [f"i{n}" for n in range(60)], "brand": np.arange(60) % 7})
    model = seqrec.load("m", deny=["i3"], items=items, max_per={"brand": 1})
    asked = pl.DataFrame({"user": ["person-7", "nobody", "person-125", "person-7"], "device": "1"})

    def lists():
        return pl.concat(model.recommend_many(each, k=5, diversity=0.2) for each in (None, asked))

    alone = lists()
    with in_partitions(1):
        assert lists().equals(alone)
    assert alone["user"].n_unique() == 131
