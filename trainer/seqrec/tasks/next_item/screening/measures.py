"""What is counted of each day of a log. A day's counts depend on no later day."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta

import polars as pl

DAY = 86400
HOURS = 24
_EPOCH = date(1970, 1, 1)
# A hit, such as a launch, is an item that suddenly has many of a day's users. It is left out of
# the counts that describe the day's ordinary traffic.
_HIT_SHARE = 0.1
_HIT_USERS = 20
_HIT_RISE = 3
_MANY_TIMES = 5
# An item may be pushed if it has this many events, and this many times its earlier daily mean.
_LEAST_PUSH = 4
_PUSH_RISE = 5
_FEW_KNOWN = 0.2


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


def events_by_day(events: pl.LazyFrame) -> dict[int, int]:
    return dict(events.group_by("day").len().sort("day").collect().rows())


def with_days(events: pl.LazyFrame, zone: str | None) -> pl.LazyFrame:
    """The events with their `day` since 1970 and their `hour`, by the clocks of this zone."""
    seconds = pl.col("time").floor().cast(pl.Int64)
    if zone:
        moments = pl.from_epoch(seconds).dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        seconds = moments.dt.replace_time_zone(None).dt.epoch("s")
    return events.with_columns(day=seconds // DAY, hour=seconds % DAY // 3600)


def count_days(events: pl.LazyFrame) -> list[DayCounts]:
    """Each day's counts, in order. The events have a user, item, type, time, day and hour."""
    rows = (
        events.group_by("user", "time", "item", "type", "day", "hour", maintain_order=True)
        .len("rows")
        .sort("user", "time", maintain_order=True)
        .with_columns(known_user=pl.col("day") > pl.min("day").over("user"))
        .collect()
        .lazy()
    )
    count = pl.col("rows").sum()
    pairs = rows.group_by("day", "user", "item").agg(
        count, pl.first("known_user"), types=pl.col("type").n_unique()
    )
    pairs = pairs.collect().lazy()
    items = _items_by_day(pairs)
    ordinary = rows.join(_hits(items, pairs), on=["day", "item"], how="anti", maintain_order="left")
    ordinary = ordinary.collect().lazy()
    table = rows.group_by("day").agg(
        first_hour=pl.min("hour"),
        last_hour=pl.max("hour"),
        events=count,
        distinct=pl.len(),
        copied=(pl.col("rows") > 1).sum(),
    )
    for more in (*_concentration(pairs, items), _users(ordinary), _predicted(ordinary)):
        table = table.join(more, on="day", how="left")
    days = {
        row["day"]: DayCounts(**row) for row in table.fill_null(0).sort("day").collect().to_dicts()
    }
    users = pl.col("user").n_unique()
    for day, hour, visits in ordinary.group_by("day", "hour").agg(users).collect().rows():
        days[day].visits[hour] = visits
    for day, kind, having in ordinary.group_by("day", "type").agg(users).collect().rows():
        days[day].types[kind] = having
    return list(days.values())


def _items_by_day(pairs: pl.LazyFrame) -> pl.LazyFrame:
    """Each item's events and users on each day, its events by known users, and its past."""
    count = pl.col("rows")
    items = pairs.group_by("day", "item").agg(
        count.sum(), pl.sum("types"), users=pl.len(), by_known=(count * pl.col("known_user")).sum()
    )
    # Sorted, so that an item's past is a running sum, without a window for each item.
    items = items.sort("item", "day")
    starts_item = pl.col("item").is_first_distinct()

    def earlier(name: str) -> pl.Expr:
        before = pl.col(name).cum_sum() - pl.col(name)
        return before - pl.when(starts_item).then(before).forward_fill()

    past = {"earlier_rows": earlier("rows"), "earlier_users": earlier("users")}
    items = items.with_columns(known=~starts_item, earlier_days=pl.col("day").rank("dense") - 1)
    return items.with_columns(**past).collect().lazy()


