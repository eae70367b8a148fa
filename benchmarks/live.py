"""Live events through real servers, on Deskdrop. Use a quiet machine for `latency`.

It needs the Valkey that `make test-integration` installs.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from zipfile import ZipFile

import polars as pl

import seqrec
from harness import ROOT, public_data, verdict

sys.path.append(str(ROOT / "tests" / "support"))
import live_trials
from valkey_server import ValkeyServer

WEEK = 7 * 86400
KILLS = 30
EVENTS = 1_000_000
REQUESTS = 1000
TRAINED = Path("trained")
BACKENDS = ("SQLite", "Valkey")


def read_deskdrop() -> tuple[pl.DataFrame, pl.DataFrame]:
    """The log without its last week, and that week."""
    with ZipFile(public_data("deskdrop/users_interactions.csv.zip")) as archive:
        log = pl.read_csv(archive.read("users_interactions.csv"), infer_schema=False)
    time = pl.col("timestamp").cast(pl.Float64)
    log = log.select(user="personId", item="contentId", time=time, session="sessionId")
    log = log.sort("time", maintain_order=True)
    is_later = pl.col("time") > pl.col("time").max() - WEEK
    return log.filter(~is_later), log.filter(is_later)


def train(events: pl.DataFrame, store: Path) -> None:
    events.write_parquet("log.parquet")
    seqrec.run(data="log.parquet", store=store, name="m", quiet=True)


@contextmanager
def fresh(backend: str) -> Iterator[tuple[Path, ValkeyServer | None, list[str]]]:
    """A copy of the trained store, any Valkey, and the server's flags."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        store = shutil.copytree(TRAINED, Path(folder, "store").absolute())
        if backend == "SQLite":
            yield store, None, ["--live"]
        else:
            with ValkeyServer(Path(folder, "valkey")) as valkey:
                yield store, valkey, ["--live", valkey.url]


def quality(earlier: pl.DataFrame, week: pl.DataFrame) -> None:
    with fresh("SQLite") as (store, _, flags):
        found = live_trials.replay_scores(store, week, *flags)
    served, replay, count = (found[name] for name in ("served", "replay", "count"))
    print(f"NDCG@10 of {found['reads']:,} reads: {served:.4f} served, {replay:.4f} replayed")
    print(f"Within 1% of the replay: {verdict(abs(served / replay - 1) <= 0.01)}")
    print(f"The live one-hour count has {count:.4f}, so the server {served / count:.3f} times that")
    print(f"At least 1.10 times: {verdict(served >= 1.1 * count)}")


def kills(earlier: pl.DataFrame, week: pl.DataFrame) -> None:
    week = week.drop("session")
    half = len(week) // 2
    with fresh("Valkey") as (store, valkey, _):
        train(pl.concat([earlier.drop("session"), week.head(half)]), store)
        found = live_trials.upheavals(store, week, half, KILLS, valkey)
    print(f"{KILLS} kills and promotions, and a restart of Valkey: {found}")
    is_whole = not (found["lost"] or found["doubled"] or found["wrong lists"])
    print(f"No event lost or doubled: {verdict(is_whole)}")


def memory(earlier: pl.DataFrame, week: pl.DataFrame) -> None:
    for backend in BACKENDS:
        with fresh(backend) as (store, _, flags):
            megabytes = live_trials.memory_over(store, EVENTS, *flags)
        print(f"{backend}, MB after each {EVENTS // 10:,} events:", *map(round, megabytes))
        print(f"Within 5% from the second on: {verdict(max(megabytes) <= 1.05 * megabytes[1])}")


def latency(earlier: pl.DataFrame, week: pl.DataFrame) -> None:
    for backend in BACKENDS:
        with fresh(backend) as (store, _, flags):
            live, plain = live_trials.request_seconds(store, week, REQUESTS, *flags)
        print(f"{backend}: {live * 1e3:.2f} ms against {plain * 1e3:.2f} ms without live state")
        print(f"{live / plain:.2f} times, at most 1.3: {verdict(live <= 1.3 * plain)}")


def main() -> None:
    parts: dict[str, Callable[[pl.DataFrame, pl.DataFrame], None]] = {
        each.__name__: each for each in (quality, latency, memory, kills)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    names = parser.parse_args().parts
    earlier, week = read_deskdrop()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        train(earlier, TRAINED)
        for name in names:
            parts[name](earlier, week)


if __name__ == "__main__":
    main()
