"""From parts to the users' folder: the result is the same for any number of partitions."""

import tempfile
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from helpers import DAY, START, recipe_of
from pickling import in_partitions
from seqrec.contracts import ScreeningState
from seqrec.serving.live.records import as_table, event_records
from seqrec.tables.partitioned import partitioned
from seqrec.tables.reader import FileContext
from seqrec.tasks.next_item import reader, task
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.screening.counting import count_days
from seqrec.tasks.next_item.screening.measures import with_days

SETTINGS = {
    "plain": {},
    "selected": {
        "data.where": ["price < 90", "kind != 'rare'"],
        "data.since": "35d",
        "data.drop_duplicates": True,
        "data.core": 4,
    },
    "described": {
        "data.event_type": "kind",
        "data.event_weight": "price",
        "data.target_events": "buy",
        "data.context": "shop, price, hour",
        "data.timezone": "Asia/Tokyo",
    },
}


def messy_log(count=6000):
    """Guests, sessions, copies, ties, strays, and one user with a third of the events."""
    rng = np.random.default_rng(0)
    users = np.where(rng.random(count) < 1 / 3, 7, rng.integers(1, 300, count)).astype(str)
    times = START + np.sort(rng.integers(0, 40 * 24, count)) * 3600
    times[-2:] += 400 * DAY
    log = pl.DataFrame(
        {
            "user_id": np.where(rng.random(count) < 0.1, "guest", users),
            "session_id": rng.integers(0, 900, count),
            "item_id": rng.zipf(1.3, count) % 400,
            "timestamp": times,
            "kind": rng.choice(["view", "buy", "rare"], count, p=[0.7, 0.25, 0.05]),
            "price": rng.integers(1, 10_000, count) / 100,
            "shop": rng.integers(0, 4, count),
            "event_id": np.arange(count),
        }
    )
    return log.vstack(log.sample(100, seed=0))


def parts_of(log, recipe, folder, live=True):
    """Files of several sizes and forms, one of them empty, and live events that overlap them."""
    folder.mkdir()
    pieces = [log[:40], log[40:90], log[:0], log[90:4000].select(log.columns[::-1]), log[4000:]]
    files = [folder / f"{number}.csv" for number in range(len(pieces))]
    for piece, file in zip(pieces, files, strict=True):
        piece.write_csv(file)
    if live:
        events = [
            {"user": row["user_id"], "item": row["item_id"], "time": row["timestamp"] + n % 3 * 0.6}
            | ({"event_id": str(row["event_id"])} if n % 2 else {})
            for n, row in enumerate(log[5500:5900].filter(user_id="7").to_dicts() * 2)
        ]
        bodies = [each.body for each in event_records(events)]
        files.append(folder / "live.parquet")
        as_table("events", list(enumerate(bodies))).write_parquet(files[-1])
    parts = [file.with_suffix("") for file in files]
    for file, part in zip(files, parts, strict=True):
        part.mkdir()
        reader.read_file(file, recipe, FileContext(), part)
    return parts


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_tally_and_the_users_do_not_depend_on_the_partitions(name, tmp_path):
    recipe = recipe_of(SETTINGS[name])
    parts = parts_of(messy_log(), recipe, tmp_path / "parts")

    def results(folder):
        written = reader.write_users(parts, recipe, folder)
        return reader.count(parts, recipe), written, contents(folder)

    whole = results(tmp_path / "whole")
    with in_partitions(5):
        assert results(tmp_path / "cut") == whole
    events = reader.events(parts, recipe).collect().select("user", "item", "time")
    saved = UserHistories.open(tmp_path / "cut").events().select(events.columns)
    assert saved.rows() == sorted(events.rows(), key=lambda row: (row[0], row[2]))


def test_no_shuffled_ids_are_left_on_the_disk(tmp_path, monkeypatch):
    recipe = recipe_of({"data.drop_duplicates": True})
    parts = parts_of(messy_log(), recipe, tmp_path / "parts", live=False)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with in_partitions(3):
        events = reader.events(parts, recipe)
        assert list(scratch.iterdir())
        del events
        reader.write_users(parts, recipe, tmp_path / "users")
    assert not list(scratch.iterdir())


def test_the_counts_of_days_do_not_depend_on_the_partitions():
    log = messy_log().select(
        user=pl.col("user_id").hash(),
        item=pl.col("item_id").hash(),
        time="timestamp",
        type=(pl.col("kind") == "buy") * 1.0,
    )
    whole = count_days(partitioned(log).pipe(with_days, None))
    assert sum(day.events for day in whole) == len(log)
    with in_partitions(5):
        assert count_days(partitioned(log).pipe(with_days, None)) == whole


def test_a_quarantine_spares_just_the_champions_events_in_any_partitions(tmp_path):
    recipe = recipe_of()
    log = messy_log()
    reader.write_users(parts_of(log, recipe, tmp_path / "a", False), recipe, tmp_path / "champion")
    champion = SimpleNamespace(users=lambda: tmp_path / "champion")
    old_day = log.filter(pl.col("timestamp") // DAY == START // DAY + 10)
    parts = parts_of(log.vstack(old_day), recipe, tmp_path / "b", live=False)

    def screened(folder):
        folder.mkdir()
        report = task.screen(parts, recipe, champion, ScreeningState(), folder)
        (folder / "days.json").write_text(report.model_dump_json())
        assert [day.spared for day in report.left_out] == [len(old_day)]
        users = folder.with_suffix(".users")
        reader.write_users(parts, recipe, users, folder / "days.json")
        assert contents(users) == contents(tmp_path / "champion")
        return contents(folder)

    whole = screened(tmp_path / "whole")
    with in_partitions(5):
        assert screened(tmp_path / "cut") == whole


def test_a_copy_without_some_users_is_what_their_absence_gives(tmp_path):
    log = messy_log().select(user="user_id", item=pl.format("i{}", "item_id"), time="timestamp")
    UserHistories.from_events(log.lazy()).save(tmp_path / "all")
    gone = ["7", "guest", "12"]
    others = UserHistories.from_events(log.lazy().filter(~pl.col("user").is_in(gone)))
    others.save(tmp_path / "others")
    with in_partitions(5):
        reader.copy_users(tmp_path / "all", gone, tmp_path / "copy")
        everyone = UserHistories.open(tmp_path / "all")
        is_shared = everyone.among(others)
    assert contents(tmp_path / "copy") == contents(tmp_path / "others")
    assert is_shared.tolist() == (~everyone.events()["user"].is_in(gone)).to_list()
