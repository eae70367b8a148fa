"""Screening a run's log, and leaving out the events that are in quarantine.

A day's quarantine spares the events that the champion already has. So events that are misdated
into an old day go, and that day's own stay.
"""

import time
from pathlib import Path

import polars as pl

from seqrec.contracts import DayReport, Registered, ScreeningState
from seqrec.errors import InputError
from seqrec.settings import duration_seconds
from seqrec.tables.parsing.times import last_moment
from seqrec.tasks.next_item.config import DataSettings
from seqrec.tasks.next_item.data.histories import EVENT_COLUMNS, UserHistories, is_timed
from seqrec.tasks.next_item.screening.measures import day_number, events_by_day, with_days
from seqrec.tasks.next_item.screening.verdicts import judge_days

_SPARED = "spared.parquet"


def screen_events(
    events: pl.LazyFrame,
    data: DataSettings,
    champion: Registered | None,
    state: ScreeningState,
    folder: Path,
) -> DayReport:
    """Judges the days, and writes to the folder which events their quarantine spares."""
    zone = data.timezone
    events = with_days(events, zone)
    if champion is None:
        return judge_days(events, {}, state)
    known = UserHistories.open(champion.users())
    sizes = events_by_day(with_days(pl.LazyFrame({"time": known.histories.times}), zone))
    report = judge_days(events, sizes, state, _first_unfinished_day(data))
    shared = {day_number(each.day): each for each in report.left_out}
    shared = {number: day for number, day in shared.items() if number in sizes}
    if shared:
        is_shared = pl.col("day").is_in(list(shared))
        theirs = with_days(known.events().lazy(), zone).filter(is_shared)
        spared = _numbered(events.filter(is_shared)).join(
            _numbered(theirs), on=[*EVENT_COLUMNS, "copy"], how="semi"
        )
        table = spared.select(*EVENT_COLUMNS, "copy", "day").collect()
        table.drop("day").write_parquet(folder / _SPARED)
        for number, count in events_by_day(table.lazy()).items():
            shared[number].spared = count
    return report


def outside_quarantine(
    events: pl.LazyFrame, report_file: Path | None, zone: str | None
) -> pl.LazyFrame:
    """The events of any log, less those that a `DayReport` leaves out. The order stays."""
    if report_file is None or not is_timed(events):
        return events
    report = DayReport.model_validate_json(report_file.read_bytes())
    is_in_quarantine = pl.col("day").is_in([day_number(each.day) for each in report.left_out])
    rows = with_days(events.with_row_index(), zone).select("index", *EVENT_COLUMNS, "day")
    left_out = _numbered(rows.filter(is_in_quarantine))
    if (path := report_file.with_name(_SPARED)).exists():
        spared = pl.read_parquet(path, glob=False).lazy()
        left_out = left_out.join(spared, on=[*EVENT_COLUMNS, "copy"], how="anti")
    indexes = left_out.select("index").collect().to_series()
    if len(indexes) == events.select(pl.len()).collect().item():
        raise InputError(
            "Every day of a log is in quarantine. Give more of it, or run `seqrec models accept` "
            "for this model."
        )
    return events.with_row_index().filter(~pl.col("index").is_in(indexes.implode())).drop("index")


def _numbered(events: pl.LazyFrame) -> pl.LazyFrame:
    """With a column that numbers equal events, so that a second copy is not taken for the first."""
    return events.with_columns(copy=pl.int_range(pl.len()).over(EVENT_COLUMNS))


def _first_unfinished_day(data: DataSettings) -> int:
    """Today, or the day in which `data.until` cuts the log. A duration may cut it on any."""
    end = time.time()
    if data.until and duration_seconds(data.until) is not None:
        end = 0
    elif data.until:
        end = min(end, last_moment(data.until, data.timezone) + 1)
    return next(iter(events_by_day(with_days(pl.LazyFrame({"time": [end]}), data.timezone))))
