import json
import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

import seqrec
from seqrec.settings import nest
from seqrec.store.locations import local_path
from seqrec.tables.events.parts import write_part
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.reader import FileContext
from seqrec.tasks.common.arrays import offsets_of
from seqrec.tasks.next_item.artifacts.baselines import baseline_maker
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.preprocess import preprocess
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import ListRules

ROOT = Path(__file__).parents[2]
START = 1_700_000_000
DAY = 86400
# Trees would double the time of a tiny run, so only the tests that they concern add `RANKED`.
QUICK = {"train.epochs": 2, "model.width": 16, "model.ranker": "linear", "evaluate.resamples": 50}
RANKED = {"model.ranker": "auto"}
QUICK_FLAGS = [f"--set={key}={value}" for key, value in QUICK.items()]


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        assert self.code == 2, self.err
        assert self.err.count("Error:") == 1
        message = self.err[self.err.index("Error:") :]
        assert all(str(word) in message for word in words), message


def public_data(name):
    path = Path(os.environ.get("SEQREC_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not under SEQREC_TEST_DATA")
    return path


def walks(users=120, items=60, length=14, seed=0):
    """A log in which each user steps through the items in order."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(users):
        first = rng.integers(items)
        for step, time in enumerate(np.sort(rng.choice(10**7, length, replace=False))):
            rows.append((f"person-{user}", f"i{(first + step) % items}", START + int(time)))
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


def baskets(users=150, days=100, seed=0):
    """A shop whose customers buy their own staples again, and other items of their aisle."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        aisle = 20 * rng.integers(6) + np.arange(20)
        staples = rng.choice(120, 5, replace=False)
        for day in np.flatnonzero(rng.random(days) < 0.1):
            time = START + int(day) * DAY + int(rng.integers(DAY))
            items = {*staples[rng.random(5) < 0.5], *rng.choice(aisle, 2)}
            rows += [(f"person-{user}", f"i{item}", time) for item in sorted(items)]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


def save(frame, path):
    frame.write_csv(path)
    return path


def recipe_of(values=None):
    return Recipe.model_validate(nest(values or {}))


def sequences_of(histories, items, times=None):
    flat = np.array([item for history in histories for item in history], np.int64)
    return Sequences(
        pl.Series([f"i{row}" for row in range(items)]),
        offsets_of(np.array([len(history) for history in histories])),
        flat,
        np.arange(len(flat), dtype=float) if times is None else np.concatenate(times, dtype=float),
    )


def examples_of(histories, targets):
    """An example for each history, whose `as_of` is its number."""
    users = np.arange(len(histories))
    log = UserHistories(pl.Series(users), histories)
    return RankingExamples(log, users, 0 * users, histories.lengths, 1.0 * users, targets)


def baseline_of(catalogue, scorer, repeats):
    prepared = SimpleNamespace(
        catalogue=catalogue,
        popularity=catalogue.popularity,
        rules=ListRules(repeats),
        for_visitors=None,
    )
    return baseline_maker(prepared, scorer)


def lists_of(sequences):
    parts = np.split(sequences.items, sequences.offsets[1:-1])
    return [sequences.vocabulary.gather(rows).to_list() for rows in parts]


def prepare(frame, folder, values=None):
    part, prepared = folder / "part", folder / "prepared"
    part.mkdir(parents=True), prepared.mkdir()
    write_part(save(frame, folder / "log.csv"), SourceSettings(), FileContext(), part)
    summary = preprocess([part], recipe_of(values), prepared, {})
    return PreparedLog(prepared), summary


def assert_same_with_gradients(fast, plain, inputs):
    torch.testing.assert_close(fast, plain, rtol=1e-8, atol=1e-9)
    direction = torch.randn_like(plain)
    gradients = [torch.autograd.grad(out, inputs, direction) for out in (fast, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-8)


def assert_served_as_evaluated(result):
    """For a run under the time split, with no refit."""
    rows = pl.read_parquet(local_path(result["examples"])).filter(set="test", predictor="model")
    model = seqrec.load(f"{result['model']}@{result['version']}")
    as_of = result["split"]["test"]["after"]
    assert len(rows) > 5
    for user, items in rows.select("user", "items").head(20).rows():
        assert model.recommend(user, as_of=as_of).items == items
