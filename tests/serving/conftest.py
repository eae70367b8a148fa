import re
import shutil
from pathlib import Path

import httpx2
import polars as pl
import pytest

import seqrec
from helpers import DAY, QUICK, START, baskets, save
from processes import SEQREC

SETTINGS = QUICK | {"data.holdout": "7d", "train.batch_size": 32, "gate.margin": 1}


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


@pytest.fixture
def own_store(grocer):
    """A copy, at the default place."""
    return shutil.copytree(grocer["store"], Path("seqrec-store"))


@pytest.fixture
def serve(start):
    def call(*flags, **environment):
        process = start(*SEQREC, "serve", *flags, "--port=0", "--check-seconds=0.1", **environment)
        process.until_said("listening on")
        url = re.search(r"listening on (\S+)", process.err)[1]
        return process, httpx2.Client(base_url=url, trust_env=False)

    return call
