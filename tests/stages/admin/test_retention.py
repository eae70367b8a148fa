"""gc, prune and verify."""

import json
import runpy
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import seqrec
from helpers import DAY, ROOT
from seqrec.errors import Damaged, SeqrecError
from seqrec.stages import register
from seqrec.stages.admin.retention import apply_retention, collect_garbage, prune
from seqrec.stages.inputs import parse_cache as parts
from seqrec.store.artifacts import open_artifact
from seqrec.store.housekeeping.lease import LEASE, Lease, leased, reserve
from seqrec.store.registry import Registry
from seqrec.store.status import record_failure

in_a_folder = pytest.mark.parametrize("store", ["local"], indirect=True)
in_both = pytest.mark.parametrize(
    "store",
    ["local", pytest.param("s3", marks=[pytest.mark.integration, pytest.mark.lengthy])],
    indirect=True,
)


def keys(result, kind):
    return [each["key"] for each in result["removed"] if each["kind"] == kind]


def contents(storage):
    return {k: f.size for k, f in storage.files("").items() if k not in (LEASE, ".lock")}


def later(monkeypatch, seconds):
    clock = type("Clock", (), {"time": lambda: time.time() + seconds})
    monkeypatch.setattr("seqrec.store.housekeeping.inventory.time", clock)


@in_both
def test_what_a_dry_run_shows_is_removed_and_the_rest_still_works(nights, cli, storage):
    for command in (["models", "prune", "--keep", 1], ["store", "gc"]):
        before = contents(storage)
        shown = cli(*command, "--dry-run", "--json").json
        assert "Would remove" in cli(*command, "--dry-run").out
        assert contents(storage) == before
        assert cli(*command, "--json").json == shown | {"dry_run": False}
        gone = before.keys() - contents(storage).keys()
        assert sum(before[key] for key in gone) == shown["bytes"] > 0
        assert cli(*command, "--json").json["removed"] == []
    assert [len(storage.children(f"models/shop/{kind}")) for kind in ("model", "users")] == [2, 2]
    assert len(storage.children("artifacts/train")) == 2
    checkpoints = [cli("runs", "show", f"night-{n}", "--json").json["checkpoints"] for n in (1, 3)]
    assert [[each["snapshot"] for each in run] for run in checkpoints] == [[True], []]
    assert cli("store", "verify", "--json").json["damaged"] == []
    cli("recommend", "shop@1", "--user", "x").refused("shop@1 has been pruned")
    again = nights.run("again")
    assert (again["version"], again["parts"]["parsed"]) == (3, 0)
    assert cli("models", "rollback", "shop", "--json").json["version"] == 2
    cli("models", "rollback", "shop").refused("pruned", "promote")


@in_a_folder
def test_a_version_keeps_its_figures_when_its_stages_results_have_gone(nights, cli):
    before = cli("runs", "show", "night-1", "--json").json
    assert keys(cli("store", "gc", "--json").json, "evaluate")
    after = cli("runs", "show", "night-1", "--json").json
    assert after | {"checkpoints": []} == before | {"checkpoints": []}
    cli("evaluate", "--run-id", "night-1").refused("ended as shop@1", "new --run-id")
    assert cli("register", "--run-id", "night-1", "--json").json["version"] == 1


@in_a_folder
def test_which_versions_stay(nights, cli, storage, monkeypatch):
    registry = Registry(storage)
    model = registry.index("shop").versions[3]
    for number in range(4, 10):
        version = model.model_copy(update={"run_id": f"r{number}", "data_passed": number < 9})
        registry.change("shop", lambda index, version=version: index.add(version))
    cli("ingest", *nights.flags("waits"))
    for number, alias in [(1, "old"), (2, "old"), (4, "champion"), (5, "champion")]:
        registry.promote(f"shop@{number}", alias, "")
    assert prune(storage, "shop", 1)["models"]["shop"] == {
        "pruned": [6, 7],
        "kept": {
            "1": ["was old minutes ago"],
            "2": ["alias old"],
            "3": ["the parent of run waits"],
            "4": ["the champion before", "was champion minutes ago"],
            "5": ["alias champion"],
            "8": ["the newest histories"],
            "9": ["among the newest 1"],
        },
    }
    monkeypatch.setattr("seqrec.stages.admin.retention._LOADING_SECONDS", 0)
    later(monkeypatch, 8 * DAY)
    assert prune(storage, None, 1)["models"]["shop"]["pruned"] == [1, 3]
    assert [registry.rollback("shop", "") for _ in range(2)] == [4, 2]
    assert registry.change("shop", lambda index: index.add(model)) == 10
    assert seqrec.load("shop@4").recommend("person-5").known_user


@in_a_folder
def test_a_run_survives_housekeeping_at_its_most_exposed_moments(nights, storage, monkeypatch):
    nights.export(4)
    sweeps = []

    def then_sweep(owner, name):
        original = getattr(owner, name)

        def call(*arguments):
            result = original(*arguments)
            sweeps.append(collect_garbage(storage, resumable_seconds=0))
            prune(storage, "shop", 1)
            return result

        monkeypatch.setattr(owner, name, call)

    # A part has been found; files have no manifest yet; a version is not yet in the index.
    then_sweep(parts, "find_artifact")
    then_sweep(type(storage), "put_folder")
    then_sweep(register, "_users_artifact")
    result = nights.run("night-4")
    assert len(sweeps) == 13 and result["parts"] == {"parsed": 1, "reused": 3}
    assert result["promoted"] and result["train"]["start"]["from_version"] == 3
    assert seqrec.load("shop").recommend("person-5").known_user


