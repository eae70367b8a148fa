import math
from collections import Counter
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import seqrec
from helpers import DAY, QUICK, QUICK_FLAGS, START, save, walks
from seqrec.errors import Stopped
from seqrec.stages.backtest.nights import run_backtest
from seqrec.stages.backtest.schedule import CutoffSchedule
from seqrec.stages.run import monitoring
from seqrec.stages.run.context import Request, open_run
from seqrec.stages.run.resources import Resources
from seqrec.store.locations import local_path
from seqrec.tasks.next_item.evaluation.backtest import NextItemTimeline
from seqrec.telemetry.console import messages

AT = ("2024-02-10T00:00:00Z", "2024-02-20T00:00:00Z")
FIRST, SECOND = (datetime.fromisoformat(text).timestamp() for text in AT)
FLAGS = [*QUICK_FLAGS, "--run-id=past", "--name=shop", *(f"--at={text}" for text in AT)]


def events():
    log = walks()
    noisy = pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.col("item").shuffle(0))
    return log.with_columns(item=noisy.otherwise("item"))


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backtest")
    data = str(save(events(), folder / "log.csv"))
    request = Request(None, data, folder / "store", "shop", "past", QUICK)
    with messages(quiet=True):
        result = run_backtest(request, CutoffSchedule(at=AT), Resources())
    return {"data": data, "store": folder / "store", "result": result}


def model_files(store, run_id):
    folder = open_run(Request(store=store, run_id=run_id), False).artifact("train").folder
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def histories_and_targets(start, end):
    for (user,), own in events().sort("time").group_by("user"):
        history = own.filter(pl.col("time") <= start)["item"].to_list()
        later = own.filter(pl.col("time") > start, pl.col("time") <= end)["item"]
        if history and (targets := set(later) - set(history)):
            yield user, history, targets


def ndcg(items, targets):
    gain = sum(1 / math.log2(rank + 2) for rank, item in enumerate(items[:10]) if item in targets)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(10, len(targets))))


def test_the_figures_are_those_of_what_real_nights_serve(done):
    settings = QUICK | {"data.until": AT[0]}
    seqrec.run(data=done["data"], name="shop", run_id="real", settings=settings, quiet=True)
    assert model_files(None, "real") == model_files(done["store"], "past-cutoff1")
    served = seqrec.load("shop@1")
    counts = Counter(events().filter(pl.col("time") <= FIRST)["item"])
    popular = sorted(counts, key=lambda item: (-counts[item], item))
    expected = pl.DataFrame(
        {
            "model": ndcg(served.recommend(user, as_of=FIRST).items, targets),
            "most_popular": ndcg([item for item in popular if item not in history], targets),
        }
        for user, history, targets in histories_and_targets(FIRST, SECOND)
    )
    figures = done["result"]["cutoffs"][0]["figures"]
    assert figures["examples"] == len(expected) > 50
    for name in expected.columns:
        assert figures["metrics"][name]["ndcg@10"] == pytest.approx(expected[name].mean())


def test_later_cutoffs_start_warm_and_meet_older_models_on_their_own_examples(done):
    result = done["result"]
    first, second = (each["figures"] for each in result["cutoffs"])
    assert [each["warm"] for each in result["cutoffs"]] == [False, True]
    assert result["pooled"]["examples"] == first["examples"] + second["examples"]
    (age,) = result["ages"]
    assert age["seconds"] == 10 * DAY and age["examples"] == second["examples"]
    assert age["fresh"] == second["metrics"]["model"]["ndcg@10"] != age["old"]
    assert age["loss"] == pytest.approx(age["fresh"] - age["old"])
    page = local_path(result["report"]).read_text()
    assert page.count("<svg") == 2 and result["advice"] in page
    assert "person-" not in page + str(result)


def test_nothing_after_a_cutoff_reaches_its_model(cli, done):
    # Later events become repeats of new items by new users, which would change every choice.
    later = pl.col("time") > FIRST
    changed = events().with_columns(
        user=pl.when(later).then("new-" + pl.col("user")).otherwise("user"),
        item=pl.when(later).then(pl.lit("novelty")).otherwise("item"),
    )
    data = save(changed.vstack(events().filter(later)), Path("changed.csv"))
    result = cli("backtest", "--data", data, *FLAGS, "--json").json
    assert model_files(None, "past-cutoff1") == model_files(done["store"], "past-cutoff1")
    assert model_files(None, "past-cutoff2") != model_files(done["store"], "past-cutoff2")
    recipe = cli("runs", "show", "past-cutoff2", "--json").json["recipe"]
    assert (recipe["data.protocol"], recipe["data.repeats"]) == ("window", False)
    users = result["cutoffs"][0]["measured"]["shares"]["users"]
    assert users["tested"] <= users["held_out"] / 2 and result["warning"]


