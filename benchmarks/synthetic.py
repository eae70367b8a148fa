"""A made-up event log of any size: `python benchmarks/synthetic.py PATH EVENTS ITEMS`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

EVENTS_PER_USER = 100
START, SPAN = 1_700_000_000, 365 * 86_400
# What there is to learn: this share of events is one of the few items after the user's last.
FOLLOWING, LONGEST_STEP = 0.5, 4
CHUNK = 500_000


def write_log(path: Path, events: int, items: int, seed: int = 0) -> None:
    """A CSV of `user`, `item` and `time`, oldest first, in which every item occurs.

    Items' popularity is Zipf's with a flat head, and users' activity is log-normal.
    """
    if not 0 < items <= events:
        raise ValueError(f"{events:,} events cannot hold each of {items:,} items.")
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(size=max(events // EVENTS_PER_USER, 1)).cumsum()
    names, introduced = rng.permutation(items), rng.permutation(items)
    last_item = _popular(rng, len(activity), items)
    with Path(path).open("wb") as file:
        for first in range(0, events, CHUNK):
            places = np.arange(first, min(first + CHUNK, events))
            users = np.searchsorted(activity, rng.random(len(places)) * activity[-1])
            # Evenly spaced events each take an item of their own, so that none is left out.
            turn = places * items // events
            is_turn = turn != (places - 1) * items // events
            fresh = np.where(is_turn, introduced[turn], _popular(rng, len(places), items))
            follows = ~is_turn & (rng.random(len(places)) < FOLLOWING)
            chosen = _walk(rng, users, fresh, follows, last_item, items)
            times = START + places * SPAN // events
            pl.DataFrame({"user": users, "item": names[chosen], "time": times}).with_columns(
                user=pl.format("user-{}", "user"), item=pl.format("sku-{}", "item")
            ).write_csv(file, include_header=first == 0)


def write_ratings(path: Path, ratings: int, seed: int = 0) -> None:
    """A Parquet file of one to five stars, from biases, eight hidden factors and noise.

    As in MovieLens-10M, a user has about 140 ratings and an item about 1,000.
    """
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(size=max(ratings // 140, 100)).cumsum()
    catalogue = max(ratings // 1000, 1000)
    # Half as many again, since a pair that is drawn twice counts once.
    drawn = ratings * 3 // 2
    users = np.searchsorted(activity, rng.random(drawn) * activity[-1])
    pairs = np.unique(users * catalogue + _popular(rng, drawn, catalogue))
    users, items = np.divmod(rng.permutation(pairs)[:ratings], catalogue)
    stars = rng.normal(3.5, 0.7, len(users))
    stars += rng.normal(0, 0.4, len(activity))[users] + rng.normal(0, 0.4, catalogue)[items]
    for _ in range(8):
        stars += rng.normal(0, 0.45, len(activity))[users] * rng.normal(0, 0.45, catalogue)[items]
    columns = {"user": users, "item": items, "rating": stars.round().clip(1, 5).astype(np.int8)}
    pl.DataFrame(columns).write_parquet(path)


def _popular(rng: np.random.Generator, count: int, items: int) -> np.ndarray:
    head = max(items / 1000, 100)
    return (head * ((1 + items / head) ** rng.random(count) - 1)).astype(np.int64) % items


def _walk(
    rng: np.random.Generator,
    users: np.ndarray,
    fresh: np.ndarray,
    follows: np.ndarray,
    last_item: np.ndarray,
    items: int,
) -> np.ndarray:
    """Each event's item: its fresh one, or a step on from the user's last. Updates `last_item`."""
    order = np.argsort(users, kind="stable")
    users, fresh, follows = users[order], fresh[order], follows[order]
    steps = rng.integers(1, LONGEST_STEP + 1, len(users))
    origins = np.where(follows, last_item[users] + steps, fresh)
    starts_walk = ~follows | (np.diff(users, prepend=-1) != 0)
    start = np.maximum.accumulate(np.where(starts_walk, np.arange(len(users)), 0))
    walked = steps.cumsum()
    by_user = (origins[start] + walked - walked[start]) % items
    is_last = np.diff(users, append=-1) != 0
    last_item[users[is_last]] = by_user[is_last]
    chosen = np.empty_like(by_user)
    chosen[order] = by_user
    return chosen


if __name__ == "__main__":
    write_log(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
