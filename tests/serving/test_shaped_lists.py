"""A trained model's shaped and explained lists, through every way of asking for them."""

import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

import seqrec
from helpers import ROOT
from seqrec.contracts import Explanation
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.reloader import ModelReloader
from seqrec.serving.model import Model
from seqrec.serving.publishing import Publication
from seqrec.serving.rule_files import RuleFiles
from seqrec.store.backends.storage import open_storage

SHAPING = {
    "max_per": {"category": 4},
    "boosts": [{"where": "stock > 0", "factor": 3}, {"where": "item = i5", "factor": 0.01}],
    "pins": {"i77": 2},
    "diversity": 0.3,
}
FLAGS = [
    *("--max-per", "category=4", "--pin", "i77=2", "--diversity", 0.3),
    *("--boost", "3: stock > 0", "--boost", "0.01:item = i5"),
]


def items_of(answer):
    return [each["item"] for each in answer["items"]]


@pytest.fixture
def ask(grocer, cli):
    return lambda *flags: cli("recommend", "m", "--store", grocer["store"], *flags)


def test_every_way_of_asking_gives_the_same_list(grocer, model, http, ask, own_store):
    expected = model.recommend("person-3", **SHAPING).items
    assert expected[1] == "i77" and len(expected) == 10
    categories = Counter(int(item[1:]) < 40 for item in expected if int(item[1:]) < 110)
    assert max(categories.values()) <= 4

    def own(lists):
        return lists.filter(user="person-3")["item"].to_list()

    Path("shaping.yaml").write_text(yaml.safe_dump(SHAPING))
    items = grocer["items"]
    publication = Publication.of("lists.parquet", {"items": items, "shaping": "shaping.yaml"})
    publication.publish(open_storage(own_store), "m")
    assert "--shaping" in publication.command("m", "store")
    request = {"user": "person-3", **SHAPING}
    flags = ["--user=person-3", "--items", items, "--json"]
    for found in (
        own(pl.read_parquet("lists.parquet")),
        own(model.recommend_many(["person-3", "person-4"], **SHAPING)),
        seqrec.load("m", items=items, **SHAPING).recommend("person-3").items,
        seqrec.load("m", items=items, shaping="shaping.yaml").recommend("person-3").items,
        items_of(ask(*flags, *FLAGS).json),
        items_of(ask(*flags, "--shaping=shaping.yaml").json),
        items_of(http.post("/v1/recommend", json=request).json()),
    ):
        assert found == expected

    alike = model.similar("i0", **SHAPING).items
    assert alike[1] == "i77"
    assert items_of(http.post("/v1/similar", json={"item": "i0", **SHAPING}).json()) == alike
    assert items_of(ask("--similar-to=i0", "--items", items, "--json", *FLAGS).json) == alike


def test_a_ban_beats_a_pin_and_a_boost(model):
    lifting = {"pins": {"i7": 1}, "boosts": [{"where": "item = i9", "factor": 1e6}]}
    for user in ("person-3", "nobody"):
        assert model.recommend(user, **lifting).items[:2] == ["i7", "i9"]
        banned = model.recommend(user, deny=["i7", "i9"], **lifting).items
        assert len(banned) == 10 and not {"i7", "i9"} & {*banned}


def test_more_diversity_spreads_lists_over_more_aisles(model):
    users = [f"person-{n}" for n in range(30)]

    def aisles(diversity):
        lists = model.recommend_many(users, k=6, diversity=diversity)
        aisle = pl.col("item").str.slice(1).cast(int) // 20
        return lists.group_by("user").agg(aisle.n_unique())["item"].mean()

    assert np.all(np.diff([aisles(each) for each in (0, 0.4, 1)]) > 0)


def test_a_running_server_follows_its_shaping_file(own_store):
    def first():
        reloader.check_rules()
        return Model(reloader.current).recommend("a").items[0]

    file = Path("shaping.yaml")
    file.write_text("pins: {i1: 1}")
    files = RuleFiles(shaping_file=file)
    reloader = ModelReloader(open_storage(None), "m", False, files, ServerMetrics("m"))
    assert first() == "i1"
    file.write_text("pins: {i22: 1}")
    assert first() == "i22"
    file.write_text("max_per: {brand: 1}")
    assert first() == "i22"


