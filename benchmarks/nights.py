"""Nights of Online Retail: `python benchmarks/nights.py [warm]`.

Twenty nights, four of them spoilt, and cold runs beside some warm ones. With `warm`, only one warm
night beside a cold one, which takes a few minutes. Both run the source tree that PYTHONPATH names.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import polars as pl

from harness import Measured, public_data, run_shop, verdict

FIRST_NIGHT = "2011-10-20"
NIGHTS = 20
# Each is late in a line of warm starts, where drift would show.
ALSO_COLD = (4, 8, 13, 17)


def rewritten(change: pl.Expr) -> Callable[[list[Path], Path], None]:
    def export(days: list[Path], folder: Path) -> None:
        rows = pl.concat(pl.read_csv(day, infer_schema=False) for day in days)
        rows.with_columns(change).write_csv(folder / "all.csv")

    return export


def copied(choose: Callable[[list[Path]], list[Path]]) -> Callable[[list[Path], Path], None]:
    def export(days: list[Path], folder: Path) -> None:
        for day in choose(days):
            shutil.copy(day, folder)

    return export


SOUND = "sound", copied(lambda days: days)
SPOILT = {
    5: ("items shuffled", rewritten(pl.col("StockCode").shuffle(seed=0))),
    10: ("half the history missing", copied(lambda days: days[len(days) // 2 :])),
    14: ("a stale export", copied(lambda days: days[:-3])),
    15: ("ids in a new format", rewritten(("SKU-" + pl.col("StockCode")).alias("StockCode"))),
}


def quality(run: Measured) -> float:
    return run.result["metrics"]["test"]["ndcg@10"]


def fit_seconds(run: Measured) -> float:
    return sum(run.result["train"]["epoch_seconds"])


def days_until(night: int) -> list[Path]:
    days = sorted(public_data("online-retail").glob("*.csv*"))
    first = next(number for number, day in enumerate(days) if day.name >= FIRST_NIGHT)
    return days[: first + night]


def run_cold(data: Path, store: Path) -> Measured:
    """In a copy of the store, so that it has the same files cached as a warm run, and no more."""
    with tempfile.TemporaryDirectory() as scratch:
        return run_shop(
            data, shutil.copytree(store, Path(scratch, "store")), "train.warm_start=false"
        )


def warm_and_cold(night: int = ALSO_COLD[0]) -> tuple[Measured, Measured]:
    """One night's run from a warm start and from a cold one, after the night before."""
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store")
        data = Path(scratch, "data")
        data.mkdir()
        *earlier, newest = days_until(night)
        for day in earlier:
            shutil.copy(day, data)
        run_shop(data, store)
        shutil.copy(newest, data)
        cold = run_cold(data, store)
        warm = run_shop(data, store)
    if not warm.result["train"]["start"]["warm"]:
        sys.exit("The second night did not start warm.")
    return warm, cold


def compare(pairs: list[tuple[Measured, Measured]]) -> None:
    figures = {
        "NDCG@10": quality,
        "the fit's seconds": fit_seconds,
        "the run's seconds": lambda run: run.seconds,
    }
    for name, figure in figures.items():
        warm, cold = (mean(map(figure, runs)) for runs in zip(*pairs, strict=True))
        print(
            f"On {len(pairs)} night(s), {name}: {warm:.4g} warm, {cold:.4g} cold "
            f"({warm / cold:.3f})"
        )
    print(f"A third of a cold run's time: {verdict(warm <= cold / 3)}")


def twenty_nights() -> None:
    promoted, pairs = {}, []
    print(
        "| Night | Export | Start | Files parsed | Seconds | NDCG@10 | Outcome |\n"
        + "|---" * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store")
        data = Path(scratch, "data")
        for night in range(1, NIGHTS + 1):
            kind, export = SPOILT.get(night, SOUND)
            data.mkdir()
            export(days_until(night), data)
            if night in ALSO_COLD:
                cold = run_cold(data, store)
            run = run_shop(data, store)
            shutil.rmtree(data)
            result, warm = run.result, run.result["train"]["start"]["warm"]
            if night in ALSO_COLD and warm:
                pairs.append((run, cold))
            promoted[night] = result["promoted"]
            failed = [check["name"] for check in result["gate"]["checks"] if not check["passed"]]
            outcome = (
                "promoted"
                if result["promoted"]
                else f"held: {', '.join(failed) or result['reason']}"
            )
            print(
                f"| {night} | {kind} | {'warm' if warm else 'cold'} | {result['parts']['parsed']} "
                f"| {run.seconds:.0f} | {quality(run):.4f} | {outcome} |",
                flush=True,
            )
    held = sum(not promoted[night] for night in SPOILT)
    sound = sum(promoted[night] for night in promoted.keys() - SPOILT.keys())
    print(f"Spoilt nights held: {held} of {len(SPOILT)}: {verdict(held == len(SPOILT))}")
    print(f"Sound nights promoted: {sound} of {NIGHTS - len(SPOILT)}: {verdict(sound >= 14)}")
    compare(pairs)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            twenty_nights()
        case ["warm"]:
            compare([warm_and_cold()])
        case _:
            sys.exit(__doc__)
