"""Every release opens, serves, resumes and maintains the frozen store of each earlier format."""

import hashlib
import json
import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import seqrec
from frozen_store import STORE, answers, loss_curve
from seqrec.store.documents import FORMAT

# By format: the checksum of its archive. Commit d13b226 wrote the first.
FROZEN = {1: "be2020f35861578ce34d684d79800c69b6f914c9ad47379ec8ae632e55be8d29"}
MODELS = ("steps", "features", "shop", "films", "claims", "numbers")
# Their networks are as recorded, but a new run fits another ranker than format 1 had.
RANKED = ("steps", "shop")
# The changelog's upgrade steps for training as before.
FORMER_DEFAULTS = {"claims": {"model.fusion_start": 0, "model.fusion_rate_scale": 1}}


@pytest.fixture(params=FROZEN)
def recorded(request):
    """Unpacks a store with its inputs, and gives what was recorded of each model."""
    path = Path(__file__).with_name(f"format-{request.param}.tar.xz")
    assert hashlib.sha256(path.read_bytes()).hexdigest() == FROZEN[request.param]
    with tarfile.open(path) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def contents():
    return {path: path.read_bytes() for path in STORE.rglob("*") if path.is_file()}


def assert_recorded_answers(reference, model, tolerance=1e-4):
    found = answers(reference, model["inputs"])
    expected = pl.DataFrame(model["answers"], found.schema)
    assert_frame_equal(found, expected, rel_tol=tolerance, abs_tol=tolerance)


def test_every_earlier_format_is_frozen():
    assert set(range(1, FORMAT)) <= set(FROZEN)


def test_each_model_gives_its_recorded_answers_and_nothing_is_rewritten(recorded, cli):
    before = contents()
    assert cli("store", "verify").code == 0
    assert len(cli("models", "list", "--json").json["models"]) >= len(MODELS)
    assert len(cli("runs", "list", "--json").json["runs"]) == len(MODELS) + 3
    for name in MODELS:
        assert cli("models", "show", name).code == cli("runs", "show", name).code == 0
        assert_recorded_answers(name, recorded[name])
    assert_recorded_answers("shop@first", recorded["shop"])
    assert contents() == before


@pytest.mark.parametrize("name", MODELS)
def test_the_next_night_starts_warm_and_is_compared_with_the_champion(recorded, name):
    model = recorded[name]
    data = f"next-{model['data']}"
    settings = model["settings"] | {"train.warm_start": True}
    result = seqrec.run(model["recipe"], data, name=name, settings=settings, quiet=True)
    assert result["train"]["start"]["from_version"] == result["champion"]["version"] == 1
    assert result["version"] == 2


def scores_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [score for each in value for score in scores_in(each)]
    return [value] if isinstance(value, float) else []


# With item features, the fused loss and the plain one draw different ids to hide.
@pytest.mark.parametrize("name", [name for name in MODELS if name != "features"])
def test_training_from_scratch_repeats_the_recorded_losses_and_answers(recorded, name):
    """Only a deliberate change to a formula or to the sampling may move these."""
    model = recorded[name]
    data = f"first-{model['data']}"
    settings = model["settings"] | FORMER_DEFAULTS.get(name, {})
    seqrec.run(model["recipe"], data, name="again", run_id="again", settings=settings, quiet=True)
    assert loss_curve("again") == pytest.approx(model["losses"], rel=2e-3)
    found = answers("again", model["inputs"]).to_dicts()
    if name in RANKED:
        return
    assert scores_in(found) == pytest.approx(scores_in(model["answers"]), rel=0.02, abs=0.02)
    # Another processor rounds differently, which may swap two close items or words.
    for key in {"item", "translation"} & set(found[0]):
        same = [a[key] == b[key] for a, b in zip(found, model["answers"], strict=True)]
        assert sum(same) >= 0.7 * len(same)


@pytest.mark.parametrize(
    ("run_id", "stages"),
    [("ingested", ["preprocess", "train"]), ("cut", ["train"]), ("trained", [])],
)
def test_an_unfinished_run_goes_on_to_a_champion(recorded, cli, run_id, stages):
    for stage in stages:
        result = cli(stage, "--run-id", run_id, "--json").json
    if run_id == "cut":
        assert result["train"]["resumed_from"] >= 1
    assert cli("evaluate", "--run-id", run_id, "--json").json["metrics"]["test"]
    assert cli("register", "--run-id", run_id, "--json").json["promoted"]
    assert seqrec.load(run_id).recommend("person-3").items


def test_a_user_is_forgotten_everywhere_and_the_others_keep_their_lists(recorded, cli):
    others = seqrec.load("shop").recommend("person-4")
    Path("erase.csv").write_text("user\nperson-3\n")
    assert cli("forget", "--users", "erase.csv", "--force").code == 0
    for path in STORE.rglob("*.parquet"):
        table = pl.read_parquet(path)
        assert "user" not in table.columns or "person-3" not in table["user"], path
    assert seqrec.load("shop").recommend("person-4") == others
    assert cli("store", "verify").code == 0


def test_gc_frees_space_and_every_model_still_answers(recorded, cli):
    before = len(contents())
    assert cli("store", "gc", "--resumable=1s").code == 0
    assert len(contents()) < before
    assert cli("store", "verify").code == 0
    for name in MODELS:
        assert_recorded_answers(name, recorded[name])
