"""A live server's HTTP side: /v1/events, the arms, and the report on what they were shown."""

import re
import shlex
import signal
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from helpers import ROOT
from seqrec.serving.experiments.split import TrafficSplit
from seqrec.serving.http.app import make_app
from seqrec.serving.http.arms import Arm, ArmRouter, ServedModels
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import Limits
from seqrec.serving.live.reading import read_events, read_lists
from seqrec.serving.live.service import LiveService, LiveSettings
from seqrec.serving.rule_files import RuleFiles
from seqrec.store.backends.storage import open_storage
from services import wait_for
from valkey_server import DURABLE, ValkeyServer

GOOD = {"user": "17850", "item": "85123A", "time": 1700000000, "event_id": "e1"}


@pytest.fixture
def live_client(own_store, cli):
    """Makes a live server in this process. The champion is version 2, and staging version 1."""
    cli("models", "promote", "m@1", "--alias", "staging")
    with ExitStack() as stack:

        def make(split=None, token=None):
            storage, metrics = open_storage(None), ServerMetrics("m")
            live = stack.enter_context(LiveService(storage, "m", LiveSettings()))
            metrics.watch_live(live.status)
            split = split and TrafficSplit.parse(split)
            models = ServedModels(storage, "m", split, False, RuleFiles(), metrics, live)
            limits = Limits(50_000, k=200, history=20, waiting=8, events=100)
            app = make_app(models.own, bool, limits, token, metrics, live, models.router)
            client = stack.enter_context(TestClient(app))
            client.models = models
            return client

        yield make


