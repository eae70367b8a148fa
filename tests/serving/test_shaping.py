"""Caps, boosts, pins and diversity against a brute-force oracle, on a catalogue that may grow."""

import gc
import logging
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrec import InputError
from seqrec.contracts import Answer, Explanation
from seqrec.serving.arguments import items_of
from seqrec.serving.catalogue import ServedItems
from seqrec.serving.loaded_model import LoadedModel, ResolvedModel
from seqrec.serving.model import Model
from seqrec.serving.rule_files import StandingRules
from seqrec.serving.rules import ItemFilter, RequestRules
from seqrec.serving.shaping import builder
from seqrec.serving.shaping.settings import Shaping, read_shaping
from seqrec.tables.side_tables.id_lists import ItemList
from seqrec.tables.streams import NO_FLAGS


class InOrder:
    """A recommender that likes its items in their order, and that live events can add to."""

    def __init__(self, ids, seen=(), score=lambda row: -float(row)):
        self.items = pl.Series([], dtype=pl.String)
        self.seen = seen
        self.score = score
        self.calls = []
        self._rows = {}
        self.add(*ids)

    def add(self, *ids):
        self._rows |= {item: row for row, item in enumerate(ids, len(self._rows))}
        self.items = pl.Series(list(self._rows), dtype=pl.String)

    def rows(self, items):
        return np.array([self._rows.get(item, -1) for item in items], np.int64)

    def users(self):
        return pl.Series(["a", "b", "c"])

    def answer(self, asks):
        self.calls.append([ask.k for ask in asks])
        return list(map(self._answer, asks))

    def _answer(self, ask):
        rows = range(len(self.items)) if ask.allowed is None else np.flatnonzero(ask.allowed)
        hidden = () if ask.new_only is False else self.seen
        rows = [int(row) for row in rows if row not in hidden][: ask.k]
        why = [Explanation(["order"], [(f"row {row}", 0.5)]) for row in rows]
        return Answer(
            self.items.gather(rows).to_list(),
            list(map(self.score, rows)),
            explanations=why if ask.explain else None,
        )


