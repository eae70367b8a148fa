"""Counting the days of a log. Most counts add up over partitions of users, or else of items."""

import math
from collections.abc import Callable
from functools import partial

import polars as pl

from seqrec.tables.partitioned import TARGET, PartitionedFrame, distribute
from seqrec.tasks.next_item.screening.measures import DayCounts
from seqrec.tasks.next_item.screening.predictability import count_predicted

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
_NAME = "screening days"
_HALF_HASH = 2**32


def count_days(events: PartitionedFrame) -> list[DayCounts]:
    """Each day's counts, in order. The events have a user, item, type, time, day and hour.

    Users and items are 64-bit hashes.
    """
    count = len(events.partitions)
    # By ranges, so that the users are in one order for any number of partitions.
    target = (pl.col("user") // _HALF_HASH * count // _HALF_HASH).alias(TARGET)
    rows = distribute(events.with_columns(target).frames(), count).apply(_NAME, _distinct_rows)
    pairs = rows.apply(_NAME, _pairs)
    table = _by_day(
        rows,
        _row_counts,
        pl.min("first_hour"),
        pl.max("last_hour"),
        pl.sum("events", "distinct", "copied"),
    )
    users = _by_day(pairs, _user_counts, pl.max("top_user"), pl.sum("hammered", "all_users"))
    items = pairs.apply(_NAME, _item_sums).shuffled("item")
    items = items.apply(_NAME, partial(_with_past, table["day"].sort()))
    hits = items.pipe(_hits, users.lazy()).collect().lazy()
    ordinary = rows.pipe(
        lambda each: each.join(hits, ["day", "item"], "anti", maintain_order="left")
    )
    ordinary = ordinary.cached()
    for more in (
        users.drop("all_users"),
        _by_day(
            items,
            _item_counts,
            *_top_item("top_item", "top_item_users"),
            pl.sum("items", "known_items"),
        ),
        _by_day(pairs, partial(_pushed, _suspects(items)), pl.sum("pushed")),
        _ordinary_users(ordinary),
        count_predicted(ordinary),
    ):
        table = table.join(more, on="day", how="left")
    days = {row["day"]: DayCounts(**row) for row in table.fill_null(0).sort("day").to_dicts()}
    for visits, types in ordinary.map(_NAME, _visits_and_types):
        for day, hour, number in visits.rows():
            days[day].visits[hour] += number
        for day, kind, number in types.rows():
            days[day].types[kind] += number
    return list(days.values())


def _by_day(
    rows: PartitionedFrame, count: Callable[[pl.DataFrame], pl.DataFrame], *merges: pl.Expr
) -> pl.DataFrame:
    """Counts each partition by the day, and merges those counts."""
    return pl.concat(rows.map(_NAME, count)).group_by("day").agg(merges)


def _distinct_rows(events: pl.DataFrame) -> pl.DataFrame:
    """In the order of users and times, each with its number of `rows`."""
    return (
        events.lazy()
        .group_by("user", "time", "item", "type", "day", "hour", maintain_order=True)
        .len("rows")
        .sort("user", "time", maintain_order=True)
        .with_columns(known_user=pl.col("day") > pl.min("day").over("user"))
        .collect()
    )


def _pairs(rows: pl.DataFrame) -> pl.DataFrame:
    pairs = rows.lazy().group_by("day", "user", "item")
    return pairs.agg(
        pl.sum("rows"), pl.first("known_user"), types=pl.col("type").n_unique()
    ).collect()


def _row_counts(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("day").agg(
        first_hour=pl.min("hour"),
        last_hour=pl.max("hour"),
        events=pl.sum("rows"),
        distinct=pl.len(),
        copied=(pl.col("rows") > 1).sum(),
    )


def _user_counts(pairs: pl.DataFrame) -> pl.DataFrame:
    count = pl.col("rows")
    hammered = (count.clip(_MANY_TIMES) - _MANY_TIMES).sum()
    users = pairs.lazy().group_by("day", "user").agg(count.sum(), hammered=hammered)
    days = users.group_by("day").agg(pl.sum("hammered"), top_user=count.max(), all_users=pl.len())
    return days.collect()


def _item_sums(pairs: pl.DataFrame) -> pl.DataFrame:
    """Each item's events and users on each day, and its events by known users."""
    count = pl.col("rows")
    items = (
        pairs.lazy()
        .group_by("day", "item")
        .agg(
            count.sum(),
            pl.sum("types"),
            users=pl.len(),
            by_known=(count * pl.col("known_user")).sum(),
        )
    )
    return items.collect()


def _with_past(days: pl.Series, sums: pl.DataFrame) -> pl.DataFrame:
    """The `_item_sums` of all users, with what the item had on the earlier ones of these days."""
    # Sorted, so that an item's past is a running sum, without a window for each item.
    items = sums.lazy().group_by("day", "item").sum().sort("item", "day").collect()
    starts_item = pl.col("item").is_first_distinct()

    def earlier(name: str) -> pl.Expr:
        before = pl.col(name).cum_sum() - pl.col(name)
        return before - pl.when(starts_item).then(before).forward_fill()

    return items.with_columns(
        known=~starts_item,
        earlier_days=days.search_sorted(items["day"]).cast(pl.Int64),
        earlier_rows=earlier("rows"),
        earlier_users=earlier("users"),
    )


def _hits(items: pl.LazyFrame, days: pl.LazyFrame) -> pl.LazyFrame:
    users = pl.col("users")
    return items.join(days, on="day").filter(
        users >= _HIT_USERS,
        users >= _HIT_SHARE * pl.col("all_users"),
        users * pl.col("earlier_days") > _HIT_RISE * pl.col("earlier_users"),
    )


def _item_counts(items: pl.DataFrame) -> pl.DataFrame:
    top = _top_item("rows", "types")
    return items.group_by("day").agg(*top, items=pl.len(), known_items=pl.sum("known"))


def _top_item(events: str, users: str) -> tuple[pl.Expr, pl.Expr]:
    """The most events, and the most users that come with them."""
    users_of_top = pl.col(users).filter(pl.col(events) == pl.max(events))
    return pl.max(events).alias("top_item"), users_of_top.max().alias("top_item_users")


def _suspects(items: PartitionedFrame) -> pl.DataFrame:
    """The rare items that are suddenly busy. One that known users have is no suspect."""
    count = pl.col("rows")
    suspects = items.filter(
        (count >= _LEAST_PUSH)
        & (count * pl.col("earlier_days") > _PUSH_RISE * pl.col("earlier_rows"))
        & (pl.col("by_known") < _FEW_KNOWN * count)
    )
    found = suspects.select("day", "item", "known").collect()
    return found.with_columns(old_suspects=pl.sum("known").over("day"))


def _pushed(suspects: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """The events of users who have little else than suspects.

    One such item is a launch or a link that went round. So it takes several for one user, several
    old ones on one day, or an old one again and again.
    """
    count = pl.col("rows")
    is_telling = pl.col("known") & ((pl.col("old_suspects") > 2) | (count > pl.col("types") + 1))
    events = pairs.lazy().group_by("day", "user").agg(events=count.sum())
    users = (
        pairs.lazy()
        .join(suspects.lazy(), on=["day", "item"])
        .group_by("day", "user")
        .agg(count.sum(), is_telling=(pl.len() > 1) | is_telling.any())
        .join(events, on=["day", "user"])
    )
    pushers = users.filter("is_telling", count >= 0.8 * pl.col("events"))
    return pushers.group_by("day").agg(pushed=count.sum()).collect()


def _ordinary_users(rows: PartitionedFrame) -> pl.DataFrame:
    """The mean comes from whole counts, and so is the same for any partitions."""
    sizes = pl.concat(rows.map(_NAME, _users_by_size)).group_by("day", "size").sum()
    logs = pl.col("users") * pl.col("size").log()
    days = sizes.group_by("day").agg(pl.sum("users", "known_users"), logs=logs)
    total = pl.Series([math.fsum(each) for each in days["logs"].to_list()], dtype=pl.Float64)
    return days.drop("logs").with_columns(events_per_user=(total / days["users"]).exp())


def _users_by_size(rows: pl.DataFrame) -> pl.DataFrame:
    each = rows.lazy().group_by("day", "user").agg(pl.first("known_user"), size=pl.len())
    return (
        each.group_by("day", "size").agg(users=pl.len(), known_users=pl.sum("known_user")).collect()
    )


def _visits_and_types(rows: pl.DataFrame) -> list[pl.DataFrame]:
    users = pl.col("user").n_unique()
    return [rows.lazy().group_by("day", name).agg(users).collect() for name in ("hour", "type")]