def ask(client, **body):
    reply = client.post("/v1/recommend", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def items_of(answer):
    return [each["item"] for each in answer["items"]]


def send(client, *events):
    return client.post("/v1/events", json={"events": events})


def reading(client, name, label=""):
    page = client.get("/metrics").text
    return float(*re.findall(f"^seqrec_serve_{name}{{.*{label}.*}} (.*)$", page, re.MULTILINE))


def logged_lists(count):
    wait_for(lambda: len(read_lists(open_storage(None), "m")) == count, "the lists", 10)
    return read_lists(open_storage(None), "m")


def test_events_are_stored_once_and_reach_the_next_list(live_client):
    client = live_client()
    assert not ask(client, user=17850)["known_user"]
    assert send(client, GOOD).json() == {"accepted": 1, "duplicates": 0}
    full = {"user": 17850, "item": "i1", "type": "buy", "session": 5, "list_id": "x"}
    full |= {"time": "2024-01-01T00:00:00Z", "context": {"device": "phone", "hour": 3}}
    assert send(client, GOOD, full).json() == {"accepted": 1, "duplicates": 1}
    assert send(client).json() == {"accepted": 0, "duplicates": 0}
    assert read_events(open_storage(None), "m")["time"].to_list() == [1700000000, 1704067200]
    answer = ask(client, user=17850, new_only=True, k=200)
    assert answer["known_user"] and not answer["degraded"] and answer["arm"] is None
    assert "i1" not in items_of(answer)

    assert send(client, {"session": "s", "item": "i2"}).is_success
    assert "i2" not in items_of(ask(client, session="s", new_only=True, k=200))
    assert "i2" in items_of(ask(client, session="t", new_only=True, k=200))
    assert reading(client, "events_total", "accepted") == 3
    assert reading(client, "events_total", "duplicate") == 1
    assert reading(client, "live_available") == 1 and reading(client, "live_lag_seconds") < 30


def test_a_bad_batch_is_refused_whole_with_the_entry_and_the_cause(live_client):
    client = live_client()
    for wrong, words in [
        ({"user": None}, "user is missing"),
        ({"user": ""}, "user is empty"),
        ({"user": "x" * 1025}, "user: String should have at most 1024"),
        ({"user": 1.5}, "user: "),
        ({"item": None}, "item is missing"),
        ({"item": ["a"]}, "item: "),
        ({"time": time.time() + 86400}, "future"),
        ({"time": 1700000000000}, "milliseconds"),
        ({"time": "yesterday"}, "time cannot be read"),
        ({"time": True}, "time: "),
        ({"tim": 1}, "tim: there is no such key. Did you mean 'time'?"),
        ({"context": {"a": [1]}}, "context: "),
        ({"context": dict.fromkeys(map(str, range(33)), 1)}, "at most 32"),
    ]:
        reply = send(client, GOOD, GOOD | wrong)
        assert reply.status_code == 422, wrong
        assert reply.json()["detail"].startswith("events[1]: ") and words in reply.text
    for body, status, words in [
        (b'{"events": [{"user": "a", "item": "b", "time": NaN}]}', 422, "events[0]: time"),
        (b'{"events": [{"user": "\\ud800", "item": "b"}]}', 422, "events[0]: user"),
        (b'{"events": [{"\\ud800": 1}]}', 422, "events[0]: "),
        (b'{"events": [7]}', 422, "events[0]: "),
        (b'{"user": "a", "item": "b"}', 422, "user: there is no such key"),
        (b'{"events": [', 400, "JSON"),
        (b" " * 50_001, 413, "50,000 bytes"),
    ]:
        reply = client.post(
            "/v1/events", content=body, headers={"Content-Type": "application/json"}
        )
        assert reply.status_code == status and words in reply.text, body[:60]
    assert "at most 100 items" in send(client, *[GOOD] * 101).text
    assert read_events(open_storage(None), "m").is_empty()
    assert reading(client, "requests_total", '/v1/events",status="413') == 1


def test_events_need_the_token_and_a_live_server(live_client, http):
    client = live_client(token="sesame")
    assert send(client, GOOD).status_code == 401
    client.headers["Authorization"] = "Bearer sesame"
    assert send(client, GOOD).json()["accepted"] == 1
    refused = send(http, GOOD)
    assert refused.status_code == 404 and "--live" in refused.text


def test_every_list_has_an_id_of_its_own_also_without_live_events(http):
    similar = http.post("/v1/similar", json={"item": "i1"}).json()
    answers = [ask(http, user="a"), ask(http, user="a"), ask(http, session="s"), similar]
    assert len({answer["list_id"] for answer in answers}) == 4


def test_each_arm_gives_its_own_lists_follows_events_and_is_logged(live_client, cli):
    client = live_client("champion=1,staging=1,most_popular=1")
    users = [f"person-{number}" for number in range(30)]
    answers = [ask(client, user=user) for user in users]
    assert {(each["arm"], each["model_version"]) for each in answers} == {
        ("champion", 2),
        ("staging", 1),
        ("most_popular", 2),
    }
    lists = logged_lists(30)
    assert lists.select("user", "list_id", "arm", "items").rows() == [
        (user, each["list_id"], each["arm"], items_of(each))
        for user, each in zip(users, answers, strict=True)
    ]
    for arm, count in Counter(lists["arm"]).items():
        assert reading(client, "lists_total", arm) == count
        different = lists.filter(arm=arm)["items"].n_unique()
        assert different == 1 if arm == "most_popular" else different > count / 2

    for user, before in zip(users, answers, strict=True):
        (best,) = items_of(ask(client, user=user, new_only=True, k=1))
        send(client, {"user": user, "item": best})
        after = ask(client, user=user, new_only=True)
        assert after["arm"] == before["arm"] and best not in items_of(after)

    assert reading(client, "arm_version", "staging") == 1
    cli("models", "promote", "m@2", "--alias", "staging")
    client.models.check_models()
    assert {ask(client, user=user)["model_version"] for user in users} == {2}
    assert reading(client, "arm_version", "staging") == 2


def test_an_arm_gets_only_the_context_that_its_model_knows():
    old, new = SimpleNamespace(context_names=()), SimpleNamespace(context_names=("device",))
    router = ArmRouter({"old": Arm("old", lambda: old), "new": Arm("new", lambda: new)})
    context = {"Device": "phone", "typo": 1}
    assert router.context_for(new, context) == context
    assert router.context_for(old, context) == {"typo": 1}


def test_a_replayed_list_is_logged_at_its_own_time(live_client):
    ask(live_client(), user="a", as_of="1999-01-01")
    shown = logged_lists(1).row(0, named=True)
    assert shown["time"] == 915148800 and shown["shown"] == pytest.approx(time.time(), abs=600)


def test_the_report_counts_what_clients_did(live_client, cli):
    cli("experiments", "report").refused("No list", "--live")
    client = live_client("champion=50,staging=50")
    done = Counter()
    for number in range(160):
        who = {"user": f"u{number}"} if number % 4 else {"session": f"s{number}"}
        answer = ask(client, **who, k=3)
        arm = answer["arm"]
        done[arm, "lists"] += 1
        if number % 10 < (8 if arm == "staging" else 2):
            event = who | {"item": items_of(answer)[1]}
            send(client, event | {"list_id": answer["list_id"]} if number % 2 else event)
            done[arm, "click"] += 1
            if number % 3 == 0:
                send(client, event | {"type": "buy"})
                done[arm, "target"] += 1
    ask(client, history=["i1"])
    client.post("/v1/similar", json={"item": "i1"})
    logged_lists(162)

    report = cli("experiments", "report", "m", "--target=buy", "--json", "--plot=a.svg").json
    assert report["outcome"] == "difference" and report["ratio_check"]["passed"]
    for arm, version in zip(report["arms"], (2, 1), strict=True):
        lists = done[arm["arm"], "lists"]
        assert (arm["users"], arm["lists"], arm["versions"]) == (lists, lists, [version])
        for metric in ("click", "target"):
            assert arm[metric]["rate"] == pytest.approx(done[arm["arm"], metric] / lists)
    assert "staging is better than champion" in Path("a.svg").read_text()
    assert "staging is better" in cli("experiments", "report").out

    Path("erased.csv").write_text("user\nu1\n")
    assert cli("forget", "--users", "erased.csv").code == 0
    assert sum(arm["users"] for arm in cli("experiments", "report", "--json").json["arms"]) == 159

    cli("experiments", "report", "--target=bye").refused("no event has the type 'bye'")
    cli("experiments", "report", "--plot=a.gif").refused(".png")
    cli("experiments", "report", "--window=soon").refused("--window")
    cli("experiments", "report", "--min-lift=5").refused("0.05")
    cli("experiments", "report", "--since=2100-01-01").refused("No list")
    cli("experiments", "report", "nope").refused("no model 'nope'")


def test_bad_flags_stop_a_live_server_and_no_password_is_shown(own_store, serve_here):
    serve_here("m", "--split=champion=9,stagin=1").refused("'stagin'", "most_popular")
    serve_here("m", "--experiment=spring").refused("--split")
    serve_here("m", "--live", "--live-retention=7").refused("--live-retention")
    serve_here("--live", "nope").refused("no model 'nope'")
    assert not (own_store / "live").exists()
    for url in (":hunter2@127.0.0.1:1", "http://:hunter2@127.0.0.1:1", "valkey://:hunter2@h:x"):
        outcome = serve_here("m", "--live", url)
        outcome.refused("valkey://")
        assert "hunter2" not in outcome.err


@pytest.mark.integration
def test_the_page_on_experiments(own_store, serve, cli):
    block = re.search(
        "```sh\n(.*?)```", (ROOT / "docs/reference/serving/experiments.md").read_text(), re.DOTALL
    )[1]
    lines = block.replace("shop", "m").splitlines()
    promote, start, report = (shlex.split(line)[1:] for line in lines)
    assert cli(*promote).code == 0
    process, client = serve(*start[1:])
    answer = ask(client, user="17850")
    event = {"user": "17850", "item": items_of(answer)[0], "list_id": answer["list_id"]}
    assert send(client, event).is_success
    process.popen.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    shown = cli(*report).out
    assert "100.00%" in shown and "too early to tell" in shown
    assert Path("experiment.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.integration
def test_without_valkey_events_get_503_and_lists_are_flagged(own_store, serve, tmp_path):
    with ValkeyServer(tmp_path / "valkey", (*DURABLE, "--requirepass", "hunter2")) as valkey:
        process, client = serve("m", "--live", valkey.url.replace("//", "//:hunter2@"))
        assert send(client, GOOD).is_success and ask(client, user="17850")["known_user"]
        valkey.kill()
        refused = send(client, GOOD | {"event_id": "e2"})
        assert refused.status_code == 503 and "Retry-After" in refused.headers
        answer = ask(client, user="person-1")
        assert answer["degraded"] and len(answer["items"]) == 10
        assert client.get("/readyz").is_success
        assert reading(client, "live_available") == 0
        assert reading(client, "degraded_lists_total") == 1
        valkey.start()
        wait_for(lambda: not ask(client, user="17850")["degraded"], "the recovery", 30)
        assert send(client, GOOD).json() == {"accepted": 0, "duplicates": 1}
        process.popen.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert "hunter2" not in process.err + refused.text and "Traceback" not in process.err
    assert not any(b"hunter2" in path.read_bytes() for path in own_store.rglob("*.json"))
