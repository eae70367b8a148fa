"""The user table and the events' context, from their files to the scorers on their segments."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from audiences import MONDAY, members, share_of, visits
from helpers import DAY, recipe_of, save, sequences_of
from seqrec import InputError
from seqrec.tables.events.parts import write_part
from seqrec.tables.reader import FileContext
from seqrec.tasks.common.arrays import UNKNOWN
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.preprocess import preprocess
from seqrec.tasks.next_item.data.context import ContextColumns
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.segments import category_codes, column_code, number_codes
from seqrec.tasks.next_item.data.sequences import joined
from seqrec.tasks.next_item.data.user_table import UserTable
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.scores import MOST_DENSE_ITEMS, SparseScores, dense
from seqrec.tasks.next_item.scorers.segments import UserTableLift, fit_segment_scorers

PEOPLE = members()
EVENTS = visits(PEOPLE.head(200))
COLUMN = column_code("user table", "group")


def part_of(events, recipe, suffix="csv"):
    folder = Path(mkdtemp(dir="."))
    path = folder / f"log.{suffix}"
    getattr(events, f"write_{suffix}")(path)
    write_part(path, recipe.data, FileContext(), folder)
    return folder


def context_of(events, names, suffix="csv", **settings):
    """The columns, and each event's codes."""
    recipe = recipe_of({"data.context": names, **settings})
    parts = [part_of(events, recipe, suffix)]
    with TemporaryDirectory() as folder:
        columns = reader.write_users(parts, recipe, Path(folder)).context
    rows = reader.events(parts, recipe, columns).drop("user", "item", "time")
    return columns, rows.collect().to_numpy()


def prepare(protocol="window", **settings):
    keys = {"data.context": "device, hour", "data.user_table": "users.csv"}
    recipe = recipe_of(keys | {"data.protocol": protocol, **settings})
    folder = Path(mkdtemp(dir="."))
    sides = {"user table": [save(PEOPLE, Path("users.csv"))]}
    summary = preprocess([part_of(EVENTS, recipe)], recipe, folder, sides)
    return PreparedLog(folder), summary


def requests_of(columns, contexts, times):
    return np.array(list(map(columns.of_request, contexts, times)))


def scores(scorer, events, codes):
    nothing = events.select(np.zeros(len(codes), np.int64)).last(0)
    return scorer(Queries(nothing, np.zeros(len(codes)), codes))


def best(scorer, events, codes, count=10):
    order = dense(scores(scorer, events, codes))[0].argsort(descending=True)
    return events.vocabulary.gather(order[:count].numpy()).to_list()


def grouped(histories, groups, items, times=None):
    events = sequences_of(histories, items, times or [np.zeros(len(each)) for each in histories])
    return replace(events, user_codes=group_codes(*groups))


def group_codes(*groups):
    return category_codes(COLUMN, pl.Series(groups))[:, None]


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=2, max_size=20)
)
def test_numbers_codes_sort_and_tie_as_the_numbers_do(values):
    codes = number_codes(COLUMN, pl.Series(values))
    values = np.array(values)
    assert (np.sign(codes[:, None] - codes) == np.sign(values[:, None] - values)).all()


def test_planted_tastes_are_found_and_a_column_without_any_changes_little():
    prepared, summary = prepare()
    events = prepared.scored
    scorers = fit_segment_scorers(events)
    assert summary["user table"]["of 200 users described"] == 200
    assert summary["context"]["column hour"] == "hour in 2 segments"
    for user, region, age, _ in PEOPLE.tail(40).filter(~pl.col("age").is_between(36, 52)).rows():
        codes = prepared.users.table.codes_of(pl.Series([user]))
        items = best(scorers["user_table"], events, codes)
        assert share_of(region, items) + share_of("young" if age < 44 else "old", items) > 0.75
        club = dense(scores(scorers["user_table"], events, codes[:, 2:]))
        assert club.abs().max() < 0.15
    for context, cause in (({"device": "phone"}, "phone"), ({"Hour": 20}, "at20")):
        codes = requests_of(prepared.info.context, [context], [None])
        assert share_of(cause, best(scorers["context"], events, codes)) == 1
    unknown = requests_of(prepared.info.context, [{"device": "watch"}, {}], [None, None])
    assert not dense(scores(scorers["context"], events, unknown)).any()


