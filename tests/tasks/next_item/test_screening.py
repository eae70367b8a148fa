"""Judging a log's new days, and finding events that are dated far after the rest."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from helpers import DAY, baskets
from seqrec.contracts import ScreeningState
from seqrec.tables.events.strays import Pauses
from seqrec.tables.partitioned import partitioned
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.scorers.popularity import LastWeekPopular
from seqrec.tasks.next_item.scorers.surges import find_surges
from seqrec.tasks.next_item.screening.measures import events_by_day, with_days
from seqrec.tasks.next_item.screening.verdicts import judge_days
from seqrec.tasks.next_item.state.counts import ItemCounts

TIME = pl.col("time")
DAYS = TIME // DAY
ROW = pl.int_range(pl.len())


def shop():
    """Open from 8 to 16 o'clock. A fifth of its events are of a second type."""
    events = baskets(users=900, days=46)
    return events.with_columns(
        time=DAYS * DAY + 8 * 3600 + TIME % DAY // 3, type=(ROW % 5 == 0) * 1.0
    )


LOG = shop()
NIGHT = LOG["time"].min() // DAY + 40
DATE = date(1970, 1, 1) + timedelta(NIGHT)
PAST = LOG.filter(DAYS < NIGHT)
TODAY = LOG.filter(DAYS == NIGHT)
LATER = LOG.filter(DAYS.is_between(NIGHT + 1, NIGHT + 3))
NEW_USERS = "u" + pl.col("user")


def dated(events, zone=None):
    return partitioned(events).pipe(with_days, zone)


def judged(*new, past=PAST, champion=None, today=NIGHT + 999, **memory):
    known = events_by_day(dated(past if champion is None else champion))
    events = dated(pl.concat([past, *new]))
    return judge_days(events, known, ScreeningState(**memory), today)


def statuses(report):
    return [day.status for day in report.days if day.status != "trusted"]


def with_more(**columns):
    return TODAY.vstack(TODAY.with_columns(**columns).cast(TODAY.schema))


