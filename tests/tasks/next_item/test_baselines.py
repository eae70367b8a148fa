import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from helpers import DAY, baseline_of, baskets, prepare, sequences_of
from seqrec.tasks.next_item.artifacts import baselines
from seqrec.tasks.next_item.ranking.lists import Catalogue, Queries
from seqrec.tasks.next_item.scorers import ease
from seqrec.tasks.next_item.scorers.ease import Ease
from seqrec.tasks.next_item.scorers.item_knn import SEQUENTIAL_KNNS, ItemKnn
from seqrec.tasks.next_item.scorers.popularity import Favourites, RecentlyPopular
from seqrec.tasks.next_item.scorers.registry import load_scorers, save_scorers

FITS = {
    "most_popular": lambda training: lambda queries: torch.tensor(training.item_counts())[None],
    "recently_popular": RecentlyPopular,
    "item_to_item": ItemKnn.fit,
}


def baseline_list(name, training, history, as_of):
    maker = baseline_of(Catalogue.of(training), FITS[name](training), repeats=False)
    queries = Queries(sequences_of([history], len(training.vocabulary)), np.array([as_of], float))
    lists = maker.top(queries, 10)
    listed = lists.items[0] >= 0
    assert len(set(lists.scores[0][listed])) == listed.sum(), "a baseline breaks its own ties"
    return lists.items[0][listed].tolist()


def test_the_popularity_baselines():
    days = [[0, 1, 1, 2], [30, 31, 31], [29]]
    training = sequences_of([[1, 1, 1, 4], [2, 3, 3], [0]], 5, [np.array(d) * DAY for d in days])
    assert baseline_list("most_popular", training, [0], 0) == [1, 3, 2, 4]
    assert baseline_list("recently_popular", training, [0], 90 * DAY) == [3, 2, 1, 4]
    assert baseline_list("recently_popular", training, [0], 3 * DAY) == [1, 4, 3, 2]


def test_item_to_item_follows_the_latest_items_and_never_pairs_two_users_events():
    training = sequences_of([[0, 1], [0, 1], [2, 3], [2, 3], [4, 4, 4]], 5)
    assert baseline_list("item_to_item", training, [0, 2], 99) == [3, 1, 4]
    assert baseline_list("item_to_item", training, [3], 99) == [2, 4, 0, 1]


@pytest.mark.parametrize(
    "name, expected",
    [
        ("followers", [0, 0.7 * 31, 31 + 0.7 * 22, 22 + 0.7 * 15]),
        ("around_last", [5, 0, 5, 4]),
        ("after_last", [0, 0, 1, 0]),
    ],
)
def test_a_sequential_knn_keeps_its_kind_when_stored_and_refitted(tmp_path, name, expected):
    training = sequences_of([[0, 1, 2, 3]], 4)
    save_scorers({name: SEQUENTIAL_KNNS[name].fit(training)}, tmp_path / "parts")
    scorer = load_scorers(tmp_path / "parts")[name]
    for each in (scorer, scorer.refitted(training)):
        scores = each(Queries(sequences_of([[0, 1]], 4), np.zeros(1)))
        assert scores[0].tolist() == pytest.approx(expected)


def test_favourites_count_an_item_once_in_a_basket_and_may_fade():
    queries = Queries(sequences_of([[0, 0, 0, 1, 1, 2]], 4, [[0, 0, 0, 0, 10, 20]]), np.array([99]))
    assert Favourites(math.inf, timed=True)(queries).tolist() == [[1, 2, 1, 0]]
    assert Favourites(10, timed=True)(queries).tolist() == [[0.25, 0.75, 1, 0]]
    assert Favourites(math.inf, timed=False)(queries).tolist() == [[3, 2, 1, 0]]


def test_the_favourites_fade_only_where_validation_shows_that_tastes_change(tmp_path):
    late = pl.col("time") > pl.col("time").quantile(0.6)
    changed = pl.concat([baskets().filter(~late), baskets(seed=1).filter(late)])
    steady, fickle = (
        prepare(events, tmp_path / name, {"data.holdout": "10d"})[0]
        .baselines()["favourites"]
        .half_life
        for name, events in (("steady", baskets()), ("fickle", changed))
    )
    assert fickle <= 30 * DAY < steady


@pytest.mark.parametrize("dense_share", [0, 0.3, 1])
def test_ease_equals_a_ridge_regression_of_each_item_on_the_others(monkeypatch, dense_share):
    monkeypatch.setattr(ease, "_DENSE_SHARE", dense_share)
    monkeypatch.setattr(ease, "_CHUNK_ITEMS", 5)
    monkeypatch.setattr(ease, "_CHUNK_USERS", 7)
    had = np.random.default_rng(0).random((60, 12)) < 0.3
    had[:, 4] = False
    training = sequences_of([np.flatnonzero(row).repeat(2) for row in had], 12)
    x, weights = had.astype(float), np.zeros((12, 12))
    penalty = 50 * x.sum(0).mean() ** 0.45 * np.eye(11)
    for item in range(12):
        others = np.delete(np.arange(12), item)
        inputs = x[:, others]
        weights[others, item] = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ x[:, item])
    scores = Ease.fit(training, math.inf)(Queries(training, np.zeros(60)))
    np.testing.assert_allclose(scores, x @ weights, atol=1e-6)


def test_ease_regresses_each_items_targets_on_the_other_items_faded_events(monkeypatch):
    monkeypatch.setattr(ease, "_DENSE_SHARE", 0.3)
    rng = np.random.default_rng(0)
    had = rng.random((60, 12)) < 0.3
    bought = had & (rng.random(had.shape) < 0.5)
    # An item's number is also the time of its events, and the first two have faded away.
    rows = [np.flatnonzero(row) for row in had]
    types = bought[had].astype(np.float32)[:, None].repeat(3, 1)
    training = replace(sequences_of(rows, 12, rows), attributes=types, target_types=(1.0,))
    faded = 0.5 ** ((11 - np.arange(12)) / 1.5) * (np.arange(12) > 1)
    x = had * faded
    penalty = 50 * (x**2).sum(0).mean() ** 0.45 * np.eye(11)
    expected = np.zeros((12, 12))
    for item in range(12):
        others = np.delete(np.arange(12), item)
        inputs = x[:, others]
        outputs = bought[:, item] * faded[item]
        expected[others, item] = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ outputs)
    each_item = Queries(sequences_of(np.arange(12)[:, None], 12), np.zeros(12))
    np.testing.assert_allclose(Ease.fit(training, 1.5)(each_item), expected, atol=1e-6)


def test_ease_is_left_out_of_a_large_catalogue(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "MOST_EASE_ITEMS", 100)
    prepared, _ = prepare(baskets(), tmp_path)
    assert set(baselines.baselines(prepared)) == {
        *baselines.POPULARITY,
        "fading_count",
        "item_to_item",
        "favourites",
    }


def test_a_baseline_scores_the_same_after_it_is_stored(tmp_path):
    prepared, _ = prepare(baskets(), tmp_path)
    scorers, queries = baselines.fit_baselines(prepared), Queries(prepared.scored, np.zeros(150))
    save_scorers(scorers, tmp_path / "parts")
    loaded = load_scorers(tmp_path / "parts")
    assert len(loaded) == 5
    assert all(
        torch.equal(loaded[name](queries), scorer(queries)) for name, scorer in scorers.items()
    )
