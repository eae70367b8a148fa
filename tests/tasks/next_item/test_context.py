"""`data.user_table` and `data.context` in whole runs, and in every kind of request."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from fastapi.testclient import TestClient

import seqrec
from audiences import DEVICES, MONDAY, REGIONS, members, share_of, visits
from helpers import DAY, QUICK, save
from seqrec.serving.http.app import make_app
from seqrec.serving.http.arms import ServedModels
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import Limits
from seqrec.serving.live.service import LiveService, LiveSettings
from seqrec.serving.rule_files import RuleFiles
from seqrec.stages.run.privacy import users_in
from seqrec.store.backends.storage import open_storage
from seqrec.store.locations import local_path

PEOPLE = members()
NEWCOMERS = PEOPLE.tail(40).filter(~pl.col("age").is_between(36, 52))
NEWCOMER = NEWCOMERS["user"][0]
EVENTS = visits(PEOPLE.head(200), events=20)


def run(folder, people=PEOPLE, events=EVENTS, **settings):
    keys = {"data.user_table": str(save(people, folder / "users.csv")), "data.holdout": "7d"}
    keys |= {"data.context": "device, hour", "data.repeats": True}
    data = save(events, folder / "log.csv")
    settings = QUICK | keys | settings
    return seqrec.run(data=data, store=folder / "store", name="m", settings=settings, quiet=True)


@pytest.fixture(scope="module", params=["window", "next_event"])
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder / "store", run(folder, **{"data.protocol": request.param})


@pytest.fixture
def model(trained):
    return seqrec.load("m@latest", trained[0])


def test_a_user_with_a_row_and_no_history_gets_a_fitting_list(trained, model):
    assert trained[1]["split"]["valid"]["users_without_history"] == 0
    own = []
    others = []
    for user, region, age, _ in NEWCOMERS.rows():
        answer = model.recommend(user)
        assert answer.known_user and not answer.popular
        causes = {region, "young" if age < 44 else "old"}
        for cause in (*REGIONS, "young", "old"):
            (own if cause in causes else others).append(share_of(cause, answer.items))
    assert sum(own) / len(NEWCOMERS) > 0.25 and sum(others) / len(NEWCOMERS) < 0.02
    stranger = model.recommend("a stranger")
    assert stranger.popular and not stranger.known_user
    assert model.recommend_many(k=1)["user"].sort().equals(PEOPLE["user"].sort())


def test_a_requests_context_changes_its_list(model):
    for users in (PEOPLE["user"].head(40), ["a stranger"]):
        lists = {
            device: model.recommend_many(users, context={"device": device})["item"]
            for device in ("phone", "desktop")
        }
        assert share_of("phone", lists["phone"]) > share_of("phone", lists["desktop"]) + 0.05
    assert model.recommend("person-1", context={"device": "watch"}) == model.recommend("person-1")
    evening = MONDAY + 70 * DAY + 20 * 3600
    derived = model.recommend(context={}, as_of=evening).items
    assert derived == model.recommend(context={"hour": 20}, as_of=evening).items
    assert derived != model.recommend(context={"hour": 8}, as_of=evening).items


def test_what_is_measured_is_what_is_served(trained):
    store, result = trained
    model = seqrec.load("m@latest", store, weights="scored")
    rows = pl.read_parquet(local_path(result["examples"])).filter(set="test", predictor="model")
    is_window = result["recipe"]["data.protocol"] == "window"
    assert ("with_context" in result["segments"]) == is_window
    if is_window:
        figures = result["segments"]["with_context"]["metrics"]["model"]
        assert figures["ndcg@10"] != result["metrics"]["test"]["ndcg@10"]
    for user, as_of, items in rows.select("user", "as_of", "items").head(30).rows():
        context = {"hour": None}
        if not is_window:
            context = {"device": EVENTS.filter(user=user, time=round(as_of))["device"][0]}
        assert model.recommend(user, as_of=as_of, context=context).items == items


def test_the_command_line_and_files_of_users_agree_with_python(trained, model, cli):
    def call(*flags):
        return cli("recommend", "m@latest", "--store", trained[0], "--json", *flags)

    def expected(**context):
        return model.recommend(NEWCOMER, context=context).items

    def items(answer):
        return [each["item"] for each in answer["items"]]

    flags = ["--context", "device=phone", "--context", "hour=8"]
    assert items(call("--user", NEWCOMER, *flags).json) == expected(device="phone", hour=8)
    rows = pl.DataFrame({"user": [NEWCOMER] * 2, "Device": ["desktop", None]})
    first, second = call("--users", save(rows, Path("rows.csv")), *flags).json["results"]
    assert items(first) == expected(device="desktop", hour=8)
    assert items(second) == expected(device="phone", hour=8)
    assert model.recommend_many(rows.head(1))["item"].to_list() == expected(device="desktop")
    call("--user", NEWCOMER, "--context", "devise=phone").refused("'devise'", "device, hour")
    call("--user", NEWCOMER, "--context", "device=phone,hour=8").refused("a flag of its own")
    bad = save(rows.with_columns(hour=pl.lit("noon")), Path("bad.csv"))
    call("--users", bad).refused("bad.csv", "'noon'", "0 to 23")


def test_a_live_server_takes_the_context_of_requests_and_of_events(trained, model, tmp_path):
    storage = open_storage(shutil.copytree(trained[0], tmp_path / "store"))
    metrics = ServerMetrics("m")
    with LiveService(storage, "m", LiveSettings()) as live:
        models = ServedModels(storage, "m@latest", None, False, RuleFiles(), metrics, live)
        limits = Limits(50_000, k=200, history=20, waiting=8)
        app = make_app(models.own, bool, limits, None, metrics, live, models.router)
        with TestClient(app) as client:

            def ask(user, **context):
                return client.post("/v1/recommend", json={"user": user, "context": context})

            def items(*user, **context):
                return [each["item"] for each in ask(*user, **context).json()["items"]]

            answer = ask(NEWCOMER).json()
            assert answer["known_user"] and not answer["popular"]
            assert items(NEWCOMER, device="phone") != items(NEWCOMER, device="desktop")
            refusal = ask(NEWCOMER, devise="phone")
            assert refusal.status_code == 422 and "Did you mean 'device'" in refusal.text
            event = {"item": "any-1", "time": MONDAY + 60 * DAY}
            events = [
                event | {"user": device, "context": {"device": device, "page": 3, "hour": "noon"}}
                for device in DEVICES
            ]
            assert client.post("/v1/events", json={"events": events}).is_success
            assert ask("phone").json()["items"] != ask("desktop").json()["items"]


def test_a_registered_model_is_compared_with_its_own_rows_and_context(trained, cli):
    store, result = trained
    log = store.parent / "log.csv"
    compared = cli("models", "compare", "m@1", "--data", log, "--store", store, "--json").json
    (figures,) = compared["metrics"].values()
    assert figures["ndcg@10"] == pytest.approx(result["metrics"]["test"]["ndcg@10"])


def test_a_model_without_context_refuses_one(shop):
    with pytest.raises(seqrec.InputError, match=r"without data\.context"):
        seqrec.load("shop", shop["store"]).recommend("7", context={"device": "phone"})


@pytest.mark.parametrize("trained", ["window"], indirect=True)
def test_a_forgotten_row_is_gone_and_stays_gone(trained, cli, tmp_path):
    store = shutil.copytree(trained[0], tmp_path / "store")
    gone = {NEWCOMER, "person-1"}
    listed = save(pl.DataFrame({"user": sorted(gone)}), Path("gone.csv"))
    assert cli("forget", "--users", listed, "--store", store, "--json").json["found"] == 2

    def check():
        assert gone.isdisjoint(users_in(store))
        model = seqrec.load("m@latest", store)
        assert all(model.recommend(user) == model.recommend("a stranger") for user in gone)
        return model

    assert not check().recommend(NEWCOMERS["user"][1]).popular
    # The same log, with a table that still has them and that has a new row.
    people = PEOPLE.vstack(NEWCOMERS.head(1).with_columns(user=pl.lit("joined today")))
    run(tmp_path, people, **{"data.protocol": "window"})
    assert not check().recommend("joined today").popular
    files = [path for path in (store / "models/m/model").rglob("*") if path.is_file()]
    assert files and not any(b"person-" in path.read_bytes() for path in files)
