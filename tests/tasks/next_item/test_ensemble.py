import numpy as np
import polars as pl
import pytest
import torch

import seqrec
from helpers import QUICK, assert_served_as_evaluated, baskets, prepare, recipe_of, save, walks
from seqrec.engine.loop import train
from seqrec.recipes.loader import check_recipe
from seqrec.tasks.next_item.model.network import members_of
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.strategy import EVENTS
from seqrec.tasks.next_item.training.training import NextItemTraining


def test_each_member_learns_alone_is_carried_over_and_counts_alike(tmp_path):
    prepared, _ = prepare(walks(), tmp_path, {"data.split": "leave_one_out"})
    settings = {"epochs": 6, "validate_every": 6, "batch_size": 12, "learning_rate": 0.02}
    model = {"width": 16, "members": 3, "dropout": 0}
    recipe = recipe_of({"model": model, "loss.negatives": 32, "train": settings})
    training = NextItemTraining(prepared, recipe)
    fit = training.fit(recipe)
    ensemble = train(fit, recipe.train, "fit").model.eval()
    members, queries = members_of(ensemble), Queries(prepared.scored, np.zeros(120))
    assert all(fit.score(each, prepared.validation())["hr@10"].mean() > 0.9 for each in members)
    a, b, c = (EVENTS.scorer(member)(queries) for member in members)
    assert not torch.allclose(a, b)
    torch.testing.assert_close(EVENTS.scorer(ensemble)(queries), (a + b + c) / 3)
    torch.testing.assert_close(
        training.refit(recipe, ensemble).build().state_dict(), ensemble.state_dict()
    )


@pytest.mark.parametrize("events", [walks(), baskets(users=60)], ids=["events", "baskets"])
def test_an_ensemble_with_features_is_served_as_it_was_evaluated(tmp_path, events):
    items = events.select(pl.col("item").unique().sort()).with_row_index("aisle_id")
    table = save(items.with_columns(pl.col("aisle_id") % 4), tmp_path / "items.csv")
    settings = {"model.members": 2, "train.refit_epochs": 0, "data.item_table": str(table)}
    data = save(events, tmp_path / "log.csv")
    assert_served_as_evaluated(seqrec.run(data=data, name="m", settings=QUICK | settings))
    assert len(seqrec.load("m@1").similar(events["item"][0], k=3).items) == 3


@pytest.mark.parametrize(
    "users, settings, members", [(100, {}, 1), (6000, {}, 2), (6000, {"model.width": 1024}, 1)]
)
def test_spare_time_goes_to_a_second_member(tmp_path, users, settings, members):
    prepared, _ = prepare(walks(users=users), tmp_path)
    assert (
        NextItemTraining(prepared, check_recipe({}, settings, "a test")).sizes()["model.members"]
        == members
    )
