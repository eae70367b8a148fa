"""Partial sorts against whole ones."""

import numpy as np
import pytest
import torch

from seqrec.tasks.next_item.ranking import scores
from seqrec.tasks.next_item.ranking.scores import GlobalScores, SparseScores
from seqrec.tasks.next_item.ranking.topk import top_k


@pytest.mark.parametrize("levels", [1, 7, 10**6])
def test_the_leading_items_are_the_start_of_a_stable_sort(monkeypatch, levels):
    monkeypatch.setattr(scores, "_LEAST_SORTED", 1)
    values = np.random.default_rng(0).integers(levels, size=500).astype(float)
    values[::9] = -np.inf
    expected = np.argsort(-values, kind="stable").tolist()
    global_scores = GlobalScores(torch.from_numpy(values))
    for count in (3, 1, 40, 240, 499, 600):
        assert global_scores.leading(count).tolist() == expected[:count]


def test_a_list_is_filled_from_far_down_when_the_leading_items_are_barred():
    global_scores = GlobalScores(-torch.arange(5000.0))
    barred = SparseScores(1, global_scores, np.arange(900), torch.full([900], -torch.inf))
    assert top_k(barred, 2)[0].tolist() == [[900, 901]]
    assert top_k(barred, 3, [np.arange(5000) % 2000 == 1])[0].tolist() == [[2001, 4001, -1]]