def _hits(items: pl.LazyFrame, pairs: pl.LazyFrame) -> pl.LazyFrame:
    days = pairs.group_by("day").agg(all_users=pl.col("user").n_unique())
    users = pl.col("users")
    return items.join(days, on="day").filter(
        users >= _HIT_USERS,
        users >= _HIT_SHARE * pl.col("all_users"),
        users * pl.col("earlier_days") > _HIT_RISE * pl.col("earlier_users"),
    )


def _concentration(pairs: pl.LazyFrame, items: pl.LazyFrame) -> list[pl.LazyFrame]:
    """How much of each day goes to one user, to one item, or to a few of both."""
    count = pl.col("rows")
    users = pairs.group_by("day", "user").agg(count.sum())
    return [
        users.group_by("day").agg(top_user=count.max()),
        items.group_by("day").agg(
            top_item=count.max(),
            top_item_users=pl.col("types").filter(count == count.max()).max(),
            items=pl.len(),
            known_items=pl.sum("known"),
        ),
        pairs.group_by("day").agg(hammered=(count.clip(_MANY_TIMES) - _MANY_TIMES).sum()),
        _pushed(pairs, items),
    ]


def _pushed(pairs: pl.LazyFrame, items: pl.LazyFrame) -> pl.LazyFrame:
    """The events of users who have little else than rare items that are suddenly busy.

    One such item is a launch or a link that went round. So it takes several for one user, several
    old ones on one day, or an old one again and again. One that known users have is no suspect.
    """
    count = pl.col("rows")
    suspects = items.filter(
        count >= _LEAST_PUSH,
        count * pl.col("earlier_days") > _PUSH_RISE * pl.col("earlier_rows"),
        pl.col("by_known") < _FEW_KNOWN * count,
    ).select("day", "item", "known", old_suspects=pl.sum("known").over("day"))
    is_telling = pl.col("known") & ((pl.col("old_suspects") > 2) | (count > pl.col("types") + 1))
    events = pairs.group_by("day", "user").agg(events=count.sum())
    users = (
        pairs.join(suspects, on=["day", "item"])
        .group_by("day", "user")
        .agg(count.sum(), is_telling=(pl.len() > 1) | is_telling.any())
        .join(events, on=["day", "user"])
    )
    pushers = users.filter("is_telling", count >= 0.8 * pl.col("events"))
    return pushers.group_by("day").agg(pushed=count.sum())


def _users(rows: pl.LazyFrame) -> pl.LazyFrame:
    each = rows.group_by("day", "user").agg(pl.len(), pl.first("known_user"))
    return each.group_by("day").agg(
        users=pl.len(),
        known_users=pl.sum("known_user"),
        events_per_user=pl.col("len").log().mean().exp(),
    )


def _predicted(rows: pl.LazyFrame) -> pl.LazyFrame:
    """A permutation test of whether each day's items belong to the rows that they are in.

    The past predicts an event if its user has had the item before, or if the item has followed the
    user's last one on an earlier day. That needs no model, so every past day gets the same test.
    """

    def keys(item: pl.Expr) -> pl.DataFrame:
        last = pl.when(pl.col("user") == pl.col("user").shift()).then(item.shift())
        return rows.select(
            "day",
            pair=pl.struct("user", item=item).hash(),
            step=pl.when(last.is_not_null()).then(pl.struct(last=last, item=item).hash()),
        ).collect()

    real = keys(pl.col("item"))
    shuffled = keys(pl.col("item").shuffle(seed=0).over("day"))
    first_days = {
        key: real.group_by(key).agg(pl.min("day").alias(f"{key}_day")) for key in ("pair", "step")
    }

    def is_predicted(events: pl.DataFrame) -> pl.Series:
        for key, days in first_days.items():
            events = events.join(days, on=key, how="left", maintain_order="left")
        on_earlier_day = pl.min_horizontal("pair_day", "step_day") < pl.col("day")
        again = ~(pl.col("pair") ^ pl.col("day").hash()).is_first_distinct()
        return events.select((again | on_earlier_day).fill_null(False).cast(pl.Int64)).to_series()

    gains = real.lazy().with_columns(gain=is_predicted(real) - is_predicted(shuffled))
    return gains.group_by("day").agg(ordinary=pl.len(), predicted=pl.sum("gain"))
