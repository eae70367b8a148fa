import polars as pl
import pytest

from helpers import recipe_of
from seqrec.errors import InputError
from seqrec.tables.events.parts import write_part
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.reader import FileContext
from seqrec.tasks.next_item import reader


@pytest.fixture
def part(tmp_path_factory):
    """Makes a part whose items are a, b, c and so on, with these further columns."""

    def write(columns, name="log.csv"):
        folder = tmp_path_factory.mktemp("part")
        rows = pl.DataFrame(columns)
        items = pl.Series(list("abcdefgh"[: len(rows)]))
        rows = rows.with_columns(user=pl.lit("u"), item=items, time=pl.lit("2024-01-01 10:00"))
        (rows.write_csv if name.endswith(".csv") else rows.write_parquet)(folder / name)
        write_part(folder / name, SourceSettings(), FileContext(), folder)
        return folder

    return write


def select(parts, **values):
    """The items that are kept, and the counts of the dropped rows."""
    recipe = recipe_of({f"data.{key}": value for key, value in values.items()})
    items = reader.events(parts, recipe).collect()["item"]
    return "".join(items), reader.count(parts, recipe).dropped


@pytest.mark.parametrize(
    "cell", ["-1", "-2.0", "-0,5", "-1,200", " -3", "\u22121", "(2)", "2.000-"]
)
def test_a_return_is_dropped_however_it_is_written(part, cell):
    parts = [part({"Quantity": ["1", cell, "2"]})]
    assert select(parts) == ("ac", {"a return (negative quantity)": 1})


@pytest.mark.parametrize("cell", [None, "0", "-0.0", "-", "n/a", "1e-05", "2-3", "6 (2 packs)"])
def test_a_row_without_a_negative_quantity_stays(part, cell):
    assert select([part({"Quantity": ["1", cell, "2"]})]) == ("abc", {})


def test_each_file_is_read_by_its_own_column(part):
    parts = [
        part({"price": [-1, 2]}),
        part({"Lineitem quantity": [-1, 2]}),
        part({"qty": [3.0, -1.0, 2.0]}, "log.parquet"),
    ]
    assert select(parts) == ("ab" + "b" + "ac", {"a return (negative quantity)": 2})


@pytest.mark.parametrize("condition", ["country = FR", "quantity < 10"])
def test_a_filter_does_not_bring_returns_back(part, condition):
    parts = [part({"quantity": [1, -1, 2, 50], "country": ["FR", "FR", "FR", "DE"]})]
    assert select(parts, where=condition)[0] == "ac"


def test_returns_can_be_kept(part):
    assert select([part({"quantity": [1, -1, 2]})], keep_returns=True) == ("abc", {})


def test_a_log_of_mostly_negative_quantities_stops_and_both_ways_out_work(part):
    parts = [part({"Qty": [-1, -2, 40, None, None]})]
    with pytest.raises(InputError, match=r"'Qty' is negative in 2 of the 3 rows.*`Qty < 0`"):
        select(parts)
    assert select(parts, keep_returns=True, where="Qty < 0")[0] == "ab"
    assert select(parts, where="Qty > 0")[0] == "c"
