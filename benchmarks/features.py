"""What item features are worth on Amazon Beauty, with a tenth of the items hidden from training.

A hidden item keeps only the events that leave-one-out holds out: each user's last two.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from harness import measure, public_data, verdict
from seqrec.store.locations import local_path

HIDDEN_SHARE, LEAST_TIMES_CHANCE = 0.1, 5


def write_log(path: Path) -> tuple[pl.DataFrame, int]:
    """Whether each user's two targets are hidden, and the number of items."""
    lines = public_data("amazon-beauty/Beauty.txt").read_text().splitlines()
    histories = {user: items for user, *items in map(str.split, lines)}
    items = sorted({item for history in histories.values() for item in history})
    hidden = set(np.random.default_rng(0).choice(items, int(HIDDEN_SHARE * len(items)), False))
    kept = {
        user: [item for item in history[:-2] if item not in hidden] + history[-2:]
        for user, history in histories.items()
    }
    path.write_text("".join(f"{user} {' '.join(history)}\n" for user, history in kept.items()))
    targets = [
        (user, split, item in hidden)
        for user, history in kept.items()
        for split, item in zip(("valid", "test"), history[-2:], strict=True)
    ]
    return pl.DataFrame(targets, ["user", "set", "hidden"], orient="row"), len(items)


def hits(folder: Path, settings: list[str]) -> pl.DataFrame:
    flags = ["--data", folder / "log.txt", "--store", folder / "store", "--json"]
    flags += [
        f"--set={each}" for each in ("train.refit_epochs=0", "train.warm_start=no", *settings)
    ]
    result = measure(sys.executable, "-m", "seqrec", "run", *flags).result
    rows = pl.read_parquet(local_path(result["examples"])).filter(predictor="model")
    return rows.select("user", "set", "hr@10", "ndcg@10")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    table = f"data.item_table={public_data('amazon-beauty/Beauty_item2attributes.json')}"
    with tempfile.TemporaryDirectory() as scratch:
        targets, items = write_log(Path(scratch, "log.txt"))
        rows = pl.concat(
            hits(Path(scratch), [f"train.seed={seed}", *own, *arguments.set]).with_columns(
                features=bool(own)
            )
            for seed in range(arguments.seeds)
            for own in ([], [table])
        )
    rows = rows.join(targets, on=["user", "set"]).filter(set=arguments.split)
    means = rows.group_by("features", "hidden").agg(
        pl.mean("hr@10", "ndcg@10"), pl.n_unique("user")
    )
    print("| Features | Hidden targets | HR@10 | NDCG@10 | Users |\n|---|---|---|---|---|")
    for features, hidden, hr, ndcg, users in means.sort("hidden", "features").rows():
        print(f"| {features} | {hidden} | {hr:.4f} | {ndcg:.4f} | {users:,} |")
    hr = {(features, hidden): value for features, hidden, value, *_ in means.rows()}
    times, gain = hr[True, True] * items / 10, hr[True, False] - hr[False, False]
    print(f"\nHidden items have {times:.1f} times chance: {verdict(times >= LEAST_TIMES_CHANCE)}")
    print(f"The others' HR@10 changes by {gain:+.4f}: {verdict(gain >= 0)}")


if __name__ == "__main__":
    main()
