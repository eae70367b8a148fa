"""The command line, Python and HTTP give the same lists, under the same rules."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import seqrec
from helpers import DAY, START, baskets, save
from seqrec.serving.catalogue import ServedItems
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.reloader import ModelReloader
from seqrec.serving.model import Model
from seqrec.serving.publishing import Publication
from seqrec.serving.rule_files import RuleFiles
from seqrec.serving.rules import ItemFilter, RequestRules
from seqrec.store.backends.storage import open_storage
from seqrec.tables.side_tables.id_lists import read_items


def items_of(answer):
    return [each["item"] for each in answer["items"]]


def numbered(numbers):
    return [f"i{n}" for n in numbers]


RULES = {
    "none": ({}, range(120)),
    "allow": ({"allow": [*numbered(range(30)), "unknown"]}, range(30)),
    "deny": ({"deny": numbered(range(100))}, range(100, 120)),
    "where": ({"where": "category = fruit and stock > 0"}, range(1, 40, 2)),
    "candidates": ({"candidates": numbered(range(50, 65))}, range(50, 65)),
    "all at once": (
        {"allow": numbered(range(60)), "deny": ["i41"], "where": "category != fruit or item = i3"},
        [3, 40, *range(42, 60)],
    ),
    "too few": ({"allow": ["i1", "i2"]}, [1, 2]),
    "nothing": ({"allow": []}, []),
}


@pytest.mark.parametrize("name", RULES)
def test_rules_apply_before_the_top_k_and_alike_everywhere(name, grocer, model, http, cli):
    rules, allowed = RULES[name]
    flags = ["m", "--store", grocer["store"], "--items", grocer["items"], "-k", 10]
    for rule, value in rules.items():
        if rule in ("allow", "deny"):
            value = save(pl.DataFrame({"item": value}, {"item": pl.String}), Path(f"{rule}.csv"))
        flags += [f"--{rule}", ",".join(value) if rule == "candidates" else value]

    def narrowed(everything):
        return [item for item in everything.items if item in numbered(allowed)][:10]

    expected = narrowed(model.recommend("person-3", k=120))
    assert len(expected) == min(10, len(allowed))
    assert model.recommend("person-3", k=10, **rules).items == expected
    reply = http.post("/v1/recommend", json={"user": "person-3", "k": 10, **rules}).json()
    assert (items_of(reply), reply["model_version"]) == (expected, 2)
    cli("recommend", *flags, "--all", "--output", "all.parquet")
    assert pl.read_parquet("all.parquet").filter(user="person-3")["item"].to_list() == expected
    stranger = model.recommend("nobody", k=10, **rules)
    assert stranger.items == narrowed(model.recommend("nobody", k=120)) and stranger.popular

    alike = narrowed(model.similar("i0", k=120))
    assert model.similar("i0", k=10, **rules).items == alike
    assert items_of(http.post("/v1/similar", json={"item": "i0", "k": 10, **rules}).json()) == alike
    assert items_of(cli("recommend", *flags, "--similar-to", "i0", "--json").json) == alike


def test_an_item_table_with_only_a_header_lets_nothing_through():
    Path("items.csv").write_text("item,stock\n")
    assert read_items(Path("items.csv")).meeting("stock > 0").is_empty()


def test_similar_items_are_of_the_same_aisle(model):
    found = [(n, item) for n in range(120) for item in model.similar(f"i{n}", k=5).items]
    assert np.mean([n // 20 == int(item[1:]) // 20 for n, item in found]) > 0.5
    assert all(f"i{n}" != item for n, item in found)


def test_all_candidates_are_ranked_also_seen_ones_and_unknown_ones_are_named(shop):
    model = seqrec.load("shop", shop["store"])
    seen = shop["events"].filter(user="person-5")["item"].to_list()
    answer = model.recommend("person-5", candidates=[*seen, "nope"])
    assert sorted(answer.items) == sorted(seen) and answer.unknown_candidates == ["nope"]
    assert answer.scores == sorted(answer.scores, reverse=True)
    assert model.recommend("person-5", candidates=seen, new_only=True).items == []


def test_fresh_events_go_on_top_of_the_stored_ones(shop):
    model = seqrec.load("shop", shop["store"])
    seen = shop["events"].filter(user="person-5")["item"].to_list()
    fresh = [f"i{(int(seen[-1][1:]) + step) % 60}" for step in (1, 2, 3)]
    answer = model.recommend("person-5", history=fresh[:2], k=60)
    assert answer.items[0] == fresh[2] and not {*seen, *fresh[:2]} & {*answer.items}
    stranger = model.recommend("nobody", history=fresh)
    assert stranger.items == model.recommend(history=fresh).items and not stranger.known_user


def test_the_metrics_can_be_recomputed_from_the_scored_weights(grocer):
    events = baskets().filter(pl.col("time") < START + 95 * DAY)
    start, gains = events["time"].max() - 7 * DAY, 1 / np.log2(np.arange(2, 12))
    later = events.filter(pl.col("time") > start).group_by("user").agg(pl.col("item").unique())
    model = seqrec.load("m", grocer["store"], weights="scored")
    values = [
        gains[np.isin(model.recommend(user, as_of=start).items, items)].sum()
        / gains[: len(items)].sum()
        for user, items in later.rows()
    ]
    assert np.mean(values) == pytest.approx(grocer["result"]["metrics"]["test"]["ndcg@10"])


@pytest.fixture
def ask(grocer, cli):
    return lambda *flags: cli("recommend", "m", "--store", grocer["store"], *flags)


@pytest.mark.parametrize(
    "text, words",
    [
        ("item\ni1\nI2\n", ["1 of its 2 ids (50%)", "letter case"]),
        ("item\n0i2\n", ["0 of its 1 ids", "leading zeros"]),
        ("asin,parent_asin\nb7,i2\n", ["parent_asin"]),
    ],
)
def test_a_ban_that_would_miss_its_items_stops_everything(text, words, grocer, ask, serve_here):
    Path("deny.csv").write_text(text)
    ask("--all", "--deny", "deny.csv", "--output", "lists.csv").refused("deny.csv", *words)
    serve_here("m", "--port=0", "--store", grocer["store"], "--deny", "deny.csv").refused(*words)
    with pytest.raises(seqrec.InputError, match=words[-1]):
        seqrec.load("m", grocer["store"], deny="deny.csv")
    with pytest.raises(seqrec.InputError, match=words[-1]):
        Publication.of("lists.csv", {"deny": "deny.csv"}).publish(
            open_storage(grocer["store"]), "m"
        )
    assert not Path("lists.csv").exists()


def test_a_requests_own_ban_is_not_served_past_either(model, http):
    for call in (partial(model.recommend, "a"), model.recommend_many, partial(model.similar, "i0")):
        with pytest.raises(seqrec.InputError, match="'I2' for 'i2'"):
            call(deny=["i1", "I2"])
    for route, body in (("recommend", {"user": "a"}), ("similar", {"item": "i0"})):
        reply = http.post(f"/v1/{route}", json=body | {"deny": ["I2"]})
        assert reply.status_code == 422 and "letter case" in reply.text
    assert len(model.recommend("a", deny=["I2", "i2", "never sold"], k=999).items) == 119


def test_a_running_server_leaves_out_what_a_doubtful_ban_may_mean(own_store, cli, caplog):
    def state():
        reloader.check_model()
        reloader.check_rules()
        served = Model(reloader.current).recommend("a", k=999).items
        labels = {"model": "m", "what": "rules"}
        failing = metrics.registry.get_sample_value("seqrec_serve_reload_failing", labels)
        return {*numbered(range(120))} - {*served}, failing

    deny = Path("deny.csv")
    deny.write_text("item\ni1\n")
    metrics = ServerMetrics("m")
    reloader = ModelReloader(open_storage(None), "m", False, RuleFiles(deny=deny), metrics)
    assert state() == ({"i1"}, 0)
    deny.write_text("asin,parent_asin\ni3,i4\nb7,i5\n")
    assert state() == ({"i3", "i4", "i5"}, 1)
    deny.write_text("item\nI2\ni3\n")
    assert state() == ({"i2", "i3"}, 1) and "letter case" in caplog.text
    cli("models", "rollback", "m")
    assert state() == ({"i2", "i3"}, 1) and reloader.current.target.version == 1
    deny.write_text("item\ni2\n")
    assert state() == ({"i2"}, 0)


def test_a_file_that_is_half_written_lifts_no_ban(monkeypatch):
    def banned_if(meanwhile):
        clock = SimpleNamespace(time=lambda: 0, sleep=lambda _: meanwhile())
        monkeypatch.setattr("seqrec.serving.rule_files.time", clock)
        return list(files.read().deny.ids)

    deny = Path("deny.csv")
    deny.write_text("item\ni1\ni2\n")
    files = RuleFiles(deny=deny)
    files.read()
    with deny.open("w", buffering=1) as export:
        export.write("item\ni1\n")
        assert banned_if(lambda: export.write("i2\ni3\n")) == ["i1", "i2"]
    assert banned_if(lambda: None) == ["i1", "i2", "i3"]

    # A file that is replaced again and again is still taken.
    deny.write_text("item\ni4\n")
    Path("next.csv").write_text("item\ni5\n")
    assert banned_if(lambda: Path("next.csv").replace(deny)) == ["i4"]
    assert banned_if(lambda: None) == ["i5"]


def test_a_rounded_ban_is_an_error_and_masks_all_that_it_may_mean():
    ids = ["4006381333931", "4006379000000", "4006391333931", "x"]
    recommender = SimpleNamespace(
        items=pl.Series(ids),
        rows=lambda some: np.array([ids.index(i) if i in ids else -1 for i in some]),
    )
    Path("deny.csv").write_text("item\n4.00638E+12\n")
    rules = ItemFilter(ServedItems(recommender), RuleFiles(deny="deny.csv").read())
    assert "rounded" in str(rules.ban_error)
    assert rules.allowed(RequestRules()).tolist() == [False, False, True, True]
    with pytest.raises(seqrec.InputError, match="rounded"):
        rules.allowed(RequestRules(deny=["4.00639E+12"]))


@pytest.mark.parametrize("flag", ["--allow", "--deny", "--items", "--users"])
def test_a_file_of_other_ids_is_named_with_its_match_rate(ask, flag):
    Path("ids.csv").write_text("user,item\nb1,b1\nb2,b2\n")
    outcome = ask(flag, "ids.csv", *([] if flag == "--users" else ["--all"]))
    assert outcome.code == 0
    assert "ids.csv: 0 of its 2 ids (0%)" in outcome.err and "another kind of id" in outcome.err


def test_rule_files_and_users_take_an_encoding_and_quotes(grocer, own_store, ask):
    text = 'user\titem\tname\nЮлия\ti1\t"чай\nperson-1\ti2\t12"\n'
    Path("both.tsv").write_text(text, "cp1251")
    flags = ["--users", "both.tsv", "--allow", "both.tsv", "--json"]
    ask(*flags).refused("--encoding")
    first, _ = ask(*flags, "--encoding=cp1251", "--quotes=literal").json["results"]
    assert (first["user"], sorted(items_of(first))) == ("Юлия", ["i1", "i2"])
    options = {"allow": "both.tsv", "encoding": "cp1251", "quotes": "literal"}
    assert seqrec.load("m", grocer["store"], **options).recommend("a").items == items_of(first)
    Publication.of("lists.csv", options).publish(open_storage(own_store), "m")
    assert set(pl.read_csv("lists.csv")["item"]) == {"i1", "i2"}
