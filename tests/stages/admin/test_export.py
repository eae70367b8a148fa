from pathlib import Path

import numpy as np
import polars as pl
import pytest

import seqrec
import stars
from helpers import QUICK, baskets, walks

NETWORK_ALONE = QUICK | {"model.blend": False}
BOTH = ("--embeddings", "items.parquet", "--user-embeddings", "users.parquet")


def train(events, settings):
    seqrec.run("hstu", events, name="shop", settings=NETWORK_ALONE | settings, quiet=True)
    return seqrec.load("shop@1")


def read(name):
    rows = pl.read_parquet(name)
    return rows.to_series().to_list(), rows["vector"].to_numpy(), rows


def test_the_cosine_of_item_vectors_gives_the_similar_items(cli, shop):
    flags = ("--embeddings", "items.parquet", "--store", shop["store"])
    assert "Similarity: cosine" in cli("models", "export", "shop", *flags).out
    assert [path.name for path in Path().iterdir()] == ["items.parquet"]
    ids, vectors, rows = read("items.parquet")
    assert rows.schema == {"item": pl.String, "vector": pl.Array(pl.Float32, 16)}
    similar = seqrec.load("shop", shop["store"]).similar(ids[7], k=5)
    cosines = vectors @ vectors[7]
    assert [ids[row] for row in np.argsort(-cosines)[1:6]] == similar.items
    assert np.sort(cosines)[-2:-7:-1] == pytest.approx(similar.scores, abs=1e-5)


@pytest.mark.parametrize(
    ("events", "settings", "similarity"),
    [
        (walks, {"data.retired": pl.DataFrame({"item": ["i3"]})}, "cosine"),
        (walks, {"model.members": 2, "model.normalize_items": False}, "dot"),
        (baskets, {"model.members": 2}, "cosine"),
    ],
)
def test_dot_products_are_the_scores_of_items_new_to_a_user(cli, events, settings, similarity):
    model = train(events(), settings)
    result = cli("models", "export", "shop@1", *BOTH, "--json").json
    items, keys, rows = read("items.parquet")
    users, queries, _ = read("users.parquet")
    assert (result["items"], result["dimensions"]) == keys.shape
    assert (result["users"], result["similarity"]) == (events()["user"].n_unique(), similarity)
    assert ("bias" in rows) == ("`bias`" in result["notes"][0]) == (events is baskets)
    assert ("i3" in items) == ("data.retired" not in settings)
    scores = queries @ keys.T + np.array(rows.get_column("bias", default=0))
    lists = model.recommend_many(k=20, new_only=True)
    exported = [scores[users.index(u), items.index(i)] for u, i in lists["user", "item"].rows()]
    assert len(lists) == 20 * len(users)
    assert exported == pytest.approx(lists["score"].to_list(), abs=1e-3)


def test_a_mixture_of_logits_has_item_vectors_alone(cli):
    train(walks(), {"model.head": "mixture"})
    cli("models", "export", "shop@1", *BOTH).refused("no user vectors")
    assert not list(Path().glob("*.parquet"))
    assert "No dot product" in cli("models", "export", "shop@1", *BOTH[:2]).out


def test_a_task_without_vectors_is_refused(cli):
    seqrec.run("gcmc", stars.ratings(), settings=stars.SETTINGS, quiet=True)
    cli("models", "export", "gcmc@1", *BOTH[:2]).refused("rating", "no item vectors")


def test_unfit_outputs_are_refused(cli, shop):
    export = ("models", "export", "shop", "--store", shop["store"], "--embeddings")
    cli(*export, "v.csv").refused(".parquet")
    cli(*export, "v.parquet", "--user-embeddings", "./v.parquet").refused("--embeddings")
    cli(*export, shop["store"] / "models" / "v.parquet").refused("the store's own folder")
