from pathlib import Path

import polars as pl
import pytest
from fastapi.testclient import TestClient

import seqrec
from seqrec.serving.http.app import make_app
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import Limits

# The tables describe users up to 89 and items up to 44. Those from 80 and 40 have no ratings.
PAIRS = [
    ("person-3", "i3", None),
    ("person-84", "i3", "features"),
    ("person-85", "i3", "features"),
    ("007", "i3", "biases"),
    ("person-3", "i42", "features"),
    ("person-3", "i43", "features"),
    ("person-3", "NA", "biases"),
    ("=1+1", "17.0", "biases"),
    ("person-3", "i3", None),
]
INPUTS = [{"user": user, "item": item} for user, item, _ in PAIRS]


@pytest.fixture
def model(cinema):
    return seqrec.load("m", cinema["store"])


def test_pairs_in_another_encoding_are_read_once_it_is_named(cli, cinema):
    Path("pairs.csv").write_bytes("user,item\nЮля,i3\n".encode("cp1251"))
    flags = "predict", "m", "--input=pairs.csv", "--output=o.csv", "--store", cinema["store"]
    cli(*flags).refused("--encoding")
    assert cli(*flags, "--encoding=cp1251").code == 0
    assert pl.read_csv("o.csv")["user"].to_list() == ["Юля"]


def client_of(model):
    limits = Limits(2**20, 100, 100, 8, inputs=20)
    return TestClient(make_app(lambda: model._loaded, bool, limits, None, ServerMetrics("m")))


def test_predict_keeps_the_order_and_flags_what_falls_back(cli, cinema):
    pl.DataFrame(INPUTS).write_csv("pairs.csv")
    outcome = cli("predict", "m", "--input=pairs.csv", "--output=o.csv", "--store", cinema["store"])
    assert "4 pair(s) have an unknown user" in outcome.err
    rows = pl.read_csv("o.csv")
    assert rows.columns[:3] == ["user", "item", "rating"]
    # The apostrophe keeps a spreadsheet from running the id.
    written = [(user.replace("=", "'="), *rest) for user, *rest in PAIRS]
    assert rows["user", "item", "fallback"].rows() == written
    assert rows["known_user"].to_list() == [user == "person-3" for user, *_ in PAIRS]
    assert rows["known_item"].to_list() == [item == "i3" for _, item, _ in PAIRS]
    known, fan, guest, stranger, classic, new, unlisted, neither, again = rows["rating"]
    assert fan > stranger > guest and classic > unlisted > new and known == again
    assert neither == pytest.approx(cinema["ratings"]["rating"].mean())


def test_the_command_python_and_the_server_agree(cli, cinema, model):
    pl.DataFrame(INPUTS).rename({"user": "Customer ID"}).write_parquet("pairs.parquet")
    printed = cli(
        "predict", "m", "--input=pairs.parquet", "--json", "--store", cinema["store"]
    ).json
    assert printed["outputs"] == model.predict(INPUTS).to_dicts()
    reply = client_of(model).post("/v1/predict", json={"inputs": INPUTS}).json()
    assert reply == {
        "outputs": model.predict(INPUTS).drop("model_version").to_dicts(),
        "model_version": 1,
    }


@pytest.mark.parametrize(
    "text, words",
    [("user,film\na,b\n", "no 'item' column"), ("user,item\na,b\n,c\n", "Line 3"), ("", "empty")],
)
def test_a_bad_file_of_pairs_is_refused_and_nothing_is_written(cli, cinema, text, words):
    Path("pairs.csv").write_text(text)
    flags = ["--input=pairs.csv", "--output=o.csv", "--store", cinema["store"]]
    cli("predict", "m", *flags).refused(words, "pairs.csv")
    assert not Path("o.csv").exists()


def test_no_pairs_give_only_a_header(cli, cinema, model):
    Path("pairs.csv").write_text("user,item\n")
    printed = cli("predict", "m", "--input=pairs.csv", "--store", cinema["store"]).out
    assert printed == "user,item,rating,known_user,known_item,fallback,model_version\n"
    assert client_of(model).post("/v1/predict", json={"inputs": []}).json()["outputs"] == []


@pytest.mark.parametrize(
    "inputs, words",
    [
        ([{"user": "a"}], "Input 1 has no item"),
        ([{"user": [1], "item": 1}], "no user"),
        ([{}] * 21, "up to 20"),
    ],
)
def test_a_bad_request_gets_422(model, inputs, words):
    reply = client_of(model).post("/v1/predict", json={"inputs": inputs})
    assert reply.status_code == 422 and words in reply.json()["detail"]


def test_a_model_without_rows_says_where_it_answers(cli, shop):
    cli("predict", "shop", "--input=x.csv", "--store", shop["store"]).refused("seqrec recommend")
    reply = client_of(seqrec.load("shop", shop["store"])).post("/v1/predict", json={"inputs": []})
    assert reply.status_code == 422 and "/v1/recommend" in reply.json()["detail"]


@pytest.mark.parametrize("user", ["person-4", "person-84", "nobody"])
def test_a_list_holds_the_best_rated_items_that_the_user_has_not_rated(cinema, model, user):
    rated = set(cinema["ratings"].filter(user=user)["item"])
    unseen = [{"user": user, "item": f"i{n}"} for n in range(40) if f"i{n}" not in rated]
    best = model.predict(unseen).sort("rating", descending=True)
    answer = model.recommend(user, k=4, deny=[best["item"][0]])
    assert answer.items == best["item"][1:5].to_list() and answer.known_user == bool(rated)
    assert answer.scores == pytest.approx(best["rating"][1:5].to_list(), abs=1e-5)
    assert len(model.recommend(user, k=99).items) == len(unseen)


def test_a_typed_history_counts_as_liked_and_as_of_cuts_a_stored_one(cinema, model):
    def parities(answer):
        return {int(item[1:]) % 2 for item in answer.items}

    history = [f"i{n}" for n in range(1, 24, 2)]
    answer = model.recommend(history=[*history, "new"], k=3)
    assert parities(answer) == {1} and answer.unknown_items == 1
    assert not set(answer.items) & set(history) and parities(model.similar("i2", k=3)) == {0}
    assert model.recommend("person-4", as_of=0).popular
    varied = model.recommend(history=history, k=3, diversity=1)
    assert varied.items[0] == answer.items[0] and parities(varied) == {0, 1}
    assert len(model.recommend_many(k=2)) == 2 * 80
    assert (
        len(client_of(model).post("/v1/recommend", json={"user": "person-4"}).json()["items"]) == 10
    )
