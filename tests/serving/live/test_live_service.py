"""Live events from their arrival to the next list, to the next model, and to being forgotten."""

import gc
import os
import re
import signal
import tarfile
import time
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pytest
import yaml

import seqrec
from helpers import ROOT, save
from seqrec.errors import InputError, SeqrecError
from seqrec.serving.live import erasing, upkeep
from seqrec.serving.live.reading import read_events, read_lists
from seqrec.serving.live.service import LiveService, LiveSettings, LiveUnavailable, ShownList
from seqrec.serving.rules import RequestRules
from seqrec.store.backends.storage import open_storage
from services import wait_for
from valkey_server import ValkeyServer


class Desk:
    """A `LiveService` that follows one version, called as the server calls it."""

    def __init__(self, service, model):
        self.service = service
        self.loaded = model._loaded
        service.follow(self.loaded)

    def send(self, *events):
        return self.service.append(events)

    def ask(self, user=None, session=None, k=500, as_of=None, **rules):
        loaded = self.service.current(self.loaded)
        ask = loaded.ask(RequestRules(**rules), k, as_of, user, session=session)
        ask = self.service.with_events(ask)
        self.degraded = ask.live is None
        return loaded.answer([ask])[0]


@pytest.fixture
def desk(news_store):
    with ExitStack() as stack:

        def call(model="m", deny=None, **settings):
            service = LiveService(open_storage(None), "m", LiveSettings(**settings))
            return Desk(stack.enter_context(service), seqrec.load(model, deny=deny))

        yield call


@pytest.fixture
def event(newsroom):
    end = newsroom["earlier"]["time"].max()
    return lambda user, item, seconds=1, **more: dict(
        user=user, item=item, time=end + seconds, **more
    )


@pytest.fixture
def valkey(tmp_path):
    """With the manifest's flags, and so with a password."""
    manifest = yaml.safe_load_all((ROOT / "manifests/valkey/valkey.yaml").read_text())
    (container,) = list(manifest)[-1]["spec"]["template"]["spec"]["containers"]
    flags = [each.replace("$(PASSWORD)", "open-sesame") for each in container["args"][2:]]
    with ValkeyServer(tmp_path / "valkey", flags) as server:
        server.url = server.url.replace("//", "//:open-sesame@")
        yield server


def holders(text, folder="."):
    """The files that hold a text, in their bytes or in a Parquet table's cells."""
    found = []
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        cells = str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else ""
        if text in cells or text.encode() in path.read_bytes():
            found.append(path.name)
    return found


def test_the_next_list_reflects_an_event_on_every_server(desk, event):
    one, other = desk(), desk()
    first = other.ask("reader-1").items[0]
    assert not other.ask("17").known_user
    assert one.send(event("reader-1", first), event("17.0", "scoop", event_id=1)) == (2, 0)
    assert other.send(event("reader-2", "ignored", event_id="1")) == (0, 1)
    items = other.ask("reader-1").items
    assert "scoop" in items and not {first, "ignored"} & set(items)
    newcomer = other.ask(17)
    assert newcomer.known_user and not newcomer.popular and "scoop" not in newcomer.items
    assert first in other.ask("reader-1", as_of=event("", "", 0.5)["time"]).items


def test_rules_hold_for_new_items_and_retired_items_stay_out(desk, event):
    Path("banned.csv").write_text("item\nlibel\narticle-9\n")
    live = desk(deny="banned.csv")
    live.ask("nobody")
    live.send(*(event("a", item) for item in ("libel", "scoop", "withdrawn", "article-3")))
    items = live.ask("nobody").items
    assert "scoop" in items and not {"libel", "withdrawn", "article-3", "article-9"} & set(items)
    assert live.ask("reader-1", candidates=["scoop", "libel"]).items == ["scoop"]
    assert live.service.current(live.loaded).similar("scoop", RequestRules(), 3) == ([], [])


def test_a_crowd_makes_a_trend_and_one_client_does_not(desk, event):
    live = desk()
    live.send(*(event("bot", "pushed", n / 100, session=f"s{n}") for n in range(900)))
    live.send(*(event(None, "pushed too", n / 100, session="bot") for n in range(900)))
    live.send(*(event(f"fan-{n}", "wanted") for n in range(30)))
    items = live.ask("nobody").items
    assert items[0] == "wanted" and items[1].startswith("article")