@in_a_folder
def test_an_old_result_that_only_a_live_run_has_found_stays(nights, cli, storage):
    doomed = keys(collect_garbage(storage, dry_run=True), "train")
    reserve(storage, "new", doomed)
    assert doomed and not keys(collect_garbage(storage), "train")


@in_a_folder
def test_how_long_an_unfinished_run_can_go_on(nights, cli, storage, monkeypatch):
    nights.export(4)
    for run_id in ("waits", "failed"):
        cli("ingest", *nights.flags(run_id))
    record_failure(storage, "failed", "preprocess", SeqrecError("no"))

    def doomed(*flags):
        return keys(cli("store", "gc", "--dry-run", "--json", *flags).json, "run")

    assert (doomed(), doomed("--resumable", "0s")) == ([], ["runs/failed"])
    later(monkeypatch, 6 * DAY)
    assert (doomed(), doomed("--resumable", "2d")) == ([], ["runs/failed", "runs/waits"])
    later(monkeypatch, 8 * DAY)
    assert len(keys(collect_garbage(storage), "part")) == 1
    assert storage.children("runs") == ["night-1", "night-2", "night-3"]
    cli("store", "gc", "--resumable", "soon").refused("7d")


def test_leftovers_go_but_no_scratch_in_use_and_no_strangers_file(storage):
    key = f"artifacts/train/{'0' * 24}"
    strangers = ["artifacts/notes/a.txt", "models/mine/model/v1/a.bin", "runs/exp/logs/a.log"]
    for name in (f"{key}/{'a' * 12}/weights", *strangers):
        storage.write(name, b"123")
    with storage.scratch() as used:
        left = used.with_name(f"tmp-{'0' * 32}")
        left.mkdir(), left.with_suffix(".lock").touch(), (left / "rows").write_text("12")
        result = collect_garbage(storage)
        assert used.exists() and not list(used.parent.glob(f"{left.name}*"))
    assert [(r["kind"], r["bytes"]) for r in result["removed"]] == [("attempt", 3), ("scratch", 2)]
    assert sorted(contents(storage)) == strangers


def test_a_run_waits_for_the_lease_unless_its_holder_is_dead(storage):
    with leased(storage):
        run = threading.Thread(target=reserve, args=(storage, "r", ["key"]))
        run.start(), run.join(0.3)
        assert run.is_alive()
    run.join(10)
    assert not run.is_alive()
    storage.write(LEASE, Lease(holder="killed", heartbeat=time.time() - 31).encode())
    with leased(storage) as confirm, pytest.MonkeyPatch.context() as patch:
        confirm()
        patch.setattr(
            "seqrec.store.housekeeping.lease.time", type("Clock", (), {"time": lambda: 1e12})
        )
        with pytest.raises(SeqrecError, match="Repeat it"):
            confirm()


@in_a_folder
def test_a_manifest_goes_first_and_a_reader_is_told(nights, storage, monkeypatch):
    reading = open_artifact(storage, Registry(storage).resolve("shop@1").version.model)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "delete", lambda prefix: 1 / 0)
        prune(storage, "shop", 1)
    assert storage.children(reading.key) == [reading.manifest.attempt]
    assert reading.key in keys(apply_retention(storage, "shop", 1), "attempt")
    with pytest.raises(Damaged, match="removed while it was being read"):
        _ = reading.folder


@in_a_folder
def test_a_model_whose_index_is_lost_keeps_its_files(nights, storage):
    storage.remove("models/shop/index.json")
    assert not keys(collect_garbage(storage), "model")


@in_both
def test_verify_names_every_damaged_file(nights, cli, storage):
    assert "are whole" in cli("store", "verify").out
    stored, users = sorted(storage.files("")), Registry(storage).resolve("shop").version.users
    faults = {
        next(key for key in stored if key.endswith(end)): fault
        for end, fault in [
            ("served.safetensors", "changed"),
            ("tensors.safetensors", "changed"),
            ("events.parquet", "missing"),
            (f"{users}/manifest.json", "missing"),
            ("run.json", "unreadable"),
        ]
    }
    for key, fault in faults.items():
        storage.remove(key) if fault == "missing" else storage.write(key, b"{")
    outcome = cli("store", "verify", "--json")
    found = {each["file"]: each["fault"] for each in json.loads(outcome.out)["damaged"]}
    assert outcome.code == 1 and found == {storage.uri(k): fault for k, fault in faults.items()}


def test_a_mistyped_store_is_refused_and_not_made(cli):
    Path("ids.csv").write_text("user\nann\n")
    for command in ("store gc", "store verify", "models prune --keep 1", "forget --users ids.csv"):
        cli(*command.split(), "--store", "typo").refused("no store at", "typo")
    assert not Path("typo").exists()


@in_a_folder
def test_one_more_night_with_a_retention_adds_only_its_part(nights, storage):
    def counts():
        apply_retention(storage, "shop", 1)
        return Counter(key.split("/")[-3] for key in contents(storage) if "manifest" in key)

    before = counts()
    nights.export(4)
    assert nights.run("night-4")["parts"] == {"parsed": 1, "reused": 3}
    assert counts() == before + Counter(part=1)


@pytest.mark.integration
@pytest.mark.lengthy
def test_a_store_levels_off(tmp_path):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "retention.py"))
    nights = list(benchmark["nights"](tmp_path, 6, keep=2))
    assert [night.parsed for night in nights] == [1] * 6
    assert [night.counts.pop("part") for night in nights] == [1, 2, 3, 4, 5, 6]
    # The newest two, and after held nights the champion and the one before it.
    assert max(max(night.counts.values()) for night in nights) <= 4
    assert nights[-1].size < 3 * benchmark["one_night"](tmp_path)
