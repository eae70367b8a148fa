"""Flushed live events as a part of an event log, alone and beside an export."""

import numpy as np
import polars as pl
import pytest

from helpers import START, recipe_of, save
from seqrec.serving.live.records import as_table, event_records
from seqrec.tables.reader import FileContext
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.data.event_attributes import AttributeLevels, type_hash
from seqrec.tasks.next_item.state.live_events import is_target, live_attributes, live_sessions

REPEAT = "a live event that is there already"


def event(user, item, seconds, **more):
    return {"user": user, "item": item, "time": START + seconds, **more}


@pytest.fixture
def read(tmp_path):
    def call(export, *flushes, **settings):
        """The events and the tally. Each flush is a list of events, or of positions and events."""
        recipe = recipe_of({f"data.{key}": value for key, value in settings.items()})
        files = [save(pl.DataFrame(export), tmp_path / "export.csv")] if export else []
        for number, entries in enumerate(flushes):
            bodies = [each.body for each in event_records(entries)]
            files.append(tmp_path / f"{number}.parquet")
            as_table("events", list(enumerate(bodies))).write_parquet(files[-1])
        parts = [tmp_path / f"part-{file.name}" for file in files]
        for file, part in zip(files, parts, strict=True):
            part.mkdir()
            reader.read_file(file, recipe, FileContext(), part)
        events = reader.events(parts, recipe).collect().with_columns(pl.col("time") - START)
        return events, reader.count(parts, recipe)

    return call


def rows(events):
    return events.select("user", "item", "time").rows()


def test_alone_each_is_read_once_whatever_the_recipe_calls_its_columns(read):
    first = [event("a", "x", 0.5, event_id="1"), event(None, "y", 1, session="s")]
    later = [event("c", "x", 9, event_id="1"), {"user": "b", "session": "s", "type": "login"}]
    events, tally = read(None, first, first, later, **{"columns.user": "Customer"})
    assert rows(events) == [("a", "x", 0.5), ("session:s", "y", 1)]
    assert tally.dropped == {REPEAT: 3}


def test_each_row_of_an_export_stands_for_one_live_event_of_its_second(read):
    export = {"CustomerID": [17, 17], "SKU": ["x", "y"], "ts": [START, START + 5]}
    live = [event("17.0", "x", 0.2), event(17, "x", 0.7), event(17, "y", 6), event(18, "y", 5)]
    events, tally = read(export, live)
    assert rows(events) == [
        ("17", "x", 0),
        ("17", "y", 5),
        ("17", "x", pytest.approx(0.7)),
        ("17", "y", 6),
        ("18", "y", 5),
    ]
    assert tally.dropped == {REPEAT: 1}
    assert "session" not in events.columns


def test_an_event_id_is_the_same_event_at_any_time_and_the_live_time_stays(read):
    export = {"user": ["a", "a"], "item": ["x", "y"], "time": [START] * 2, "Event ID": [1, 2]}
    events, _ = read(export, [event("a", "x", 40, event_id=1), event("a", "z", 50, event_id=2)])
    assert rows(events) == [("a", "x", 40), ("a", "y", 0), ("a", "z", 50)]


def test_an_export_of_sessions_keeps_its_users(read):
    export = {"session_id": ["s", "t"], "item": ["x", "y"], "time": [START] * 2}
    live = [event("s", "x", 0), event(None, "y", 0, session="t"), event("s", "z", 3)]
    assert rows(read(export, live)[0]) == [("s", "x", 0), ("t", "y", 0), ("s", "z", 3)]


def test_the_type_and_the_context_stand_for_the_exports_columns(read):
    export = {"who": ["a"], "item": ["x"], "time": [START], "action": ["buy"], "Order Size": [2]}
    live = [
        event("a", "kept", 1, type="view", context={"Order Size": 3}),
        event("a", "returned", 2, type="buy", context={"Order Size": -1}),
        event("a", "untested", 3, type="buy"),
        event("bot", "x", 4, type="buy"),
    ]
    where = ["Order Size > 0", "who != bot"]
    events, tally = read(export, live, event_type="action", where=where, **{"columns.user": "who"})
    assert events["item"].to_list() == ["x", "kept", "untested"]
    assert events["type"].to_list() == list(map(type_hash, ["buy", "view", "buy"]))
    assert any("2 live events are kept untested" in each for each in tally.warnings)


def test_an_exports_returns_are_dropped_and_live_events_stay_as_the_server_counts_them(read):
    export = {"user": ["a"] * 3, "item": list("xyz"), "time": [START] * 3, "qty": [1, -1, 1]}
    events, _ = read(export, [event("a", "w", 1, context={"qty": -1})])
    assert events["item"].to_list() == ["x", "z", "w"]


def test_a_server_derives_types_and_sessions_as_ingest_does(read):
    types = ["buy", "cafe\u0301", "2.0", "null", None]
    sessions = ["s", "17", None, "s", "t"]
    live = [event("a", "x", 0, type=t, session=s) for t, s in zip(types, sessions, strict=True)]
    events, _ = read(None, live, event_type="action")
    attributes = events.select("type", "rating", "weight").to_numpy()
    np.testing.assert_array_equal(
        live_attributes(types, AttributeLevels.of(attributes)), attributes
    )
    assert live_sessions(sessions).tolist() == events["session"].to_list()
    targets = (type_hash("caf\u00e9"), type_hash("2"))
    assert [is_target(each, targets) for each in types] == [False, True, True, False, False]
