"""Ways to spoil one day of a log, and unusual days that are sound.

Each takes the day's events and those before it, with the columns user, item, time and perhaps
type, and gives the day's events as the export would have them.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

DAY = 86400
TIME = pl.col("time")
Change = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]


def rewritten(**columns: pl.Expr) -> Change:
    return lambda day, _: day.with_columns(**columns)


def added(day: pl.DataFrame, count: int, **columns: object) -> pl.DataFrame:
    """The day with more events, which are like its own but for these columns."""
    more = day.sample(count, with_replacement=True, seed=0)
    jitter = np.random.default_rng(0).integers(600, size=count)
    more = more.with_columns(time=TIME // 3600 * 3600 + jitter, **columns)
    return day.vstack(more)


def rare_items(past: pl.DataFrame, count: int) -> pl.Series:
    rarest = past["item"].value_counts().sort("count", "item")["item"][:5]
    return rarest.sample(count, with_replacement=True, seed=0)


def bot(day: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    count = len(day) // 2
    return added(day, count, user=pl.lit("bot"), item=rare_items(past, count))


def many_bots(day: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    count = len(day) // 2
    users = pl.Series([f"bot{n // 5}" for n in range(count)], dtype=pl.String)
    return added(day, count, user=users, item=rare_items(past, count))


def type_gone(day: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    """The second most common type, since without the first the day is all but missing."""
    return day.filter(pl.col("type") != past["type"].value_counts(sort=True)["type"][1])


def sale(day: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    """Twice the traffic: the customers of four weeks ago come too, and buy as they did then."""
    more = past.with_columns(TIME + 28 * DAY).filter(day["time"][0] // DAY == TIME // DAY)
    return day.vstack(more)


def sale_to_new_users(day: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    return day.vstack(day.with_columns(user="new" + pl.col("user")))


def launch(day: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    users = past["user"].unique().sort()[::2]
    return added(day, len(users), user=users, item=pl.lit("launch"))


_ROW = pl.int_range(pl.len()).shuffle(seed=0)
SPOILT: dict[str, Change] = {
    "placeholder item": rewritten(item=pl.when(_ROW % 5 > 0).then(pl.lit("x")).otherwise("item")),
    "items shuffled": rewritten(item=pl.col("item").shuffle(seed=1)),
    "new user ids": rewritten(user="U-" + pl.col("user")),
    "new item ids": rewritten(item="SKU-" + pl.col("item")),
    "8 hours late": rewritten(time=TIME + 8 * 3600),
    "3 months late": rewritten(time=TIME + 91 * DAY),
    "3 months early": rewritten(time=TIME - 91 * DAY),
    "another unit": rewritten(time=TIME // 1000),
    "loaded twice": lambda day, _: day.vstack(day),
    "half loaded": lambda day, _: day.filter(_ROW % 2 == 0),
    "cut off halfway": lambda day, _: day.sort("time").head(len(day) // 2),
    "missing": lambda day, _: day.clear(),
    "one type gone": type_gone,
    "one bot": bot,
    "many bots": many_bots,
}
SOUND: dict[str, Change] = {
    "sale": sale,
    "sale to new users": sale_to_new_users,
    "launch": launch,
    "after a holiday": rewritten(time=TIME + 7 * DAY),
    "clocks changed": rewritten(time=TIME - 3600),
}
