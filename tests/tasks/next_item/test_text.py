"""Text vectors: the sentence model, the store's cache, and neighbours by content."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers

import seqrec
from helpers import DAY, QUICK, START, save, sequences_of
from seqrec.errors import InputError
from seqrec.stages.inputs import vector_cache
from seqrec.tables.side_tables.features import FeatureTable, read_feature_table
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.item_features import ItemFeatures
from seqrec.tasks.next_item.data.item_table import KINDS, ItemTable
from seqrec.tasks.next_item.data.text_model import TextModel, text_model_sides
from seqrec.tasks.next_item.model.network import SequenceNetwork, SideInputs
from seqrec.tasks.next_item.model.similarity import similarity_vectors
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.scores import SparseScores, dense
from seqrec.tasks.next_item.scorers import content_knn
from seqrec.tasks.next_item.scorers.content_knn import ContentKnn
from seqrec.tasks.next_item.scorers.registry import load_scorers, save_scorers

THINGS = ("mug", "lamp", "rug", "hat")
TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *THINGS, *(f"##{n}" for n in range(10)))
SETTINGS = QUICK | {"data.split": "leave_one_out", "data.repeats": False}


def save_model(folder, seed=0):
    """A tiny BERT, to which a text's thing matters more than its number."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(TOKENS), num_hidden_layers=1, **sizes)
    network = transformers.BertModel(config, add_pooling_layer=False)
    network.embeddings.word_embeddings.weight.data[TOKENS.index("##0") :] /= 5
    network.save_pretrained(folder)
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def folder(saved_model):
    return Path(shutil.copytree(saved_model, "model"))


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def opened(name):
    sides = {side: [Path(each.uri)] for side, each in text_model_sides(str(name)).items()}
    return TextModel.of(str(name), sides, None)


@pytest.mark.parametrize(
    "pooling, pool",
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}, lambda s: s[0]),
        ({"pooling_mode_mean_tokens": True}, lambda states: states.mean(0)),
        ({"pooling_mode": "max"}, lambda states: states.amax(0)),
    ],
)
def test_a_text_is_cut_and_pooled_as_the_model_says_whatever_its_batch(folder, pooling, pool):
    if pooling:
        write_json(folder / "1_Pooling/config.json", pooling)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 6})
    texts = ["lamp rug hat mug mug lamp" + " hat" * 10**5, "mug1", "rug"] * 15
    network = transformers.BertModel.from_pretrained(folder)
    expected = []
    for text in ("lamp rug hat mug", "mug ##1", "rug"):
        tokens = [TOKENS.index(token) for token in f"[CLS] {text} [SEP]".split()]
        vector = pool(network(torch.tensor([tokens])).last_hidden_state[0].detach())
        expected.append(vector / vector.norm())
    np.testing.assert_allclose(opened(folder).vectors(texts), np.stack(expected * 15), atol=1e-5)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("model.safetensors", "?", "cannot be used as a sentence model"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "has a Dense module"),
        ("modules.json", [{"type": "sentence_transformers.models.Pooling"}], "lacks 1_Pooling"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "pools by 'lasttoken'"),
    ],
)
def test_a_model_that_would_give_wrong_vectors_is_refused(folder, name, content, message):
    write_json(folder / name, content)
    with pytest.raises(InputError, match=message):
        opened(folder).vectors(["mug"])


@pytest.mark.integration
def test_the_real_model_gives_its_published_similarities():
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = opened("sentence-transformers/all-MiniLM-L6-v2").vectors(texts)
    # From the quick start of sentence-transformers.
    np.testing.assert_allclose(vectors[1:] @ vectors[0], [0.6660, 0.1046], atol=1e-3)


@pytest.mark.parametrize(
    "named, expected",
    [
        ({}, ["Title", "blurb"]),
        ({"Title": "category", "brand": "text"}, ["brand"]),
        ({"brand": None}, []),
    ],
)
def test_titles_and_prose_are_read_but_not_times_or_categories(named, expected):
    cells = {
        "item": [*"abcdef"],
        "blurb": [f"A fine thing, number {n}" for n in range(6)],
        "updated": [f"2024-05-0{n + 1} 10:00:00" for n in range(6)],
        "brand": ["Acme Ltd", "Zed Inc"] * 3,
        "Title": ["Mug", "Lamp"] * 3,
    }
    path = save(pl.DataFrame(cells), Path("items.csv"))
    assert list(read_feature_table(path, "item", None, named, KINDS).prose) == expected


def test_similar_items_are_so_by_embedding_and_content_alike_but_in_an_older_model(tmp_path):
    given = np.random.default_rng(0).normal(size=(5, 3))
    table_of(pl.Series([*"abcde"]), given).features.save(tmp_path / "features")
    features = ItemFeatures.open(tmp_path / "features")

    def cosines(vectors):
        return unit(vectors) @ unit(vectors).T

    for axes, share in (features.axes, 0.5), (None, 0):
        sides = SideInputs(replace(features, axes=axes), trained=4)
        network = SequenceNetwork(ModelSettings(width=8), 5, sides).eval()
        expected = (1 - share) * cosines(network.embeddings().detach().numpy())
        expected += share * cosines(given - given.mean(0))
        np.testing.assert_allclose(
            cosines(similarity_vectors(network).numpy()), expected, atol=1e-5
        )