def test_it_resumes_and_leaves_a_store_that_can_be_kept(cli, done, monkeypatch):
    starts = []
    score = NextItemTimeline.score

    def stop_once(self, prepared, models, start, *rest):
        starts.append(start)
        if len(starts) == 2:
            raise Stopped("stop")
        return score(self, prepared, models, start, *rest)

    monkeypatch.setattr(NextItemTimeline, "score", stop_once)
    monkeypatch.setattr(monitoring, "Gateway", lambda *_: pytest.fail("A backtest pushed metrics"))
    monkeypatch.setenv("SEQREC_PUSHGATEWAY", "unused")
    stopped = cli("backtest", "--data", done["data"], *FLAGS)
    assert stopped.code and "--run-id past to go on" in stopped.err
    assert cli("store", "gc").code == 0
    cli("backtest", "--run-id=past", "--cutoffs=3").refused("--cutoffs", "cannot change")
    resumed = cli("backtest", "--run-id=past", "--json")
    assert resumed.json | {"report": ""} == done["result"] | {"report": ""}
    assert starts == [FIRST, SECOND, SECOND] and "resolved recipe" not in resumed.err

    runs = cli("runs", "list", "--json").json["runs"]
    assert [(run["model"], run["state"]) for run in runs] == [("shop-backtest", "finished")] * 3
    assert not Path("seqrec-store/models").exists()
    assert len(list(Path("seqrec-store/artifacts/part").iterdir())) == 1
    cli("register", "--run-id=past-cutoff2").refused("belongs to a backtest")
    cli("backtest", "--run-id=past-cutoff2").refused("another --run-id")

    Path("erased.csv").write_text("user\nperson-17\n")
    assert cli("forget", "--users", "erased.csv").code == 0
    for table in Path("seqrec-store").rglob("*.parquet"):
        assert "person-17" not in pl.read_parquet(table).to_dict().get("user", [])
    assert cli("store", "verify").code == 0
    assert "pooled" in cli("backtest", "--run-id=past").out
    assert cli("store", "gc", "--resumable=0s").code == 0
    assert not list(Path("seqrec-store").glob("[ar]*/**/*.*"))


def test_a_replay_has_live_counts_and_a_period_may_be_empty(cli):
    quiet = pl.col("time").is_between(FIRST, SECOND)
    data = save(events().filter(~quiet), Path("log.csv"))
    replay = "--set=data.protocol=next_event"
    result = cli("backtest", "--data", data, *FLAGS, replay, "--json").json
    assert result["cutoffs"][0]["figures"] is None
    assert result["variants"] == ["model_with_live_counts"]
    assert {"live_fading_count", "session_knn"} < set(result["baselines"])
    assert result["verdict"]["headline"].startswith("With frozen counts, the model")
    frozen, live = result["verdict"]["detail"].split("On a live server")
    assert "live_fading_count" not in frozen
    for name in ("model_with_live_counts", "live_fading_count"):
        assert f"{name} has {result['pooled']['metrics'][name]['ndcg@10']:.4f}" in live
    assert result["pooled"]["examples"] == result["cutoffs"][1]["figures"]["examples"] > 100
    assert cli("backtest", "--run-id=past").code == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--set=data.columns.time=none"], "needs times"),
        (["--set=data.split=leave_one_out"], "leave-one-out"),
        (["--set=task=rating"], "has no backtest"),
        (["--every=100d"], "too short"),
        (["--set=data.holdout=40d"], "too short"),
        (["--every=7"], "like 7d"),
        (["--cutoffs=0"], "1 to 100"),
        (["--at=2030-01-01"], "No event follows"),
        (["--at=soon"], "Give a time"),
        ([f"--at={START}", "--cutoffs=2"], "Leave out --cutoffs"),
    ],
)
def test_what_cannot_be_backtested_is_refused_before_training(cli, log, flags, words):
    cli("backtest", "--data", log, *flags).refused(words)
    assert not Path("seqrec-store/artifacts/preprocess").exists()
