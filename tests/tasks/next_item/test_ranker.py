"""Retrieval and the ranker: what they learn, that they never look ahead, and what they report."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import seqrec
from clicks import news
from helpers import DAY, QUICK, RANKED, START, baskets, examples_of, prepare, save, sequences_of
from pickling import in_partitions
from seqrec.store.locations import local_path
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.rankers import Rankers
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.rankers import inputs
from seqrec.tasks.next_item.rankers.history_features import history_features
from seqrec.tasks.next_item.rankers.item_stats import ItemStats
from seqrec.tasks.next_item.rankers.ranker import SEEN
from seqrec.tasks.next_item.ranking import scores
from seqrec.tasks.next_item.ranking.lists import Catalogue, Queries
from seqrec.tasks.next_item.retrieval import network_scores
from seqrec.tasks.next_item.retrieval.candidates import Candidates
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import Replay
from seqrec.tasks.next_item.state.trends import Trends
from seqrec.tasks.next_item.training.ranker import earlier_cutoffs
from seqrec.tasks.next_item.training.ranker.choice import CrossValidation, RankerFitter
from seqrec.tasks.next_item.training.ranker.examples import LabelledCandidates, query_chunks
from seqrec.tasks.next_item.training.ranker.fitting import ParentRankers, fit_rankers
from seqrec.tasks.next_item.training.ranker.linear import fit_linear
from seqrec.tasks.next_item.training.ranker.trees import fit_count_trees

WEEKLY = QUICK | RANKED | {"data.holdout": "7d"}


def replenishing(users=200, items=1500, days=120):
    """Each customer has staples that run out after their own number of days, and buys at random."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(users):
        visits = np.cumsum(rng.integers(3, 8, 40))
        staples = rng.choice(items, 14, replace=False)
        lasts = rng.choice([21, 28, 35], len(staples))
        due = rng.random(len(staples)) * lasts
        for day in visits[visits < days]:
            bought = [*staples[due <= day], *rng.integers(items, size=2)]
            due = np.where(due <= day, day + lasts, due)
            rows += [(f"u{user}", f"i{item}", START + int(day) * DAY + user) for item in bought]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


def trained(folder, events, settings):
    store = folder / "store"
    data = save(events, folder / "log.csv")
    result = seqrec.run(data=data, name="m", store=store, settings=settings, quiet=True)
    model = FittedModel.open(next(store.glob("models/m/model/*/*/model.json")).parent, "scored")
    prepared = PreparedLog(next(store.glob("artifacts/preprocess/*/*/facts.json")).parent)
    return result, model, prepared, store


@pytest.fixture(scope="module")
def grocer(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("grocer"), replenishing(), WEEKLY)


def choices(truth, features, seen=None):
    """Examples whose one target is drawn from a softmax over `truth` [examples, candidates]."""
    rng = np.random.default_rng(1)
    picks = (truth + rng.gumbel(size=truth.shape)).argmax(1)
    features = features | {SEEN: np.zeros(truth.shape) if seen is None else seen}
    features["item/new"] = np.zeros(truth.shape)
    return LabelledCandidates(
        {name: values.ravel().astype(np.float32) for name, values in features.items()},
        (np.arange(truth.shape[1]) == picks[:, None]).ravel(),
        np.full(len(truth), truth.shape[1]),
        np.ones(len(truth), int),
        np.arange(len(truth)),
    )


def noise(*names, examples=900):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=(examples, 30)) for name in names}


def test_the_linear_ranker_learns_what_foretells_repeats_and_what_discoveries():
    tables = noise("network", "other", "noise")
    seen = np.tile(np.arange(30) < 10, (900, 1))
    examples = choices(2 * np.where(seen, tables["other"], tables["network"]), tables, seen)
    weights = fit_linear(examples, {"network": 1, "other": 0, "noise": 0})
    assert [weights.new["network"], weights.had["other"]] == pytest.approx([2, 2], abs=0.5)
    unused = [weights.had["network"], weights.new["other"], weights.new["noise"]]
    assert unused == pytest.approx([0, 0, 0], abs=0.25)


def test_the_linear_ranker_learns_a_curve():
    tables = noise("other")
    weights = fit_linear(choices(tables["other"] ** 2, tables), {"other": 0}, squared=["other"])
    assert [weights.new["other"], weights.squared["other"]] == pytest.approx([0, 1], abs=0.2)


