"""The default recipe beside the simple baselines on real logs, at cutoffs that chose no setting."""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from harness import measure_run, public_data, verdict
from seqrec.store.locations import local_path

RESAMPLES = 2000
TMALL_TYPES = {"0": "click", "1": "buy", "2": "favourite", "3": "cart"}
SESSION_PAUSE = 1800


def tmall() -> pl.DataFrame:
    """Its dates have no year, and its types are numbers."""
    events = pl.read_csv(public_data("tmall/t_alibaba_data.csv"), infer_schema=False)
    return events.select(
        "user_id",
        item_id="brand_id",
        type=pl.col("type").replace_strict(TMALL_TYPES),
        date=("2014-" + pl.col("visit_datetime")).str.to_date("%Y-%m-%d"),
    )


def grocer() -> pl.DataFrame:
    rows = pl.read_parquet(public_data("complete-journey/transactions.parquet"))
    return rows.select(user="household_id", item="product_id", time="transaction_timestamp")


def small_range_grocer() -> pl.DataFrame:
    """Another shape: a third of the households, who buy types of product and repeat far more."""
    products = pl.read_parquet(public_data("complete-journey/products.parquet"))
    types = products.select(item="product_id", type="product_type").drop_nulls()
    rows = grocer().filter(pl.col("user") % 3 == 0).join(types, "item", maintain_order="left")
    return rows.select("user", "time", item="type")


def long_sessions() -> pl.DataFrame:
    """MovieLens-100K as anonymous sittings, of tens of ratings each."""
    columns = ["user", "item", "rating", "time"]
    path = public_data("ml-100k/u.data")
    rows = pl.read_csv(path, separator="\t", has_header=False, new_columns=columns).sort("time")
    number = (pl.col("time").diff().fill_null(0) > SESSION_PAUSE).cum_sum().over("user")
    return rows.select("item", "time", session_id=pl.format("{}-{}", "user", number))


@dataclass(frozen=True)
class Log:
    data: str | Callable[[], pl.DataFrame]
    settings: tuple[str, ...]
    last_days: tuple[str | None, ...]
    rivals: tuple[str, ...]
    """The ratio is to the best of these."""
    target: float | None = None
    model: str = "model"


LOGS = {
    "online-retail": Log(
        "online-retail",
        ("data.where=Quantity > 0", "data.holdout=14d"),
        ("2011-10-14", "2011-11-11", "2011-12-09"),
        ("favourites",),
        1.10,
    ),
    "complete-journey": Log(
        grocer,
        ("data.holdout=14d",),
        ("2017-11-05", "2017-12-03", "2017-12-31"),
        ("favourites",),
        1.04,
    ),
    "yoochoose": Log("yoochoose", ("data.holdout=1d",), (None,), ("session_knn",), 1.10),
    "deskdrop": Log(
        "deskdrop/users_interactions.csv.zip",
        ("data.holdout=7d",),
        ("2016-10-31", "2016-12-15", "2017-02-15"),
        ("live_fading_count",),
        1.10,
        model="model_with_live_counts",
    ),
    "tmall": Log(
        tmall,
        ("data.event_type=type", "data.target_events=buy", "data.holdout=14d"),
        ("2014-07-18", "2014-08-01", "2014-08-15"),
        ("favourites", "target_favourites"),
        1.15,
    ),
    "long-sessions": Log(long_sessions, (), (None,), ("session_knn", "item_to_item")),
    "small-range": Log(small_range_grocer, ("data.holdout=7d",), ("2017-12-03",), ("favourites",)),
}


def test_rows(log: Log, last_day: str | None, kept: Path) -> pl.DataFrame:
    """One cold run's results on its test examples. A result that is kept is not made again."""
    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "events.parquet")
            if isinstance(log.data, str):
                data = public_data(log.data)
            else:
                log.data().write_parquet(data)
            until = [f"data.until={last_day}"] if last_day else []
            run = measure_run(data, Path(folder, "store"), *log.settings, *until)
            facts = {"seconds": run.seconds, "peak_gb": run.peak_gb, **run.result["ranker"]}
            kept.with_suffix(".json").write_text(json.dumps(facts))
            rows = pl.read_parquet(local_path(run.result["examples"]))
            rows.filter(set="test").write_parquet(kept)
    print(last_day, kept.with_suffix(".json").read_text())
    return pl.read_parquet(kept)


def resampled_means(periods: list[pl.DataFrame], metric: str) -> dict[str, np.ndarray]:
    """Each predictor's mean over the periods, and then the same for each resample of the users."""
    rng = np.random.default_rng(0)
    means = []
    for rows in periods:
        by_user = (
            rows.drop_nulls(metric).group_by("predictor", "user").agg(pl.sum(metric), pl.len())
        )
        sums = by_user.pivot("predictor", index="user", values=metric).sort("user").drop("user")
        examples = by_user.filter(predictor="model").sort("user")["len"].to_numpy()
        drawn = rng.multinomial(len(sums), np.ones(len(sums)) / len(sums), RESAMPLES)
        weights = np.vstack([np.ones(len(sums)), drawn])
        totals = weights @ examples
        means.append({column.name: weights @ column.to_numpy() / totals for column in sums})
    shared = [name for name in means[0] if all(name in each for each in means)]
    return {name: np.mean([each[name] for each in means], 0) for name in shared}


def with_interval(values: np.ndarray, form: str) -> str:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return f"{values[0]:{form}} ({low:{form}} to {high:{form}})"


def show(log: Log, periods: list[pl.DataFrame]) -> None:
    for metric in ("new_ndcg@10", "ndcg@10"):
        if metric in periods[0].columns:
            means = resampled_means(periods, metric)
            best_first = sorted(means, key=lambda name: -means[name][0])
            print(f"{metric}:", ", ".join(f"{name} {means[name][0]:.4f}" for name in best_first))
    rival = max(log.rivals, key=lambda name: means[name][0])
    ratio = means[log.model] / means[rival]
    target = f"; {log.target} is {verdict(ratio[0] >= log.target)}" if log.target else ""
    print(f"{log.model} over {rival}: {with_interval(ratio, '.3f')}{target}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", metavar="|".join(LOGS), default=list(LOGS))
    parser.add_argument("--keep", type=Path, help="A folder for the results, to resume from.")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in flags.logs:
            print(f"## {name}")
            log = LOGS[name]
            paths = {day: folder / f"{name}-{day}.parquet" for day in log.last_days}
            show(log, [test_rows(log, day, path) for day, path in paths.items()])


if __name__ == "__main__":
    main()
