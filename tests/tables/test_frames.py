import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from seqrec.errors import InputError
from seqrec.tables.events.part_files import EVENTS
from seqrec.tables.events.parts import write_part
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.frames import is_frame, to_polars, write_frame
from seqrec.tables.reader import FileContext

INDIA = timezone(timedelta(hours=5, minutes=30))
MOMENTS = [datetime(2026, 3, day, 12, tzinfo=UTC) for day in (1, 2, 3)]
SECONDS = [each.timestamp() for each in MOMENTS]
NAIVE = [each.replace(tzinfo=None) for each in MOMENTS]
UUID = uuid.UUID("6f1c2a34-0000-4000-8000-00000000abcd")
LARGE = 2**62 + 1


def log(**columns):
    return pd.DataFrame({"user": list("uvw"), "item": list("abc"), "time": SECONDS} | columns)


@pytest.fixture
def events(tmp_path):
    def read(frame, **settings):
        write_frame(frame, tmp_path / "frame.parquet", "The frame")
        write_part(tmp_path / "frame.parquet", SourceSettings(**settings), FileContext(), tmp_path)
        return pl.read_parquet(tmp_path / EVENTS).select("user", "item", "time")

    return read


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (pd.array([LARGE, None, 7], "Int64"), [str(LARGE), "7"]),
        (pd.array([LARGE, None, 7], "int64[pyarrow]"), [str(LARGE), "7"]),
        (pd.Categorical([LARGE, None, 7]), [str(LARGE), "7"]),
        (pd.Categorical(["007", None, "7"], ["unused", "7", "007"]), ["007", "7"]),
        (pd.arrays.SparseArray([17850.0, np.nan, 7]), ["17850", "7"]),
        ([17850.0, np.nan, 7], ["17850", "7"]),
        ([LARGE, "007", 7.0], [str(LARGE), "007", "7"]),
        ([2**70, pd.NA, "x"], [str(2**70), "x"]),
        (pd.array(["007", None, "é"], "string[python]"), ["007", "é"]),
        ([Decimal(17850), None, UUID], ["17850", str(UUID)]),
        (pd.array([UUID.bytes, None, None], pd.ArrowDtype(pa.uuid())), [str(UUID)]),
    ],
)
def test_ids_of_every_pandas_type_come_out_as_written(events, cells, ids):
    assert events(log(user=cells))["user"].to_list() == ids


@pytest.mark.parametrize("kind", [float, object])
def test_float_ids_that_may_have_merged_are_refused(events, kind):
    with pytest.raises(InputError, match="different ids become one number"):
        events(log(user=pd.Series([2.0**53, 1.0, 2.0], dtype=kind)))


@pytest.mark.parametrize(
    "cells",
    [
        pd.to_datetime(MOMENTS).tz_convert("America/New_York"),
        pd.to_datetime(MOMENTS).tz_convert(INDIA),
        pd.array(MOMENTS, pd.ArrowDtype(pa.timestamp("s", "+05:30"))),
        pd.Categorical(MOMENTS),
        [MOMENTS[0], MOMENTS[1].astimezone(INDIA), NAIVE[2] + timedelta(hours=1)],
        np.array(NAIVE, "datetime64[s]") + np.timedelta64(1, "h"),
        pd.to_datetime(NAIVE).to_period("h") + 1,
    ],
)
def test_a_zoned_time_keeps_its_moment_and_a_naive_one_is_in_the_recipes_zone(events, cells):
    assert events(log(time=cells), timezone="Europe/Berlin")["time"].to_list() == SECONDS


@pytest.mark.parametrize(
    "frame",
    [
        log().set_index("user"),
        log().set_index(["user", "time"]),
        log().set_index("user", drop=False),
        log().set_axis([7, 7, 2]),
        log().drop(columns="time").set_axis(pd.to_datetime(MOMENTS)),
        log().set_axis(pd.to_datetime(MOMENTS[::-1])),
        log().set_axis(pd.MultiIndex.from_product([["event"], ["user", "item", "time"]]), axis=1),
        pd.concat([log(a=1), log(a=[[1], {"b": 2}, None])["a"]], axis=1),
        log(tags=[[], ["x"], None], vector=[np.ones(2)] * 3, odd=[1j, 2, 3], none=None),
        pa.Table.from_pandas(log(time=pd.to_datetime(MOMENTS).tz_convert(INDIA)).set_index("user")),
        pa.Table.from_pandas(log().astype({"item": "category"})).to_reader(),
        pl.from_pandas(log()).cast({"user": pl.Categorical, "item": pl.Enum(list("cba"))}).lazy(),
        pl.from_pandas(log()).with_columns(pl.Series("id", [UUID] * 3, dtype=pl.Object)),
    ],
)
def test_indexes_labels_and_other_columns_change_no_event(events, frame):
    assert events(frame).rows() == list(zip("uvw", "abc", SECONDS, strict=True))


def test_an_index_that_contradicts_its_column_is_refused(events):
    with pytest.raises(InputError, match="two columns named 'user'"):
        events(log().set_axis(pd.Index(list("xyz"), name="user")))


def test_lists_and_records_keep_all_their_entries():
    frame = pd.DataFrame({"tags": [[], ["a", "b"]], "facts": [{"size": 1}, {"brand": "x"}]})
    assert to_polars(frame).collect().rows() == [
        ([], {"size": 1, "brand": None}),
        (["a", "b"], {"size": None, "brand": "x"}),
    ]


def test_equal_frames_give_equal_bytes_however_they_are_chunked(tmp_path):
    whole = pl.select(user=(pl.int_range(250_000) % 977).cast(pl.String))
    write_frame(whole, tmp_path / "a", "a")
    write_frame(pl.concat([whole[:77], whole[77:]], rechunk=False).lazy(), tmp_path / "b", "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_lazy_query_that_fails_is_the_users_mistake(events):
    with pytest.raises(InputError, match="The frame cannot be read: conversion from"):
        events(pl.from_pandas(log()).lazy().cast({"user": pl.Int64}))


def test_a_column_or_a_list_is_no_frame():
    assert not any(map(is_frame, [log()["user"], pl.Series([1]), [1], {"user": [1]}, "log.csv"]))
