import pytest

from helpers import recipe_of
from seqrec.errors import InputError
from seqrec.recipes.loader import check_recipe
from seqrec.tables.events.parts import write_part
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.reader import FileContext
from seqrec.tasks.next_item import reader

FIRST = """user,item,time,rating,Event Type,Quantity,InvoiceNo,shipped
007,a,2024-01-01 00:00,5,view,1.0,100,2024-02-01
7,b,2024-01-02 23:59:59.5,2,purchase,-1,C101,2024-02-02
u,c,2024-01-03 00:00,,add to cart,"1,200",102,
u,d,2024-01-10 12:00,4,it's; --,,103,2024-02-04
"""
SECOND = """shipped,InvoiceNo,quantity,event_type,rating,time,item,user
2024-02-01,100,1.0,view,5,2024-01-01 00:00,a,007
2024-02-01,100,3,view,5,2024-01-01 00:00,a,007
"""


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("part") for _ in range(2)]
    for folder, text in zip(folders, (FIRST, SECOND), strict=True):
        (folder / "log.csv").write_text(text)
        write_part(folder / "log.csv", SourceSettings(), FileContext(), folder)
    return folders


def recipe(**values):
    """The return stays, so that each key is tested by itself."""
    values = {"keep_returns": True} | values
    return recipe_of({f"data.{key}": value for key, value in values.items()})


@pytest.mark.parametrize(
    "values, items",
    [
        ({}, "abcdaa"),
        ({"where": "Quantity > 0"}, "acaa"),
        ({"where": "quantity=1"}, "aa"),
        ({"where": "Event Type in (purchase, add to cart)"}, "bc"),
        ({"where": "event_type not in [view, 'purchase']"}, "cd"),
        ({"where": '"Event Type" = "it\'s; --"'}, "d"),
        ({"where": "InvoiceNo does not start with C"}, "acdaa"),
        ({"where": "InvoiceNo ends with 3 or rating < 3 and item contains b"}, "bd"),
        ({"where": ["user != 007", "Quantity is not empty"]}, "bc"),
        ({"where": "user = 7"}, "b"),
        ({"where": "shipped > 2024-02-01"}, "bd"),
        ({"where": "time = 2024-01-02"}, "b"),
        ({"min_rating": 4}, "adaa"),
        ({"until": "2024-01-02"}, "abaa"),
        ({"until": "2024-01-02T00:00:00Z"}, "aaa"),
        ({"until": "2024-01-02", "timezone": "Asia/Tokyo"}, "aaa"),
        ({"since": "2024-01-03"}, "cd"),
        ({"since": 20240103}, "cd"),
        ({"since": 1704240000}, "cd"),
        ({"since": "7.5d"}, "cd"),
        ({"until": "1d", "since": "8d"}, "bc"),
        ({"until": "2024-01-03", "since": "1d"}, "bc"),
        ({"drop_duplicates": True}, "abcda"),
    ],
    ids=str,
)
def test_a_recipe_selects_events_and_counts_the_rest(parts, values, items):
    assert "".join(reader.events(parts, recipe(**values)).collect()["item"]) == items
    tally = reader.count(parts, recipe(**values))
    assert tally.data["events"] == len(items) == 6 - sum(tally.dropped.values())


def test_each_reason_has_its_count_and_none_names_a_user(parts):
    chosen = recipe(where="user != 7 and Quantity < 10", drop_duplicates=True)
    assert reader.count(parts, chosen).dropped == {
        "data.where: a condition on users": 1,
        "data.where: Quantity < 10 (a cell is no clear number or time)": 1,
        "data.where: Quantity < 10": 1,
        "duplicate": 1,
    }


@pytest.mark.parametrize(
    "values, message",
    [
        ({"where": "quantty > 0"}, "no column 'quantty'.*Did you mean '[Qq]uantity'"),
        ({"where": "Quantity > 0 and InvoiceNo = 9"}, "No events are left.*InvoiceNo = 9"),
        ({"since": 30}, "data.since=30 has no unit"),
        ({"until": "2024"}, "data.until=2024 has no unit"),
        ({"where": "time > 2023"}, "data.where has `time > 2023`"),
        ({"until": "2020-01-01"}, "after data.until.*runs from 2024-01-01"),
    ],
)
def test_a_filter_that_cannot_work_is_named(parts, values, message):
    with pytest.raises(InputError, match=message):
        reader.count(parts, recipe(**values))


@pytest.mark.parametrize(
    "key, value",
    [
        *(("where", text) for text in ("Quantity", "a >", "a > many", "a = 1 and", "a = 'b")),
        *(("where", text) for text in ("a = b, c", "(a = 1 or b = 2)", "a > 0 && b > 0")),
        ("where", "__import__('os').getcwd()"),
        ("where", [{"a": "b"}]),
        ("since", "3 months"),
        ("until", "03/04/2026"),
        ("timezone", "Berlin"),
    ],
)
def test_a_bad_value_is_refused_with_the_recipe(key, value):
    with pytest.raises(InputError, match=f"data.{key} cannot be"):
        check_recipe({}, {f"data.{key}": value}, "hstu")
