import shutil
import sys

import pytest

from helpers import QUICK_FLAGS, ROOT
from nightly import Night
from processes import SEQREC


@pytest.mark.lengthy
def test_runs_side_by_side_find_their_own_ports_and_keep_a_log_for_each_rank(
    start, cli, tmp_path, data
):
    nights = [Night(tmp_path / "store", data, run_id).prepared() for run_id in ("a", "b")]
    flags = ["--workers=2", "--set=train.epochs=1"]
    trainers = [
        start(*SEQREC, "train", *night.where, *flags, f"--set=train.seed={seed}")
        for seed, night in enumerate(nights)
    ]
    assert [trainer.result()["train"]["workers"] for trainer in trainers] == [2, 2]
    assert all(trainer.err.count("fit epoch 1/1") == 1 for trainer in trainers)
    logs = cli("runs", "logs", "a", "--stage=train", "--json", "--store", nights[0].store).json
    assert {log["rank"] for log in logs["logs"] if "fit epoch 1/1" in log["text"]} == {0, 1}


@pytest.mark.lengthy
def test_a_failure_in_the_workers_is_told_once_and_not_tried_again(start, cli, night):
    flags = ["--workers=2", "--set=train.learning_rate=1e30"]
    trainer = start(*SEQREC, "train", *night.prepared().where, *flags)
    assert trainer.wait() == 1
    assert trainer.err.count("Training diverged") == 1 and "Traceback" not in trainer.err
    shown = cli("runs", "show", night.id, "--json", "--store", night.store).json
    assert (shown["state"], shown["restarts"]) == ("failed", 0) and "diverged" in shown["cause"]
    assert "diverged" in cli("runs", "logs", night.id, "--rank=1", "--store", night.store).out


@pytest.fixture
def torchx(start, monkeypatch, tmp_path):
    def call(*arguments, **environment):
        # TorchX reads its settings in the checkout.
        command = ["env", "-C", ROOT, sys.executable, "-m", "torchx.cli.main", "run", *arguments]
        job = start(*command, HOME=str(tmp_path), **environment)
        assert job.wait(400) == 0, job.err
        return job

    return call


@pytest.mark.lengthy
def test_a_bare_torchx_run_registers_the_demo(torchx, cli, tmp_path):
    torchx(SEQREC_STORE=str(tmp_path / "store"), OMP_NUM_THREADS="")
    (model,) = cli("models", "list", "--store", "store", "--json").json["models"]
    assert (model["model"], model["aliases"]) == ("demo", ["champion"])


@pytest.mark.lengthy
def test_torchx_takes_a_recipe_data_a_store_settings_and_nodes(torchx, cli, tmp_path, data):
    odd = shutil.copy(data, tmp_path / "$$ ${app_id} ${local_rank}; 'x'.csv")
    settings = ",".join(flag.removeprefix("--set=") for flag in QUICK_FLAGS)
    flags = ["--recipe", "sasrec", "--data", odd, "--store", tmp_path / "store", "--run_id", "x"]
    torchx("--", *flags, "--settings", settings, "-j", "2x1")
    shown = cli("runs", "show", "x", "--store", "store", "--json").json
    assert (shown["state"], shown["model"], shown["data"]) == ("finished", "sasrec", str(odd))
    assert shown["recipe"]["model.width"] == 16
    assert "2 worker(s)" in cli("runs", "logs", "x", "--store", "store", "--rank=1").out
