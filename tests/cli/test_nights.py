"""One run after another: warm starts, the gate, aliases and pins."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import seqrec
from helpers import DAY, QUICK, START, baskets, save, walks
from seqrec.stages import train
from seqrec.stages.run.context import Request, open_run
from seqrec.stages.run.parent import registered
from seqrec.store.backends.storage import open_storage
from seqrec.store.locations import local_path
from seqrec.store.registry import Registry
from seqrec.tables.parsing.times import format_time
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.state.counts import ItemCounts

SETTINGS = QUICK | {
    "data.holdout": "7d",
    "train.epochs": 3,
    "train.warm_epochs": 1,
    "train.batch_size": 64,
}
LOG = baskets(users=200, days=90)
TIME = pl.col("time")


def until(day):
    return LOG.filter(START + day * DAY > TIME)


def flags(events, settings=None):
    pairs = (SETTINGS | (settings or {})).items()
    data = save(events, Path("log.csv"))
    return ["--data", data, "--name", "shop", "--json", *(f"--set={k}={v}" for k, v in pairs)]


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    data = save(until(80), folder / "log.csv")
    result = seqrec.run(
        data=data, store=folder / "store", name="shop", settings=SETTINGS, quiet=True
    )
    assert result["promoted"] and result["train"]["start"]["reason"] == "there is no champion"
    return folder / "store"


@pytest.fixture
def night(cli, first_night):
    """A run in a store whose champion has seen 80 days."""
    shutil.copytree(first_night, "seqrec-store")
    return lambda events, settings=None, *more: cli("run", *flags(events, settings), *more)


def failed(result):
    return {check["name"] for check in result["gate"]["checks"] if not check["passed"]}


def index():
    return Registry(open_storage(None)).index("shop")


def weights(version, name="scored"):
    (path,) = Path("seqrec-store", index().versions[version].model).glob("*/model.json")
    return FittedModel.open(path.parent, name)


def test_a_warm_start_copies_rows_by_id_and_takes_in_new_items_and_users(night):
    joined = until(81).head(300).with_columns(user="new-" + pl.col("user"), item=pl.lit("a-new"))
    events = until(81).vstack(joined)
    result = night(events, {"train.warm_rate_scale": 1e-9}).json
    assert result["train"]["start"] == {
        "warm": True,
        "from_version": 1,
        "warm_runs": 1,
        "reason": None,
    }
    assert len(result["train"]["epoch_seconds"]) == 1 < result["recipe"]["train.epochs"]
    parent, child = weights(1), weights(2)
    assert child.catalogue.ids.to_list() == ["a-new", *parent.catalogue.ids]
    for name in ("items", "repeat_bias"):
        torch.testing.assert_close(*(getattr(w.network, name)[-120:] for w in (parent, child)))
    assert result["promoted"] and seqrec.load("shop").recommend("new-person-0").known_user


def test_a_line_starts_cold_every_so_often_and_an_unchanged_night_adds_nothing(night):
    results = [
        night(until(day), {"train.cold_every": 3, "gate.margin": 1}).json
        for day in (81, 82, 83, 84, 84)
    ]
    assert [each["train"]["start"]["warm_runs"] for each in results] == [1, 2, 0, 1, 1]
    assert "train.cold_every" in results[2]["train"]["start"]["reason"]
    assert [each["version"] for each in results] == [2, 3, 4, 5, 5]
    assert [len(each["train"]["epoch_seconds"]) for each in results] == [1, 1, 3, 1, 0]


@pytest.mark.parametrize(
    "settings, reason",
    [
        ({"model.blocks": 1}, "model.blocks was 2 and is 1"),
        ({"data.baskets": False}, "data.baskets is now off"),
        ({"train.warm_start": False}, "train.warm_start is off"),
        ({"data.holdout": "20d"}, "may have trained on events that this run holds out"),
    ],
)
def test_a_run_that_starts_cold_says_why(night, cli, settings, reason):
    settings = settings | {"train.epochs": 1, "train.refit_epochs": 0}
    for stage in ("ingest", "preprocess", "train"):
        outcome = cli(stage, *flags(until(81), settings), "--run-id", "cold")
    assert reason in outcome.json["train"]["start"]["reason"] and reason in outcome.err
    assert not outcome.json["train"]["start"]["warm"]


def test_the_paired_test_leaves_out_what_the_champion_trained_on(night):
    result = night(until(81), {"data.holdout": "25d", "train.epochs": 1}).json
    trained_until = until(80)["time"].max() - 14 * DAY
    start = until(81)["time"].max() - 25 * DAY
    window = until(81).filter(start < TIME, TIME.min().over("user") <= start)
    unseen = window.filter(TIME.min().over("user", "item") > trained_until)
    assert result["champion"]["examples"] == unseen["user"].n_unique() < window["user"].n_unique()


def test_leave_one_out_starts_warm_only_if_no_target_was_trained_on(cli):
    def start(events):
        settings = {"data.split": "leave_one_out", "train.epochs": 5, "train.batch_size": 8}
        return cli("run", *flags(events, settings), "--run-id", len(events)).json

    place = pl.int_range(pl.len()).over("user")
    assert start(walks().filter(place < 12))["promoted"]
    shorter, longer = start(walks().filter(place < 10)), start(walks())
    assert not shorter["train"]["start"]["warm"] and shorter["champion"]["examples"] == 0
    assert "champion" in failed(shorter) and "Run again with newer data" in shorter["reason"]
    assert longer["train"]["start"]["warm"] and longer["champion"]["examples"] == 120


def test_retired_items_are_never_recommended(night):
    Path("gone.csv").write_text("sku\ni1\ni2\n")
    events = until(81).filter((pl.col("item") != "i3") | (TIME < START + 40 * DAY))
    assert night(events, {"data.retired": "gone.csv", "data.retire_after": "30d"}).json["promoted"]
    offered = set(seqrec.load("shop").recommend("person-0", k=999).items)
    assert set(LOG["item"]) - offered == {"i1", "i2", "i3"}
    Path("gone.csv").write_text("sku\ni1\n")
    night(events, {"data.retired": "gone.csv", "data.retire_after": "30d"})
    assert "i2" in seqrec.load("shop@3").recommend("person-0", k=999).items


@pytest.mark.parametrize("item", ["launch", "i7"])
def test_what_half_the_customers_bought_yesterday_is_recommended_to_the_others_today(night, item):
    users = LOG["user"].unique().sort()
    rush = pl.DataFrame({"user": users[::2], "item": item, "time": range(100)})
    assert night(until(81).vstack(rush.with_columns(TIME + START + 80 * DAY))).json["promoted"]
    model = seqrec.load("shop")
    for as_of in (None, START + 82 * DAY):
        lists = model.recommend_many(users[1::2], as_of=as_of)
        assert (lists["item"] == item).sum() == 100


def test_a_rush_is_recommended_without_baskets_too(cli):
    rush = pl.DataFrame(
        {"user": [f"person-{n}" for n in range(60)], "item": "new", "time": START + 10**7}
    )
    assert cli(
        "run", *flags(walks().vstack(rush.cast({"time": pl.Int64})), {"train.epochs": 3})
    ).json
    lists = seqrec.load("shop@1").recommend_many(f"person-{n}" for n in range(60, 120))
    assert (lists["item"] == "new").sum() == 60


LAST_DAY = TIME > START + 80 * DAY
SPOILT = {
    "items shuffled": (until(81).with_columns(pl.col("item").shuffle(0)), "baselines"),
    "half the history missing": (until(81).filter(TIME > START + 40 * DAY), "volume"),
    "every row twice": (pl.concat([until(81)] * 2), "volume"),
    "a third of the users missing": (until(90).filter(pl.col("user") >= "person-15"), "users"),
    "a stale export": (until(78), "new_events"),
    "the same export, sorted otherwise": (until(80).sort("time"), "new_events"),
    "items in a new format": (until(81).with_columns(item="x" + pl.col("item")), "unknown_items"),
    "last night's items in a new format": (
        until(81).with_columns(item=pl.when(LAST_DAY).then("x" + pl.col("item")).otherwise("item")),
        "days",
    ),
    "users in a new format": (until(81).with_columns(user="x" + pl.col("user")), "users"),
}


@pytest.mark.parametrize("name", SPOILT)
def test_a_spoilt_night_is_held(night, name):
    events, check = SPOILT[name]
    result = night(events, {"train.epochs": 1}).json
    assert check in failed(result) and not result["gate"]["data_passed"]
    assert (result["version"], result["promoted"], result["held"]) == (2, False, True)
    page = local_path(result["report"]).read_text().replace("&#39;", "'")
    assert all(why in result["reason"] and why in page for why in result["gate"]["reasons"])
    assert seqrec.load("shop").version == 1


def test_bad_nights_neither_block_nor_poison_the_next(night):
    for name in ("items shuffled", "every row twice"):
        outcome = night(SPOILT[name][0], None, "--fail-if-held")
        assert outcome.code == 1 and "The gate holds it" in outcome.err
    assert len(index().held_runs) == 2
    result = night(until(82), None, "--fail-if-held").json
    assert result["promoted"] and result["train"]["start"]["from_version"] == 1
    assert index().held_runs == []


def test_an_event_dated_far_ahead_moves_nothing(night):
    stray = until(81).vstack(LOG.head(1).with_columns(TIME + 200 * DAY))
    settings = {"data.since": "85d"}
    result = night(stray, settings).json
    newest = until(81)["time"].max()
    assert result["promoted"] and result["rows"]["dropped"] == {"dated far after the rest": 1}
    assert result["split"]["test"]["after"] == format_time(newest - 7 * DAY)

    counts = weights(2, "served").counts
    expected = ItemCounts.of(UserHistories.from_events(until(81).lazy()).histories)
    assert counts.logs.keys() == expected.logs.keys()
    for half_life, logs in expected.logs.items():
        np.testing.assert_allclose(counts.logs[half_life], logs, rtol=1e-5)

    model = seqrec.load("shop")
    by_default, at_newest, at_stray = (
        model.recommend("person-0", as_of=time).scores
        for time in (None, newest, stray["time"].max())
    )
    assert by_default == at_newest != at_stray


def test_a_holiday_passes_and_a_stale_export_is_held(night, cli):
    folder = Path("exports")
    folder.mkdir()
    save(until(80), folder / "log.csv")
    command = ["run", *flags(until(80)), "--data", folder, "--fail-if-held"]
    results = []
    for name in ("next day", "next day but one"):
        save(LOG.clear(), folder / f"{name}.csv")
        results.append(cli(*command).json)
        assert not results[-1]["held"] and index().held_runs == [] and all(index().checks.values())
    assert [each["promoted"] for each in results] == [True, False]
    assert "taken for a holiday" in results[1]["reason"]
    stale = cli(*command)
    assert stale.code == 1 and not index().checks["new_events"] and index().idle.overdue


def test_a_day_that_is_dated_early_leaves_the_old_days_as_they_were(night):
    day = until(81).filter(LAST_DAY)
    early = day.with_columns(TIME - 60 * DAY)
    assert "days" in failed(night(until(80).vstack(early)).json)
    sound = until(83).join(day, on=day.columns, how="anti")
    assert night(sound.vstack(early)).json["promoted"]
    stored = UserHistories.open(registered(open_storage(None), index().versions[3]).users())
    kept = stored.events().cast({"time": pl.Int64}).select(sound.columns)
    assert kept.sort(pl.all()).equals(sound.sort(pl.all()))


def with_bot(events):
    """On the day after the champion's last."""
    times = pl.Series(range(200)) + (START + 80 * DAY)
    return events.vstack(pl.select(user=pl.lit("bot"), item=pl.lit("junk"), time=times))


