"""A real server's answers, scored from outside, have the report's figure."""

import math
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import seqrec
from clicks import news, sessions
from helpers import QUICK, RANKED, baskets, save


def ndcg(items, targets):
    gain = sum(1 / math.log2(rank + 2) for rank, item in enumerate(items) if item in targets)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(10, len(targets))))


def one_list_a_window(events, cutoff):
    known = events.filter(pl.col("time") <= cutoff)["user"].implode()
    later = events.filter(pl.col("time") > cutoff, pl.col("user").is_in(known))
    for user, items in later.group_by("user").agg("item").rows():
        yield {"user": user, "as_of": cutoff}, set(items)


def a_stored_user_just_before_each_event(events, cutoff):
    for user, item, time in events.filter(pl.col("time") > cutoff).unique().rows():
        yield {"user": user, "as_of": time - 0.001}, {item}


def a_typed_history_for_each_event(events, cutoff):
    for items, times in events.group_by("session_id").agg("item", "time").drop("session_id").rows():
        for place in np.flatnonzero(np.array(times) > cutoff):
            yield {"history": items[:place]}, {items[place]}


@pytest.mark.parametrize(
    ("events", "protocol", "requests"),
    [
        (baskets(), "window", one_list_a_window),
        (
            news().with_columns(pl.col("item").hash() % 50).cast({"item": str}),
            "next_event",
            a_stored_user_just_before_each_event,
        ),
        (sessions(), None, a_typed_history_for_each_event),
    ],
)
def test_a_servers_answers_have_the_reports_figure(serve, events, protocol, requests):
    # Without a refit, the served weights are the scored ones.
    settings = (
        QUICK | RANKED | {"train.refit_epochs": 0, "data.repeats": True, "data.protocol": protocol}
    )
    result = seqrec.run(data=save(events, Path("log.csv")), name="m", settings=settings, quiet=True)
    cutoff = datetime.fromisoformat(result["split"]["test"]["after"]).timestamp()
    _, client = serve("m@latest")
    gains = []
    for body, targets in requests(events, cutoff):
        answer = client.post("/v1/recommend", json=body).raise_for_status().json()
        gains.append(ndcg([each["item"] for each in answer["items"]], targets))
    assert len(gains) == result["split"]["test"]["examples"] > 30
    assert np.mean(gains) == pytest.approx(result["metrics"]["test"]["ndcg@10"], abs=1e-6)
    assert np.mean(gains) > 0.1
