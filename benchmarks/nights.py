"""Twenty nights of Online Retail, four of them spoilt, and cold runs beside some warm ones."""

import shutil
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


def main() -> None:
    days = sorted(public_data("online-retail").glob("*.csv*"))
    first = next(number for number, day in enumerate(days) if day.name >= FIRST_NIGHT)
    promoted, pairs = {}, []
    print(
        "| Night | Export | Start | Files parsed | Seconds | NDCG@10 | Outcome |\n"
        + "|---" * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        store, twin, data = (Path(scratch, name) for name in ("store", "twin", "data"))
        for night in range(1, NIGHTS + 1):
            kind, export = SPOILT.get(night, SOUND)
            data.mkdir()
            export(days[: first + night], data)
            if night in ALSO_COLD:
                # A copy, so that it has the same files cached as the warm run, and no more.
                cold = run_shop(data, shutil.copytree(store, twin), "train.warm_start=false")
                shutil.rmtree(twin)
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
    figures = {
        "NDCG@10": quality,
        "the fit's seconds": fit_seconds,
        "the run's seconds": lambda run: run.seconds,
    }
    for name, figure in figures.items():
        warm, cold = (mean(map(figure, runs)) for runs in zip(*pairs, strict=True))
        print(
            f"On {len(pairs)} nights, {name}: {warm:.4g} warm, {cold:.4g} cold ({warm / cold:.3f})"
        )
    print(f"A third of a cold run's time: {verdict(warm <= cold / 3)}")


if __name__ == "__main__":
    main()
