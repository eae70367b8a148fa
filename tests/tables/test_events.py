import bz2
import csv
import gzip
import io
import json
import lzma
import tempfile
import zipfile
from datetime import UTC, datetime, time
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from helpers import public_data
from seqrec.errors import InputError
from seqrec.tables.events.part_files import EVENTS
from seqrec.tables.events.parts import write_part
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.files.discovery import discover_files
from seqrec.tables.reader import DROPPED, FileContext

ROWS = [("007", "café", 1700000000), ("7", "NA", 1700000060), ("NA", "1e3", 1700000120)]
CLEAN = "user,item,time\n" + "".join(f"{u},{i},{t}\n" for u, i, t in ROWS)
LONG = "user,item,time\n" + "".join(f"u{n},i{n},{1700000000 + n}\n" for n in range(300))
JSON_LINES = "".join(json.dumps({"user": u, "item": i, "time": t}) + "\n" for u, i, t in ROWS)


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def workbook(corner=(0, 0), **sheets):
    buffer = io.BytesIO()
    options = {"default_date_format": "yyyy-mm-dd hh:mm", "strings_to_formulas": False}
    with xlsxwriter.Workbook(buffer, options) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows, corner[0]):
                sheet.write_row(number, corner[1], row)
    return buffer.getvalue()


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


HEADER = ("user", "item", "time")
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
BASKETS = [{"user": {"id": u}, "time": t, "items": [{"item_id": i}]} for u, i, t in ROWS]
PARQUET = parquet(pl.DataFrame(ROWS, ["user", "item", "time"], orient="row"))