def titles(count=12):
    """No two share a word, so only the model knows which are alike."""
    ids = [f"{thing}{number}" for thing in THINGS for number in range(count)]
    return pl.DataFrame({"item": ids, "title": [each.title() for each in ids]})


def run(table, **settings):
    """Each user has one kind of thing. Those numbered from 10 on have no events."""
    rng = np.random.default_rng(0)
    rows = [
        (f"u{user}", f"{THINGS[user % 4]}{number}", START + time)
        for user in range(80)
        for time, number in enumerate(rng.choice(10, 6, replace=False))
    ]
    log = save(pl.DataFrame(rows, ["user", "item", "time"], orient="row"), Path("log.csv"))
    named = {"data.item_table": str(save(table, Path("items.csv"))), "data.text_model": "model"}
    return seqrec.run(data=log, name="m", settings=SETTINGS | named | settings, quiet=True)


def test_a_new_item_is_listed_and_has_neighbours_without_the_text_model(folder):
    table = pl.concat([titles(), pl.DataFrame({"item": ["blank"], "title": [" "]})])
    result = run(table, **{"train.epochs": 10, "train.learning_rate": 0.02})
    assert "content_knn" in result["baselines"]
    shutil.rmtree(folder)
    model = seqrec.load("m@latest")
    new = [f"{thing}11" for thing in THINGS]
    for number, thing in enumerate(THINGS):
        assert model.recommend(f"u{number}", k=1, allow=new).items == [f"{thing}11"]
        assert all(item.startswith(thing) for item in model.similar(f"{thing}11", k=3).items)
    assert "blank" not in model.recommend("u0", k=100).items


def test_each_text_is_encoded_once_across_nights_and_gc(folder, cli, monkeypatch):
    encoded = []
    encode = TextModel._encode
    monkeypatch.setattr(TextModel, "_encode", lambda m, t: encoded.extend(t) or encode(m, t))
    monkeypatch.setattr(vector_cache, "_SHARD_TEXTS", 20)
    quick = {"train.epochs": 1, "train.refit_epochs": 0, "model.blend": False}

    def night(table, **settings):
        encoded.clear()
        run(table, **quick, **settings)
        assert cli("store", "gc").code == 0
        return sorted(encoded)

    def shards():
        return sorted(Path().rglob("artifacts/vectors/*/*/vectors.safetensors"))

    assert night(titles()) == sorted(titles()["title"])
    # These reuse the preprocessed data, and the first run's results are collected.
    for seed in (1, 2):
        assert night(titles(), **{"train.seed": seed, "gate.margin": 1}) == []
    assert night(titles(13).reverse()) == sorted(f"{thing.title()}12" for thing in THINGS)
    assert len(shards()) <= 4
    for path in shards():
        path.write_bytes(b"?")
    assert len(night(titles(14))) == 56
    save_model(folder, seed=1)
    assert len(night(titles(14))) == 56


@pytest.mark.parametrize(
    "table, settings, message",
    [
        (titles().with_columns(title=2.5), {}, "no column of text"),
        (titles(), {"data.item_features": "none"}, "data.text_model needs"),
        (titles(), {"data.text_model": "./modle"}, "which is no folder"),
    ],
)
def test_a_text_model_with_nothing_to_read_is_explained(folder, table, settings, message):
    with pytest.raises(InputError, match=message):
        run(table, **settings)


def table_of(ids, vectors):
    table = FeatureTable(ids, {}, {"vector": pl.Series(vectors)}, None)
    return ItemTable(ids, ids, ItemFeatures.of(table))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("baskets, weights", [(False, [0.64, 0.8, 1]), (True, [0.8, 1, 1])])
def test_the_score_is_the_cosine_with_the_recent_items_also_after_a_refit(baskets, weights):
    events = sequences_of([[0, 3, 2]], 6, [np.array([0, DAY, DAY])])
    ids = events.vocabulary
    # Wider than is kept, but of a lower rank.
    given = np.random.default_rng(0).normal(size=(5, 200))
    table = table_of(ids[:5].reverse(), given[::-1].copy())
    vectors = unit(given - given.mean(0))
    fewer = events.translate(ids[:4], np.arange(6))
    expected = vectors @ unit(np.array(weights) @ vectors[[0, 3, 2]])
    scorer = ContentKnn.fit(table, fewer, ids, baskets)
    as_of = np.zeros(1)
    np.testing.assert_allclose(scorer(Queries(fewer, as_of))[0], expected[:4], atol=1e-5)
    scores = scorer.refitted(events)(Queries(events, as_of))[0]
    np.testing.assert_allclose(scores, [*expected, 0], atol=1e-5)


def test_a_large_catalogue_gets_the_nearest_items_from_a_stored_index(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    events = sequences_of(rng.integers(9000, size=(40, 3)), 9000)
    table = table_of(events.vocabulary, rng.normal(size=(9000, 8)))
    queries = Queries(events, np.zeros(40))
    exact = ContentKnn.fit(table, events, events.vocabulary, False)(queries)
    monkeypatch.setattr(content_knn, "_MOST_EXACT_ITEMS", 100)
    scorer = ContentKnn.fit(table, events, events.vocabulary, False)
    save_scorers({"content_knn": scorer}, tmp_path / "scorers")
    scores = load_scorers(tmp_path / "scorers")["content_knn"](queries)
    assert isinstance(scores, SparseScores)
    best = exact.topk(100)
    assert (
        torch.isclose(dense(scores).gather(1, best.indices).float(), best.values).float().mean()
        > 0.95
    )