@pytest.mark.parametrize(
    ("protocol", "split"), [("next_event", "time"), ("window", "leave_one_out"), ("window", "time")]
)
def test_an_example_knows_what_its_request_would(protocol, split):
    prepared, _ = prepare(protocol, **{"data.split": split})
    examples = prepared.examples("test")
    first = examples.targets.offsets[:-1]
    targets = pl.DataFrame({"user": examples.users, "time": examples.targets.times[first]})
    logged = EVENTS.cast({"time": pl.Float64}).unique(["user", "time"])
    targets = targets.join(logged, on=["user", "time"], maintain_order="left")
    is_ahead = (protocol, split) == ("window", "time")
    times = targets["time"] if is_ahead else examples.as_of
    requests = requests_of(prepared.info.context, targets.select("device").to_dicts(), list(times))
    rows = prepared.users.table.codes_of(examples.users)
    assert np.array_equal(examples.with_context().queries.segments, np.hstack([rows, requests]))
    assert np.array_equal(
        examples.queries.segments, rows if is_ahead else np.hstack([rows, requests])
    )


def test_the_last_context_is_that_of_the_newest_event_that_has_one():
    prepared, _ = prepare()
    events = prepared.served
    scorers = fit_segment_scorers(events)
    stored = events.select(np.array([3]))
    both = joined([stored, replace(stored, context=None)])
    both = replace(both, offsets=np.array([0, 0, len(both.items)]))
    found = dense(scorers["last_context"](Queries(both, np.zeros(2))))
    assert not found[0].any()
    assert found[1].equal(dense(scores(scorers["context"], events, stored.context[-1:]))[0])


def test_a_value_that_few_users_share_is_no_segment():
    groups = ["a"] * 10 + ["b"] * 10 + ["rare"] * 9
    events = grouped([[0] * 50] * 10 + [[1]] * 10 + [[2] * 50] * 9, groups, 3)
    scorer = UserTableLift.refitted(events)
    assert set(scorer.lows) == set(group_codes("a", "b").ravel())


def test_no_one_user_makes_a_trend():
    usual = [[0, 1, 2]] * 40
    bot = [*[3] * 5000, *range(4, 500)]
    events = grouped([*usual, bot], [*"ab" * 20, "a"], 500)
    lifts = dense(scores(UserTableLift.refitted(events), events, group_codes("a", "b")))
    assert lifts[0, 3:].max() == 0
    assert lifts[:, :3].abs().max() < 0.1


def test_a_new_taste_outweighs_an_old_one():
    histories = [[0, 1]] * 20 + [[1, 0]] * 20
    times = [np.array([user, 100.0 + user]) for user in range(20)] * 2
    events = grouped(histories, "a" * 20 + "b" * 20, 2, times)
    lifts = dense(scores(UserTableLift.refitted(events), events, group_codes("a")))[0]
    assert lifts[1] > 0.3 > -0.3 > lifts[0]


def test_a_large_catalogue_gives_sparse_scores_and_a_bounded_model():
    items = 2 * MOST_DENSE_ITEMS
    histories = [range(user % 2, items, 2) for user in range(20)]
    events = grouped(histories, "ab" * 10, items)
    scorer = UserTableLift.refitted(events)
    assert len(scorer.items) == 2000
    assert isinstance(scores(scorer, events, group_codes("a")), SparseScores)


def test_each_entry_of_a_list_is_a_segment():
    tastes = ["jazz|rock", "rock|folk", "folk|jazz"] * 10
    users = [f"u{number:02}" for number in range(30)]
    path = save(pl.DataFrame({"id": [*users, "new"], "likes": [*tastes, "folk"]}), Path("t.csv"))
    table, kinds = UserTable.read(path, recipe_of().data, pl.Series(users))
    rows = [(u, genre, 0.0) for u, t in zip(users, tastes, strict=True) for genre in t.split("|")]
    log = UserHistories.from_events(pl.LazyFrame(rows, ["user", "item", "time"], orient="row"))
    events = log.with_table(table).histories
    assert kinds == {"likes": "list"}
    codes = table.codes_of(pl.Series(["new"]))
    assert best(UserTableLift.refitted(events), events, codes, 1) == ["folk"]
    assert (table.codes_of(pl.Series(["a", None, "zz"])) == UNKNOWN).all()


