"""Rules and users as lists and frames give what they give as files, also when ids are numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import seqrec
from helpers import QUICK, START, save, walks

FRAMES = {
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "pandas": pd.DataFrame,
    "indexed": lambda columns: pd.DataFrame(columns).set_index(next(iter(columns))),
    "arrow": pa.table,
}
LISTS = [list, tuple, set, iter, np.array, pl.Series, pd.Series, pa.array]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    events = walks().with_columns(pl.col("user", "item").str.replace(r"^\D+", ""))
    settings = QUICK | {"train.epochs": 1}
    data = save(events, folder / "log.csv")
    seqrec.run(data=data, store=folder / "store", name="m", settings=settings, quiet=True)
    return folder / "store"


@pytest.fixture(scope="module")
def model(store):
    return seqrec.load("m", store)


def everything(model, **rules):
    return {int(item) for item in model.recommend("nobody", k=99, **rules).items}


def test_any_list_of_ids_bans_and_allows(store, model):
    for kind in LISTS:
        for ids in (["50", "7"], [50, 7], [50.0, 7.0]):
            assert everything(model) - everything(model, deny=kind(ids)) == {50, 7}
        assert everything(seqrec.load("m", store, allow=kind([50, 7]), deny=["7"])) == {50}
    assert everything(seqrec.load("m", store, allow=[])) == set()
    assert everything(seqrec.load("m", store, deny=[])) == everything(model)


@pytest.mark.parametrize("kind", FRAMES.values(), ids=FRAMES)
def test_any_frame_is_a_rule_or_an_item_table(store, model, kind):
    table = kind({"SKU": [1, 2, 3, 4], "stock": [0.0, 1.0, 2.5, 1.0], "brand": [*"aabb"]})
    ban = kind({"item_id": [2.0, None]})
    assert everything(seqrec.load("m", store, items=table, where="stock > 0", deny=ban)) == {3, 4}
    assert everything(model, candidates=table, deny=ban) == {1, 3, 4}
    assert (
        len(everything(seqrec.load("m", store, items=table, allow=table, max_per={"brand": 1})))
        == 2
    )


@pytest.mark.parametrize("kind", FRAMES.values(), ids=FRAMES)
def test_any_frame_names_users(model, kind):
    lists = model.recommend_many(kind({"user": [5, 3], "name": ["Ann", "Bo"]}), k=3)
    assert lists["user"].to_list() == [*"555333"]
    assert lists.equals(model.recommend_many(["5", 3.0], k=np.int64(3)))
    early = model.recommend_many(kind({"user": [5], "as_of": [START - 1]}))
    assert early["item"].to_list() == model.recommend(5, as_of=START - 1).items


def test_a_frame_without_rows_gives_no_lists(model):
    assert model.recommend_many(pl.DataFrame({"user": [1]})[:0]).equals(model.recommend_many([]))


def test_what_would_silently_miss_its_items_is_refused(store, model):
    for deny, words in [
        (["050"], "deny: .* leading zeros"),
        (50, "list of ids, and not int"),
        (np.array([[50], [7]]), "not ndarray"),
        ([2.0**53], "different ids become one"),
        (pd.DataFrame({"number": [50]}), "The frame given as deny has no 'item' column"),
    ]:
        with pytest.raises(seqrec.InputError, match=words):
            seqrec.load("m", store, deny=deny)
        with pytest.raises(seqrec.InputError, match=words):
            model.recommend(5, deny=deny)
    with pytest.raises(seqrec.InputError, match="not DataFrame"):
        model.recommend(history=pd.DataFrame({"item": [1]}))
    with pytest.raises(seqrec.InputError, match=r"The frame of users .*no user"):
        model.recommend_many(pd.DataFrame({"user": [1, None]}))
    with pytest.raises(seqrec.InputError, match="items has to be"):
        seqrec.load("m", store, items=[1])
    assert not list(Path().iterdir())


def test_a_notebook_shows_a_list_as_a_table(model):
    answer = model.recommend("nobody", k=12)
    page = answer._repr_html_()
    assert page.count("<tr>") == 13 and "the user is unknown" in page
    assert f"<td>12</td><td>{answer.items[-1]}</td>" in page
    assert model.similar(5, k=2)._repr_html_().count("<tr>") == 3
