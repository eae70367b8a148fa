"""Nights that bring no new events: a day with no trade, or an export that has stopped."""

from collections.abc import Mapping
from contextlib import suppress
from statistics import median

import polars as pl

from seqrec.contracts import IdleNight, ScreeningState
from seqrec.tables.partitioned import COUNT
from seqrec.tasks.next_item.screening.measures import date_of, day_number
from seqrec.tasks.next_item.screening.signals import HOLIDAY_SHARE

_WEEKS_SEEN = 8
_LEAST_WEEKS = 3
# With fewer events than this, a day may have none by chance.
_LEAST_USUAL_DAY = 10
# An export that is broken may write empty files for ever, and a holiday ends.
_LONGEST_HOLIDAY = 4


def usual_closure(day: int, log: Mapping[int, int]) -> str | None:
    """Why the log's past expects no trade on this day, if it does. `log` has each day's events."""
    if median(log.values()) < _LEAST_USUAL_DAY:
        return None
    if is_closed_weekly(day, log):
        return f"the log has no trade on {date_of(day):%A}s"
    with suppress(ValueError):  # The year before has no 29 February.
        year_ago = day_number(date_of(day).replace(year=date_of(day).year - 1))
        is_covered = any(each in log for each in range(year_ago - 7, year_ago))
        if is_covered and year_ago not in log and not is_closed_weekly(year_ago, log):
            return "the log has no trade on that date of the year before"
    return None


def idle_night(
    hours: pl.DataFrame, champion: Mapping[int, int], state: ScreeningState, set_aside: bool
) -> IdleNight:
    """The verdict on a run whose log ends where the champion's does.

    Only the clock could tell which day such a run is for, and a replay has no clock. So each run in
    a row stands for one more day. `set_aside` says that a day did arrive, and was bad. `hours`
    has the log's COUNT of events for each day and hour.
    """
    last = max(champion)
    before = state.idle
    if before and day_number(before.day) - before.count != last:
        before = None
    count = before.count + 1 if before else 1
    was_overdue = bool(before and before.overdue)
    closure = None
    if not (set_aside or was_overdue or _stops_early(hours, last)):
        closure = usual_closure(last + count, champion)
    if not (set_aside or closure) and state.new_empty_file and count <= _LONGEST_HOLIDAY:
        closure = "the export has a new file with no rows"
    overdue = closure is None and (was_overdue or not set_aside)
    return IdleNight(day=date_of(last + count), count=count, closure=closure, overdue=overdue)


def is_closed_weekly(day: int, log: Mapping[int, int]) -> bool:
    weeks = [each for each in range(day - 7 * _WEEKS_SEEN, day, 7) if min(log) <= each <= max(log)]
    return len(weeks) >= _LEAST_WEEKS and sum(each in log for each in weeks) <= len(weeks) / 4


def _stops_early(hours: pl.DataFrame, last: int) -> bool:
    """Whether a good part of that weekday's trade usually comes after the last day's last hour."""
    weeks = hours.filter(pl.col("day").is_in(range(last - 7 * _WEEKS_SEEN, last + 1, 7)))
    is_later = pl.col("hour") > pl.col("hour").filter(pl.col("day") == last).max()
    return weeks.select(pl.col(COUNT).filter(is_later).sum() / pl.sum(COUNT)).item() > HOLIDAY_SHARE