def test_a_bad_day_holds_its_night_and_is_left_out_until_it_is_accepted(night, cli):
    bad = night(with_bot(until(81))).json
    (day,) = [each for each in bad["days"]["days"] if each["status"] == "set_aside"]
    left_out = day["events"] - day["spared"]
    assert "days" in failed(bad) and "top_user" in day["faults"]
    assert "seqrec models accept shop" in bad["reason"]

    outcome = night(with_bot(until(83)), {"data.validation_sets": "holdout, again=log.csv"})
    result = outcome.json
    assert result["promoted"] and f"{day['day']} is in quarantine" in outcome.err
    assert result["split"]["refit"]["events"] == len(with_bot(until(83))) - left_out
    assert "one user has" in local_path(result["report"]).read_text().lower()
    model = seqrec.load("shop")
    assert not model.recommend("bot").known_user
    assert "junk" not in model.recommend("person-0", k=999).items

    # Less its test events that log ends where validation does, and not on the bad day.
    assert result["split"]["again"]["after"][:10] == result["split"]["valid"]["after"][:10]
    compared = cli("models", "compare", "shop", "--data", "log.csv", "--json").json
    assert compared["metrics"]["shop@3"] == pytest.approx(result["metrics"]["test"])
    cutoffs = [f"--at={format_time(START + each * DAY)}" for each in (79, 82)]
    backtest = cli("backtest", *flags(with_bot(until(83))), *cutoffs, "--run-id=past").json
    period = backtest["cutoffs"][0]["measured"]["shares"]["events"]["held_out"]
    assert period == len(with_bot(until(82))) - len(until(79)) - left_out
    trained = open_run(Request(run_id="past-cutoff2"), False).artifact("preprocess").summary
    assert trained["refit"]["events"] == len(with_bot(until(82))) - left_out

    cli("models", "accept", "shop", "2001-01-01").refused("not in the quarantine", day["day"])
    assert list(cli("models", "accept", "shop", "--json").json["accepted"]) == [day["day"]]
    assert "days" not in failed(night(with_bot(until(83))).json)
    assert seqrec.load("shop@latest").recommend("bot").known_user


