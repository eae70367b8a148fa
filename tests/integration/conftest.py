from pathlib import Path

import pytest

import services
from helpers import save
from nightly import Night, events
from processes import SEQREC, Process


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return save(events(), tmp_path_factory.mktemp("data") / "events.csv")


@pytest.fixture(scope="session")
def calm(tmp_path_factory, data):
    """What a run with so many workers makes when nothing happens to it."""
    runs = {}

    def call(workers):
        if workers not in runs:
            night = Night(tmp_path_factory.mktemp("calm"), data)
            process = Process([*SEQREC, "run", *night.flags, "--workers", workers])
            runs[workers] = night.outcome(process.result())
        return runs[workers]

    return call


@pytest.fixture(scope="session")
def _postgres_server():
    with services.postgres() as server:
        yield server


@pytest.fixture
def postgres(_postgres_server, monkeypatch):
    """An empty database, whose password is in the environment."""
    _postgres_server.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    monkeypatch.setenv("SEQREC_DATABASE_PASSWORD", _postgres_server.PASSWORD)
    monkeypatch.setattr("seqrec.store.locations.table_urls._passwords", {})
    return _postgres_server


@pytest.fixture
def night(tmp_path, data):
    return Night(tmp_path / "store", data)
