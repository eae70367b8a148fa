"""The sizes that `auto` gives."""

import math

import polars as pl
import pytest

from seqrec.recipes.loader import check_recipe
from seqrec.tasks.rating.model.nodes import Nodes
from seqrec.tasks.rating.training.auto_config import choose_sizes

NODES = Nodes({"user": pl.int_range(70_000, eager=True), "item": pl.Series([1])}, {}, [1.0, 2.0])


def sizes_for(ratings):
    return choose_sizes(ratings, NODES, check_recipe({"task": "rating"}, {}, "a test"))


@pytest.mark.parametrize("ratings", [10**5, 10**6, 10**7, 10**9])
def test_more_ratings_take_no_more_updates_and_keep_their_whole_neighbourhoods(ratings):
    sizes = sizes_for(ratings)
    updates = sizes["train.epochs"] * math.ceil(ratings / sizes["train.batch_size"])
    assert updates == pytest.approx(600, abs=10)
    assert sizes["model.neighbours"] is None
    assert not sizes["model.sparse_tables"]


@pytest.mark.parametrize(("ratings", "dropout"), [(10**6, 0.7), (10**7, 0.3)])
def test_dropout_is_the_authors_for_so_many_ratings(ratings, dropout):
    sizes = sizes_for(ratings)
    assert sizes["model.dropout"] == sizes["model.node_dropout"] == dropout