def test_forget_reaches_a_user_who_is_only_in_a_quarantined_day(night, cli):
    night(with_bot(until(81)))
    Path("erased.csv").write_text("user\nbot\n")
    assert cli("forget", "--users", "erased.csv", "--json").json["found"] == 1
    for path in Path("seqrec-store").rglob("*.parquet"):
        assert "bot" not in pl.read_parquet(path).get_column("user", default=[])
    # Without those rows the day is mended.
    assert night(with_bot(until(81))).json["promoted"]
    assert not any(day.left_out for day in index().days)


def test_a_few_examples_promote_nothing(cli):
    events = walks().filter(pl.col("user").is_in([f"person-{n}" for n in range(4)]))
    result = cli("run", *flags(events, {"data.split": "leave_one_out", "train.epochs": 1})).json
    assert "evidence" in failed(result) and "gate.min_examples" in result["reason"]
    cli("recommend", "shop", "--user", "person-1").refused("seqrec models promote shop@latest")
    assert seqrec.load("shop@latest").recommend("person-1").items


def test_a_worse_model_is_held_unless_the_margin_allows_it(night):
    poor = {"data.baskets": False, "data.repeats": True, "model.blend": False}
    result = night(until(81), poor).json
    assert "champion" in failed(result) and result["champion"]["interval"][1] < 0
    assert result["gate"]["data_passed"]
    assert "champion" not in failed(night(until(81), poor | {"gate.margin": 1}).json)


