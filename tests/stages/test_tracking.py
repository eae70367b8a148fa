"""MLflow, as a real client over SQLite."""

import json
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import mlflow
import pandas as pd
import polars as pl
import pytest
from mlflow import MlflowClient

import seqrec
from frozen_store import answers
from helpers import QUICK, QUICK_FLAGS, ROOT, walks
from pages import blocks, commands
from seqrec import InputError
from seqrec.stages.tracking import sync
from seqrec.stages.tracking.mirror import RegistryMirror
from seqrec.stages.tracking.runs import VersionRun
from seqrec.store.backends.storage import open_storage

pytestmark = pytest.mark.filterwarnings("ignore:.*An input example was not provided")

SETTINGS = QUICK | {"data.where": "user != 'person-3'", "model.blend": False}
USERS = ["person-5", "person-8", "nobody"]
LOAD = """
import sys, mlflow, pandas
model = mlflow.pyfunc.load_model("models:/shop@champion")
lists = model.predict(pandas.DataFrame({"user": sys.argv[1:]}), params={"k": 3})
print(lists.to_json(orient="records", double_precision=15))
"""


def run(seed=0, **arguments):
    return seqrec.run(
        "hstu", walks(seed=seed), name="shop", settings=SETTINGS, quiet=True, **arguments
    )


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A store whose model has four versions, and an empty tracker. Both are slow to make."""
    folder = tmp_path_factory.mktemp("originals")
    for seed in range(4):
        run(seed, store=folder / "store", no_promote=True)
    MlflowClient(f"sqlite:///{folder}/mlflow.db").search_experiments()
    return folder


@pytest.fixture
def client(originals, tmp_path, monkeypatch):
    shutil.copytree(originals / "store", "seqrec-store")
    shutil.copy(originals / "mlflow.db", tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    return MlflowClient()


@pytest.fixture
def in_process(monkeypatch):
    """Spares each sync the seconds in which a child imports MLflow."""

    def mirror(storage, name, limit_seconds):
        return RegistryMirror(MlflowClient(), storage, name).update()

    monkeypatch.setattr(sync, "_run_child", mirror)


def versions(client):
    """Our number of each version there, by MLflow's."""
    found = client.search_model_versions("name = 'shop'")
    return {int(each.version): int(each.tags["seqrec.version"]) for each in found}


def aliases(client):
    theirs = client.get_registered_model("shop").aliases
    return {alias: versions(client)[int(number)] for alias, number in theirs.items()}


def test_a_run_is_logged_and_its_pyfunc_gives_our_lists_in_another_process(client, tmp_path):
    shutil.rmtree("seqrec-store")
    result = run()
    assert result["promoted"] and result["mlflow"] == {"synced": True, "versions": {"1": 1}}
    logged = client.get_run(client.get_model_version_by_alias("shop", "champion").run_id)
    assert logged.info.status == "FINISHED"
    assert logged.data.params["model.width"] == "16"
    assert logged.data.tags["seqrec.verdict"] == result["verdict"]["outcome"]
    assert logged.data.metrics["test/ndcg_at_10"] == result["metrics"]["test"]["ndcg@10"]
    for name, metrics in result["baselines"].items():
        assert logged.data.metrics[f"test/{name}/ndcg_at_10"] == metrics["ndcg@10"]
    assert len(client.get_metric_history(logged.info.run_id, "fit/loss")) == 2
    (report,) = Path("mlruns").rglob("report.html")
    assert result["verdict"]["headline"] in report.read_text()
    sent = [Path("mlflow.db"), *(path for path in Path("mlruns").rglob("*") if path.is_file())]
    assert not [path for path in sent if b"person-" in path.read_bytes()]

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    printed = subprocess.check_output([sys.executable, "-c", LOAD, *USERS], cwd=elsewhere)
    ours = seqrec.load("shop").recommend_many(USERS, k=3).to_dicts()
    assert len(ours) == 9 and json.loads(printed) == [pytest.approx(row) for row in ours]


def test_aliases_pins_and_deletions_follow_ours(client, in_process, cli):
    cli("models", "promote", "shop@3")
    cli("models", "promote", "shop@4")
    cli("models", "promote", "shop@2", "--alias", "canary")
    assert aliases(client) == {"champion": 4, "canary": 2}
    cli("models", "rollback", "shop")
    assert aliases(client) == {"champion": 3, "canary": 2}
    assert client.get_registered_model("shop").tags["seqrec.pinned"] == "true"
    client.set_registered_model_alias("shop", "champion", "1")
    cli("models", "unpin", "shop")
    assert client.get_registered_model("shop").tags["seqrec.pinned"] == "false"
    assert aliases(client)["champion"] == 3
    theirs = client.create_model_version("shop", client.get_model_version("shop", "1").source)
    cli("models", "prune", "--keep", 1)
    left = client.search_model_versions("name = 'shop'")
    assert sorted(int(each.version) for each in left) == [2, 3, 4, int(theirs.version)]


