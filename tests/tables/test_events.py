import csv
import gzip
import io
import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import public_data
from seqrec.errors import InputError
from seqrec.tables.events import DROPPED, EVENTS, ReaderSettings, write_part
from seqrec.tables.sources import find_files

ROWS = [("007", "café", 1700000000), ("7", "NA", 1700000060), ("NA", "1e3", 1700000120)]
CLEAN = "user,item,time\n" + "".join(f"{u},{i},{t}\n" for u, i, t in ROWS)
LONG = "user,item,time\n" + "".join(f"u{n},i{n},{1700000000 + n}\n" for n in range(300))
JSON_LINES = "".join(json.dumps({"user": u, "item": i, "time": t}) + "\n" for u, i, t in ROWS)


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


PARQUET = parquet(pl.DataFrame(ROWS, ["user", "item", "time"], orient="row"))


def read(content, name="log.csv", columns=None, **settings):
    with tempfile.TemporaryDirectory() as folder:
        source = content if isinstance(content, Path) else Path(folder, name)
        if source is not content:
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        report = write_part(source, ReaderSettings(columns or {}, **settings), Path(folder))
        return report, *(pl.read_parquet(Path(folder, each)) for each in (EVENTS, DROPPED))


def triples(*arguments, **keywords):
    return read(*arguments, **keywords)[1].select("user", "item", "time").rows()