def test_a_collapse_in_coverage_is_held(night):
    Path("gone.csv").write_text("item\n" + "\n".join(f"i{n}" for n in range(15, 120)))
    assert "coverage" in failed(night(until(81), {"data.retired": "gone.csv"}).json)


@pytest.mark.parametrize("value", ["random", "nan"])
def test_a_sabotaged_refit_is_held(night, monkeypatch, value):
    write = train._TrainStage._write

    def sabotage(self, fit, refit, *others):
        for parameter in refit.model.parameters():
            parameter.data.normal_(std=3) if value == "random" else parameter.data.fill_(torch.nan)
        return write(self, fit, refit, *others)

    monkeypatch.setattr(train._TrainStage, "_write", sabotage)
    assert failed(night(until(81)).json) == {"served_weights"}


def test_the_clock_counts_only_when_a_limit_is_set(night, monkeypatch):
    limit = {"gate.max_event_age": "36h"}
    monkeypatch.setattr(
        "seqrec.stages.evaluation.gate.time", type("Clock", (), {"time": lambda: now})
    )
    now = START + 82 * DAY
    assert night(until(81), limit, "--no-promote").json["gate"]["passed"]
    now += DAY
    assert failed(night(until(81), limit).json) == {"event_age"}


def test_a_first_version_has_to_beat_popularity_too(cli):
    result = cli("run", *flags(SPOILT["items shuffled"][0], {"train.epochs": 1})).json
    assert (result["version"], result["promoted"], failed(result)) == (1, False, {"baselines"})
    cli("recommend", "shop", "--user", "person-1").refused("no champion yet", "shop@latest")
    assert cli("run", *flags(until(81), {"train.epochs": 1})).json["promoted"]


def test_a_damaged_champion_is_replaced(night):
    (path,) = Path("seqrec-store/models").rglob("scored.safetensors")
    path.write_bytes(b"")
    outcome = night(until(81), {"train.epochs": 2})
    assert outcome.json["promoted"] and "damaged" in outcome.err


def test_no_promote_holds_for_the_whole_run(night, cli):
    cli("ingest", *flags(until(81)), "--run-id", "trial", "--no-promote")
    result = cli("run", "--run-id", "trial", "--json", "--fail-if-held").json
    assert (result["gate"]["passed"], result["promoted"], result["held"]) == (True, False, False)
    assert index().aliases == {"champion": 1}