@pytest.mark.parametrize("kind", ["news", "baskets", "format 1"])
def test_every_kind_of_model_follows_events_that_come_long_after_its_own(kind, request, tmp_path):
    if kind == "format 1":
        with tarfile.open(ROOT / "tests/formats/format-1.tar.xz") as archive:
            archive.extractall(filter="data")
        model = seqrec.load("shop")
    else:
        store = request.getfixturevalue("newsroom" if kind == "news" else "grocer")["store"]
        model = seqrec.load("m@2", store)
    with LiveService(open_storage(tmp_path / "events"), "m", LiveSettings()) as service:
        live = Desk(service, model)
        regular = live.loaded.recommender.users()[0]
        if kind != "news":
            assert live.ask("nobody").items[:5] == model.recommend("nobody").items[:5]
        rare = live.ask("nobody").items[-1]
        clicks = [{"user": "bot", "item": item, "time": time.time()} for item in (rare, "pushed")]
        live.send(*clicks)
        after_one_click = [live.ask(user) for user in ("nobody", regular)]
        live.send(*clicks * 400)
        assert [live.ask(user) for user in ("nobody", regular)] == after_one_click
        assert all("pushed" in each.items for each in after_one_click)
        assert not {rare, "pushed"} & set(after_one_click[0].items[:2])
        newcomer = live.ask("bot", new_only=True)
        assert newcomer.known_user and not {rare, "pushed"} & set(newcomer.items)
        live.send(*({"user": f"fan-{n}", "item": "wanted"} for n in range(500)))
        assert live.ask("nobody").items[0] == "wanted"
        items = live.ask(regular).items
        assert items.index("wanted") < items.index("pushed")


def test_a_login_joins_a_session_to_a_user(desk, event):
    live = desk()
    read, later = live.ask("reader-1").items[:2]
    live.send(event(None, read, session="tab"))
    assert read not in live.ask(session="tab").items + live.ask("reader-1", "tab").items
    assert read in live.ask("reader-1").items
    live.send({"user": "reader-1", "session": "tab", "type": "login"})
    live.send(event("reader-1", later, session="tab"))
    assert not {read, later} & set(live.ask("reader-1").items)
    assert later in live.ask(session="tab").items


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"time": 1.7e12}, "in the future"),
        ({"time": 10**400}, "in the future"),
        ({"time": "2999-01-01"}, "in the future"),
        ({"time": float("nan")}, "no number"),
        ({"time": "03/04/2026"}, "cannot be read"),
        ({"item": None}, "item is missing"),
        ({"user": None}, "user is missing"),
        ({"user": " "}, "user is empty"),
        ({"item": "\ud800"}, "broken character"),
    ],
)
def test_a_bad_batch_is_refused_whole(tmp_path, wrong, cause):
    storage = open_storage(tmp_path)
    good = {"user": "a", "item": "x", "time": "2026-03-04 12:00"}
    with LiveService(storage, "m", LiveSettings()) as service:
        with pytest.raises(InputError, match=rf"events\[1\]: .*{cause}"):
            service.append([good, good | wrong])
        service.append([good])
    assert read_events(storage, "m")["time"].to_list() == [1772625600]