SAME_AS_CLEAN = {
    "clean": CLEAN,
    **{
        f"separator {mark!r}": CLEAN.replace(",", mark)
        for mark in ("\t", ";", "|", " ", "::", ", ")
    },
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n")},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "no last line break": CLEAN.rstrip(),
    "title": f"Events by user and item\nExported, today\n\n{CLEAN}",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN + ",,\n  \n",
    "joined exports": CLEAN.replace("\n7,", "\nuser,item,time\n7,"),
    "other names": CLEAN.replace("user,item,time", "Customer ID,StockCode,EVENT_TIME"),
    "spreadsheet zeros": CLEAN.replace("\n7,", "\n7.0,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": JSON_LINES,
    "json numbers": JSON_LINES.replace('"7"', "7.0").replace('"1e3"', "1e3"),
    "gzipped json lines": gzip.compress(JSON_LINES.encode()),
    "parquet": PARQUET,
    "gzipped parquet": gzip.compress(PARQUET),
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_a_file_reads_the_same_however_it_was_saved(name):
    assert triples(SAME_AS_CLEAN[name]) == ROWS


ID = st.text("ab07.,;|\"' \té=<*", min_size=1, max_size=5).filter(
    lambda text: text == text.strip() and not text.endswith(".0")
)


@given(
    st.lists(st.tuples(ID, ID, st.integers(10**9, 2 * 10**9)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_random_tables_read_back_equal(rows, separator, quoting, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(
        [("user", "item", "ts"), *rows]
    )
    assert triples(text.getvalue().encode(encoding)) == rows


def test_typed_parquet_columns():
    moment = datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)
    frame = pl.DataFrame(
        {"user": [17850.0, 1e16, float("nan")], "item": [2**63 - 1, 7, 8], "time": [moment] * 3}
    ).with_columns(pl.col("time").dt.convert_time_zone("Asia/Tokyo"), tags=pl.lit([1, 2]))
    assert triples(parquet(frame)) == [
        ("17850", "9223372036854775807", moment.timestamp()),
        ("10000000000000000", "7", moment.timestamp()),
    ]


@pytest.mark.parametrize("name, mark", [("ratings.dat", "::"), ("u.data", "\t")])
def test_movielens_layouts(name, mark):
    _, events, _ = read("1,50,4.5,978300760\n2,7,3,978300761\n".replace(",", mark), name)
    assert events.rows() == [("1", "50", 978300760, 4.5, 1), ("2", "7", 978300761, 3, 2)]


def test_a_user_a_line():
    assert triples("a 3 1 2\n\nb 007\n", "log.txt") == [
        *[("a", item, None) for item in "312"],
        ("b", "007", None),
    ]
    assert triples("a 1 2\nb 3 4\n", "log.txt", layout="sequences")[-1] == ("b", "4", None)


@pytest.mark.parametrize(
    "text",
    [
        "1\tann\ttwo words\t5\tx\n2\tbob\tone\t6\ty\n",
        "event who what when where\n1 a b 5 c\n2 d e 6 f\n",
        "1 10 1700000000\n2 11 1700000001\n",
    ],
)
def test_a_table_with_unknown_columns_is_not_taken_for_a_user_a_line(text):
    with pytest.raises(InputError, match="column was found"):
        read(text, "log.txt")


def test_lines_extra_columns_and_reasons_are_kept():
    report, events, dropped = read(
        'user_id,item_id,time,user,*\na,x,1,"two\nlines",s\n\n,x,2,,\nb,,3,,\nc,x,,,\nd,x,soon,,\n'
        'e,x\nf,x,4,"12" pizza,t\n',
        max_bad_share=1,
    )
    assert report.columns == {"user": "user_id", "item": "item_id", "time": "time"}
    assert events.select("user", "line", "extra:user", "extra:*").rows() == [
        ("a", 2, "two\nlines", "s"),
        ("f", 10, "12 pizza", "t"),
    ]
    reasons = ["no user", "no item", "no time", "unreadable time", "wrong number of fields"]
    assert dropped.rows() == list(enumerate(reasons, 5))
    assert (report.read, report.dropped) == (7, dict.fromkeys(reasons, 1))


def test_named_columns_win_over_the_usual_names():
    text = "user,item,who,when\na,x,b,5\n"
    assert triples(text, columns={"user": "who", "time": "when"}) == [("b", "x", 5)]
    assert triples(text, columns={"time": "none"}) == [("a", "x", None)]


REFUSED = {
    "empty": ("", "is empty"),
    "empty cells": (",,,\n,,,\n", "is empty"),
    "empty cells above text": (",,,\n" * 12 + "a,b\n", "column was found"),
    "blank": ("\n \n", "is empty"),
    "torn row": (LONG[:-14], "cut off.*line 301"),
    "torn time": (LONG[:-4], "cut off.*line 301"),
    "torn at a separator": (LONG[:-11], "cut off.*line 301"),
    "torn quote": (LONG + 'a,"b\nc,d,5\n', "cut off.*line 302"),
    "torn gzip": (gzip.compress(LONG.encode())[:-30], "cut off"),
    "torn parquet": (PARQUET[:-20], "cut off"),
    "damaged parquet": (PARQUET[:4] + b"\xff" * 60 + PARQUET[64:], "cut off or damaged"),
    "torn json": (JSON_LINES[:-9], "cut off.*3"),
    "torn utf-16": (LONG.encode("utf-16")[:-1], "cut off"),
    "json array": ('[\n{"user": 1,\n"item": 2}]', "one whole JSON object on each line"),
    "binary": (bytes(range(256)), "binary data"),
    "workbook": (b"PK\x03\x04rest", "workbook"),
    "unknown columns": ("who,what,time\n1,2,3\n", "'who', 'what'.*data.columns.user=NAME"),
    "unknown time": ("user,item,whenever\n1,2,3\n", "data.columns.time=none"),
    "two user columns": ("user,item,user,time\n1,2,3,4\n", "two columns named 'user'"),
    "many bad rows": (CLEAN + "a,b,soon\n", "1 of the 4 rows.*line 5.*data.max_bad_share"),
    "nested ids": (parquet(pl.DataFrame({"user": [1], "item": [[1]]})), "not single values"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_named_with_its_fault(name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message) as error:
        read(content)
    assert "log.csv" in str(error.value)


def test_a_named_column_that_is_missing_suggests_the_nearest():
    with pytest.raises(InputError, match=r"data\.columns\.item names\. Did you mean 'item'"):
        read(CLEAN, columns={"item": "items"})


def test_folders_and_globs_give_files_in_natural_order(tmp_path):
    wanted = ["day-2.CSV", "day-10.csv.gz", "more [1]/a.parquet"]
    for name in (
        *wanted,
        "_SUCCESS",
        ".hidden.csv",
        "README.txt",
        "notes.pdf",
        "store/x.json",
        "_temporary/a.parquet",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def found(uri):
        return [str(file.path.relative_to(tmp_path)) for file in find_files(uri, ["store"])]

    assert found(str(tmp_path)) == found(tmp_path.as_uri()) == wanted
    assert found(f"{tmp_path}/day-*") == wanted[:2]
    assert found(f"{tmp_path}/more [1]") == found(f"{tmp_path}/**/*.parquet") == wanted[2:]
    with pytest.raises(InputError, match="No data files"):
        found(f"{tmp_path}/*.tsv")


@pytest.mark.parametrize(
    "name, counts",
    [
        ("ml-1m", (1_000_209, 6040, 3706)),
        ("ml-100k", (100_000, 943, 1682)),
        ("ml-latest-small", (100_836, 610, 9724)),
        ("amazon-beauty/Beauty.txt", (198_502, 22_363, 12_101)),
    ],
)
def test_public_sets_have_their_published_counts(name, counts):
    (file,) = find_files(str(public_data(name)))
    _, events, _ = read(file.path)
    assert (len(events), events["user"].n_unique(), events["item"].n_unique()) == counts