def test_the_stored_histories_give_their_context_back():
    users = prepare()[0].users
    again = UserHistories.from_events(users.events().lazy())
    assert np.array_equal(again.histories.context, users.histories.context)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ndjson"])
def test_a_request_gets_the_codes_of_an_event_with_its_values(suffix):
    events = EVENTS.with_columns(
        store=pl.Series(np.arange(len(EVENTS)) % 7 + 360.0),
        cart=pl.Series(np.arange(len(EVENTS)) * 3),
        degrees=pl.Series(np.arange(len(EVENTS)) % 9 - 4.5),
        member=pl.col("device") == "phone",
        region=pl.when(pl.col("device") == "phone").then(pl.lit("NA")),
    )
    names = "store, cart, degrees, member, region, weekday, hour"
    columns, codes = context_of(events, names, suffix, **{"data.timezone": "Asia/Tokyo"})
    kinds = "category number number category category weekday hour"
    assert list(columns.kinds.values()) == kinds.split()
    contexts = events.select(names.split(", ")[:5]).cast({"store": pl.Int64}).to_dicts()
    assert np.array_equal(requests_of(columns, contexts, events["time"].to_list()), codes)
    assert np.array_equal(codes[:, 4] != UNKNOWN, events["member"])


def test_the_hour_and_the_weekday_are_those_of_the_logs_zone():
    columns = ContextColumns(kinds={"hour": "hour", "weekday": "weekday"}, timezone="Asia/Tokyo")
    named = {"hour": "05", "weekday": "Tue"}
    evening = MONDAY + 20 * 3600
    times = [None, evening, evening - 0.0005, evening + 3599.999, evening + 3 * DAY + 7200]
    codes = requests_of(columns, [named, {}, {}, {}, named], times)
    assert (codes == codes[0]).all()
    assert (requests_of(columns, [{"hour": None}], [evening]) == [UNKNOWN, codes[0, 1]]).all()


def test_a_column_called_hour_is_read_and_not_the_time():
    columns, codes = context_of(EVENTS.with_columns(hour=pl.lit("07")), "hour")
    assert (codes == requests_of(columns, [{"hour": 7}], [MONDAY])).all()


@pytest.mark.parametrize(
    ("context", "words"),
    [
        ({"devise": "phone"}, "no context 'devise'. Did you mean 'device'"),
        ({"device": "phone", "Device": "desktop"}, "given twice"),
        ({"hour": 24}, "from 0 to 23"),
        ({"weekday": 1}, "a day's name"),
        ({"cart": "1,200"}, "a plain number"),
        ({"device": ["phone"]}, "one text, number or boolean"),
    ],
)
def test_a_request_that_cannot_be_read_is_refused(context, words):
    kinds = {"device": "category", "hour": "hour", "weekday": "weekday", "cart": "number"}
    with pytest.raises(InputError, match=words):
        requests_of(ContextColumns(kinds=kinds), [context], [None])


@pytest.mark.parametrize(
    ("names", "settings", "words"),
    [
        ("devise", {}, "no column 'devise', which data.context names. Did you mean 'device'"),
        ("item", {}, "the log's item column"),
        ("User", {}, "the log's user column"),
        ("device:number", {}, "no clear number.*device:category"),
        ("hour", {"data.columns.time": "none"}, "neither that column nor times"),
    ],
)
def test_a_column_that_cannot_be_context_stops_the_run(names, settings, words):
    with pytest.raises(InputError, match=words):
        context_of(EVENTS, names, **settings)


def test_values_that_differ_only_in_letter_case_are_warned_of(caplog):
    context_of(EVENTS.with_columns(EVENTS["device"].clone().scatter(0, "Phone")), "device")
    assert "1 value(s) in 'device' differ from another only in letter case" in caplog.text