def test_an_alias_that_mlflow_refuses_stops_no_other(client, in_process, cli):
    assert "refuses the alias 'v2'" in cli("models", "promote", "shop@2", "--alias", "v2").err
    cli("models", "promote", "shop@3")
    assert aliases(client) == {"champion": 3}


def test_a_change_without_the_uri_says_so_and_is_caught_up(client, in_process, cli, monkeypatch):
    with monkeypatch.context() as offline:
        offline.delenv("MLFLOW_TRACKING_URI")
        assert not cli("models", "prune", "--keep", 2).err
        cli("models", "sync").refused("MLFLOW_TRACKING_URI")
    assert cli("models", "sync", "--json").json == {"models": {"shop": {"3": 1, "4": 2}}}
    with monkeypatch.context() as offline:
        offline.delenv("MLFLOW_TRACKING_URI")
        assert "seqrec models sync shop" in cli("models", "promote", "shop@4").err
    cli("models", "sync", "shop")
    assert aliases(client) == {"champion": 4}
    lists = mlflow.pyfunc.load_model("models:/shop@champion").predict(pd.DataFrame({"user": [5]}))
    assert lists["model_version"].to_list() == [4] * 10


def test_an_interrupted_sync_is_finished_with_nothing_twice(client, in_process, cli, monkeypatch):
    cli("store", "gc")
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(VersionRun, "_save_pyfunc", lambda *_: 1 / 0)
        sync.sync(open_storage(None), "shop")
    cli("models", "sync")
    first = client.get_model_version("shop", "1")
    client.create_model_version("shop", first.source, first.run_id, first.tags)
    cli("models", "sync")
    assert versions(client) == {1: 1, 2: 2, 3: 3, 4: 4}
    assert len(client.search_runs([client.get_experiment_by_name("shop").experiment_id])) == 4
    assert len(client.get_metric_history(first.run_id, "fit/loss")) == 2


def test_another_store_cannot_take_over_the_model_or_pass_for_it(client, in_process, cli):
    cli("models", "promote", "shop@1")
    seqrec.run("hstu", walks(seed=9), store="other", name="shop", settings=SETTINGS, quiet=True)
    cli("models", "sync", "--store", "other").refused("belongs to", "seqrec.store")
    assert versions(client) == {1: 1, 2: 2, 3: 3, 4: 4}
    with pytest.raises(InputError, match="is not the model that MLflow registered"):
        mlflow.pyfunc.load_model("models:/shop/1", model_config={"store": "other"})
    Path("seqrec-store").rename("moved")
    moved = mlflow.pyfunc.load_model("models:/shop/1", model_config={"store": "moved"})
    assert len(moved.predict({"user": USERS}, params={"k": 2})) == 6


@pytest.mark.parametrize("hangs", [False, True])
def test_a_tracker_that_is_down_fails_no_run(client, monkeypatch, capsys, hangs):
    with socket.socket() as tracker:
        tracker.bind(("127.0.0.1", 0))
        if hangs:
            tracker.listen()
            monkeypatch.setattr(sync, "_LIMIT_SECONDS", 1)
        port = tracker.getsockname()[1]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port}")
        result = run(no_promote=True)
    assert result["version"] == 5 and not result["mlflow"]["synced"]
    warning = capsys.readouterr().err
    assert "MLflow is behind" in warning and "hunter2" not in warning


def test_without_the_extra_a_run_warns_and_sync_is_refused(client, cli, monkeypatch):
    monkeypatch.setattr("seqrec.errors.find_spec", lambda name: None)
    promoted = cli("models", "promote", "shop@1")
    assert promoted.code == 0 and "pip install 'seqrec[mlflow]'" in promoted.err
    cli("models", "sync").refused("pip install 'seqrec[mlflow]'")


@pytest.mark.parametrize("name", ["shop", "films", "numbers"])
def test_the_last_releases_models_are_mirrored(client, in_process, cli, name):
    shutil.rmtree("seqrec-store")
    with tarfile.open(ROOT / "tests" / "formats" / "format-1.tar.xz") as archive:
        archive.extractall(filter="data")
    inputs = json.loads(Path("expected.json").read_text())[name]["inputs"]
    assert cli("models", "sync", name).code == 0
    ours = answers(name, inputs)
    model = mlflow.pyfunc.load_model(f"models:/{name}@champion")
    rows = pd.DataFrame(inputs or {"user": ours["user"].unique(maintain_order=True).to_list()})
    assert model.predict(rows, params={"k": 3}).to_dict("records") == ours.to_dicts()


def test_the_manuals_page(client, in_process, cli):
    shutil.rmtree("seqrec-store")
    walks().with_columns(pl.col("user").replace("person-1", "17850")).write_csv("events.csv")
    # The first line names the tracker, as the fixture has.
    _, *lines = commands("docs/reference/operations/mlflow.md")
    training, syncing = (line.split()[1:] for line in lines)
    assert cli(*training, *QUICK_FLAGS).code == cli(*syncing).code == 0
    names = {}
    exec(*blocks("docs/reference/operations/mlflow.md", "python"), names)
    assert names["lists"]["item"].to_list() == seqrec.load("shop").recommend("17850", k=3).items
