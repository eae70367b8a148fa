"""Scorers are fitted a partition at a time, or on a bounded part of the log."""

import math
import pickle
from dataclasses import fields, replace

import numpy as np
import pytest

from clicks import sessions
from helpers import DAY, baskets, prepare, sequences_of, walks
from pickling import in_partitions
from seqrec.tasks.next_item.artifacts import baselines
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.scorers import cooccurrence, ease, popularity, session_knn
from seqrec.tasks.next_item.scorers.ease import Ease
from seqrec.tasks.next_item.scorers.fading_count import live_count_maker
from seqrec.tasks.next_item.scorers.item_knn import ItemKnn, SequentialRules, WideItemKnn
from seqrec.tasks.next_item.scorers.newest import newest_events
from seqrec.tasks.next_item.scorers.popularity import LastWeekPopular, RecentlyPopular
from seqrec.tasks.next_item.scorers.session_knn import SessionKnn
from seqrec.tasks.next_item.scorers.surges import find_surges
from seqrec.tasks.next_item.state.trends import Trends

ITEMS = 40


def skewed_log(days=20):
    """One user and one item have about a third of the events. Some users have none. Times tie."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(20, size=80)
    lengths[30] = 400
    histories = [(ITEMS * rng.random(length) ** 3).astype(int) for length in lengths]
    times = [np.sort(rng.integers(days, size=length)) * DAY for length in lengths]
    return sequences_of(histories, ITEMS, times)


def bits(scorer):
    return [np.asarray(getattr(scorer, field.name)).tobytes() for field in fields(scorer)]


@pytest.mark.parametrize("days", [1, 20])
@pytest.mark.parametrize("most", [1, 333, 1000])
def test_the_newest_events_are_those_of_a_stable_sort(days, most):
    log = skewed_log(days)
    log = replace(log, user_codes=np.arange(len(log))[:, None])
    kept = np.sort(np.argsort(log.times, kind="stable")[-most:])
    with in_partitions(7):
        newest = newest_events(log, most)
    assert newest.items.tolist() == log.items[kept].tolist()
    assert newest.times.tolist() == log.times[kept].tolist()
    assert newest.user_codes[newest.segment_ids, 0].tolist() == log.segment_ids[kept].tolist()


FITS = {
    "recently_popular": LastWeekPopular.refitted,
    "item_to_item": ItemKnn.fit,
    "wide_item_to_item": WideItemKnn.fit,
    "sequential_rules": SequentialRules.fit,
    "session_knn": lambda log: SessionKnn.fit(log, 1800, 0.5),
    "ease": lambda log: Ease.fit(log, 5 * DAY),
}


@pytest.mark.parametrize("name", FITS)
def test_a_scorer_has_the_same_bits_for_any_number_of_partitions(name):
    whole = FITS[name](skewed_log())
    for count in (2, 7, 1000):
        with in_partitions(count):
            assert bits(FITS[name](skewed_log())) == bits(whole)


@pytest.mark.parametrize("name", [name for name in FITS if name != "recently_popular"])
def test_a_scorer_of_pairs_or_sessions_reads_only_the_newest_events(monkeypatch, name):
    log = skewed_log()
    recent = log.where(log.times >= 12 * DAY)
    expected = FITS[name](recent)
    monkeypatch.setattr(cooccurrence, "MOST_PAIRED_EVENTS", len(recent.items))
    monkeypatch.setattr(ease, "MOST_PAIRED_EVENTS", len(recent.items))
    monkeypatch.setattr(session_knn, "_MOST_EVENTS", len(recent.items))
    with in_partitions(3):
        assert bits(FITS[name](log)) == bits(expected)


def test_a_surge_is_found_across_partitions():
    histories = [[user % 5, 7 if user % 2 else user % 5] for user in range(60)]
    log = sequences_of(histories, 8, [[user % 9 * DAY, 9 * DAY] for user in range(60)])
    with in_partitions(7):
        assert find_surges(log) == {7: 0.5}


def test_the_past_weeks_of_a_long_log_are_counted_on_an_even_sample(monkeypatch):
    log = skewed_log()
    monkeypatch.setattr(popularity, "_MOST_HELD_EVENTS", len(log.items) // 3 + 1)
    with in_partitions(7):
        scores = RecentlyPopular(log)(Queries(log.select(np.array([30])), np.array([10.0 * DAY])))
    in_week = (log.times[::3] > 3 * DAY) & (log.times[::3] <= 10 * DAY)
    assert scores[0].tolist() == np.bincount(log.items[::3][in_week], minlength=ITEMS).tolist()


def test_a_very_long_session_votes_only_for_its_last_items(monkeypatch):
    monkeypatch.setattr(session_knn, "_MOST_VOTES", 2)
    knn = SessionKnn.fit(sequences_of([[0, 1, 2, 3]], 4), pause=math.inf, decay=0.5)
    assert knn(Queries(sequences_of([[0]], 4), np.zeros(1))).tolist() == [[0, 0, 0.5, 0.5]]


@pytest.mark.parametrize("events", [baskets, walks])
def test_baselines_travel_by_pickle_and_are_chosen_by_the_reported_figure(tmp_path, events):
    prepared, _ = prepare(events(), tmp_path)
    examples = prepared.validation()
    for maker in baselines.baselines(prepared).values():
        rows = examples.rows(maker)
        assert examples.rows(pickle.loads(pickle.dumps(maker))).equals(rows)
        np.testing.assert_allclose(baselines._goals(examples, maker), rows["ndcg@10"])


def test_a_live_count_is_chosen_on_a_replay_in_stretches_as_on_a_whole_one(tmp_path, monkeypatch):
    prepared, _ = prepare(sessions(600, items=30), tmp_path)
    examples = prepared.validation()
    examples = examples.select(np.argsort(examples.as_of, kind="stable"))
    monkeypatch.setattr(baselines, "_REPLAYED_EVENTS", 40)
    monkeypatch.setattr(baselines, "_LIVE_SCORES", 300)
    trends = Trends(prepared.item_counts, prepared.info.trained_until, prepared.replay())
    for half_life, goals in baselines._live_goals(prepared, prepared.item_counts, examples).items():
        whole = live_count_maker(trends, prepared.catalogue, prepared.rules, half_life)
        np.testing.assert_allclose(goals, examples.rows(whole)["ndcg@10"])
