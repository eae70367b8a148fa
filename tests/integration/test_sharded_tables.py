"""Item tables that are sharded between processes, against the same training in one."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from uuid import uuid4

import polars as pl
import pytest
import torch

import seqrec
from helpers import QUICK, baskets, prepare, save, walks
from nightly import Night
from processes import SEQREC
from seqrec.store.backends.storage import open_storage
from seqrec.store.checkpoints import checkpoint_prefix, read_index
from seqrec.store.layout import is_own_key
from sharding import train

SHARDED = "--set=model.shard_items=true"


@pytest.fixture(scope="module")
def on_workers():
    """Trains on some of three processes, for which TorchRec is imported only once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["seqrec.engine.distributed.torchrec_table"])
        with ProcessPoolExecutor(3, context) as pool:

            def call(size, folder, settings, last=None):
                meeting = uuid4().hex
                futures = [
                    pool.submit(train, folder, settings, rank, size, meeting, last)
                    for rank in range(size)
                ]
                return [future.result(600) for future in futures]

            yield call


def noisy_walks():
    log = walks(users=100, items=101)
    noisy = pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.col("item").shuffle(0))
    return log.with_columns(item=noisy.otherwise("item"))


def assert_same(sharded, replicated):
    torch.testing.assert_close(sharded["weights"], replicated["weights"], rtol=0, atol=2e-5)
    assert len(sharded["validations"]) == 2
    torch.testing.assert_close(sharded["validations"], replicated["validations"], rtol=0, atol=1e-6)
    latest = replicated["updates"][-len(sharded["updates"]) :]
    torch.testing.assert_close(sharded["updates"], latest, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "log, settings",
    [
        (noisy_walks, {"model.input_table": True, "model.members": 2}),
        (lambda: baskets(users=60), {"data.baskets": True}),
        pytest.param(noisy_walks, {"train.microbatch_tokens": 4000}, marks=pytest.mark.lengthy),
        pytest.param(noisy_walks, {"train.distill.teachers": 1}, marks=pytest.mark.lengthy),
        pytest.param(noisy_walks, {"loss.kind": "bce"}, marks=pytest.mark.lengthy),
        pytest.param(noisy_walks, {"model.head": "mixture"}, marks=pytest.mark.lengthy),
        pytest.param(
            lambda: walks(users=60, items=4, length=8),
            {"data.repeats": True},
            marks=pytest.mark.lengthy,
        ),
    ],
    ids=["events", "baskets", "idle workers", "teachers", "bce", "mixture", "an empty shard"],
)
def test_it_is_the_replicated_model(on_workers, tmp_path, log, settings):
    prepared, _ = prepare(log(), tmp_path, settings)
    made = on_workers(3, tmp_path, settings)
    assert_same(made[0], train(tmp_path, settings))
    assert made[0]["clipped"]
    items = len(prepared.catalogue)
    for rows in zip(*(each["held"] for each in made), strict=True):
        assert sum(rows) == items and max(rows) < items / 3 + 1


def test_other_workers_go_on_from_the_last_checkpoint_that_is_whole(on_workers, tmp_path):
    settings = {"train.checkpoint_every_updates": 1, "train.keep_checkpoints": 3}
    prepare(noisy_walks(), tmp_path)
    on_workers(3, tmp_path, settings, last=7)
    storage = open_storage(tmp_path / "store")
    newest = read_index(storage, "run").checkpoints[-1]
    assert newest.update == 6
    assert all(map(is_own_key, storage.files(checkpoint_prefix("run"))))
    # Rows that the leader does not read.
    rows = [name for name in newest.checksums if name.startswith("fit-learner-weights-items.")]
    last = max(rows, key=lambda name: int(name.split("-")[-2]))
    storage.write(f"{checkpoint_prefix('run')}/{newest.name}/{last}", b"torn")
    resumed, _ = on_workers(2, tmp_path, settings)
    assert resumed["resumed_from"] == 5
    assert_same(resumed, train(tmp_path, settings))
    # Both phases have ended, so one worker only loads their results.
    (again,) = on_workers(1, tmp_path, settings)
    assert not again["updates"]
    torch.testing.assert_close(again["weights"], resumed["weights"], rtol=0, atol=0)


def test_one_worker_in_this_process_registers_the_same_model(tmp_path, data, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    settings = {"train.epochs": 1, "train.refit_epochs": 1, "train.distill.imbalance_parts": 2}
    made = []
    for key in ("model.shard_items", "model.sparse_items"):
        night = Night(tmp_path / key, data)
        stages = "ingest", "preprocess", "train", "evaluate", "register"
        made.append(night.outcome(night.here(*stages, **settings, **{key: True})))
    made[0].assert_equal_up_to_rounding(made[1])
    assert not torch.distributed.is_initialized()


@pytest.mark.lengthy
def test_a_run_killed_on_four_workers_ends_on_three(start, night, tmp_path, data):
    command = [*SEQREC, "run", *night.flags, SHARDED]
    process = start(*command, "--workers=4")
    night.reach(process, 30)
    process.kill_all()
    result = start(*command, "--workers=3").result()
    assert result["train"]["resumed_from"] >= 30
    calm = Night(tmp_path / "calm", data)
    stages = "ingest", "preprocess", "train", "evaluate"
    replicated = calm.outcome(calm.here(*stages, **{"model.sparse_items": True}))
    night.outcome(result).assert_equal_up_to_rounding(replicated)
    assert result["train"]["parameters"] == replicated.result["train"]["parameters"]


@pytest.mark.lengthy
def test_a_warm_start_with_features_is_the_replicated_one_and_serves_without_torchrec(
    start, tmp_path
):
    log = noisy_walks()
    items = pl.DataFrame({"item": [f"i{n}" for n in range(110)], "genre": list("abcde" * 22)})
    settings = QUICK | {
        "data.item_table": str(save(items, tmp_path / "items.csv")),
        "model.sparse_items": True,
        "train.precision": "float32",
    }
    earlier = log.filter(pl.col("time") < pl.col("time").quantile(0.8), pl.col("item") != "i7")
    nights = [Night(tmp_path / name, save(log, tmp_path / "log.csv")) for name in ("a", "b")]
    made = []
    for night, flags in zip(nights, ([SHARDED, "--workers=2"], []), strict=True):
        first = save(earlier, tmp_path / "earlier.csv")
        seqrec.run("hstu", first, store=night.store, name="m", settings=settings, quiet=True)
        flags += [*night.where, "--name=m", "--data", night.data, "--set=train.start_from=m@latest"]
        flags += [f"--set={key}={value}" for key, value in settings.items()]
        made.append(night.outcome(start(*SEQREC, "run", *flags).result()))
        assert made[-1].result["train"]["start"]["warm"]
    made[0].assert_equal_up_to_rounding(made[1])
    serve = (
        "import json, sys; sys.modules['torchrec'] = sys.modules['fbgemm_gpu'] = None; "
        "import seqrec; lists = seqrec.load('m@latest').recommend_many(k=3); "
        "print(json.dumps(len(lists)))"
    )
    assert start(sys.executable, "-c", serve, SEQREC_STORE=nights[0].store).result() >= 100
