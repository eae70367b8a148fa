from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from seqrec.errors import InputError
from seqrec.tables.table import Table
from seqrec.tables.times import parse_time, time_column

MOMENT = datetime(2024, 3, 25, 14, 5, 9, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2024, 3, 25, tzinfo=UTC).timestamp()


def column(cells, date_order=None):
    table = Table(Path("log.csv"), "text", pl.LazyFrame({"t": cells}))
    return table.rows.select(time_column(table, "t", date_order)).collect().to_series().to_list()


@pytest.mark.parametrize(
    "text",
    [
        *(str(int(MOMENT) * 10**digits) for digits in (0, 3, 6, 9)),
        f"{MOMENT:.1f}",
        "2024-03-25T14:05:09",
        "2024-03-25 14:05:09.000Z",
        "2024-03-25 14:05:09 UTC",
        "2024-03-25T19:35:09+05:30",
        "2024-03-25 09:05:09 -0500",
        "2024/3/25 14:05:09",
        "25.03.2024 14:05:09",
        "25/03/24 14:05:09",
        "3/25/2024 2:05:09 PM",
        "Mon, 25 Mar 2024 14:05:09 GMT",
        "March 25, 2024 2:05:09 pm",
        "20240325T140509Z",
        "20240325140509",
    ],
)
def test_spellings_of_one_moment(text):
    assert parse_time(text) == MOMENT


def test_dates_fractions_and_midnight():
    assert column(["2024-03-25", "25-Mar-2024", "3/25/2024 12:00 AM"]) == [MIDNIGHT] * 3
    assert column(["45376.58690972", "45376"]) == [MOMENT, MIDNIGHT]
    assert column(["45376", "45377"]) == [45376, 45377]
    assert column(["20240325"]) == [MIDNIGHT]
    assert column(["2024-03-25 14:05:09,25", "5"]) == [MOMENT + 0.25, 5]
    assert parse_time(datetime(2024, 3, 25)) == MIDNIGHT


def test_what_is_no_time_is_null():
    cells = [
        "soon",
        "2024-02-30",
        "2024-03-25 25:00",
        "nan",
        "inf",
        "1e30",
        "",
        "2024-03-25 1:00 EST",
    ]
    assert column(cells) == [None] * len(cells)
    with pytest.raises(InputError, match="'soon' is not a clear time"):
        parse_time("soon")


def test_the_order_of_day_and_month_is_never_guessed():
    march, april = parse_time("2026-03-04"), parse_time("2026-04-03")
    assert column(["03/04/2026", "13/04/2026"])[0] == april
    assert column(["03/04/2026", "03/13/2026"])[0] == march
    assert column(["03/04/2026"], "month_first") == [march]
    for cells in (["03/04/2026"], ["13/04/2026", "04/13/2026"]):
        with pytest.raises(InputError, match=r"log\.csv.*data\.date_order"):
            column(cells)