def read(content, name="log.csv", columns=None, **settings):
    with tempfile.TemporaryDirectory() as folder:
        source = content if isinstance(content, Path) else Path(folder, name)
        if source is not content:
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        data = SourceSettings(columns=columns or {}, **settings)
        report = write_part(source, data, FileContext(), Path(folder))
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
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")},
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
    "json comments": f"# exported\n{JSON_LINES}// the end\n",
    "json array": json.dumps(RECORDS),
    "indented json array": json.dumps(RECORDS, indent=2),
    "indented json objects": "\n".join(json.dumps(each, indent=2) for each in RECORDS),
    "wrapped json array": json.dumps({"count": 3, "data": RECORDS}),
    "nested json": json.dumps(BASKETS),
    "nested parquet": parquet(pl.DataFrame(BASKETS)),
    "units row": CLEAN.replace("time\n", "time\n(id),(id),(s)\n"),
    "comment and count": CLEAN.replace("\n7,", "\n# checked\n7,") + "(3 rows)",
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(log=CLEAN),
    "workbook": workbook(events=[HEADER, *ROWS]),
    "workbook with a title": workbook((2, 1), events=[["Sales"], [], HEADER, *ROWS]),
    "gzipped workbook": gzip.compress(workbook(events=[HEADER, *ROWS])),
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
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_random_tables_read_back_equal(rows, separator, quoting, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(
        [("user", "item", "ts"), *rows]
    )
    assert triples(text.getvalue().encode(encoding)) == rows


@given(
    st.lists(st.tuples(ID, ID, st.integers(10**9, 2 * 10**9)), min_size=1, max_size=5),
    st.permutations(HEADER),
    st.sampled_from(["lines", "array", "workbook", "parquet", "text"]),
    st.sampled_from(["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%c"]),
    st.sampled_from([bytes, gzip.compress]),
)
def test_random_tables_of_any_kind_read_back_equal(rows, order, kind, spelling, pack):
    spelt = [(u, i, datetime.fromtimestamp(t, UTC).strftime(spelling)) for u, i, t in rows]
    frame = pl.DataFrame(spelt, HEADER, orient="row").select(order)
    write = {
        "lines": lambda: frame.write_ndjson().encode(),
        "array": lambda: json.dumps(frame.to_dicts(), indent=1).encode("utf-16"),
        "workbook": lambda: workbook(a=[order, *frame.rows()]),
        "parquet": lambda: parquet(frame),
        "text": lambda: b"Sales\r\n" + frame.write_csv(line_terminator="\r\n").encode(),
    }
    assert triples(pack(write[kind]())) == rows


@pytest.mark.parametrize(
    "header",
    [
        "Email,Lineitem sku,Created at,Paid at,Name,Lineitem name",
        "Email (Billing),SKU,Order Date,Order Number",
        "customer_email,sku,created_at,increment_id",
        "user_pseudo_id,items.item_id,event_timestamp,event_date",
        "userId,properties.product_id,timestamp,anonymousId,receivedAt",
        "domain_userid,ti_sku,derived_tstamp,collector_tstamp",
        "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE",
        "user_id:token,item_id:token,timestamp:float",
        "user_id,item_id,datetime,weight",
        "visitorid,itemid,timestamp,event,transactionid",
        "customer_id,article_id,t_dat,price",
        "Customer ID,StockCode,InvoiceDate,Invoice",
    ],
)
def test_the_columns_of_common_exports_are_found(header):
    names = header.split(",")
    cells = ["u", "i", "1700000000", *["9"] * (len(names) - 3)]
    text = f"{','.join(reversed(names))}\n{','.join(reversed(cells))}\n"
    assert triples(text) == [("u", "i", 1700000000)]


def test_an_empty_column_gives_way_to_a_filled_one():
    assert triples("user_id,user_pseudo_id,item,ts\n,p,i,5\n") == [("p", "i", 5)]


@pytest.mark.parametrize(
    "content",
    [
        "user,item,Date,Time\nu,i,25/03/2024,2:05 PM\n",
        "user,item,Order Date,Order Time\nu,i,20240325,14:05:00\n",
        "user,item,InvoiceDate,InvoiceTime\nu,i,2024-03-25,15:05 CET\n",
        "user,item,date,time\nu,i,2024-03-25,2024-03-25 14:05\n",
        "user,item,date,time\nu,i,2024-03-25 14:05,14:05\n",
        workbook(a=[(*HEADER, "date"), ("u", "i", time(14, 5), datetime(2024, 3, 25))]),
        workbook(a=[HEADER, ("u", "i", datetime(2024, 3, 25, 14, 5))]),
    ],
    ids=range(7),
)
def test_a_date_and_a_time_of_day_are_one_time(content):
    assert triples(content) == [("u", "i", datetime(2024, 3, 25, 14, 5, tzinfo=UTC).timestamp())]


def test_every_sheet_with_the_columns_is_read_and_the_others_are_named():
    second = [("Time", "Item", "User"), (6, 22.0, 17850), (7, "x", None)]
    book = workbook((1, 2), first=[HEADER, ("a", "b", 5)], notes=[["hello"]], second=second)
    report, events, dropped = read(book)
    assert events.select(HEADER).rows() == [("a", "b", 5), ("17850", "22", 6)]
    assert dropped.rows() == [(4, "no user", "second")]
    assert ["'notes' was not read" in warning for warning in report.warnings] == [True]
    assert triples(book, sheet="FIRST") == [("a", "b", 5)]
    with pytest.raises(InputError, match="Did you mean 'second'"):
        read(book, sheet="secnd")


def test_a_json_array_may_be_one_line_of_any_length():
    records = [{"user": n, "item": "i" * 999, "time": n} for n in range(3000)]
    assert [row[2] for row in triples(json.dumps(records))] == list(range(3000))


def test_a_rating_is_a_number_or_absent():
    text = 'user,item,rating\na,x,"4,5"\nb,x,\nc,x,N/A\nd,x,good\n'
    _, events, dropped = read(text, max_bad_share=1)
    assert events["rating"].to_list() == [4.5, None, None]
    assert dropped.rows() == [(5, "unreadable rating", None)]


@pytest.mark.parametrize(
    "item, word",
    [
        ("17,850", "separators"),
        ("1e+05", "exponent"),
        ("9.87654321012E+11", "exponent"),
        ("null", "NULL"),
    ],
)
def test_a_suspect_id_is_kept_with_a_warning_that_does_not_quote_it(item, word):
    report, events, _ = read(f'item,user\n"{item}",x\n')
    (warning,) = report.warnings
    assert events["item"].to_list() == [item] and word in warning and item not in warning
    assert read(CLEAN)[0].warnings == []


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize(
    "rounded", ["9.87654E+11", "4,00638E+12", "5E+12", "1.2345678901234568e+17"]
)
def test_an_id_that_has_lost_digits_is_never_an_event(role, rounded):
    row = {"user": f'"{rounded}",x,1700000999\n', "item": f'x,"{rounded}",1700000999\n'}[role]
    with pytest.raises(InputError, match=rf"line 5 \(rounded {role} id\).*column as text"):
        read(CLEAN + row)
    report, events, dropped = read(LONG + row)
    assert len(events) == 300 and report.warnings == []
    assert dropped.rows() == [(302, f"rounded {role} id", None)]


def test_a_rounded_visitor_counts_only_where_it_stands_in():
    text = "user_id,visitor_id,item,time\nann,1.23457E+11,x,1\n,1.23457E+11,y,2\n"
    _, events, dropped = read(text, max_bad_share=1)
    assert events["user"].to_list() == ["ann"]
    assert dropped.rows() == [(3, "rounded user id", None)]


def test_a_whole_json_number_with_an_exponent_is_its_digits():
    text = '{"user": 1.2345678E7, "item": 1.25e1}\n{"user": 1.0E400, "item": 1e3}\n'
    assert triples(text) == [("12345678", "1.25e1", None), ("1.0E400", "1e3", None)]


def test_typed_parquet_columns():
    moment = datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)
    frame = pl.DataFrame(
        {"user": [17850.0, 1e15, float("nan")], "item": [2**63 - 1, 7, 8], "time": [moment] * 3}
    ).with_columns(pl.col("time").dt.convert_time_zone("Asia/Tokyo"), tags=pl.lit([1, 2]))
    assert triples(parquet(frame)) == [
        ("17850", "9223372036854775807", moment.timestamp()),
        ("1000000000000000", "7", moment.timestamp()),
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
    with pytest.raises(InputError, match=r"column was found|has no header"):
        read(text, "log.txt")


def test_lines_extra_columns_and_reasons_are_kept():
    report, events, dropped = read(
        'user_id,item_id,time,user,*\na,x,1,"two\nlines",s\n\n,x,2,,\nb,,3,,\nc,x,,,\nd,x,soon,,\n'
        'e,x\nf,x,4,12" pizza,t\n',
        max_bad_share=1,
    )
    assert report.columns == {"user": "user_id", "item": "item_id", "time": "time"}
    assert events.select("user", "line", "extra:user", "extra:*").rows() == [
        ("a", 2, "two\nlines", "s"),
        ("f", 10, '12" pizza', "t"),
    ]
    reasons = ["no user", "no item", "no time", "unreadable time", "wrong number of fields"]
    assert dropped.select("line", "reason").rows() == list(enumerate(reasons, 5))
    assert (report.read, report.dropped) == (7, dict.fromkeys(reasons, 1))


def test_named_columns_win_over_the_usual_names():
    text = "user,item,who,when\na,x,b,5\n"
    assert triples(text, columns={"user": "who", "time": "when"}) == [("b", "x", 5)]
    assert triples(text, columns={"time": "none"}) == [("a", "x", None)]


@pytest.mark.parametrize(
    "others, last, is_whole",
    [
        ("12/31/2025 10:26", "1/1/2026 9:00", True),
        ("30 September 2025", "1 May 2026", True),
        ("2025-12-31T10:26:33.250000", "2026-01-01T09:00:00", True),
        ("1700000000.277", "1700000001", True),
        ("12/31/2025 10:26", "1/1/20", False),
        ("2025-12-31 10:26:33", "2026-01-01 09:00", False),
        ("2025-12-31T10:26:33+02:00", "2026-01-01T09:00:00", False),
        ("1700000000", "170000000", False),
    ],
)
def test_a_last_line_without_a_line_break_is_an_event_unless_its_time_is_cut(
    others, last, is_whole
):
    text = "user,item,time\n" + f"u,i,{others}\n" * 20 + f"u,i,{last}"
    if is_whole:
        assert triples(text) == triples(text + "\n")
    else:
        with pytest.raises(InputError, match=r"cut off.*line 22"):
            read(text)


def test_a_bad_cell_inside_a_whole_last_line_is_only_counted():
    report, _, _ = read("time,user,item\n" + "1700000000,u,i\n" * 20 + "soon,u,i")
    assert report.dropped == {"unreadable time": 1}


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
    "torn utf-16": (LONG.encode("utf-16")[:-1], "damaged.*line 301"),
    "torn json array": (json.dumps(RECORDS)[:-1], "cut off.*does not end"),
    "torn json entry": (json.dumps(RECORDS, indent=1)[:-9], "cut off.*line 12"),
    "binary": (bytes(range(256)), "binary data"),
    "torn workbook": (workbook(events=[HEADER])[:-99], "cut off"),
    "empty workbook": (workbook(events=[]), "is empty"),
    "workbook of other things": (workbook(a=[["who", "what"]]), "'who', 'what'"),
    "unlike sheets": (workbook(a=[HEADER], b=[HEADER[:2]]), "'a', 'b'.*data.sheet"),
    "zip of two": (zipped(a=CLEAN, b=CLEAN), "2 files. Unpack"),
    "no ratings": ("user,item,rating\na,b,PG\n", "unreadable rating.*data.columns.rating=none"),
    "long line": (gzip.compress(LONG.encode() + b"a" * 2**21), "line 302 is over the limit"),
    "long first line": (gzip.compress(b"a" * 2**21), "line 1 is over the limit"),
    "long field": (f"{CLEAN}a,{'b' * 2**18},5\n", "field on line 5 is over the limit"),
    "long json line": (JSON_LINES + json.dumps({"a": "b" * 2**21}), "line 4 is over the limit"),
    "long json entry": (json.dumps([{"a": "b" * 2**22}]), "line 1 is over the limit"),
    "long cell": (zipped(**{"mimetype": "", "a.xml": "a" * 2**22}), "cell is over the limit"),
    "vast sheet": (workbook((10**6, 9999), a=[HEADER]), "area of a sheet is over the limit"),
    "many columns": ("a," * 3000 + CLEAN, "2,000 columns"),
    "deep json": ('{"a":' * 40 + "1" + "}" * 40, "32 levels"),
    "very deep json": ('{"a":' + "[" * 10**5, "32 levels"),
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
    (file,) = discover_files(str(public_data(name))).files
    _, events, _ = read(file.path)
    assert (len(events), events["user"].n_unique(), events["item"].n_unique()) == counts