def test_validation_takes_trees_for_an_interaction_and_says_which_features_count():
    tables = noise("network", "item_to_item", "trend/age", "item/repeat rate")
    truth = 4 * ((tables["item_to_item"] > 0.5) & (np.abs(tables["trend/age"]) < 0.5))
    fitter = RankerFitter(["network", "item_to_item"], None)
    trial = CrossValidation(fitter, ["trees", "linear", "network"], choices(truth, tables))
    assert trial.best() == "trees" and trial.examples == 900
    assert trial.ndcg["trees"].mean() > trial.ndcg["linear"].mean() + 0.05
    worth = trial.worth("trees")
    assert set(list(worth)[:2]) == {"neighbours", "trending"} and abs(worth["item's record"]) < 0.02


def test_validation_takes_the_network_alone_where_a_fit_would_only_learn_noise():
    names = [f"noise {number}" for number in range(60)]
    tables = noise("network", *names, examples=90)
    examples = choices(2 * tables["network"], tables)
    trial = CrossValidation(RankerFitter(list(tables), None), ["linear", "network"], examples)
    assert trial.best() == "network"


def test_ranks_are_those_of_a_sort_with_targets_behind_their_ties():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 70, 50)
    values = rng.choice(np.float32([-np.inf, -3, -1e-30, -0.0, 0, 0.5, 1e30]), lengths.sum())
    examples = LabelledCandidates({}, rng.random(len(values)) < 0.3, lengths, lengths, lengths)
    order = np.lexsort((examples.is_target, -values, examples.segment_ids))
    assert examples.ranks(values)[order].tolist() == [n for size in lengths for n in range(size)]


def test_trees_are_the_same_on_any_number_of_threads():
    tables = noise("a", "b")
    examples = choices(tables["a"] * tables["b"], tables)
    threads = torch.get_num_threads()
    texts = []
    for count in (1, 2, threads):
        torch.set_num_threads(count)
        texts.append(fit_count_trees(examples).text)
    assert len(set(texts)) == 1


def test_trees_learn_nothing_from_differences_of_rounding():
    is_up = noise("a")["a"] > 0
    values = np.where(is_up, np.nextafter(np.float32(0.7), np.float32(1)), np.float32(0.7))
    examples = choices(4.0 * is_up, {"a": values})
    assert np.ptp(fit_count_trees(examples).score(examples.features)) == 0


def test_history_features_are_those_of_a_count_by_hand():
    days = np.array([0, 10, 10, 10, 30, 40])
    histories = sequences_of([[1, 1, 1, 2, 1, 2], [3]], 4, [days * DAY, [5 * DAY]])
    candidates = Candidates(2, 4, {"any": np.array([0, 1, 5, 7])})
    info = DataInfo.model_construct(timed=True)
    found = history_features(Queries(histories, np.array([50.0, 6]) * DAY), candidates, info)
    expected = {
        "own/events count": [0, 3, 0, 1],
        "own/events days since": [np.nan, 20, np.nan, 1],
        "own/events steps since": [np.nan, 1, np.nan, 0],
        "own/events mean gap": [np.nan, 15, np.nan, np.nan],
        "own/events count 30d": [0, sum(0.5 ** (d / 30) for d in (50, 40, 20)), 0, 0.5 ** (1 / 30)],
        "user/events steps": [4, 4, 1, 1],
        "user/events days since": [10, 10, 1, 1],
        "user/events repeat share": [0.6, 0.6, 0, 0],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, err_msg=name)


def test_a_long_history_is_not_copied_whole_for_each_example():
    history = np.arange(100_000) % 7
    examples = examples_of(sequences_of([history], 7), sequences_of([[1]], 7))
    info = DataInfo.model_construct(protocol="next_event", repeats=False)
    catalogue = Catalogue.of(examples.log.histories)
    ((chunk, queries),) = query_chunks(examples, inputs.RankerInputs(info, catalogue))
    assert queries.histories.items.tolist() == history[-500:].tolist()
    assert len(chunk.queries.histories.items) <= 5000


def test_item_statistics_are_those_of_a_count_by_hand_in_any_partitions():
    histories = sequences_of([[0, 0, 1, 2], [0, 0], [1], []], 3, [[1, 2, 3, 4], [1, 1], [1], []])
    with in_partitions(3):
        columns = ItemStats.of(histories, reads_times=True).columns
    np.testing.assert_allclose(columns["share of users"], np.array([2, 2, 1, 0]) / 3)
    # Each rate has five further users at the mean rate.
    np.testing.assert_allclose(columns["repeat rate"], [2 / 7, 1 / 7, 1 / 6, 1 / 5])
    np.testing.assert_allclose(columns["late rate"], [5 / 7, 6 / 7, 5 / 6, 4 / 5])


