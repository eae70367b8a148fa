"""The state as a fold over events, against plain formulas, and the replay against the state."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import DAY, START, lists_of
from seqrec.contracts import LiveEvent
from seqrec.tasks.common.arrays import rows_in
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.state.counts import HALF_LIVES, ItemCounts, shares
from seqrec.tasks.next_item.state.replay import Replay, ReplayLog, later_events
from seqrec.tasks.next_item.state.state import MAX_NEW_ITEMS, State

rows = st.tuples(st.sampled_from("abcd"), st.sampled_from("uvwxyz"), st.integers(0, 12))
logs = st.lists(rows, min_size=2, max_size=40).map(lambda found: log_of(found, DAY / 4))


def log_of(found, unit=1):
    events = pl.DataFrame(found, ["user", "item", "time"], orient="row")
    return events.with_columns(time=START + 1.0 * unit * pl.col("time")).sort(
        "time", maintain_order=True
    )


def state_of(events, retired=()):
    users = UserHistories.from_events(events.lazy())
    return State(users, ItemCounts.of(users.histories)).live_copy(np.inf, retired)


def live(events):
    return [LiveEvent(*row) for row in events.rows()]


def plain_shares(events, half_life):
    counts, days = defaultdict(float), set()
    for user, item, time in events.rows():
        if (user, item, time // DAY) not in days:
            days.add((user, item, time // DAY))
            counts[item] += 0.5 ** ((events["time"].max() - time) / HALF_LIVES[half_life])
    return {item: count / sum(counts.values()) for item, count in counts.items()}


def shares_of(counts, half_life, as_of=np.inf):
    found = shares(counts.logs_at(half_life, np.array([as_of])))[0].tolist()
    named = zip(counts.items, found, counts.first, strict=True)
    return {item: share for item, share, first in named if first <= as_of}


@given(logs, st.lists(st.integers(1, 40), min_size=1, max_size=4), st.booleans())
def test_advancing_in_any_steps_gives_the_plain_counts_and_histories(events, cuts, overlaps):
    """With `overlaps`, the live events include the stored ones, as after a promotion."""
    events = events.with_columns(pl.col("time") + pl.int_range(pl.len()))
    cuts = sorted(cuts)
    state = state_of(events.head(cuts[0]))
    first = 0 if overlaps else cuts[0]
    for start, end in pairwise([first, *cuts, 40]):
        state.advance(live(events[start:end]))
    for half_life in ("6h", "7d"):
        expected = plain_shares(events, half_life)
        assert shares_of(state.counts, half_life) == pytest.approx(expected, rel=1e-6)
    for (user,), own in events.group_by("user"):
        sent = live(events[first:].filter(user=user))
        until = own.filter(pl.col("time") <= START + DAY)
        assert lists_of(state.history(user, np.inf, sent)) == [own["item"].to_list()]
        assert lists_of(state.history(user, START + DAY, sent)) == [until["item"].to_list()]


@given(logs, st.integers(0, 12))
def test_a_replay_has_at_each_moment_the_counts_of_the_events_so_far(events, cutoff):
    cutoff = max(START + cutoff * DAY / 4, events["time"].min())
    histories = UserHistories.from_events(events.lazy()).histories
    start = state_of(events.filter(pl.col("time") <= cutoff)).counts
    replay = Replay(start, later_events(histories, cutoff))
    for moment in (cutoff + DAY, cutoff, cutoff + 3 * DAY):
        expected = plain_shares(events.filter(pl.col("time") <= moment), "1d")
        assert shares_of(replay, "1d", moment) == pytest.approx(expected, rel=1e-6)


@given(logs, st.lists(st.integers(0, 12), min_size=1, max_size=5))
def test_a_stretch_of_a_replay_has_the_bits_of_a_fold_at_moments_in_any_order(events, steps):
    moments = START + np.array(steps) * DAY / 4
    start = state_of(events.head(1)).counts
    later = events.select("item", "time")[1:]
    log = ReplayLog(start, later.lazy())
    ends = log.events_until(moments)
    replay = Replay(*next(log.stretches([slice(ends.min(), ends.max())])))
    width = len(log.items)
    asking = np.arange(len(moments)).repeat(width)
    logs, last = replay.of_items(["6h"], moments, asking, np.tile(np.arange(width), len(moments)))
    assert np.array_equal(logs[0], replay.logs_at("6h", moments).ravel())
    assert np.array_equal(last, replay.last_at(moments).ravel())
    whole = Replay(start, later)
    assert np.array_equal(replay.log_total_at("6h", moments), whole.log_total_at("6h", moments))
    for row, moment in zip(replay.logs_at("6h", moments), moments, strict=True):
        folded = start.with_items(log.items[1:])
        so_far = later.filter(pl.col("time") <= moment)
        folded.add(rows_in(log.items, so_far["item"]), so_far["time"].to_numpy())
        assert np.array_equal(row, folded.logs["6h"])


def test_a_replay_finds_the_counts_after_a_long_run_of_few_items():
    events = log_of([(f"u{n}", "xy"[n % 3 == 0], n) for n in range(100)])
    replay = Replay(ItemCounts.empty(pl.Series(["x", "y"])), events.select("item", "time"))
    found = replay.last_at(START + np.array([98.0, 40, -1])) - START
    assert found.tolist() == [[98, 96], [40, 39], [-np.inf, -np.inf]]


def test_a_late_event_falls_into_place_and_counts_once():
    state = state_of(log_of([("a", "x", 0), ("a", "y", 20)]))
    late = live(log_of([("a", "z", 10), ("a", "y", 5)]))
    state.advance([*late, LiveEvent("b", "x", START + 1)])
    assert lists_of(state.history("a", np.inf, late)) == [["x", "y", "z", "y"]]
    assert shares_of(state.counts, "28d") == pytest.approx({"x": 0.5, "y": 0.25, "z": 0.25}, 1e-3)


@pytest.mark.parametrize("stored", [1003, 3, 300])
def test_one_user_cannot_make_a_trend(stored):
    crowd = [(f"person-{n}", "wanted", n) for n in range(3)]
    pushing = [("bot", "pushed", 10 + n) for n in range(500)]
    crawling = [("crawler", f"i{n}", 10 + n) for n in range(500)]
    events = log_of(crowd + pushing + crawling)
    state = state_of(events.head(stored))
    state.advance(live(events[stored:]))
    found = shares_of(state.counts, "28d")
    assert found["wanted"] == pytest.approx(3 * found["pushed"], 1e-3)
    assert sum(item.startswith("i") for item, share in found.items() if share) == 100


def test_a_stored_event_stands_for_one_live_event_of_its_second():
    state = state_of(log_of([("a", "x", 0), ("a", "y", 7)]))
    sent = [LiveEvent("a", "y", START + seconds) for seconds in (7.25, 7.5, 8)]
    assert state.history("a", np.inf, sent).times.tolist() == [START + t for t in (0, 7, 7.5, 8)]


def test_stored_events_that_the_counts_lack_are_added_once():
    events = log_of([("a", "x", 0), ("b", "y", 1), ("c", "y", 2), ("c", "z", 3)])
    older = ItemCounts.of(UserHistories.from_events(events.head(2).lazy()).histories)
    frozen = State(UserHistories.from_events(events.lazy()), older)
    state = frozen.live_copy(START + 1, ())
    state.advance(live(events))
    assert shares_of(state.counts, "10m") == pytest.approx(plain_shares(events, "10m"))
    assert shares_of(frozen.counts, "10m") == pytest.approx(plain_shares(events.head(2), "10m"))


def test_new_items_are_bounded_and_never_retired_ones():
    state = state_of(log_of([("a", "x", 0)]), retired=["gone"])
    names = ["gone", *map(str, range(MAX_NEW_ITEMS + 5))]
    state.advance([LiveEvent(name, name, START + 1) for name in names])
    assert state.items.to_list() == ["x", *names[1:-5]]