SPOILT = {
    "top_item": TODAY.with_columns(item=pl.when(ROW % 4 > 0).then(pl.lit("x")).otherwise("item")),
    "predictability": TODAY.with_columns(pl.col("item").shuffle(3)),
    "known_users": TODAY.with_columns(user=NEW_USERS),
    "known_items": TODAY.with_columns(item="sku" + pl.col("item")),
    "hours": TODAY.with_columns(TIME + 7 * 3600),
    "date": TODAY.with_columns(TIME + 90 * DAY),
    "copies": TODAY.vstack(TODAY),
    "volume": TODAY.filter(pl.col("user") < "person-5"),
    "visit_size": TODAY.gather_every(2),
    "event_types": TODAY.filter(type=0),
    "top_user": with_more(user=pl.lit("bot")),
    "hammering": with_more(user=pl.format("bot{}", ROW % 10), item=pl.lit("i1")),
    "pushing": with_more(user=pl.format("bot{}", ROW // 3), item=pl.format("rare{}", ROW % 3)),
}


@pytest.mark.parametrize("signal", SPOILT)
def test_a_spoilt_day_is_set_aside_and_those_after_it_pass(signal):
    report = judged(SPOILT[signal], LATER)
    (day,) = report.left_out
    assert signal in day.faults and day.events == len(SPOILT[signal])
    assert statuses(report).count("sound") == 3


def small_log():
    """About 100 events a day by 40 users, and a fifth of the events are of a second type."""
    rng = np.random.default_rng(0)
    rows = []
    for day in range(NIGHT - 40, NIGHT + 1):
        for user in rng.choice(90, round(40 * rng.lognormal(0, 0.3)), replace=False):
            time = day * DAY + round(3600 * rng.normal(13, 2.5))
            for step in range(rng.zipf(2.2) % 20 + 1):
                item = user % 30 * 4 + rng.integers(4) if rng.random() < 0.6 else rng.integers(120)
                rows.append((f"u{user}", f"i{item}", time + step, float(rng.random() < 0.2)))
    return pl.DataFrame(rows, LOG.columns, orient="row")


def test_faults_show_on_small_and_unsteady_days_too():
    log = small_log()
    past = log.filter(DAYS < NIGHT)
    day = log.filter(DAYS == NIGHT)
    bots = day[::4].with_columns(user=pl.format("bot{}", ROW // 4), item=pl.format("x{}", ROW % 3))
    spoilt = {
        "top_item": day.with_columns(item=pl.when(ROW % 3 > 0).then(pl.lit("x")).otherwise("item")),
        "predictability": day.with_columns(pl.col("item").shuffle(3)),
        "hours": day.with_columns(TIME - 5 * 3600),
        "event_types": day.filter(type=0),
        "pushing": day.vstack(bots),
    }
    for signal, events in spoilt.items():
        assert any(signal in each.faults for each in judged(events, past=past).left_out), signal
    assert statuses(judged(past=log, champion=log.filter(DAYS < NIGHT - 9))) == ["sound"] * 10


def test_the_first_days_of_a_log_do_not_widen_the_range_of_what_is_known():
    mostly_new = pl.when(pl.col("user").rank("dense") % 9 == 0).then("user").otherwise(NEW_USERS)
    assert "known_users" in judged(TODAY.with_columns(user=mostly_new)).left_out[0].faults


def test_times_in_another_unit_are_set_aside():
    (day,) = judged(TODAY.with_columns(TIME // 1000)).left_out
    assert day.day.year == 1970


def launch():
    users = LOG["user"].unique().sort()[::2]
    return TODAY.vstack(
        pl.select(user=users, item=pl.lit("new"), time=NIGHT * DAY, type=0.0).cast(TODAY.schema)
    )


SOUND = {
    "as it is": TODAY,
    "a sale": TODAY.vstack(LOG.filter(DAYS == NIGHT + 4).with_columns(TIME - 4 * DAY)),
    "a sale to new users": with_more(user=NEW_USERS),
    "a launch at midnight": launch(),
    "a holiday's trickle": TODAY.filter(pl.col("user") < "person-2"),
    "a rush in the evening": with_more(user=NEW_USERS, time=TIME // 8 % 3600 + (NIGHT + 0.8) * DAY),
    "summer time": TODAY.with_columns(TIME - 3600),
    "after two weeks of holiday": TODAY.with_columns(TIME + 14 * DAY),
}


@pytest.mark.parametrize("name", SOUND)
def test_an_unusual_day_that_is_sound_passes(name):
    assert statuses(judged(SOUND[name])) == ["sound"]


MORNING = TIME % DAY < 12 * 3600


def test_an_export_may_end_at_noon_unless_it_has_not_moved_on_by_a_day():
    assert "volume" in judged(TODAY.filter(MORNING)).left_out[0].faults
    yesterdays = PAST.filter((DAYS < NIGHT - 1) | MORNING)
    assert statuses(judged(TODAY.filter(MORNING), champion=yesterdays)) == ["sound", "sound"]
    assert statuses(judged(TODAY.filter(MORNING), today=NIGHT)) == ["sound"]


def test_only_the_first_day_of_a_lasting_fall_is_set_aside():
    fallen = TODAY.vstack(LATER).filter(pl.col("user") < "person-5")
    assert statuses(judged(fallen)) == ["set_aside", "sound", "sound", "sound"]


def test_a_holiday_need_not_begin_at_midnight():
    is_open = ~TIME.is_between((NIGHT + 0.5) * DAY, (NIGHT + 1.5) * DAY)
    assert statuses(judged(TODAY.vstack(LATER).filter(is_open))) == ["sound"] * 4


@pytest.mark.parametrize("days", [21, 30, 41, 91])
def test_a_day_that_is_dated_early_is_set_aside(days):
    early = TODAY.with_columns(TIME - days * DAY)
    (day,) = judged(early).having("set_aside")
    assert (day.day, list(day.faults)) == (DATE - timedelta(days), ["date"])
    memory = {"quarantined": [day]}
    assert sorted(statuses(judged(early, LATER, **memory))) == ["quarantined"] + ["sound"] * 3
    assert statuses(judged(TODAY, **memory)) == ["sound"]


def test_a_few_events_dated_early_are_left_out_and_hold_nothing():
    for time in (TIME - 999 * DAY, TIME * 0):
        assert statuses(judged(TODAY, TODAY.head(2).with_columns(time))) == ["quarantined", "sound"]


def test_old_days_may_be_filled_in():
    old = DAYS == NIGHT - 20
    champions = {
        "a missing day": PAST.filter(~old),
        "half a day": PAST.filter(~old | (ROW % 2 == 0)),
        "older history": PAST.filter(DAYS > NIGHT - 34),
        "more users on every day": PAST.filter(pl.col("user") < "person-5"),
    }
    for name, champion in champions.items():
        assert not judged(TODAY, champion=champion).left_out, name


def nights_without_events(past, empty_files=(False, False, False)):
    """For each of some runs in a row on the champion's own log: why that was to be expected."""
    idle = None
    for new_empty_file in empty_files:
        idle = judged(past=past, idle=idle, new_empty_file=new_empty_file).idle
        yield idle.closure


def test_a_night_without_events_is_a_holiday_if_the_past_or_the_export_says_so():
    assert not any(nights_without_events(PAST))
    weekly = PAST.filter((DAYS - NIGHT) % 7 > 1)
    first, second, third = nights_without_events(weekly)
    assert f"{DATE:%A}s" in first and second and not third
    # The day before the closure is missing, or was cut short, and stays so.
    assert not any(nights_without_events(weekly.filter(DAYS < NIGHT - 1)))
    assert not any(nights_without_events(weekly.filter((DAYS < NIGHT - 1) | MORNING)))

    year = (DATE - DATE.replace(year=DATE.year - 1)).days
    last_year = LOG.filter(DAYS != NIGHT).with_columns(TIME - year * DAY)
    first, second, _ = nights_without_events(last_year.vstack(PAST))
    assert "year before" in first and not second

    said = nights_without_events(PAST, [True] * 5)
    assert list(map(bool, said)) == [True] * 4 + [False]
    assert (
        judged(TODAY).idle is judged(past=PAST.filter(DAYS < NIGHT - 1), champion=PAST).idle is None
    )


def test_nothing_is_set_aside_where_the_normal_is_unknown():
    bad = SPOILT["copies"]
    young = judged(bad, past=PAST.filter(DAYS > NIGHT - 10))
    assert statuses(young) == statuses(judged(bad.head(40))) == ["unjudged"]
    assert "without being judged" in young.note
    for champion in (PAST.clear(), PAST.with_columns(TIME - 999 * DAY)):
        assert statuses(judged(bad, champion=champion)) == []


def test_a_day_stays_in_quarantine_until_it_is_mended():
    bad = SPOILT["predictability"]
    memory = {"quarantined": judged(bad).left_out, "champion": PAST.vstack(LATER)}
    assert statuses(judged(bad.reverse(), LATER, **memory)) == ["quarantined"]
    # Also when it has changed and is still bad, with or without the past that judged it.
    assert statuses(judged(bad[1:], LATER, past=PAST.clear(), **memory)) == ["quarantined"]
    assert statuses(judged(bad[1:], LATER, **memory)) == ["quarantined"]
    assert statuses(judged(TODAY, LATER, **memory)) == ["sound"]


def test_a_lasting_change_is_set_aside_every_day_until_one_day_is_accepted():
    changed = TODAY.vstack(LATER).with_columns(user=NEW_USERS)
    report = judged(changed)
    assert statuses(report) == ["set_aside"] * 4
    accepted = {DATE: list(report.left_out[0].faults)}
    assert statuses(judged(changed, accepted=accepted)) == ["accepted", "sound", "sound", "sound"]
    assert "copies" in judged(changed, changed, accepted=accepted).left_out[0].faults


def test_days_follow_the_time_zone():
    late = pl.LazyFrame({"time": [NIGHT * DAY + 23.5 * 3600]})
    assert events_by_day(dated(late.collect(), "Asia/Tokyo")) == {NIGHT + 1: 1}


def test_one_user_makes_neither_a_trend_nor_a_surge():
    times = pl.Series(range(5000)) + NIGHT * DAY
    bot = pl.select(user=pl.lit("bot"), item=pl.lit("junk"), time=times)
    events = UserHistories.from_events(PAST.drop("type").vstack(bot).lazy()).histories
    junk = events.vocabulary.index_of("junk")
    assert not find_surges(events)
    assert LastWeekPopular.refitted(events).counts.argmin() == junk
    assert ItemCounts.of(events).logs["7d"].argmin() == junk


def strays(times):
    first = Pauses(partitioned(pl.DataFrame({"time": np.array(times, float)}))).strays_from()
    return 0 if first is None else int(np.sum(np.array(times) >= first))


def test_a_few_events_far_ahead_are_strays_and_a_whole_day_is_not():
    times = PAST["time"].to_list()
    end = max(times)
    assert strays([*times, end + 5 * DAY]) == 1
    assert strays([*times, end + 40 * DAY, end + 400 * DAY]) == 2
    assert strays([*times[::100], end + 90 * DAY]) == 1
    assert strays([*times, *(TODAY["time"] + 90 * DAY)]) == 0


@pytest.mark.parametrize("events", [30, 300, 30_000])
def test_a_sparse_or_fading_log_has_no_strays(events):
    rng = np.random.default_rng(0)
    for _ in range(20):
        for days in (rng.uniform(0, 2000, events), rng.exponential(30, events)):
            assert strays((NIGHT + days) * DAY) == 0
