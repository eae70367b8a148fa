"""A log in which a user's region and age, and an event's device and hour, decide its item."""

import numpy as np
import polars as pl

from helpers import DAY

MONDAY = 1_699_833_600
REGIONS = ("EU", "NA", "APAC")
DEVICES = ("phone", "desktop")
SHELF = 12


def members(count=240):
    """`club` says nothing of anyone's taste."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user": [f"person-{number}" for number in range(count)],
            "region": rng.choice(REGIONS, count),
            "age": rng.integers(18, 70, count),
            "club": rng.choice(["gold", "silver"], count),
        }
    )


def visits(people, events=10, days=60):
    """Items are named after what made a user choose them. Everyone is there from the first days."""
    rng = np.random.default_rng(1)
    rows = []
    for user, region, age, _ in people.rows():
        for day in [rng.integers(5), *rng.integers(days, size=events - 1)]:
            device = rng.choice(DEVICES)
            hour = rng.choice([8, 20])
            causes = [region, "young" if age < 44 else "old", device, f"at{hour}", "any"]
            item = f"{rng.choice(causes)}-{rng.integers(SHELF)}"
            time = MONDAY + DAY * day + 3600 * hour + rng.integers(3600)
            rows.append((user, item, int(time), str(device)))
    return pl.DataFrame(rows, ["user", "item", "time", "device"], orient="row")


def share_of(cause, items):
    return sum(item.startswith(f"{cause}-") for item in items) / len(items)