def plant_counts_of_the_whole_log(monkeypatch):
    honest = earlier_cutoffs.Cutoff.inputs
    monkeypatch.setattr(
        earlier_cutoffs.Cutoff,
        "inputs",
        lambda self, log, items: replace(honest(self, log, items), stats=ItemStats.of(log, True)),
    )


def plant_a_replay_that_runs_a_second_ahead(monkeypatch):
    honest = Replay.log_total_at
    monkeypatch.setattr(Replay, "log_total_at", lambda self, h, as_of: honest(self, h, as_of + 1))


@pytest.mark.parametrize(
    ("events", "live", "plant", "feature"),
    [
        (baskets(), False, plant_counts_of_the_whole_log, "item/share of users"),
        (news(), True, plant_a_replay_that_runs_a_second_ahead, "trend/share 10m"),
    ],
)
def test_the_replay_catches_a_feature_that_sees_its_target(
    tmp_path, monkeypatch, events, live, plant, feature
):
    prepared, _ = prepare(events, tmp_path)
    training = UserHistories(prepared.users.ids, prepared.scored)
    examples, cutoffs = earlier_cutoffs.earlier_examples(training, prepared.info, live)
    assert cutoffs >= 12 and not any("network" in name for name in examples.features)
    plant(monkeypatch)
    with pytest.raises(earlier_cutoffs.FeatureLeak, match=feature):
        earlier_cutoffs.earlier_examples(training, prepared.info, live)


