"""The index and the networks' scores for a few items, against scoring the whole catalogue."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from helpers import DAY, sequences_of
from seqrec.errors import Damaged, Diverged
from seqrec.tasks.common.arrays import UNKNOWN
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.model.basket_features import repeat_features
from seqrec.tasks.next_item.model.basket_network import BasketInputs, BasketNetwork, CandidateItems
from seqrec.tasks.next_item.model.network import NO_SIDE_INPUTS, SequenceNetwork
from seqrec.tasks.next_item.ranking.index import ItemIndex
from seqrec.tasks.next_item.ranking.lists import Catalogue, Queries
from seqrec.tasks.next_item.ranking.scores import dense
from seqrec.tasks.next_item.retrieval.network_scores import NetworkSource
from seqrec.tasks.next_item.scorers.network import BasketScorer, EventScorer, MeanScorer

ITEMS = 20_000
TOPICS = 40


def near_topics(count, seed):
    """Vectors around a few centres, and the centre of each."""
    centres = np.random.default_rng(0).normal(size=(TOPICS, 13))
    rng = np.random.default_rng(seed)
    topics = rng.integers(TOPICS, size=count)
    return torch.tensor(centres[topics] + 0.6 * rng.normal(size=(count, 13))).float(), topics


DIRECTIONS, TOPIC_OF = near_topics(ITEMS, 1)
KEYS = DIRECTIONS * torch.tensor(np.random.default_rng(2).lognormal(0, 0.4, (ITEMS, 1))).float()
SAMPLE = near_topics(300, 3)[0]
FRESH = near_topics(100, 4)[0]


@pytest.fixture(scope="module")
def index():
    return ItemIndex.build(KEYS, SAMPLE)


def recall(rows, table):
    best = table.topk(rows.shape[1]).indices.numpy()
    return np.mean([np.isin(*pair).mean() for pair in zip(best, rows, strict=True)])


def test_it_finds_the_top_of_uneven_keys_in_a_few_cells(index):
    rows, scores = index.search(FRESH, 100)
    table = FRESH @ KEYS.T
    assert recall(rows, table) >= 0.95
    assert index.recall == pytest.approx(recall(rows, table), abs=0.02)
    assert index.probes < index.cell_count / 4
    np.testing.assert_allclose(scores, np.take_along_axis(table.numpy(), rows, 1), rtol=1e-5)
    assert (np.diff(scores) <= 0).all()


def test_keys_without_clusters_are_found_by_scoring_few_exactly():
    keys, sample, fresh = (torch.randn(count, 24) for count in (ITEMS, 200, 50))
    index = ItemIndex.build(keys, sample)
    assert recall(index.search(fresh, 100)[0], fresh @ keys.T) >= 0.95
    assert index.rescored < ITEMS / 10


def test_a_query_of_zeros_gets_any_items_and_one_that_is_not_finite_none(index):
    rows, _ = index.search(torch.tensor([[0.0], [np.nan]]).expand(2, 13), 5)
    assert len(set(rows[0]) - {UNKNOWN}) == 5 and (rows[1] == UNKNOWN).all()


def test_a_list_does_not_depend_on_the_build_or_on_the_batch(index):
    again = ItemIndex.build(KEYS, SAMPLE).search(FRESH[7:8], 100)
    np.testing.assert_equal(again, [each[7:8] for each in index.search(FRESH, 100)])


@pytest.mark.parametrize("topics", [1, 8, 30])
def test_a_mask_far_from_the_query_still_gives_its_best_items(index, topics):
    mask = np.less(TOPIC_OF, topics)
    rows, _ = index.search(FRESH, 100, [mask] * len(FRESH))
    assert (rows != UNKNOWN).all() and mask[rows].all()
    assert recall(rows, (FRESH @ KEYS.T).masked_fill(torch.tensor(~mask), -np.inf)) >= 0.9


def test_a_list_is_short_only_when_no_item_is_left(index):
    masks = [np.arange(ITEMS) < 3, np.zeros(ITEMS, bool), None]
    rows, scores = index.search(FRESH[:3], ITEMS + 1, masks)
    assert [set(each) - {UNKNOWN} for each in rows] == [{0, 1, 2}, set(), set(range(ITEMS))]
    assert ((rows == UNKNOWN) == (scores == -np.inf)).all()


def test_few_items_that_share_their_keys_are_indexed():
    index = ItemIndex.build(KEYS[:3].repeat(20, 1), SAMPLE[:2])
    assert index.recall == 1
    assert sorted(index.search(FRESH[:1], 60)[0][0]) == list(range(60))


def test_copies_of_one_query_confirm_nothing_so_the_search_is_exact():
    index = ItemIndex.build(KEYS[:3000], SAMPLE[:1].repeat(50, 1))
    assert recall(index.search(FRESH, 100)[0], FRESH @ KEYS[:3000].T) > 0.999


def test_keys_that_are_not_finite_are_refused():
    with pytest.raises(Diverged):
        ItemIndex.build(KEYS[:50] / 0, SAMPLE)


def test_a_stored_index_opens_with_keys_that_differ_by_rounding(index, tmp_path):
    index.save(tmp_path / "index")
    opened = ItemIndex.open(tmp_path / "index", KEYS)
    np.testing.assert_equal(opened.search(FRESH, 100), index.search(FRESH, 100))
    assert ItemIndex.open(tmp_path / "index", KEYS * (1 + 1e-6)).recall == index.recall


@pytest.mark.parametrize("keys", [KEYS[1:], KEYS[:, 1:], KEYS.roll(1, 0), KEYS * 1.01])
def test_an_index_of_other_keys_is_refused(index, tmp_path, keys):
    index.save(tmp_path / "index")
    with pytest.raises(Damaged, match="other weights"):
        ItemIndex.open(tmp_path / "index", keys)


def test_a_damaged_index_is_refused(index, tmp_path):
    path = tmp_path / "index"
    index.save(path)
    whole = path.read_bytes()
    for name, array in load_file(path).items():
        path.write_bytes(whole)
        save_file({**load_file(path), name: np.asarray(array + 1)}, path)
        with pytest.raises(Damaged, match="not as it was written"):
            ItemIndex.open(path, KEYS)
    path.write_bytes(whole[:-9])
    with pytest.raises(Damaged, match="cannot be read"):
        ItemIndex.open(path, KEYS)


def some_queries():
    rng = np.random.default_rng(0)
    histories = [rng.integers(30, size=length) for length in (1, 9, 4, 20)]
    times = [np.sort(rng.integers(6, size=len(each))) * DAY for each in histories]
    return Queries(sequences_of(histories, 30, times), np.full(4, 7.0 * DAY))


def random_network(kind, head="dot_product"):
    network = kind(ModelSettings(width=8, window=30, head=head), 30, NO_SIDE_INPUTS).eval()
    if kind is BasketNetwork:
        network.trend.normal_()
        network.repeat_bias.data.normal_()
    return network


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("head", ["dot_product", "mixture"])
@pytest.mark.parametrize("kind", [SequenceNetwork, BasketNetwork])
def test_given_items_and_index_keys_score_as_the_whole_catalogue_does(kind, head, members):
    torch.manual_seed(0)
    scorer_type = BasketScorer if kind is BasketNetwork else EventScorer
    scorers = [scorer_type(random_network(kind, head)) for _ in range(members)]
    scorer = MeanScorer(scorers) if members > 1 else scorers[0]
    queries = some_queries()
    table = scorer(queries).numpy()
    encoded = scorer.encode(queries)
    items = np.random.default_rng(1).integers(UNKNOWN, 30, size=(4, 50))
    expected = np.where(items == UNKNOWN, -np.inf, np.take_along_axis(table, items, 1))
    np.testing.assert_allclose(encoded.score_items(items), expected, atol=1e-4)
    keys = scorer.index_keys()
    assert (keys is None) == (head == "mixture")
    if keys is not None:
        errors = (encoded.vectors @ keys.T).numpy() - table
        if kind is BasketNetwork:
            errors.flat[queries.histories.pairs()] = 0
        np.testing.assert_allclose(errors, 0, atol=1e-4)


@pytest.mark.parametrize("indexed", [False, True])
def test_a_list_has_the_logits_and_a_feature_the_log_probabilities(indexed):
    scorer = EventScorer(random_network(SequenceNetwork))
    queries = some_queries()
    logits = scorer(queries)
    index = ItemIndex.build(scorer.index_keys(), scorer.encode(queries).vectors)
    source = NetworkSource(scorer, Catalogue.of(queries.histories), index if indexed else None)
    scores = source(queries)
    expected = logits.log_softmax(1)
    np.testing.assert_allclose(dense(scores.below(None)), logits, atol=1e-4)
    np.testing.assert_allclose(scores.at(np.arange(logits.numel())), expected.flatten(), atol=1e-4)
    np.testing.assert_allclose(scores.highest(), expected.amax(1), atol=1e-4)
    assert dense(scores.below(np.full(4, -3.0))).max() < -3


def test_baskets_are_scored_as_they_are_trained():
    torch.manual_seed(0)
    network = random_network(BasketNetwork)
    queries = some_queries()
    baskets = Baskets.of(queries.histories)
    after_last = (baskets, baskets.offsets[1:] - 1, queries.as_of, network.horizon)
    steps = np.zeros(len(queries), np.int64)
    items = CandidateItems.of(
        np.arange(30), network.trend[None], steps, repeat_features(*after_last)
    )
    expected = network.logits(BasketInputs.of(*after_last), items, network.keys())
    torch.testing.assert_close(BasketScorer(network)(queries), expected)