def test_a_run_does_not_promote_over_a_champion_that_it_was_not_compared_with(night, cli):
    run_id = cli("ingest", *flags(until(81))).json["run_id"]
    assert night(until(82)).json["promoted"]
    result = cli("run", "--run-id", run_id, "--json", *flags(until(81))).json
    assert result["gate"]["passed"] and "champion has changed" in result["reason"]
    assert index().aliases == {"champion": 2}


def test_aliases_and_pins(night, cli):
    night(until(81))
    cli("models", "promote", "shop@2", "--alias", "staging", "--reason", "for the app")
    assert cli("models", "rollback", "shop", "--reason", "complaints", "--json").json["pinned"]
    held = night(until(82)).json
    assert held["gate"]["passed"] and held["held"] and "complaints" in held["reason"]
    assert (seqrec.load("shop").version, seqrec.load("shop@staging").version) == (1, 2)
    assert "champion (pinned)" in cli("models", "list").out
    assert cli("models", "unpin", "shop", "--json").json["changed"]
    assert night(until(83)).json["promoted"]
    cli("models", "pin", "shop")
    assert "pin is lifted" in cli("models", "promote", "shop@3").out
    shown = cli("models", "show", "shop", "--json").json
    assert [(move["alias"], move["after"], move["reason"]) for move in shown["moves"]] == [
        ("champion", 1, "passed the gate"),
        ("champion", 2, "passed the gate"),
        ("staging", 2, "for the app"),
        ("champion", 1, "complaints"),
        ("champion", 4, "passed the gate"),
        ("champion", 3, "promoted by hand"),
    ]
    assert [pin["pinned"] for pin in shown["pins"]] == [True, False, True, False]
    assert all(entry["time"] for entry in shown["moves"] + shown["pins"])
    for alias in ("latest", "7", "a/b"):
        cli("models", "promote", "shop@1", "--alias", alias).refused(f"'{alias}' cannot be")


def test_compare_scores_versions_as_evaluate_does_and_stores_nothing(night, cli):
    result = night(until(88)).json
    files = sorted(Path("seqrec-store").rglob("*"))
    compared = cli("models", "compare", "shop@2", "shop@1", "--data", "log.csv", "--json").json
    assert compared["metrics"]["shop@2"] == pytest.approx(result["metrics"]["test"])
    assert compared["gain"] == pytest.approx(result["champion"]["gain"])
    assert sorted(Path("seqrec-store").rglob("*")) == files
    # With only the newest days, histories come from the store.
    save(until(88).filter(LAST_DAY), Path("week.csv"))
    alone = cli("models", "compare", "shop@1", "--data", "week.csv", "--json").json
    assert alone["metrics"]["shop@1"] == pytest.approx(compared["metrics"]["shop@1"])
    assert "gains" in cli("models", "compare", "shop", "shop@1", "--data", "week.csv").out
    save(until(50), Path("old.csv"))
    cli("models", "compare", "shop", "--data", "old.csv").refused("after their training")
    cli("models", "compare", "shop", "shop@2", "--data", "log.csv").refused("Both are shop@2")


def test_the_first_validation_set_decides_and_none_holds_a_test_event(cli):
    app = until(80).filter(pl.col("user") < "person-15")
    save(app, Path("app.csv"))
    own, first = (
        cli("run", *flags(until(80), {"data.validation_sets": sets, "train.epochs": 1})).json
        for sets in ("holdout, app=app.csv", "app=app.csv")
    )
    assert (list(own["validation_sets"]), list(first["validation_sets"])) == (["app"], ["holdout"])
    assert first["split"]["valid"] == own["split"]["app"] != own["split"]["valid"]
    rows = pl.read_parquet(local_path(own["examples"])).filter(predictor="most_popular")
    theirs = rows.filter(pl.col("user") < "person-15")
    assert theirs.filter(set="app")["mrr"].to_list() == theirs.filter(set="valid")["mrr"].to_list()
    save(until(30), Path("app.csv"))
    refused = cli("run", *flags(until(80), {"data.validation_sets": "app=app.csv"}))
    refused.refused("'app'", "neither trained on nor tested")
    cli("run", "--set", "data.validation_sets=app.csv").refused("NAME=URI")
    cli("run", "--set", "data.where=a>1", "--set", "data.where=b>1").refused("given twice")