def test_mistakes_in_flags_and_requests_are_named(ask, cli, http):
    ask("--all", "--max-per=brand").refused("--max-per brand=2")
    ask("--all", "--max-per=brand=2").refused("max_per", "--items")
    ask("--all", "--boost=brand = a: 2").refused("start with a factor")
    ask("--all", "--pin=i1=1", "--pin=i1=2").refused("'i1' twice")
    ask("--all", "--shaping=in.csv", "--output=in.csv").refused("an input", "--shaping")
    cli("run", "--publish=a.csv", "--publish-option=max_per=brand=2").refused("option shaping")
    for body in ({"max_per": {"brand": 1}}, {"pins": {"i1": True}}, {"diversity": "0.5"}):
        assert http.post("/v1/recommend", json={"user": "a", **body}).status_code == 422


def test_explanations_reach_the_screen_json_files_python_and_http(grocer, model, http, ask):
    boosts = [{"where": "stock > 0", "factor": 100}]
    options = {"k": 3, "pins": {"i7": 3}, "boosts": boosts}
    flags = ["--user=person-3", "-k3", "--pin=i7=3", "--boost=100: stock > 0", "--explain"]
    flags += ["--items", grocer["items"]]
    answer = model.recommend("person-3", explain=True, **options)
    first, _, pinned = answer.explanations
    assert first.sources[-1] == "lifted" and len(first.sources) > 1
    assert pinned == Explanation(["pinned"], [])
    assert answer.items == model.recommend("person-3", **options).items

    request = {"user": "person-3", "explain": True, **options}
    for reply in (ask(*flags, "--json").json, http.post("/v1/recommend", json=request).json()):
        entry = reply["items"][0]
        assert entry["sources"] == first.sources
        pairs = [(each["reason"], each["contribution"]) for each in entry["reasons"]]
        assert pairs == first.reasons

    lists = model.recommend_many(["person-3"], explain=True, **options)
    sources, reasons = lists.select("sources", "reasons").row(0)
    assert sources == ", ".join(first.sources) and reasons.startswith(f"{first.reasons[0][0]} (")
    assert reasons in ask(*flags).out.splitlines()[1]
    ask(*flags, "--output=out.csv")
    assert pl.read_csv("out.csv").select("sources", "reasons").row(0) == (sources, reasons)
    assert set(ask("--user=person-3", "--json").json["items"][0]) == {"item", "score"}


def test_the_guide(grocer, cli):
    def blocks(language):
        text = (ROOT / "docs/reference/serving/lists.md").read_text().replace("85123A", "i1")
        text = text.replace("17850", "person-3").replace("shop", "m")
        return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)

    Path("seqrec-store").symlink_to(grocer["store"])
    rows = "".join(f"i{n},{f'b{n % 9}' if n % 9 else 'Acme'},{n % 5}\n" for n in range(120))
    Path("items.csv").write_text(f"item,brand,stock\n{rows}")
    Path("shaping.yaml").write_text(*blocks("yaml"))
    for line in "".join(blocks("sh")).splitlines():
        outcome = cli(*shlex.split(line)[1:])
        assert (outcome.code, outcome.err) == (0, ""), line
    exec(*blocks("python"), {})
    assert set(pl.read_parquet("lists.parquet").filter(rank=1)["item"]) == {"i1"}


def test_rules_and_shaping_reach_the_items_that_a_live_server_first_meets(own_store, serve):
    rows = "".join(f"{item},{brand}\n" for item, brand in zip("ABCD", "xxyy", strict=True))
    Path("items.csv").write_text(f"item,brand\n{rows}")
    Path("deny.csv").write_text("item\nC\n")
    _, client = serve("m", "--live", "--items=items.csv", "--deny=deny.csv", "--max-per=brand=1")
    events = [{"user": f"new-{n}", "item": item} for n, item in enumerate("AAABCCCcD")]
    assert client.post("/v1/events", json={"events": events}).status_code == 200

    def listed(**request):
        return items_of(client.post("/v1/recommend", json={"user": "person-3", **request}).json())

    assert sorted(listed(candidates=[*"ACcD"])) == ["A", "D"]
    assert len(listed(where="brand = x")) == 1
    assert listed(pins={"C": 1, "B": 2}, k=3)[1] == "B"
    assert listed(boosts=[{"where": "brand = y", "factor": 1000}])[0] == "D"
    assert not {*"CcD"} & {*listed(deny=["D"], k=200)}
