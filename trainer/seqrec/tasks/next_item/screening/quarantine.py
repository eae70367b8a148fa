"""Screening a run's log, and leaving out the events that are in quarantine.

A day's quarantine spares the events that the champion already has. So events that are misdated
into an old day go, and that day's own stay.
"""

import time
from collections import Counter
from functools import partial
from pathlib import Path

import polars as pl

from seqrec.contracts import DayReport, Registered, ScreeningState
from seqrec.errors import InputError
from seqrec.settings import duration_seconds
from seqrec.tables.parsing.times import last_moment
from seqrec.tables.partitioned import PartitionedFrame, partitioned
from seqrec.tasks.next_item.config import DataSettings
from seqrec.tasks.next_item.data.histories import EVENT_COLUMNS, UserHistories, is_timed
from seqrec.tasks.next_item.data.partitioned import map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.screening.measures import day_number, with_days
from seqrec.tasks.next_item.screening.verdicts import judge_days

_SPARED = "spared.parquet"
_IS_SPARED = "is spared"


def screen_events(
    events: PartitionedFrame,
    data: DataSettings,
    champion: Registered | None,
    state: ScreeningState,
    folder: Path,
) -> DayReport:
    """Judges the days, and writes to the folder which events their quarantine spares."""
    zone = data.timezone
    events = events.pipe(with_days, zone).cached()
    if champion is None:
        return judge_days(events, {}, state)
    known = UserHistories.open(champion.users())
    counted = map_sequences("counting days", partial(_day_sizes, zone), known.histories)
    sizes = dict(sorted(sum(counted, Counter[int]()).items()))
    report = judge_days(events, sizes, state, _first_unfinished_day(data))
    shared = {day_number(each.day): each for each in report.left_out}
    shared = {number: day for number, day in shared.items() if number in sizes}
    if shared:
        on_days = partial(_events_on, list(shared), zone)
        theirs = pl.concat(map_sequences("reading days", on_days, known.histories, known.ids))
        ours = _with_spared(events, list(shared), theirs)
        spared = ours.filter(pl.col(_IS_SPARED)).select(*EVENT_COLUMNS, "day").collect()
        spared.drop("day").rechunk().write_parquet(folder / _SPARED)
        for number, count in spared["day"].value_counts().rows():
            shared[number].spared = count
    return report


def outside_quarantine(
    events: PartitionedFrame, report_file: Path | None, zone: str | None
) -> PartitionedFrame:
    """The events of any log, less those that a `DayReport` leaves out. The order stays."""
    if report_file is None or not is_timed(events):
        return events
    report = DayReport.model_validate_json(report_file.read_bytes())
    days = [day_number(each.day) for each in report.left_out]
    rows = events.pipe(with_days, zone)
    is_kept = ~pl.col("day").is_in(days)
    if (path := report_file.with_name(_SPARED)).exists():
        rows = _with_spared(rows, days, pl.read_parquet(path, glob=False))
        is_kept |= pl.col(_IS_SPARED)
    kept = rows.filter(is_kept).select(*events.schema).cached()
    if not kept.totals(pl.len())[0]:
        raise InputError(
            "Every day of a log is in quarantine. Give more of it, or run `seqrec models accept` "
            "for this model."
        )
    return kept


def _with_spared(
    events: PartitionedFrame, days: list[int], known: pl.DataFrame
) -> PartitionedFrame:
    """Marks the known events of these days. A second copy is not taken for the first."""
    events = events.numbered()
    on_days = events.filter(pl.col("day").is_in(days))
    found = on_days.shared("finding known events", partitioned(known), *EVENT_COLUMNS)
    return events.marked(_IS_SPARED, found)


def _day_sizes(zone: str | None, histories: Sequences) -> Counter[int]:
    days = with_days(pl.LazyFrame({"time": histories.times}), zone)
    return Counter(dict(days.group_by("day").len().collect().rows()))


def _events_on(
    days: list[int], zone: str | None, histories: Sequences, ids: pl.Series
) -> pl.DataFrame:
    times = with_days(pl.LazyFrame({"time": histories.times}), zone)
    is_wanted = times.select(pl.col("day").is_in(days)).collect().to_series().to_numpy()
    return UserHistories(ids, histories.where(is_wanted)).events().select(EVENT_COLUMNS)


def _first_unfinished_day(data: DataSettings) -> int:
    """Today, or the day in which `data.until` cuts the log. A duration may cut it on any."""
    end = time.time()
    if data.until and duration_seconds(data.until) is not None:
        end = 0
    elif data.until:
        end = min(end, last_moment(data.until, data.timezone) + 1)
    return with_days(pl.LazyFrame({"time": [end]}), data.timezone).collect()["day"].item()
