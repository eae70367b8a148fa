"""The `next_event` protocol: its choice, its examples, and that it never looks ahead."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqrec
from clicks import news, sessions
from helpers import DAY, QUICK, RANKED, START, baskets, lists_of, prepare, save, walks
from seqrec.contracts import LiveEvent
from seqrec.store.locations import local_path
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel, NextItemModelConfig
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.sequences import joined
from seqrec.tasks.next_item.data.splits import period_between
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.protocols import make_examples
from seqrec.tasks.next_item.state.replay import Replay, later_events
from seqrec.tasks.next_item.state.state import State


@pytest.fixture(scope="module")
def newspaper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("newspaper")
    data = save(news(), folder / "log.csv")
    result = seqrec.run(data=data, store=folder / "store", settings=QUICK | RANKED, quiet=True)
    model = next(folder.glob("store/models/*/model/*/*/model.json")).parent
    return result, NextItemModelConfig.open(model), FittedModel.open(model, "scored")


def with_a_newcomers_binge():
    """One new user has most of the newest training events."""
    events = walks()
    start = events["time"].quantile(0.89, "lower")
    binge = [("newcomer", f"i{n % 60}", int(start) + 1 + n) for n in range(70)]
    return events.vstack(pl.DataFrame(binge, events.schema, orient="row"))


def news_with_old_favourites():
    """Three reads in five are of ten articles that have always been there."""
    index = pl.int_range(pl.len())
    old = pl.format("old-{}", index // 5 % 10)
    return news(reads=6000).with_columns(item=pl.when(index % 5 < 3).then(old).otherwise("item"))


def listed(maker, queries):
    return [maker.catalogue.ids[row[row >= 0]].to_list() for row in maker.top(queries, 5).items]


def replayed_lists(config, model, events):
    """By the user and the moment: the frozen list and the live one."""
    users = UserHistories.from_events(events.lazy())
    period = period_between(users.histories, model.until, np.inf)
    examples = make_examples(users, period, config.data).examples
    replay = Replay(model.counts, later_events(users.histories, model.until))
    makers = model.list_maker(), model.list_maker(live=replay)
    lists = zip(*(listed(maker, examples.queries) for maker in makers), strict=True)
    return dict(zip(zip(examples.users, examples.as_of, strict=True), lists, strict=True))


@pytest.mark.parametrize(
    ("events", "protocol", "anonymous"),
    [
        (walks(), "window", False),
        (baskets(), "window", False),
        (with_a_newcomers_binge(), "window", False),
        (sessions().rename({"session_id": "user"}), "next_event", True),
        (news(), "next_event", False),
        (news_with_old_favourites(), "next_event", False),
    ],
)
def test_the_protocol_follows_from_the_training_events(tmp_path, events, protocol, anonymous):
    prepared, summary = prepare(events, tmp_path)
    assert (prepared.info.protocol, prepared.info.anonymous) == (protocol, anonymous)
    assert summary["protocol"].startswith(f"{protocol}, because")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"data.split": "leave_one_out"}, "needs data.split=time"),
        ({"data.columns.time": "none"}, "the log has no times"),
    ],
)
def test_a_replay_needs_a_split_by_time(log, values, words):
    with pytest.raises(seqrec.InputError, match=words):
        seqrec.run(data=log, settings=values | {"data.protocol": "next_event"}, quiet=True)


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from("wxyz"), st.integers(0, 6)), min_size=1
    ),
    st.booleans(),
)
def test_each_event_has_all_that_came_before_it_and_none_of_its_basket(rows, repeats):
    rows = sorted(rows, key=lambda row: row[2])
    expected = []
    for user, item, time in dict.fromkeys(rows):
        history = [i for u, i, t in rows if u == user and t < time]
        if time > 2 and (repeats or item not in history):
            expected.append((user, history, [item]))
    events = pl.DataFrame(rows, ["user", "item", "time"], orient="row").cast({"time": float})
    users = UserHistories.from_events(events.lazy())
    info = DataInfo.model_construct(protocol="next_event", repeats=repeats)
    made = make_examples(users, period_between(users.histories, 2, np.inf), info)
    examples = made.examples
    assert len(examples) == made.counts.targets == len(expected)
    assert len(made.visitors) == sum(not history for _, history, _ in expected)
    if expected:
        histories, targets = lists_of(examples.queries.histories), lists_of(examples.targets)
        assert sorted(zip(examples.users, histories, targets, strict=True)) == sorted(expected)
        assert (examples.as_of < examples.targets.times).all()


@settings(max_examples=8)
@given(st.integers(2300, 2490), st.sampled_from(["item", "user", "time", "drop"]), st.booleans())
def test_changing_a_later_event_changes_no_earlier_prediction(newspaper, row, change, all_later):
    _, config, model = newspaper
    events = news().cast({"time": float})
    moment = events["time"][row]
    index = pl.int_range(pl.len())
    chosen = index >= row if all_later else index == row
    new = {
        "item": pl.format("new-{}", index),
        "user": pl.lit("reader-1"),
        "time": pl.col("time") + 999,
    }
    if change == "drop":
        changed = events.filter(~chosen)
    else:
        changed = events.with_columns(
            pl.when(chosen).then(new[change]).otherwise(change).alias(change)
        )
    before, after = (replayed_lists(config, model, each) for each in (events, changed))
    earlier = [key for key in before if key[1] < moment - 1]
    assert len(earlier) > 20
    assert [before[key] for key in earlier] == [after[key] for key in earlier]
    if change == "item":
        own = next(key for key in before if moment - 1 < key[1] < moment)
        assert before[own] == after[own]


def test_a_state_that_is_fed_event_by_event_gives_the_replays_live_lists(newspaper):
    _, config, model = newspaper
    events = news().cast({"time": float})
    expected = replayed_lists(config, model, events)
    stored = UserHistories.from_events(events.lazy().filter(pl.col("time") <= model.until))
    state = State(stored, model.counts).live_copy(model.until, ())
    later = [LiveEvent(*row) for row in events.filter(pl.col("time") > model.until).rows()]
    for (user, as_of), (_, live) in list(expected.items())[:40]:
        state.advance([event for event in later if state.newest_event < event.time <= as_of])
        own = [event for event in later if event.user == user]
        queries = Queries(joined([state.history(user, as_of, own)]), np.array([as_of]))
        assert listed(model.list_maker(live=state.counts), queries) == [live]


def test_on_news_the_report_says_that_live_counts_are_far_ahead(newspaper):
    result = newspaper[0]
    frozen = result["metrics"]["test"]["ndcg@10"]
    assert result["baselines"]["live_fading_count"]["ndcg@10"] > frozen + 0.3
    assert result["variants"]["model_with_live_counts"]["ndcg@10"] > frozen + 0.3
    assert result["split"]["half-lives"]["live"] in ("10m", "1h", "6h")
    report = local_path(result["report"]).read_text()
    assert "far ahead of any frozen list" in report and "The gate uses the frozen figure" in report
    assert f"{frozen:.4f}" in result["gate"]["checks"][0]["detail"]


def test_a_window_over_sessions_leads_with_what_it_could_not_measure(cli):
    events = sessions(1500)
    flags = "--set=data.protocol=window", "--set=data.holdout=3h", "--set=train.epochs=1"
    # A few sessions that last, so that the window has anything to test.
    lasting = pl.format("long-{}", pl.int_range(pl.len()) % 5)
    events = events.with_columns(
        session_id=pl.when(pl.int_range(pl.len()) % 7 == 0).then(lasting).otherwise("session_id")
    )
    result = cli("run", "--data", save(events, Path("log.csv")), *flags, "--json").json
    test = events.filter(pl.col("time") > events["time"].max() - 3 * 3600)
    shares = result["measured"]["shares"]
    assert shares["events"]["held_out"] == len(test)
    assert shares["users"] == {
        "tested": result["split"]["test"]["examples"],
        "held_out": test["session_id"].n_unique(),
    }
    untested = shares["targets"]["held_out"] - shares["targets"]["tested"]
    assert sum(result["measured"]["left_out"].values()) == untested > 0
    assert (
        result["segments"]["new_visitors"]["examples"]
        == result["split"]["test"]["users_without_history"]
    )
    first_heading = local_path(result["report"]).read_text().split("<h1>")[1]
    assert "could not be measured" in first_heading and "data.protocol=next_event" in first_heading


def test_a_new_visitor_gets_what_is_popular_now_and_not_the_old_bestsellers():
    rng = np.random.default_rng(0)
    days = np.sort(rng.random(3000)) * 60
    items = np.minimum(rng.geometric(0.2, len(days)), 20) + 100 * (days > 50)
    columns = {"user": rng.integers(100, size=len(days)), "item": items, "time": START + days * DAY}
    seqrec.run(
        data=save(pl.DataFrame(columns), Path("log.csv")), name="m", settings=QUICK, quiet=True
    )
    answer = seqrec.load("m@latest").recommend("a stranger", k=5)
    assert answer.popular and min(map(int, answer.items)) > 100
