"""The example package, installed as a user would install it."""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import seqrec
from helpers import QUICK, ROOT, save, walks
from seqrec import plugins
from seqrec.store.artifacts import source_hash

EXAMPLE = ROOT / "examples" / "plugin"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    target = tmp_path_factory.mktemp("plugin")
    flags = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, EXAMPLE], check=True)
    return target


def restart():
    plugins.offered.cache_clear(), source_hash.cache_clear()
    for name in [name for name in sys.modules if name.startswith("seqrec_example")]:
        del sys.modules[name]


@pytest.fixture
def installed(built, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(shutil.copytree(built, tmp_path / "site"))
    restart()
    yield tmp_path / "site"
    restart()


def test_an_encoder_from_another_package_learns_and_is_needed_to_load(installed, cli):
    settings = {"model.encoder": "gru", "train.epochs": 15, "data.split": "leave_one_out"}
    result = seqrec.run(
        data=save(walks(), Path("log.csv")), name="m", settings=QUICK | settings, quiet=True
    )
    assert result["metrics"]["test"]["ndcg@10"] > 0.8
    assert "i4" in cli("recommend", "m", "--history", "i1,i2,i3", "-k", 1).out
    (installed / "seqrec_example" / "gru.py").write_text("import a_missing_package")
    restart()
    cli("recommend", "m", "--history", "i1").refused("'gru'", "a_missing_package")
    shutil.rmtree(installed), restart()
    cli("recommend", "m", "--history", "i1").refused("No installed package has 'gru'")
    cli("run", "--set", "model.encoder=gru").refused("installed ones are hstu, sasrec")


def test_a_task_from_another_package_goes_through_all_stages_and_the_gate(installed, cli):
    first = cli("run", "--set", "task=linear", "--name", "line", "--json").json
    assert first["promoted"] and first["metrics"]["test"]["rmse"] == pytest.approx(0.1, abs=0.02)
    Path("asked.csv").write_text("x\n0\n2\n")
    assert cli("predict", "line", "--input", "asked.csv", "--output", "out.csv").code == 0
    assert pl.read_csv("out.csv")["y"].to_list() == pytest.approx([1, 7], abs=0.05)
    Path("poor.yaml").write_text("task: linear\ntrain: {epochs: 1, refit_epochs: 1}")
    assert cli("run", "poor.yaml", "--name", "line", "--json").json["held"]
    tuned = cli("tune", "poor.yaml", "--search=train.epochs=2,20", "--json").json
    assert tuned["settings"] == {"train.epochs": 20}
    cli("run", "--set", "task=dance").refused("translate, linear")


def test_no_result_outlives_a_change_to_the_packages_code(installed):
    before = source_hash()
    with (installed / "seqrec_example" / "linear" / "task.py").open("a") as file:
        file.write("CHANGED = True\n")
    restart()
    assert source_hash() != before
