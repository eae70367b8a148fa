import shutil
from pathlib import Path

import polars as pl
import pytest

import seqrec
from clicks import news
from helpers import QUICK, RANKED, save

LATER = 200


@pytest.fixture(scope="session")
def newsroom(tmp_path_factory):
    """A store whose model `m` lacks the last events in version 1, and half of them in version 2."""
    folder = tmp_path_factory.mktemp("newsroom")
    events = news(readers=30, days=12, reads=1200).with_columns(pl.col("time").cast(pl.Float64))
    retired = save(pl.DataFrame({"item": ["article-3", "withdrawn"]}), folder / "retired.csv")
    settings = (
        QUICK | RANKED | {"data.protocol": "next_event", "data.repeats": False, "gate.margin": 1}
    )
    settings |= {"data.retired": str(retired), "data.quarantine": False}
    for lacking in (LATER, LATER // 2):
        data = save(events[:-lacking], folder / f"{lacking}.csv")
        seqrec.run(data=data, store=folder / "store", name="m", settings=settings, quiet=True)
    return {"store": folder / "store", "earlier": events[:-LATER], "later": events[-LATER:]}


@pytest.fixture
def news_store(newsroom, cli):
    """A copy at the default place, with version 1 as the champion."""
    store = shutil.copytree(newsroom["store"], Path("seqrec-store").absolute())
    assert cli("models", "promote", "m@1").code == 0
    return store
