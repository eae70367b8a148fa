"""What a large catalogue or a long history takes another way, at a size that can be checked."""

import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch

from helpers import DAY, baseline_of, examples_of, lists_of, prepare, sequences_of, walks
from seqrec.contracts import Ask
from seqrec.tasks.next_item import predictor
from seqrec.tasks.next_item.artifacts.baselines import baselines
from seqrec.tasks.next_item.artifacts.rankers import Rankers
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel, NextItemModelConfig
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data import baskets as grouping
from seqrec.tasks.next_item.data import sequences
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.evaluation.evaluation import NextItemEvaluation
from seqrec.tasks.next_item.model.network import EventInputs, SequenceNetwork
from seqrec.tasks.next_item.rankers.ranker import LinearWeights, RankerModel
from seqrec.tasks.next_item.ranking import scores, topk
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker, Queries
from seqrec.tasks.next_item.ranking.metrics import metric_rows
from seqrec.tasks.next_item.scorers import cooccurrence, item_knn
from seqrec.tasks.next_item.scorers import network as network_scorers
from seqrec.tasks.next_item.scorers.item_knn import ItemKnn
from seqrec.tasks.next_item.scorers.network import EventScorer
from seqrec.tasks.next_item.scorers.popularity import Favourites, LastWeekPopular

ITEMS = 300


