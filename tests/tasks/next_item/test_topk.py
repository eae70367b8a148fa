"""Partial sorts against whole ones."""

import numpy as np
import pytest
import torch

from seqrec.tasks.next_item.ranking import scores
from seqrec.tasks.next_item.ranking.scores import GlobalScores, SparseScores
from seqrec.tasks.next_item.ranking.topk import target_ranks, top_k


@pytest.mark.parametrize("levels", [1, 7, 10**6])
def test_the_leading_items_are_the_start_of_a_stable_sort(monkeypatch, levels):
    monkeypatch.setattr(scores, "_LEAST_SORTED", 1)
    values = np.random.default_rng(0).integers(levels, size=500).astype(float)
    values[::9] = -np.inf
    expected = np.argsort(-values, kind="stable").tolist()
    global_scores = GlobalScores(torch.from_numpy(values))
    for count in (3, 1, 40, 240, 499, 600):
        assert global_scores.leading(count).tolist() == expected[:count]


@pytest.mark.parametrize("items", [5, 203, 204, 900])
@pytest.mark.parametrize("levels", [1, 4, 10**6])
def test_a_rank_is_a_plain_count_unless_no_metric_sees_it(items, levels):
    rng = np.random.default_rng(items)
    table = rng.integers(levels, size=(40, items)).astype(np.float32)
    targets = [rng.choice(items, 1 + query % 4, replace=False) for query in range(40)]
    counts = [(row >= row[own, None]).sum(1) for row, own in zip(table, targets, strict=True)]
    is_seen = np.concatenate([(each == each.min()) | (each < 200 + len(each)) for each in counts])
    found = target_ranks(torch.from_numpy(table), targets)
    assert ((found == np.concatenate(counts)) | (~is_seen & (found == np.inf))).all()


def test_a_list_is_filled_from_far_down_when_the_leading_items_are_barred():
    global_scores = GlobalScores(-torch.arange(5000.0))
    barred = SparseScores(1, global_scores, np.arange(900), torch.full([900], -torch.inf))
    assert top_k(barred, 2)[0].tolist() == [[900, 901]]
    assert top_k(barred, 3, [np.arange(5000) % 2000 == 1])[0].tolist() == [[2001, 4001, -1]]
