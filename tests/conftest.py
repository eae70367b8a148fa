import sys

import pytest
import torch
from hypothesis import settings

import seqrec
from helpers import QUICK, Outcome, save, walks
from seqrec.cli.main import main

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SEQREC_STORE", raising=False)
    torch.manual_seed(0)


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["seqrec", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def log(tmp_path):
    return save(walks(), tmp_path / "log.csv")


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A store with one model, `shop`, which tests only read."""
    folder = tmp_path_factory.mktemp("shop")
    events = walks()
    odd = walks(users=3, seed=1).with_columns(user=events["user"].head(42))
    odd = odd.with_columns(
        odd["user"].replace({"person-0": "007", "person-1": "7", "person-2": "NA"})
    )
    data = save(events.vstack(odd), folder / "log.csv")
    settings = QUICK | {"train.epochs": 20}
    result = seqrec.run(
        data=data, store=folder / "store", name="shop", settings=settings, quiet=True
    )
    return {"store": folder / "store", "events": events.vstack(odd), "result": result}
