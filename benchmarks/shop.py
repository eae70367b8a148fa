"""The default recipe beside every baseline on Online Retail, over three 14-day test windows."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from harness import public_data, run_shop, verdict
from seqrec.store.locations import local_path

# The last day of each log. No window of the second three overlaps a log of the first three.
TUNING = ("2011-06-23", "2011-08-04", "2011-09-15")
HELD_OUT = ("2011-10-14", "2011-11-11", "2011-12-09")
TARGETS = {"ndcg@10": 1.05, "new_ndcg@10": 1.2}
RESAMPLES = 2000


def resampled_means(windows: list[pl.DataFrame], metric: str) -> dict[str, np.ndarray]:
    """Each predictor's mean over the windows, and then the same for each resample of the users."""
    rng, means = np.random.default_rng(0), []
    for rows in windows:
        table = rows.pivot("predictor", index="user", values=metric).drop("user").drop_nulls()
        counts = rng.multinomial(len(table), np.ones(len(table)) / len(table), RESAMPLES)
        weights = np.vstack([np.ones(len(table)), counts]) / len(table)
        means.append({name: weights @ table[name].to_numpy() for name in table.columns})
    shared = [name for name in means[0] if all(name in each for each in means)]
    return {name: np.mean([each[name] for each in means], 0) for name in shared}


def with_interval(values: np.ndarray, form: str = ".4f") -> str:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return f"{values[0]:{form}} ({low:{form}} to {high:{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--tuning", action="store_true", help="Use the three earlier logs.")
    flags, windows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as store:
        for day in TUNING if flags.tuning else HELD_OUT:
            settings = f"data.until={day}", "train.warm_start=false", *flags.settings
            result = run_shop(public_data("online-retail"), Path(store), *settings).result
            windows.append(pl.read_parquet(local_path(result["examples"])).filter(set="test"))
            print(day, result["split"]["test"])
    means = {metric: resampled_means(windows, metric) for metric in TARGETS}
    print(f"| | {' | '.join(TARGETS)} |\n|---|---|---|")
    for name in means["ndcg@10"]:
        print(f"| {name} | {' | '.join(with_interval(each[name]) for each in means.values())} |")
    for metric, values in means.items():
        ranked = sorted((n for n in result["baselines"]), key=lambda name: -values[name][0])
        for name in ranked[:2]:
            ratio = values["model"] / values[name]
            met = verdict(ratio[0] >= TARGETS[metric])
            print(
                f"{metric} over {name}: {with_interval(ratio, '.3f')}; {TARGETS[metric]} is {met}"
            )
        if "blend_without_network" in values:
            gain = values["model"] - values["blend_without_network"]
            print(f"{metric}: the network adds {with_interval(gain, '+.4f')} to the blend")


if __name__ == "__main__":
    main()
