import numpy as np
import polars as pl
import pytest
import pytrec_eval
import torch

from helpers import sequences_of
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker, ListRules, Queries
from seqrec.tasks.next_item.ranking.metrics import summarize


def rank(scores, histories, targets, repeats=False, unknown=0):
    """Each query's `as_of` is its row of `scores`. Items past the catalogue are unknown."""
    items = scores.shape[1]
    catalogue = Catalogue(pl.Series([f"i{row}" for row in range(items)]), np.arange(items))
    maker = ListMaker(
        catalogue,
        lambda queries: torch.tensor(scores[queries.as_of.astype(int)]),
        ListRules(repeats),
    )
    queries = Queries(sequences_of(histories, items + unknown), np.arange(len(scores), dtype=float))
    return maker.rows(queries, sequences_of(targets, items + unknown))


@pytest.mark.parametrize("most_targets", [1, 30])
def test_the_metrics_equal_trec_evals(most_targets):
    rng, users, items = np.random.default_rng(0), 150, 400
    scores = rng.permuted(np.tile(np.arange(items, dtype=float), (users, 1)), axis=1)
    histories, targets = [], []
    for user in range(users):
        order = rng.permutation(items + 20).tolist()
        histories.append([item for item in order[:40] if item < items])
        targets.append(order[40 : 40 + rng.integers(1, most_targets + 1)])
        scores[user, [t for t in targets[-1] if t < items]] += rng.integers(400) + 0.5
    qrels = {str(u): dict.fromkeys(map(str, targets[u]), 1) for u in range(users)}
    run = {
        str(u): {str(i): scores[u, i] for i in range(items) if i not in histories[u]}
        for u in range(users)
    }
    measures = {"ndcg_cut.10,50,200", "success.10,50,200", "recip_rank"}
    oracle = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(run)
    names = {"mrr": "recip_rank"}
    for k in (10, 50, 200):
        names |= {f"ndcg@{k}": f"ndcg_cut_{k}", f"hr@{k}": f"success_{k}"}

    rows = rank(scores, histories, targets, unknown=20)

    for ours, theirs in names.items():
        expected = [oracle[str(user)][theirs] for user in range(users)]
        assert rows[ours].to_list() == pytest.approx(expected)
        assert summarize(rows)[ours] == pytest.approx(np.mean(expected))
    listed = {item for each in run.values() for item in sorted(each, key=each.get)[-10:]}
    assert summarize(rows)["coverage@10"] == len(listed) / items


@pytest.mark.parametrize("target", [1, 15, 29])
def test_a_constant_model_puts_the_target_last(target):
    row = rank(np.zeros((1, 30)), [[0]], [[target]]).row(0, named=True)
    assert (row["hr@10"], row["mrr"]) == (0, 1 / 29)


def test_targets_that_tie_take_the_last_places_of_the_tie():
    row = rank(np.array([[0.0, 5, 5, 5, 1]]), [[0]], [[1, 3]]).row(0, named=True)
    assert row["mrr"] == 1 / 2
    assert row["ndcg@10"] == pytest.approx((1 / np.log2(3) + 1 / 2) / (1 + 1 / np.log2(3)))


def test_a_score_that_is_not_a_number_is_a_miss():
    assert rank(np.full((1, 5), np.nan), [[0]], [[1]])["hr@200"].item() == 0


def test_seen_items_compete_only_with_repeats():
    scores = np.array([[9.0, 5, 1]])
    assert rank(scores, [[0]], [[1]])["mrr"].item() == 1
    assert rank(scores, [[0]], [[1]], repeats=True)["mrr"].item() == 1 / 2


def test_a_history_of_unknown_items_gets_the_popular_ones():
    rows = rank(np.array([[3.0, 2, 1]] * 2), [[3], [3, 1]], [[2], [2]], unknown=1)
    assert rows["top"].to_list() == [[2, 1, 0], [0, 2, -1]]