def test_a_large_logs_earlier_examples_are_some_users_with_everyones_counts(grocer, monkeypatch):
    prepared = grocer[2]
    training = UserHistories(prepared.users.ids, prepared.scored)
    monkeypatch.setattr(earlier_cutoffs, "_CUTOFFS", 2)
    monkeypatch.setattr(earlier_cutoffs, "_NEGATIVES_KEPT", 1)
    whole, _ = earlier_cutoffs.earlier_examples(training, prepared.info, live=False)
    events = len(prepared.scored.items)
    monkeypatch.setattr(earlier_cutoffs, "_MOST_EVENTS_FOR_EXAMPLES", events // 3 + 1)
    with in_partitions(3):
        sample, _ = earlier_cutoffs.earlier_examples(training, prepared.info, live=False)
    expected = whole.of_examples(whole.users % 3 == 0)
    assert len(sample) == len(expected) > 50
    for name, values in sample.features.items():
        np.testing.assert_array_equal(np.sort(values), np.sort(expected.features[name]), name)


def test_a_warm_start_keeps_count_trees_only_where_they_fit(grocer):
    _, model, prepared, _ = grocer
    trees = model.rankers.model.count_trees
    parent = ParentRankers(model.rankers, model.info)
    features = dict.fromkeys(trees.features)
    assert parent.count_trees(prepared.info, False, features) is trees
    assert parent.count_trees(prepared.info, True, features) is None
    assert parent.count_trees(prepared.info, False, dict.fromkeys(trees.features[1:])) is None
    for change in ({"horizon": 14 * DAY}, {"repeats": False}, {"protocol": "next_event"}):
        assert parent.count_trees(prepared.info.model_copy(update=change), False, features) is None


def test_a_warm_night_keeps_the_count_trees_and_fits_the_rest_anew(grocer, tmp_path):
    store = shutil.copytree(grocer[3], tmp_path / "store")
    data = save(replenishing(days=122), tmp_path / "log.csv")
    result = seqrec.run(data=data, name="m", store=store, settings=WEEKLY, quiet=True)
    assert result["train"]["start"]["warm"] and result["ranker"]["cutoffs"] == 12
    first, second = (
        Rankers.open(p.parent).model for p in store.glob("models/m/model/*/*/model.json")
    )
    assert first.count_trees.text == second.count_trees.text
    assert first.linear.new != second.linear.new and first.trees.text != second.trees.text
    favourites = result["baselines"]["favourites"]["ndcg@10"]
    assert result["metrics"]["test"]["ndcg@10"] > 1.5 * favourites


def test_variants_that_share_their_features_score_as_they_do_alone(grocer):
    _, model, prepared, _ = grocer
    queries = prepared.rules.for_catalogue(prepared.validation().spaced(9).queries, model.catalogue)
    variants = ["blend_without_network", "model", "network_alone"]
    with torch.no_grad():
        for variant, together in zip(variants, model.joint_scorer(variants)(queries), strict=True):
            assert torch.equal(together, model.list_maker(variant).scorer(queries))


def test_the_lists_are_the_same_without_the_kernels(grocer, monkeypatch):
    _, model, prepared, _ = grocer
    queries = prepared.validation().spaced(9).queries
    fused = model.list_maker().top(queries, 10)
    monkeypatch.setenv("SEQREC_KERNELS", "plain")
    np.testing.assert_allclose(model.list_maker().top(queries, 10).scores, fused.scores, atol=1e-4)


def test_no_trees_are_fitted_where_the_gate_would_judge_them_on_validation(grocer, monkeypatch):
    _, model, prepared, _ = grocer
    sets = {"valid": prepared.validation(), "test": prepared.validation().spaced(0)}
    monkeypatch.setattr(prepared, "examples", sets.get)
    rankers = fit_rankers(model, prepared, ModelSettings(blend=True, ranker="trees"), None)
    assert rankers.report.chosen == "linear" and not rankers.model.has_trees


def test_the_trees_learn_when_a_staple_is_due_and_the_report_says_so(grocer):
    result = grocer[0]
    ranker = result["ranker"]
    assert (ranker["chosen"], ranker["cutoffs"]) == ("trees", 12)
    assert list(ranker["validation"]) == ["trees", "linear", "network"]
    assert next(iter(ranker["feature_groups"])) == "own items"
    recalls = {source: each["recall"] for source, each in ranker["retrieval"].items()}
    assert {"network", "neighbours", "own items", "trending"} < set(recalls)
    assert recalls["all sources"] == max(recalls.values()) and recalls["own items"] > 0.4
    favourites = result["baselines"]["favourites"]["ndcg@10"]
    assert result["metrics"]["test"]["ndcg@10"] > 1.5 * favourites
    assert result["variants"]["blend_without_network"]["ndcg@10"] > 1.5 * favourites
    assert "The ranker is boosted trees" in local_path(result["report"]).read_text()


def test_the_metrics_are_those_of_the_lists_also_among_new_items(grocer):
    _, model, prepared, _ = grocer
    examples = prepared.examples("test").spaced(40)
    ranker = model.list_maker()
    rows = examples.rows(ranker)
    targets = np.split(examples.targets.items, examples.targets.offsets[1:-1])
    had = np.split(examples.queries.histories.items, examples.queries.histories.offsets[1:-1])
    ids = examples.targets.vocabulary
    for metric, new_only, k in (("hr@200", False, 200), ("new_hr@10", True, 10)):
        lists = ranker.top(examples.queries, k, np.full(len(examples), new_only)).items
        for value, row, wanted, seen in zip(rows[metric], lists, targets, had, strict=True):
            wanted = np.setdiff1d(wanted, seen) if new_only else wanted
            assert bool(value) == ids[wanted].is_in(model.catalogue.ids[row].implode()).any()


@pytest.mark.parametrize("allowed", [7, 300, 1200])
def test_a_narrow_filter_fills_the_list_and_changes_no_items_score(grocer, allowed):
    _, model, prepared, _ = grocer
    queries = prepared.examples("test").spaced(5).queries
    size = len(model.catalogue)
    mask = np.random.default_rng(0).permutation(size) < allowed
    everything = model.list_maker().top(queries, size)
    assert (np.sort(everything.items) == np.arange(size)).all()
    narrow = model.list_maker().top(queries, 100, allowed=[mask] * 5)
    for query in range(5):
        listed = narrow.items[query][narrow.items[query] >= 0]
        assert len(listed) == min(100, allowed) and mask[listed].all()
        scored = dict(zip(listed, narrow.scores[query], strict=False))
        for item, score in zip(
            everything.items[query, :30], everything.scores[query], strict=False
        ):
            assert not mask[item] or scored[item] == pytest.approx(score, abs=1e-4)


def test_sparse_scorers_give_the_lists_of_dense_ones(grocer, monkeypatch):
    _, model, prepared, _ = grocer
    queries = prepared.examples("test").spaced(20).queries
    full = model.list_maker().top(queries, 10)
    monkeypatch.setattr(scores, "MOST_DENSE_ITEMS", 0)
    np.testing.assert_allclose(model.list_maker().top(queries, 10).scores, full.scores, atol=1e-4)


def test_the_terms_of_an_explanation_add_up_to_the_scores(grocer):
    _, model, prepared, _ = grocer
    queries = prepared.rules.for_catalogue(prepared.validation().spaced(2).queries, model.catalogue)
    features = model.inputs().batch(queries).features
    ranker = model.rankers.model
    assert ranker.count_trees and ranker.trees
    rest = ranker.score(features) - sum(ranker.terms(features).values())
    assert all(np.ptp(rest[features[SEEN] == seen]) < 1e-3 for seen in (0, 1))


def test_recommend_explains_each_item(grocer, cli):
    flags = "m@latest", "--store", grocer[3], "--user", "u1", "--json"
    plain = cli("recommend", *flags).json["items"]
    explained = cli("recommend", *flags, "--explain").json["items"]
    assert [each["item"] for each in explained] == [each["item"] for each in plain]
    assert all(each["sources"] and each["reasons"] for each in explained)
    assert "own items" in explained[0]["sources"]
    assert "how lately the user had it" in str(explained[0]["reasons"][0])


def test_a_large_catalogue_is_served_through_an_index(grocer, tmp_path, monkeypatch):
    monkeypatch.setattr(network_scores, "MOST_EXACT_ITEMS", 100)
    result, model, prepared, store = trained(tmp_path, replenishing(), WEEKLY)
    assert model.index is not None and result["ranker"]["index_recall"] >= 0.95
    exact = grocer[0]["metrics"]["test"]["ndcg@10"]
    assert result["metrics"]["test"]["ndcg@10"] == pytest.approx(exact, abs=0.03)
    queries = prepared.examples("test").spaced(3).queries
    size = len(model.catalogue)
    mask = np.arange(size) % 100 == 0
    for variant in ("model", "network_alone"):
        assert (
            np.sort(model.list_maker(variant).top(queries, size).items) == np.arange(size)
        ).all()
        narrow = model.list_maker(variant).top(queries, 10, allowed=[mask] * 3).items
        assert (narrow >= 0).all() and mask[narrow].all()
    assert len(seqrec.load("m@latest", store=store).recommend("u1").items) == 10


@pytest.mark.parametrize(("settings", "kind"), [({"model.ranker": "linear"}, "linear"), ({}, None)])
def test_the_recipe_can_fix_the_ranker_or_turn_it_off(settings, kind):
    settings = WEEKLY | settings | {"model.blend": bool(kind)}
    result = seqrec.run(data=save(baskets(), Path("log.csv")), settings=settings, quiet=True)
    assert (result["ranker"] and result["ranker"]["chosen"]) == kind
    assert bool(result["variants"]) == bool(kind)


@pytest.mark.parametrize("keeps_frozen", [False, True])
def test_after_a_long_pause_the_first_events_are_no_trend(keeps_frozen):
    histories = sequences_of([[0]] * 20, 2, [[START]] * 20)
    live = ItemCounts.of(histories)
    later = np.array([START + 900.0 * DAY])
    live.add(np.array([1, 1]), later.repeat(2))
    trends = Trends(ItemCounts.of(histories), START, live, keeps_frozen)
    old, new = trends.table("1h", later)[0]
    assert new == pytest.approx(1) and old > 10
    assert trends.totals("1h", later) == pytest.approx([old + 2])


@pytest.mark.parametrize("most_dense", [0, 10_000])
def test_a_new_item_that_many_have_had_reaches_a_shops_lists(grocer, monkeypatch, most_dense):
    monkeypatch.setattr(inputs, "MOST_DENSE_ITEMS", most_dense)
    _, model, prepared, _ = grocer
    queries = prepared.examples("test").spaced(20).queries
    now = queries.as_of[0]
    live = model.counts.with_items(pl.Series(["launch", "pushed"]))
    size = len(model.catalogue)
    live.add(np.array([size] * 150 + [size + 1]), np.full(151, now - 60))
    lists = model.list_maker(live=live).top(queries, 20, np.ones(20, bool)).items
    assert (lists == size).any(1).mean() > 0.9 and not (lists[:, :3] == size + 1).any()


def test_on_news_one_reader_lifts_nothing_and_several_do(tmp_path):
    _, model, prepared, _ = trained(tmp_path, news(), QUICK | RANKED)
    examples = prepared.validation().spaced(20)
    now = model.until + 60
    queries = replace(examples.queries, as_of=np.full(20, now))
    visitor = Queries(sequences_of([[]], 1), np.array([now]))
    size = len(model.catalogue)
    live = model.counts.with_items(pl.Series(["launch"]))

    def shares_listed():
        lists = [model.list_maker(live=live).top(each, 5).items for each in (queries, visitor)]
        return [(each == size).any(1).mean() for each in lists]

    live.add(np.array([size]), np.array([now - 30]))
    assert shares_listed() == [0, 0]
    live.add(np.full(5, size), np.full(5, now - 20))
    assert shares_listed() == [1, 1]
