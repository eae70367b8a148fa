"""What is counted of each day of a log. A day's counts depend on no later day."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta

import polars as pl

from seqrec.tables.partitioned import PartitionedFrame

DAY = 86400
HOURS = 24
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class DayCounts:
    """The counts of one day. Users and items are known if an earlier day had them."""

    day: int
    """Days since 1970."""
    first_hour: int
    last_hour: int
    events: int
    distinct: int
    """The events that are left when equal rows count as one."""
    copied: int
    """Those of them that have a copy."""
    top_user: int
    """The events of the user who has most."""
    top_item: int
    top_item_users: int
    """Its users, each counted once for each type of event."""
    items: int
    known_items: int
    hammered: int
    """Events whose user has had that item many times already on this day."""
    pushed: int
    """The events of users who are there only to push rare items."""
    ordinary: int
    """The distinct events of items that are no hits. All the counts below are of these."""
    users: int
    known_users: int
    events_per_user: float
    """Their geometric mean, which a few heavy users do not move."""
    predicted: int
    """The events that the past predicts, less those that it would if the items were shuffled."""
    visits: list[int] = field(default_factory=lambda: [0] * HOURS)
    """By the hour. A visit is all that one user did within an hour of the clock."""
    types: Counter[float] = field(default_factory=Counter)
    """The users who had each type of event."""
    covered: range = range(HOURS)
    """The hours that should have their usual events: not those of a closure, or yet to come."""


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def date_of(day: int) -> date:
    return _EPOCH + timedelta(day)


def events_by_day(events: PartitionedFrame) -> dict[int, int]:
    return dict(events.counts("counting days", "day").sort("day").rows())


def with_days(events: pl.LazyFrame, zone: str | None) -> pl.LazyFrame:
    """The events with their `day` since 1970 and their `hour`, by the clocks of this zone."""
    seconds = pl.col("time").floor().cast(pl.Int64)
    if zone:
        moments = pl.from_epoch(seconds).dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        seconds = moments.dt.replace_time_zone(None).dt.epoch("s")
    return events.with_columns(day=seconds // DAY, hour=seconds % DAY // 3600)
