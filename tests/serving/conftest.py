import re
import shutil
from pathlib import Path

import httpx2
import polars as pl
import pytest
from fastapi.testclient import TestClient

import seqrec
from helpers import DAY, QUICK, RANKED, START, baskets, save
from processes import SEQREC
from seqrec.serving.http.app import make_app
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import Limits

SETTINGS = QUICK | RANKED | {"data.holdout": "7d", "train.batch_size": 32, "gate.margin": 1}


@pytest.fixture(scope="session")
def grocer(tmp_path_factory):
    """A store whose model `m` has two versions, with baskets, repeats and a blend. Only read it."""
    folder = tmp_path_factory.mktemp("grocer")
    for day in (90, 95):
        data = save(baskets().filter(pl.col("time") < START + day * DAY), folder / "log.csv")
        result = seqrec.run(
            data=data, store=folder / "store", name="m", settings=SETTINGS, quiet=True
        )
        assert result["promoted"]
    rows = [(f"i{n}", "fruit" if n < 40 else "bread", n % 2) for n in range(110)]
    items = pl.DataFrame(rows, ["SKU", "Category", "stock"], orient="row")
    return {"store": folder / "store", "items": save(items, folder / "items.csv"), "result": result}


@pytest.fixture(scope="session")
def model(grocer):
    return seqrec.load("m", grocer["store"], items=grocer["items"])


@pytest.fixture
def client_of(model):
    def make(token=None, body_bytes=5000):
        limits = Limits(body_bytes, k=200, history=20, waiting=8)
        app = make_app(lambda: model._loaded, lambda: False, limits, token, ServerMetrics("m"))
        return TestClient(app, raise_server_exceptions=False)

    return make


@pytest.fixture
def http(client_of):
    with client_of() as client:
        yield client


@pytest.fixture
def own_store(grocer):
    """A copy, at the default place."""
    return shutil.copytree(grocer["store"], Path("seqrec-store"))


@pytest.fixture
def serve_here(cli, monkeypatch):
    """`seqrec serve` in this process, without what it changes for good. It is never to start."""
    monkeypatch.setenv("SEQREC_S3_WAIT_SECONDS", "0")
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: pytest.fail("The server started."))
    return lambda *flags: cli("serve", *flags)


@pytest.fixture
def serve(start):
    def call(*flags, **environment):
        process = start(*SEQREC, "serve", *flags, "--port=0", "--check-seconds=0.1", **environment)
        process.until_said("listening on")
        url = re.search(r"listening on (\S+)", process.err)[1]
        return process, httpx2.Client(base_url=url, trust_env=False)

    return call
