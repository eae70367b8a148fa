import numpy as np
import polars as pl
import pytest
import torch

import seqrec
from helpers import DAY, QUICK, START, baskets, prepare, recipe_of, save, walks
from seqrec.engine.loop import train
from seqrec.settings import TrainSettings
from seqrec.store.locations import local_path
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.model.basket_features import PopularityTrend, repeat_features
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.strategy import BASKETS
from seqrec.tasks.next_item.training.training import NextItemTraining

HORIZON = 10 * DAY
SPLIT = {"data.holdout": "10d"}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare(baskets(users=40), tmp_path_factory.mktemp("baskets"), SPLIT)[0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    settings = QUICK | SPLIT | {"train.epochs": 6}
    data = save(baskets(users=300), folder / "log.csv")
    return folder, seqrec.run(data=data, store=folder, name="m", settings=settings, quiet=True)


def fit_phase(prepared, values=None):
    recipe = recipe_of({"model.width": 8, "model.window": 4, "model.dropout": 0} | (values or {}))
    return NextItemTraining(prepared, recipe).fit(recipe)


def owned(sequences, user):
    own = slice(*sequences.offsets[user : user + 2])
    return sequences.items[own], sequences.times[own]


BURSTS = walks().with_columns(
    time=pl.col("time").first().over("user") + pl.int_range(14).over("user") // 3
)


@pytest.mark.parametrize(
    "events, values, expected",
    [
        (baskets(), {}, (True, True)),
        (baskets().unique(["user", "item"], keep="first"), {}, (False, True)),
        (baskets(), {"data.split": "leave_one_out", "data.baskets": True}, (True, False)),
        (baskets(), {"data.repeats": False, "data.baskets": False}, (False, False)),
        (walks(), {}, (False, False)),
        (pl.concat([walks(), walks()]), {}, (False, False)),
        (walks(items=5), {}, (True, False)),
        (
            BURSTS.vstack(walks(seed=1).with_columns(pl.col("user") + "x").head(280)),
            {},
            (False, False),
        ),
    ],
)
def test_the_training_data_decides_repeats_and_baskets(tmp_path, events, values, expected):
    prepared, summary = prepare(events, tmp_path, values)
    assert (prepared.info.repeats, prepared.info.baskets) == expected
    assert [summary[key].startswith("on") for key in ("repeats", "baskets")] == list(expected)


def test_a_query_predicts_all_of_its_horizon_and_nothing_of_its_own_time(prepared):
    rng = np.random.default_rng(0)
    windows = fit_phase(prepared).training_set(rng)
    batch = windows.collate(np.arange(len(windows.costs)), rng)
    inputs, items = batch.inputs, batch.candidates.items.numpy()
    users = dict(zip(prepared.scored.times, prepared.scored.segment_ids, strict=True))
    assert len(inputs.query_baskets) > 100
    for query, basket in enumerate(inputs.query_baskets):
        time, as_of = float(inputs.times[basket]), float(inputs.next_times[basket])
        had, times = owned(prepared.scored, users[time])
        assert times[times <= as_of].max() == time
        targets = items[batch.targets.items[batch.targets.positions == query].numpy()]
        assert targets.tolist() == sorted({*had[(as_of < times) & (times <= as_of + HORIZON)]})
        known = batch.candidates.seen_items[batch.candidates.seen_queries == query]
        assert known.tolist() == sorted({*had[times <= time]})


def test_habits_equal_a_plain_count(prepared):
    whole = Baskets.of(prepared.scored)
    asked = np.arange(0, len(whole.times), 3)
    found = repeat_features(whole, asked, whole.times[asked] + DAY, HORIZON)
    for basket, item, features in zip(
        asked[found.queries], found.items, found.features, strict=True
    ):
        had, times = owned(prepared.scored, whole.segment_ids[basket])
        ages = (whole.times[basket] - times[had == item]) / HORIZON
        ages = ages[ages >= 0]
        expected = [
            len(ages),
            ages.min() + 0.1 + 1 / 14,
            *((0.5 ** (ages / h)).sum() for h in (3, 9)),
        ]
        np.testing.assert_allclose(np.exp(features[[0, 2, -2, -1]]), expected, rtol=1e-5)


def test_a_trend_knows_nothing_after_its_time(prepared):
    events = prepared.scored
    trend = PopularityTrend(events, HORIZON)
    for as_of in np.linspace(START - DAY, events.times.max(), 17):
        counts = np.exp(trend.table[trend.steps_at(np.array(as_of)), :, -1]).round()
        least, most = (events.where(events.times <= t).item_counts() for t in (as_of - DAY, as_of))
        assert (least <= counts).all() and (counts <= most).all()


def test_sampled_columns_estimate_the_whole_catalogue(prepared):
    rng = np.random.default_rng(0)
    windows = fit_phase(prepared, {"loss.negatives": 20}).training_set(rng)
    counts = np.zeros(len(prepared.catalogue))
    for _ in range(300):
        batch = windows.collate(np.array([0]), rng)
        assert len(batch.candidates.items.unique()) == len(batch.log_counts) < len(counts)
        counts[batch.candidates.items] += batch.log_counts.exp().numpy() / 300
    assert counts.mean() == pytest.approx(1) and abs(counts - 1).max() < 0.5


def test_the_order_inside_a_basket_changes_no_score(prepared, tmp_path):
    shuffled, _ = prepare(
        baskets(users=40).sample(fraction=1, shuffle=True, seed=0), tmp_path, SPLIT
    )
    scorer = BASKETS.scorer(fit_phase(prepared).build().eval())
    assert (shuffled.scored.items != prepared.scored.items).any()
    as_of = np.full(40, START + 90.0 * DAY)
    torch.testing.assert_close(
        *(scorer(Queries(each.scored, as_of)) for each in (prepared, shuffled))
    )


def test_the_network_learns_staples_and_aisles(trained):
    result = trained[1]
    assert (
        result["recipe"]["data.baskets"] and result["recipe"]["data.repeats"] and result["promoted"]
    )
    # Favourites are close to the best possible here.
    best = result["baselines"]["favourites"]["ndcg@10"]
    for metrics, share in (
        (result["metrics"]["test"], 0.98),
        (result["variants"]["network_alone"], 0.85),
    ):
        assert metrics["ndcg@10"] > share * best
        assert metrics["new_ndcg@10"] > 3 * result["baselines"]["most_popular"]["new_ndcg@10"]


def test_the_encoder_learns_which_basket_follows_which(tmp_path):
    steps = walks(users=300, items=12, length=8).with_columns(
        time=START + DAY * pl.int_range(8).over("user")
    )
    events = pl.concat(steps.with_columns(pl.col("item") + kind) for kind in "abcde")
    settings = QUICK | {"data.holdout": "1d", "train.epochs": 6, "model.blend": False}
    result = seqrec.run(data=save(events, tmp_path / "log.csv"), settings=settings, quiet=True)
    assert result["recipe"]["data.baskets"] and result["metrics"]["test"]["ndcg@10"] > 0.95


def test_the_new_item_figures_are_those_of_new_only_lists(tmp_path, cli):
    events, settings = baskets(), QUICK | SPLIT | {"train.refit_epochs": 0}
    result = seqrec.run(data=save(events, tmp_path / "log.csv"), settings=settings, quiet=True)
    start = events["time"].max() - HORIZON
    had, later = (
        {
            user: set(items)
            for user, items in events.filter(when).group_by("user").agg("item").rows()
        }
        for when in (pl.col("time") <= start, pl.col("time") > start)
    )
    kept = pl.read_parquet(local_path(result["examples"])).filter(set="test", predictor="model")
    for metric, flags in (("ndcg@10", []), ("new_ndcg@10", ["--new-only"])):
        answers = cli("recommend", "hstu@1", "--all", "--as-of", start, "--json", *flags).json
        values = {}
        for answer in answers["results"]:
            user, items = answer["user"], [each["item"] for each in answer["items"]]
            assert not (flags and had.get(user, set()) & set(items))
            if user in had and (wanted := later.get(user, set()) - (had[user] if flags else set())):
                gains = 1 / np.log2(np.arange(2, 12))
                values[user] = gains[np.isin(items, [*wanted])].sum() / gains[: len(wanted)].sum()
        assert np.mean([*values.values()]) == pytest.approx(result["metrics"]["test"][metric])
        assert dict(kept.select("user", metric).drop_nulls().rows()) == pytest.approx(values)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_basket_training_repeats_bit_for_bit(prepared, precision):
    settings = TrainSettings(epochs=2, batch_size=16, precision=precision)
    first, second = (train(fit_phase(prepared), settings, "fit").model for _ in range(2))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_typed_history_is_one_basket(trained):
    model = seqrec.load("m", trained[0])
    cart = ["i0", "i1", "i2", "i3"]
    answer = model.recommend(history=cart, k=5, new_only=True)
    assert answer.items == model.recommend(history=cart[::-1], k=5, new_only=True).items
    assert sum(4 <= int(item[1:]) < 20 for item in answer.items) >= 4
