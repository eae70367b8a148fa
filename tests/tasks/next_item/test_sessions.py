"""Sessions: their baselines against plain second implementations, and a person's session starts."""

import math
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import seqrec
from clicks import sessions
from helpers import DAY, QUICK, START, lists_of, prepare, public_data, save, sequences_of
from seqrec.tasks.next_item.artifacts.baselines import baselines
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.scorers.item_knn import SequentialRules
from seqrec.tasks.next_item.scorers.session_knn import SessionKnn


class PlainSessionKnn:
    def __init__(self, past, decay):
        """`past` is in the order in which the sessions ended."""
        self.past, self.decay = list(map(set, past)), decay
        self.having = defaultdict(list)
        for number, items in enumerate(self.past):
            for item in items:
                self.having[item].append(number)

    def scores(self, history):
        recent = [item for item in history if item in self.having][-20:]
        weights = {item: self.decay ** (len(recent) - 1 - n) for n, item in enumerate(recent)}
        overlaps = Counter()
        for item in sorted(weights):
            for number in self.having[item]:
                overlaps[number] += weights[item]
        similar = [(each / math.sqrt(len(self.past[n])), n) for n, each in overlaps.items()]
        scores = Counter()
        for similarity, number in sorted(similar)[-500:]:
            scores.update(dict.fromkeys(self.past[number], similarity))
        return scores


def assert_session_knn_agrees(events, folder):
    prepared, _ = prepare(events, folder, {"data.repeats": True})
    training = events.filter(pl.col("time") <= prepared.info.trained_until).sort("time")
    past = training.group_by("user").agg("item", pl.max("time")).sort("time", "user")["item"]
    plain = PlainSessionKnn(past.to_list(), prepared.baselines()["session_knn"].decay)
    popularity = dict(
        zip(prepared.catalogue.ids, prepared.catalogue.popularity.values.tolist(), strict=True)
    )
    examples = prepared.examples("test")
    found = examples.rows(baselines(prepared)["session_knn"])["ndcg@10"]
    pairs = []
    for history, (target,), ndcg in zip(
        lists_of(examples.queries.histories), lists_of(examples.targets), found, strict=True
    ):
        # With fewer, popularity fills the list.
        if len(scores := plain.scores(history)) >= 10:
            best = sorted(scores, key=lambda item: (-round(scores[item], 7), -popularity[item]))[
                :10
            ]
            pairs.append((ndcg, 1 / math.log2(best.index(target) + 2) if target in best else 0))
    ours, theirs = np.mean(pairs, 0)
    assert len(pairs) > len(examples) / 2 and ours == pytest.approx(theirs, abs=1e-3)
    return len(pairs)


def test_session_knn_equals_a_plain_one_also_where_it_must_choose_among_sessions(tmp_path):
    assert_session_knn_agrees(sessions(3000, items=15).rename({"session_id": "user"}), tmp_path)


def test_session_knn_has_a_plain_ones_figure_on_yoochoose(tmp_path):
    path = public_data("yoochoose") / "yoochoose-clicks-100k_train_full.txt"
    events = pl.read_csv(path, separator="\t", new_columns=["user", "item", "time"])
    assert assert_session_knn_agrees(events.cast({"user": str, "item": str}), tmp_path) > 1000


def test_a_pause_ends_a_known_users_session():
    times = [[0, 1, DAY, DAY + 1]]
    knn = SessionKnn.fit(sequences_of([[0, 1, 2, 3]], 4, times), pause=1800, decay=0.5)
    scores = knn(Queries(sequences_of([[0, 2]], 4, [[2 * DAY, 3 * DAY]]), np.zeros(1)))
    assert (scores[0] > 0).tolist() == [False, False, True, True]


def test_sequential_rules_add_up_one_over_the_distance():
    histories = np.random.default_rng(0).integers(8, size=(30, 14)).tolist()
    expected = np.zeros((8, 8))
    for history in histories:
        for place, item in enumerate(history):
            for distance, later in enumerate(history[place + 1 : place + 11], 1):
                expected[item, later] += 1 / distance
    rules = SequentialRules.fit(sequences_of(histories, 8))
    scores = rules(Queries(sequences_of([[7, item] for item in range(8)], 8), np.zeros(8)))
    np.testing.assert_allclose(scores, expected, rtol=1e-6)


def test_with_a_person_and_a_session_the_model_knows_where_the_session_starts():
    """A session is n and 10 + n, and may end on a stray item. Times give nothing away."""
    rng, rows = np.random.default_rng(0), []
    for user in range(200):
        for session in range(8):
            first = rng.integers(10)
            for item in (first, 10 + first, *rng.integers(10, size=rng.integers(2))):
                rows.append((f"person-{user}", f"{user}-{session}", item, START + 60 * len(rows)))
    events = pl.DataFrame(rows, ["user_id", "session_id", "item", "time"], orient="row")
    settings = QUICK | {"data.split": "leave_one_out", "data.repeats": True, "model.blend": False}
    settings |= {"train.epochs": 20, "model.width": 32, "model.dropout": 0, "loss.look_ahead": 0}
    result = seqrec.run(data=save(events, Path("log.csv")), name="m", settings=settings, quiet=True)
    assert result["data"]["users"] == 200
    model = seqrec.load("m@latest")
    strays = events.filter(pl.int_range(pl.len()).over("session_id") == 2).head(40)
    as_stray, as_first = [], []
    for user, _, item, time in strays.rows():
        as_stray.append(model.recommend(user, as_of=time + 59).items[0] == str(10 + item))
        # The same item in the same place, but a request's own history is a new session.
        typed = model.recommend(user, history=[item], as_of=time - 1)
        as_first.append(typed.items[0] == str(10 + item))
    assert np.mean(as_stray) < 0.1 and np.mean(as_first) > 0.9
