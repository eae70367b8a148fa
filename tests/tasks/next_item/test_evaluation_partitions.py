"""Evaluation gives the same bits however it is cut, and a partition gets only its own data."""

import pickle
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import seqrec
from clicks import news
from helpers import QUICK, RANKED, baskets, save
from pickling import PicklingCluster, in_partitions
from seqrec.contracts import CLUSTER, Goal
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.partitions.executor import Executor, executing
from seqrec.stages.evaluation.paired_bootstrap import PairedBootstrap
from seqrec.stages.evaluation.scoring import _own_share, score_sets
from seqrec.store.locations import local_path
from seqrec.tables.partitioned import PartitionedFrame
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.evaluation import partitions
from seqrec.tasks.next_item.evaluation.evaluation import NextItemEvaluation
from seqrec.tasks.next_item.evaluation.joined_log import after_stored, histories_of
from seqrec.tasks.next_item.ranking import metrics
from seqrec.tasks.next_item.state import replay

CPU = torch.device("cpu")
SETS = ["valid", "test"]


@pytest.fixture(scope="module", params=["next_event", "window"])
def trained(request, tmp_path_factory):
    """A run's preprocessed log, and the folder of its model."""
    folder = tmp_path_factory.mktemp("run")
    log = save(news(reads=1200) if request.param == "next_event" else baskets(), folder / "log.csv")
    settings = QUICK | RANKED | {"data.protocol": request.param, "model.ranker": "linear"}
    seqrec.run(data=log, store=folder / "store", settings=settings, quiet=True)
    prepared = PreparedLog(next(folder.glob("store/**/facts.json")).parent)
    return prepared, next(folder.glob("store/models/*/model/*/*/model.json")).parent


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(partitions, "_SMALL_CHUNK_EXAMPLES", 8)
    monkeypatch.setattr(partitions, "_CHUNK_EVENTS", 300)
    monkeypatch.setattr(replay, "_BLOCK_EVENTS", 50)


def opened(prepared, folder):
    evaluation = NextItemEvaluation(prepared)
    predictors = {"model": evaluation.model(folder, CPU), **evaluation.variants(folder, CPU)}
    return evaluation, predictors | evaluation.baselines()


def scored(trained):
    return score_sets(*opened(*trained), SETS, WorkerGroup())


def test_any_number_of_partitions_gives_the_same_bits(trained):
    expected = scored(trained)
    for count in (2, 7):
        with in_partitions(count):
            found = scored(trained)
        for split in SETS:
            assert list(found[split]) == list(expected[split])
            for name, rows in expected[split].items():
                assert_frame_equal(found[split][name], rows, check_exact=True)


def test_workers_are_dealt_each_example_once_and_give_the_same_bits(trained):
    evaluation, predictors = opened(*trained)
    shares = [_own_share(evaluation, "test", WorkerGroup(rank, 3)) for rank in range(3)]
    assert np.concatenate(shares).tolist() == list(range(evaluation.count("test")))
    parts = [evaluation.rows_of_each(predictors, {"test": ids})["test"] for ids in shares]
    for name, rows in scored(trained)["test"].items():
        assert_frame_equal(pl.concat(part[name] for part in parts), rows, check_exact=True)


def test_the_rows_are_those_of_the_models_own_list_maker_on_the_whole_set(trained):
    prepared, folder = trained
    model = FittedModel.open(folder, "scored")
    makers = {"model": model.list_maker(), "network_alone": model.list_maker("network_alone")}
    if prepared.info.protocol == "next_event":
        makers["model_with_live_counts"] = model.list_maker(live=prepared.replay())
    with in_partitions(3):
        found = scored(trained)["test"]
    for name, maker in makers.items():
        expected = prepared.examples("test").rows(maker)
        assert_frame_equal(found[name].select(expected.columns), expected)


def test_what_is_sent_names_no_user_and_holds_each_history_once(trained):
    sent = []

    class Watching(PicklingCluster):
        def map(self, function, partitions):
            sent.append((function, list(partitions)))
            return super().map(*sent[-1])

    with executing(Executor(Watching(), fewest_partitions=5)):
        scored(trained)
    prepared = trained[0]
    sets = [prepared.examples(split) for split in SETS]
    user = max(sets[0].users, key=len).encode()
    assert len(sent) == 2
    for function, own in sent:
        assert len(own) > len(SETS)
        assert user not in pickle.dumps((function, own))
        chunks = [queries for partition in own for queries, _ in partition.chunks]
        assert sum(len(each.histories.items) for each in chunks) == sum(
            (each.ends - each.starts).sum() for each in sets
        )


@pytest.mark.parametrize("has_clusters", [False, True])
def test_resamples_taken_at_once_are_those_taken_one_by_one(monkeypatch, has_clusters):
    monkeypatch.setattr(metrics, "_BLOCK_ROWS", 16)
    rng = np.random.default_rng(0)
    ones = np.ones(50, np.int64)
    top = rng.integers(-1, 300, (50, 10))
    # So few have a new target that some resamples have none.
    has_new = (np.arange(50) < 2).astype(np.int64)
    rows = metrics.metric_rows(rng.integers(1, 60, 50).astype(float), ones, top, 300)
    rows = rows.with_columns(**metrics.new_item_columns(np.array([1.0, 4.0]), has_new))
    if has_clusters:
        rows = rows.with_columns(pl.Series(CLUSTER, rng.integers(20, size=50)))
    plain, quick = (
        PairedBootstrap({"a": rows}, metrics.summarize, Goal("mrr"), 100, at_once).intervals("a")
        for at_once in (None, metrics.summarize_resamples)
    )
    assert list(quick) == list(plain)
    assert np.array(list(quick.values())) == pytest.approx(np.array(list(plain.values())))


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("stored_share", [0, 0.5])
def test_stored_histories_and_newer_events_make_the_log_that_one_frame_would(count, stored_share):
    events = baskets(users=20).cast({"time": float})
    middle = events["time"].quantile(stored_share)
    newer = events.filter(pl.col("time") >= middle).with_columns(session=pl.lit(7, pl.Int32))
    stored = UserHistories.from_events(events.lazy())
    older = stored.events().filter(pl.col("time") < middle)
    expected = UserHistories.from_events(pl.concat([older, newer], how="diagonal").lazy())
    with in_partitions(count):
        found = histories_of(after_stored(stored, middle, PartitionedFrame([newer.lazy()])), ())
    assert_frame_equal(found.events(), expected.events())


def test_a_night_with_a_champion_is_judged_alike_on_a_cluster(tmp_path):
    events = baskets()
    earlier = events.filter(pl.col("time") < pl.col("time").quantile(0.9))
    results = []
    for name, block in {"alone": nullcontext(), "cluster": in_partitions(3)}.items():
        with block:
            for night in (earlier, events):
                log = save(night, tmp_path / "log.csv")
                result = seqrec.run(data=log, store=tmp_path / name, settings=QUICK, quiet=True)
        results.append(result)
    alone, cluster = results
    assert alone["champion"]["metrics"]
    for key in ("metrics", "intervals", "baselines", "champion", "gate", "segments"):
        assert alone[key] == cluster[key]
    assert_frame_equal(
        *(pl.read_parquet(local_path(each["examples"])) for each in results), check_exact=True
    )
