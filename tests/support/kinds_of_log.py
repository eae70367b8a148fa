"""One made-up log for each kind that preprocessing treats differently, and comparing results."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from helpers import START, recipe_of, save
from seqrec.tables.events.parts import write_part
from seqrec.tables.reader import FileContext

DAY = 86400
_TYPED = {"data.event_type": "kind", "data.target_events": "buy"}
KINDS = {
    "clicks": {"data.min_item_events": 3, "data.min_user_events": 4, "data.max_examples": 40},
    "baskets": {"data.holdout": "7d", "data.retire_after": "20d"},
    "sessions": {"data.max_examples": 50, "data.retired": "retired.csv"},
    "context": {
        "data.context": "device, price, hour",
        "data.user_table": "users.csv",
        "data.protocol": "next_event",
        "data.validation_sets": "holdout, app=app.csv",
        "data.max_examples": 60,
    },
    "purchases": _TYPED | {"data.event_weight": "price", "data.event_rating": True},
    "leave-one-out": _TYPED | {"data.split": "leave_one_out", "data.max_examples": 70},
    "no times": {"data.columns.time": "none", "data.validation_sets": "app=app.csv"},
}


def _events(kind, count, seed):
    """A third of them are one user's."""
    rng = np.random.default_rng(seed)
    users = rng.integers(count // (3 if kind == "sessions" else 15), size=count)
    users[rng.random(count) < 1 / 3] = 7
    times = rng.integers(60 * DAY, size=count)
    if kind == "baskets":
        times = times // (5 * DAY) * 5 * DAY
        times[users != 7] = (
            times[users != 7] // (20 * DAY) * 20 * DAY + users[users != 7] % 19 * DAY
        )
    if kind == "sessions":
        times = np.where(users == 7, times, users * 60 * DAY // users.max() + times % 5)
    columns = {
        "user": [f"user-{user}" for user in users],
        "item": [f"item-{item}" for item in (300 * rng.random(count) ** 3).astype(int)],
        "time": START + times,
        "kind": rng.choice(["view", "view", "buy"], count),
        "price": rng.lognormal(size=count).round(2),
        "rating": rng.integers(1, 6, count),
        "device": rng.choice(["phone", "desk", None], count).tolist(),
    }
    if kind == "purchases":
        columns["session_id"] = times // (9 * DAY)
    return pl.DataFrame(columns).drop(["time"] if kind == "no times" else [])


def inputs_of(kind, folder, count=4000):
    """The parts, the recipe and the sides that `preprocess` takes."""
    recipe = recipe_of(KINDS[kind])

    def parsed(name, frame):
        (folder / name).mkdir(parents=True)
        write_part(save(frame, folder / f"{name}.csv"), recipe.data, FileContext(), folder / name)
        return [folder / name]

    events = _events(kind, count, seed=0)
    parts = parsed("log", events)
    sides = {}
    if "app" in recipe.data.validation_sets:
        sides["validation app"] = parsed("app", events[::2].vstack(_events(kind, count // 4, 1)))
    if recipe.data.retired:
        retired = pl.DataFrame({"item": ["item-1", "item-9"]})
        sides["retired"] = [save(retired, folder / "retired.csv")]
    if recipe.data.user_table:
        rows = [(f"user-{n}", 18 + n % 50, "abc"[n % 3]) for n in range(5, count // 10)]
        table = pl.DataFrame(rows, ["user", "age", "region"], orient="row")
        sides["user table"] = [save(table, folder / "users.csv")]
    return parts, recipe, sides


def assert_same_files(ours, theirs):
    names = [sorted(p.relative_to(each) for p in each.rglob("*.*")) for each in (ours, theirs)]
    assert names[0] == names[1]
    for name in names[0]:
        if name.suffix == ".parquet":
            assert_frame_equal(
                *(pl.read_parquet(f / name) for f in (ours, theirs)), check_exact=True
            )
        else:
            assert (ours / name).read_bytes() == (theirs / name).read_bytes(), name