class WithVectors(InOrder):
    def item_vectors(self, rows):
        """Of unequal lengths, along three axes, so that cosines are exact on any processor."""
        return (np.eye(3)[rows // 4 % 3] * 2.0 ** (rows % 4)[:, None]).astype(np.float32)


def loaded(recommender, table=None, shaping=None, where=None, **lists):
    standing = StandingRules(
        **{rule: items_of(ids, rule) for rule, ids in lists.items()},
        items=None if table is None else ItemList("items", table, "item"),
        where=where,
        shaping=Shaping.of(shaping or {}),
    )
    item_filter = ItemFilter(ServedItems(recommender), standing)
    return LoadedModel(
        ResolvedModel("m", 1, "", 1, ""), "test", recommender, standing, item_filter, None
    )


def table_of(rows, columns=("item", "brand", "colour")):
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")


def brands(count, brand_of):
    return table_of([(f"i{n}", brand_of(n)) for n in range(count)], ("item", "brand"))


def numbered(*numbers):
    return [f"i{n}" for n in numbers]


def oracle(count, rows, seen, banned, layers, k, new_only, reach, contenders):
    """The manual's definition, on the whole order at every step. Items are their numbers."""

    def values(item, column):
        return {row[column] for row in rows if row["item"] == f"i{item}"} - {None}

    def fits(item, listed):
        caps = [pair for layer in layers for pair in layer["max_per"].items()]
        return all(
            sum(value in values(other, column) for other in listed) < cap
            for column, cap in caps
            for value in values(item, column)
        )

    def factor(item):
        product = 1.0
        for boost in (boost for layer in layers for boost in layer["boosts"]):
            column, value = boost["where"].split(" = ")
            product *= boost["factor"] if value in values(item, column) else 1
        return product

    allowed = [item for item in range(count) if item not in banned]
    pinned = {}
    for layer in layers:
        for name, position in sorted(layer["pins"].items(), key=lambda pin: pin[1]):
            item = int(name[1:])
            may_show = item in allowed and not (new_only and item in seen)
            is_free = position <= k and position not in pinned and item not in pinned.values()
            if may_show and is_free and fits(item, pinned.values()):
                pinned[position] = item
    given = [layer["diversity"] for layer in layers if layer["diversity"] is not None]
    diversity = given[-1] if given else 0
    order = [item for item in allowed if item not in seen and item not in pinned.values()]
    chosen = []
    while len(listed := [*pinned.values(), *chosen]) < k:
        ranked = [item for item in order if item in chosen or fits(item, listed)]
        left = [item for item in ranked if item not in chosen][:reach]
        if not left:
            break
        best = sorted(left, key=lambda item: (ranked.index(item) + 1) / factor(item))[:contenders]
        axes = {item // 4 % 3 for item in listed}
        novel = sorted(best, key=lambda item: item // 4 % 3 in axes)
        costs = [(1 - diversity) * n + diversity * novel.index(item) for n, item in enumerate(best)]
        chosen.append(best[costs.index(min(costs))])
    for position, item in sorted(pinned.items()):
        chosen.insert(position - 1, item)
    return chosen


@st.composite
def cases(draw):
    """Hypothesis prefers small collections, so it only seeds what has to be large."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = int(random.integers(1, 50))

    def some(share):
        return {item for item in range(count) if random.random() < share}

    def value(letters):
        return None if random.random() < 0.1 else str(random.choice([*letters]))

    def layer():
        pinned = random.choice(count + 2, random.integers(0, 4), replace=False)
        conditions = ["brand = a", "brand = b", "brand = z", "colour = x"]
        return {
            "max_per": {
                column: int(random.integers(1, 5))
                for column in ("brand", "colour")
                if random.random() < 0.3
            },
            "boosts": [
                {"where": str(where), "factor": float(random.choice([0.001, 0.5, 1.5, 3, 1000]))}
                for where in random.choice(conditions, random.integers(0, 3))
            ],
            "pins": dict(zip(numbered(*pinned), random.permutation(12) + 1, strict=False)),
            "diversity": [None, None, 0, 0.25, 0.5, 1][random.integers(6)],
        }

    # An item has no row, one or two, and the table also has items that the model lacks.
    items = np.repeat(np.arange(count + 3), random.choice([0, 1, 1, 1, 2], count + 3))
    return {
        "count": count,
        "rows": [
            {"item": f"i{n}", "brand": value("aaabcde"), "colour": value("xyw")} for n in items
        ],
        "seen": some(0.15),
        "banned": some(random.choice([0, 0.2])),
        "layers": [layer(), layer()],
        "k": int(random.integers(1, 15)),
        "new_only": bool(random.integers(2)),
        "reach": int(random.choice([6, 10_000])),
        "contenders": int(random.choice([5, 100])),
    }


@given(cases(), st.floats(0, 1))
@settings(max_examples=150)
def test_a_list_is_the_oracles_also_when_fetched_in_pieces_from_a_grown_catalogue(case, trained):
    ids = numbered(*range(case["count"]))
    at_first = round(trained * len(ids))
    recommender = WithVectors(ids[:at_first], case["seen"])
    banned = numbered(*case["banned"])
    standing, own = case["layers"]
    model = Model(loaded(recommender, table_of(case["rows"]), standing, deny=banned[::2]))
    recommender.add(*ids[at_first:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builder, "REACH", case["reach"])
        patch.setattr(builder, "CONTENDERS", case["contenders"])
        patch.setattr(builder, "_first_depth", lambda *_: 1)
        patch.setattr(builder, "_DEEPER", 2)
        answer = model.recommend(
            "a", k=case["k"], new_only=case["new_only"], deny=banned[1::2], explain=True, **own
        )
    expected = oracle(**case)
    assert answer.items == numbered(*expected)
    assert answer.scores == [-row for row in expected]
    for row, why in zip(expected, answer.explanations, strict=True):
        assert why.reasons == ([] if why.sources == ["pinned"] else [(f"row {row}", 0.5)])


def test_a_boost_divides_the_rank_whatever_the_scores_are():
    table = brands(300, lambda n: {0: "old", 19: "new", 299: "far"}.get(n, "any"))
    for score in (lambda row: -1000.0 * row, lambda row: 0.5**row):
        model = Model(loaded(InOrder(table["item"], score=score), table))

        def place(item, brand, factor, model=model):
            boosts = [{"where": f"brand = {brand}", "factor": factor}]
            return model.recommend("a", boosts=boosts).items.index(item) + 1

        # In a tie, the item that the model prefers comes first.
        assert place("i19", "new", 5) == 5
        assert place("i0", "old", 0.2) == 4
        assert place("i299", "far", 1000) == 1


def test_a_narrow_cap_is_filled_from_any_depth_in_few_calls():
    table = brands(30_000, lambda n: f"b{n // 10_000}")
    recommender = InOrder(table["item"])
    lists = Model(loaded(recommender, table)).recommend_many(k=10, max_per={"brand": 2})
    assert lists.filter(user="b")["item"].to_list() == numbered(0, 1, 10000, 10001, 20000, 20001)
    assert [len(call) for call in recommender.calls] == [3, 3, 3, 3]


def test_mild_shaping_takes_one_call():
    table = brands(5000, lambda n: f"b{n % 7}")
    recommender = WithVectors(table["item"])
    boosts = [{"where": "brand = b3", "factor": 3}, {"where": "brand = b0", "factor": 0.5}]
    shaping = {"max_per": {"brand": 2}, "boosts": boosts, "pins": {"i900": 2}, "diversity": 0.3}
    answer = Model(loaded(recommender, table)).recommend("a", explain=True, **shaping)
    assert len(answer.items) == 10 and len(recommender.calls) == 1
    assert max(Counter(int(item[1:]) % 7 for item in answer.items).values()) == 2
    sources = {
        item: why.sources for item, why in zip(answer.items, answer.explanations, strict=True)
    }
    assert sources["i900"] == ["pinned"] and sources["i3"] == ["order", "lifted"]


def test_shaped_and_plain_requests_keep_their_places_in_a_batch():
    model = loaded(InOrder(numbered(*range(200))))
    pins = [{f"i{n}": 1} if n % 3 else {} for n in range(150)]
    asks = [model.ask(RequestRules(shaping=Shaping(pins=each)), 1, None, "a") for each in pins]
    assert [each.items for each in model.answer(asks)] == [[*each] or ["i0"] for each in pins]


def test_rules_hold_for_items_that_live_events_add():
    recommender = InOrder(["a", "b"])
    stock = table_of(
        [(item, "0" if item == "sold" else "5") for item in ("a", "new", "sold")], ("item", "stock")
    )
    base = loaded(InOrder(["a", "b"]), stock)
    models = {
        "deny": loaded(recommender, deny=["sold", "007"]),
        "allow": loaded(recommender, allow=["b", "new"]),
        "where": loaded(recommender, stock, where="stock > 0"),
    }
    recommender.add("new", "sold", "7", "A")
    models["read again"] = base.with_recommender(recommender).with_rules(models["deny"].standing)
    assert {name: Model(each).recommend("a").items for name, each in models.items()} == {
        "deny": ["a", "b", "new", "A"],
        "allow": ["b", "new"],
        "where": ["a", "new"],
        "read again": ["a", "b", "new", "A"],
    }
    model = Model(base.with_recommender(recommender))
    assert model.recommend("a", deny=["A", "SOLD"]).items == ["a", "b", "new", "7"]
    assert model.recommend("a", where="stock = 0").items == ["sold"]
    assert model.recommend("a", candidates=["7", "x"]).unknown_candidates == ["x"]
    assert base.with_recommender(recommender).with_rules(models["deny"].standing).ban_error is None


def test_a_request_looks_at_no_more_ids_than_have_come_since_the_last(monkeypatch):
    looked_at = []
    monkeypatch.setattr("seqrec.serving.rules.loose", lambda id_: looked_at.append(id_) or id_)
    recommender = InOrder(numbered(*range(1000)))
    model = loaded(recommender, deny=["i3"])
    masks = []
    for new in (["x", "y"], [], ["z"]):
        recommender.add(*new)
        masks.append(model.ask(RequestRules(), 1, None, "a").allowed)
    assert looked_at == ["x", "y", "z"]
    assert np.shares_memory(masks[0], masks[1]) and len(masks[2]) == 1003


def test_a_replaced_model_is_freed_without_the_collector():
    table = brands(50, str)
    shaping = {"max_per": {"brand": 1}, "boosts": [{"where": "brand = 3", "factor": 2}]}
    recommender = InOrder(table["item"])
    model = Model(loaded(recommender, table, shaping, "brand > 1", deny=["i5"], allow=["i3"]))
    assert model.recommend("a").items == ["i3"]
    reference = weakref.ref(recommender)
    gc.disable()
    try:
        del model, recommender
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "shaping, words",
    [
        ({"max_per": {"brnd": 2}}, "Did you mean 'brand'"),
        ({"max_per": {"brand": 0}}, "max_per.brand: .* greater than or equal to 1"),
        ({"max_per": "brand"}, 'An example is {"brand": 2}'),
        ({"boosts": [{"where": "brand = a", "factor": -2}]}, "below 1 buries"),
        ({"boosts": [{"where": "brand = a", "factor": float("nan")}]}, "below 1 buries"),
        ({"boosts": [{"where": "brand", "factor": 2}]}, "`brand` is no condition"),
        ({"boosts": {"brand = a": 2}}, "boosts: .* list"),
        ({"pins": {"i1": 1, "i2": 1}}, "the same position"),
        ({"pins": {"i1": 0}}, "pins.i1"),
        ({"diversity": 2}, "diversity: .* less than or equal to 1"),
        ({"diversity": float("nan")}, "diversity: "),
        ({"diversity": 0.5}, "vectors"),
    ],
)
def test_a_mistake_is_named_in_a_request_and_on_loading(shaping, words):
    table = brands(5, str)
    with pytest.raises(InputError, match=words):
        Model(loaded(InOrder(table["item"]), table)).recommend("a", **shaping)
    with pytest.raises(InputError, match=words):
        loaded(InOrder(table["item"]), table, shaping)


def test_ids_and_reasons_stay_text_in_a_notebook():
    page = Model(loaded(InOrder(["<b>"]))).recommend("a", explain=True)._repr_html_()
    assert "<td>&lt;b&gt;</td><td>-0.0000</td><td>order</td><td>row 0 (+0.5)</td>" in page


def test_unknown_pins_are_named(caplog):
    with caplog.at_level(logging.WARNING):
        model = Model(loaded(InOrder(["a", "5"]), shaping={"pins": {"gone": 1}}))
    assert "like 'gone'" in caplog.text
    answer = model.recommend("a", pins={"nope": 2, 5: 1})
    assert (answer.items, answer.unknown_pins) == (["5", "a"], ["nope"])


def read(text):
    Path("shaping.yaml").write_text(text)
    return read_shaping(Path("shaping.yaml"), NO_FLAGS)


def test_a_files_ids_stay_as_they_are_written():
    shaping = read("pins:\n  007: 1\n  no: 2\n  1e3: 3\nboosts:\ndiversity: 0.25\n")
    assert shaping == Shaping(pins={"007": 1, "no": 2, "1e3": 3}, diversity=0.25)
    assert read("# nothing today\n") == Shaping()
    assert read('{"max_per": {"brand": 2}, "pins": null}') == Shaping(max_per={"brand": 2})


@pytest.mark.parametrize(
    "text, words",
    [
        ("boost: []", "shaping.yaml: there is no key 'boost'. Did you mean 'boosts'"),
        ("pins: {a: 1, a: 2}", "line 1: the key 'a' is given twice"),
        ("item,position\na,1\n", "has to be YAML with keys"),
        ("diversity: 0,3", "diversity: .* An example is 0.3"),
        ("#" * 100_001, "more than 100,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_file_is_named(text, words):
    with pytest.raises(InputError, match=words):
        read(text)