def test_events_leave_the_log_only_once_they_are_flushed(desk, event, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    def is_refused():
        try:
            live.send(event("a", "x", event_id="a"))
        except LiveUnavailable:
            return True

    with monkeypatch.context() as patch:
        patch.setattr(upkeep, "flush", fail)
        live = desk(max_events=2)
        live.send(*(event(user, "x", event_id=user) for user in "abc"))
        wait_for(is_refused, "a full log")
        assert live.ask("a").known_user
    wait_for(lambda: not live.ask("a").known_user, "the oldest event to go")
    assert live.ask("b").known_user
    desk(retention_seconds=0.1)
    wait_for(lambda: not live.ask("c").known_user, "the retention")
    assert read_events(open_storage(None), "m")["user"].to_list() == ["a", "b", "c"]


def test_the_loop_closes(desk, newsroom, cli):
    """The manual's commands, and a champion that has stored every live event."""
    events = pl.concat([newsroom["earlier"], newsroom["later"]])
    save(events[:-50].rename({"user": "Reader"}), Path("events.csv"))
    live = desk()
    live.send(*events[200:].with_columns(pl.col("time") + 0.25).to_dicts())
    manual = re.findall(
        "^seqrec (run .*data.live.*)", (ROOT / "docs/reference/serving/live.md").read_text(), re.M
    )
    alone, beside = (line.replace("shop", "m").split() for line in manual)
    flags = ["--json", "--set=data.columns.user=Reader", "--set=data.protocol=next_event"]
    for same in (alone, ["run", "--name=other", "--data=seqrec-store/live/m/events"]):
        assert cli("ingest", *same[1:], *flags).json["data"]["events"] == len(events) - 200
    flags += ["--run-id=night", "--set=train.epochs=1", "--set=model.width=16"]
    assert cli("ingest", *beside[1:], *flags).json["data"]["events"] == len(events)

    live.send({"user": "latecomer", "item": "article-5", "time": 1})
    assert cli("ingest", "--name=later", "--data=seqrec-store/live/m").code == 0
    result = cli(*beside, *flags).json
    assert result["data"]["events"] == len(events)
    with_log = desk(f"m@{result['version']}")
    without = desk(f"m@{result['version']}", url="sqlite://empty")
    for user in ("reader-1", "reader-2", "nobody"):
        assert with_log.ask(user).scores == pytest.approx(without.ask(user).scores)


def test_a_replaced_version_is_followed_no_further(desk):
    live = desk()
    live.ask("reader-1")
    live.loaded = seqrec.load("m@2")._loaded
    live.service.follow(live.loaded)
    gc.collect()
    assert len(live.service._following()) == 1


@pytest.mark.integration
def test_with_a_store_in_s3(bucket, s3, news_store, event, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("SEQREC_STORE", f"s3://{bucket}")
    for path in filter(Path.is_file, (news_store / "models").rglob("*")):
        s3.upload_file(str(path), bucket, str(path.relative_to(news_store)))
    with LiveService(open_storage(None), "m", LiveSettings()) as service:
        service.append([event("secret-person", "x"), event("bystander", "x")])
        assert (
            cli("ingest", "--name=m", "--set=data.live=true", "--json").json["data"]["users"] == 2
        )
        assert holders("secret-", "state")
        Path("erased.csv").write_text("user\nsecret-person\n")
        assert cli("forget", "--users=erased.csv", "--force").code == 0
        assert not holders("secret-", "state") + holders("secret-", os.environ["SEQREC_CACHE"])
    data = f"--data=s3://{bucket}/live/m/events/"
    assert cli("ingest", data, "--json").json["rows"]["read"] == 1


def test_a_run_says_when_there_are_no_live_events(cli):
    cli("ingest", "--name=shop", "--set=data.live=true").refused("'shop' has no live events")


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("valkey", marks=pytest.mark.integration)])
def test_forget_reaches_live_state_and_every_file(desk, event, cli, kind, request):
    """It cannot log in to Valkey, and so leaves that to the server."""
    url = request.getfixturevalue("valkey").url if kind == "valkey" else None
    live = desk(url=url)
    storage = open_storage(None)

    def visit(item):
        live.send(event(None, item, session="secret-tab"), event("bystander", item))
        live.send(event("secret-person", item, session="secret-tab", event_id=f"secret-{item}"))
        shown = {"shown": 1, "time": 1, "items": [item], "model_version": 1, "session": None}
        live.service.log_list(ShownList(list_id=item, user="secret-person", **shown))

    visit("flushed")
    wait_for(lambda: not live.service._waiting_lists and holders("list_id"), "the list")
    live.service._upkeep.flush()
    visit("unflushed")
    assert {Path(name).suffix for name in holders("secret-")} > {".parquet"}
    erased = Path("../erased.csv")
    erased.write_text("user\nsecret-person\n")
    assert cli("forget", "--users", erased, "--json").json["found"] == 1
    wait_for(lambda: live.service._upkeep.forgotten.hashes, "the server to notice")
    visit("afterwards")
    assert not live.ask("secret-person").known_user and live.ask(session="secret-tab").popular
    wait_for(lambda: not holders("secret-"), "the files", seconds=30)
    live.service._upkeep.flush()
    assert read_events(storage, "m")["user"].to_list() == ["bystander"] * 3
    assert read_lists(storage, "m").is_empty()
    assert not holders("open-sesame")


@pytest.mark.integration
def test_forget_names_a_log_that_nobody_can_reach(news_store, valkey, event, cli, monkeypatch):
    monkeypatch.setattr(erasing, "_SERVER_SECONDS", 0)
    with LiveService(open_storage(None), "m", LiveSettings(valkey.url)) as service:
        service.append([event("secret-person", "x")])
    Path("erased.csv").write_text("user\nsecret-person\n")
    outcome = cli("forget", "--users=erased.csv")
    assert outcome.code == SeqrecError.exit_code and str(valkey.port) in outcome.err
    monkeypatch.setenv("SEQREC_LIVE_URL", valkey.url)
    assert cli("forget", "--users=erased.csv").code == 0
    assert holders("secret-") == ["erased.csv"]


@pytest.mark.integration
@pytest.mark.parametrize("fault", ["killed", "hung"])
def test_while_valkey_is_down_lists_are_the_models_own(desk, valkey, event, fault):
    live = desk(url=valkey.url)
    own = seqrec.load("m").recommend("reader-1", k=500).items
    live.send(event("reader-1", own[0]), event("a", "scoop"))
    before = live.ask("reader-1")
    assert not live.degraded
    if fault == "killed":
        valkey.kill()
    else:
        valkey.process.send_signal(signal.SIGSTOP)
    started_in_the_outage = desk(url=valkey.url)
    for each in (live, started_in_the_outage):
        assert each.ask("reader-1").items == own and each.degraded
        with pytest.raises(LiveUnavailable) as refusal:
            each.send(event("a", "refused"))
        assert "open-sesame" not in str(refusal.value) and not each.service.status().available
    valkey.kill()
    valkey.start()
    for each in (live, started_in_the_outage):
        wait_for(lambda each=each: each.service.status().available, "Valkey")
        assert each.ask("reader-1") == before