def random_sequences(seed, count=70, longest=25, items=ITEMS):
    """Some are empty, items repeat, and times tie."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(longest, size=count)
    histories = [(items * rng.random(length) ** 3).astype(int) for length in lengths]
    times = [np.sort(rng.integers(12, size=length)) * DAY for length in lengths]
    return sequences_of(histories, items, times)


def events_of(each):
    return list(
        zip(each.segment_ids.tolist(), each.items.tolist(), each.times.tolist(), strict=True)
    )


def examples_and_scorers():
    training, histories = random_sequences(0), random_sequences(1)
    targets = random_sequences(2).first_of_each_item()
    examples = examples_of(histories, targets)
    scorers = {
        "recently_popular": LastWeekPopular.refitted(training),
        "item_to_item": ItemKnn.fit(training),
        "favourites": Favourites(3 * DAY, timed=True),
    }
    return Catalogue.of(training), examples.select(np.flatnonzero(targets.lengths)), scorers


def linear_ranker(names):
    had, new = (dict(zip(names, each, strict=False)) for each in ((1, -2, 3, 1), (2, 1, -1, 3)))
    squared = {"recently_popular": 2, "item_to_item": -1}
    return RankerModel(linear=LinearWeights(had=had, new=new, had_bias=0.5, squared=squared))


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("name", ["recently_popular", "item_to_item", "favourites"])
def test_a_sparse_baseline_ranks_as_its_full_rows_do(monkeypatch, name, repeats):
    catalogue, examples, scorers = examples_and_scorers()
    masks = [np.arange(ITEMS) % 100 == 0 if n == 5 else None for n in range(len(examples))]

    def results():
        maker = baseline_of(catalogue, scorers[name], repeats)
        lists = [maker.top(examples.queries, k, allowed=masks) for k in (7, ITEMS)]
        rows = maker.rows(examples.queries, examples.targets)
        return (rows.rows(), [each.items.tolist() for each in lists]), lists[1].scores

    full, full_scores = results()
    monkeypatch.setattr(scores, "MOST_DENSE_ITEMS", 0)
    assert isinstance(scorers[name](examples.queries), scores.SparseScores)
    sparse, sparse_scores = results()
    assert sparse == full
    np.testing.assert_allclose(sparse_scores, full_scores, rtol=1e-12)


@pytest.mark.parametrize("repeats", [False, True])
def test_rankers_share_one_pass_of_the_network_and_give_their_own_rows_in_any_order(
    tmp_path, monkeypatch, repeats
):
    prepared, _ = prepare(walks(), tmp_path, {"data.repeats": repeats})
    settings = ModelSettings(width=8, window=4)
    network = SequenceNetwork(settings, len(prepared.catalogue))
    scorers = prepared.baselines()
    simple = ["recently_popular", "item_to_item"]
    fitted = Rankers(
        model=linear_ranker(["network", *simple]), without_network=linear_ranker(simple)
    )
    model = FittedModel(prepared.info, network, prepared.catalogue, 0, scorers, rankers=fitted)
    model.save(tmp_path, "scored")
    NextItemModelConfig(model=settings, data=prepared.info, usual_gap=1).save(tmp_path)
    evaluation, cpu = NextItemEvaluation(prepared), torch.device("cpu")
    makers = {"model": evaluation.model(tmp_path, cpu), **evaluation.variants(tmp_path, cpu)}
    makers |= evaluation.baselines()
    ids = np.arange(evaluation.count("test"))
    alone = {name: evaluation.rows(maker, "test", ids) for name, maker in makers.items()}
    assert not alone["model"].equals(alone["network_alone"])
    scored, score = [], EventScorer.__call__

    def counted(self, queries):
        scored.append(len(queries))
        return score(self, queries)

    monkeypatch.setattr(EventScorer, "__call__", counted)
    for names in (list(makers), list(reversed(makers))):
        scored.clear()
        chosen = {name: makers[name] for name in names}
        together = evaluation.rows_of_each(chosen, {"test": ids})["test"]
        assert list(together) == names and sum(scored) == len(ids)
        assert all(together[name].equals(alone[name]) for name in names)


@pytest.mark.parametrize("items", [64 * 48, 64 * 48 + 63])
def test_the_best_of_a_wide_table_are_those_of_a_sort(items):
    table = torch.randn(6, items, generator=torch.Generator().manual_seed(0))
    table[0, -2:], table[1, :144:48], table[2, 2:] = torch.tensor([8, 9]), 7 + table[1, :3], -np.inf
    expected = table.sort(descending=True)
    found, values = topk.top_k(table, 3)
    assert values.tolist() == expected.values[:, :3].tolist()
    expected.indices[2, 2] = -1
    assert found.tolist() == expected.indices[:, :3].tolist()


@pytest.mark.parametrize("levels", [3, 40, 10**6])
def test_the_ranks_that_are_skipped_change_no_metric(levels):
    rng = np.random.default_rng(levels)
    table = rng.integers(levels, size=(80, 630)).astype(float)
    targets = [rng.choice(630, rng.integers(1, 90), replace=False) for _ in table]
    counted = [(row >= row[own, None]).sum(1) for row, own in zip(table, targets, strict=True)]
    counts, top = np.array(list(map(len, targets))), np.zeros((80, 1))
    ours, theirs = (
        metric_rows(each, counts, top, 630)
        for each in (
            topk.target_ranks(torch.from_numpy(table), targets),
            np.concatenate(counted, dtype=float),
        )
    )
    assert ours.equals(theirs)


def test_logits_made_in_slices_are_the_whole_product(monkeypatch):
    monkeypatch.setattr(network_scorers, "_SLICE_ITEMS", 7)
    network = SequenceNetwork(ModelSettings(width=8, window=30), ITEMS).eval()
    histories = random_sequences(0)
    histories = histories.select(np.flatnonzero(histories.lengths)[:9])
    as_of = np.full(9, 20.0 * DAY)
    expected = (
        network.head.queries(network.last(EventInputs.of(histories, as_of))) @ network.keys().mT
    )
    torch.testing.assert_close(EventScorer(network)(Queries(histories, as_of)), expected)


@pytest.mark.parametrize("one_way", [False, True])
@pytest.mark.parametrize("cells", [0, 10**6])
@pytest.mark.parametrize("block", [30, 500, 10**6])
def test_neighbours_counted_in_blocks_are_those_of_a_plain_count(
    monkeypatch, block, cells, one_way
):
    monkeypatch.setattr(cooccurrence, "_BLOCK_PAIRS", block)
    monkeypatch.setattr(cooccurrence, "_CELLS_PER_PAIR", cells)
    monkeypatch.setattr(cooccurrence, "_BLOCK_ITEMS", 32)
    training, near = random_sequences(0, count=25, items=90), Counter()
    events, counts = events_of(training), training.item_counts()
    for i, (user, a, _) in enumerate(events):
        for j, (other, b, _) in enumerate(events):
            if user == other and a != b and (0 < j - i <= 10 if one_way else abs(i - j) <= 5):
                near[a, b] += round(31 * 0.7 ** (j - i - 1)) if one_way else 6 - abs(i - j)
    nearness = item_knn.AFTER if one_way else item_knn.AROUND
    starts, items, weights = cooccurrence.nearest_neighbours(training, 8, nearness)
    for item in range(90):
        cosines = {
            b: n / math.sqrt(counts[a] * counts[b]) for (a, b), n in near.items() if a == item
        }
        expected = {b: cosines[b] for b in sorted(cosines, key=lambda b: (-cosines[b], b))[:8]}
        own = slice(starts[item], starts[item + 1])
        assert dict(zip(items[own], weights[own], strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("block", [7, 10**6])
def test_a_log_in_blocks_gives_what_sets_do(monkeypatch, block):
    monkeypatch.setattr(sequences, "BLOCK_ROWS", block)
    log, other = (random_sequences(seed, count=20, items=9) for seed in (0, 1))
    events = events_of(log)
    assert events_of(log.once_per_basket()) == list(dict.fromkeys(events))
    assert set(events_of(log.last_of_each_item())) == {*{e[:2]: e for e in events}.values()}
    assert set(events_of(log.first_of_each_item())) == {*{e[:2]: e for e in events[::-1]}.values()}
    pairs = {each[:2] for each in events_of(other)}
    assert log.among(other).tolist() == [each[:2] in pairs for each in events]
    ours = UserHistories(pl.Series([f"u{n}" for n in range(20)]), log)
    theirs = UserHistories(pl.Series([f"u{n}" for n in range(24, 4, -1)]), other)
    rows = set(theirs.events().rows())
    assert ours.among(theirs).tolist() == [row in rows for row in ours.events().rows()]


def test_a_sample_of_users_is_steady_and_is_stated(tmp_path):
    log, capped = walks(), {"data.max_examples": 20, "data.split": "leave_one_out"}
    prepared, summary = prepare(log, tmp_path / "all", capped)
    drawn = prepared.validation()
    assert (summary["valid"]["examples"], summary["valid"]["examples_drawn"]) == (120, 20)
    for user, target in zip(drawn.users, lists_of(drawn.targets), strict=True):
        assert target == [log.filter(user=user)["item"][-2]]
    fewer, _ = prepare(log.filter(pl.col("user") > "person-3"), tmp_path / "fewer", capped)
    assert {user for user in drawn.users if user > "person-3"} < set(fewer.validation().users)
    assert "The test figures are for 20 of 120 examples" in NextItemEvaluation(prepared).protocol
    assert "ease" in baselines(prepared)


def test_baskets_hold_only_a_users_newest_events(monkeypatch):
    monkeypatch.setattr(grouping, "MOST_EVENTS", 4)
    histories = sequences_of([range(9), [7, 8]], 9, [[0, 0, 0, 1, 1, 1, 1, 2, 2], [5, 5]])
    baskets = grouping.Baskets.of(histories)
    assert lists_of(baskets.contents) == [["i5", "i6"], ["i7", "i8"], ["i7", "i8"]]
    assert baskets.lengths.tolist() == [2, 1]


def test_a_long_history_that_is_asked_for_often_is_not_held_as_often(tmp_path, monkeypatch):
    prepared, _ = prepare(walks(users=12), tmp_path, {"data.split": "leave_one_out"})
    settings = ModelSettings(width=8, window=4)
    NextItemModelConfig(model=settings, data=prepared.info, usual_gap=1).save(tmp_path)
    FittedModel(
        prepared.info, SequenceNetwork(settings, len(prepared.catalogue)), prepared.catalogue, 0
    ).save(tmp_path, "served")
    client = predictor.load(tmp_path, prepared.users_folder)
    asks = [Ask("person-1"), Ask("nobody"), Ask("person-2"), Ask(history=["i3"])] * 5
    expected, held, top = [each.items for each in client.answer(asks)], [], ListMaker.top

    def watched(self, queries, *others, **named):
        held.append(len(queries.histories.items))
        return top(self, queries, *others, **named)

    monkeypatch.setattr(ListMaker, "top", watched)
    monkeypatch.setattr(predictor, "_EVENTS_AT_ONCE", 20)
    assert [each.items for each in client.answer(asks)] == expected
    assert max(held) <= 40 < sum(held)
