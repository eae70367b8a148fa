"""This tree's speed as a ratio to the last release's. Use a quiet machine, with wrk.

Name any of `epoch`, `run`, `large` and `night` to measure only those. `run` also serves its models.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from unittest import mock

from harness import ROOT, Measured, measure, ml1m, run_seqrec, synthetic_log, verdict
from nights import warm_and_cold
from serving import measure_server

RELEASE = "d13b226"
MOST_NDCG_LOST = 0.003
MOST_WARM_SHARE = 1 / 3

Trees = dict[str, Path]
"""The `trainer` folders of the release and of this tree, in that order."""


def show(work: str, figures: list[str], ratio: float, target: float) -> None:
    print(
        f"| {work} | {' | '.join(figures)} | {ratio:.2f} | {target}, {verdict(ratio >= target)} |",
        flush=True,
    )


def ndcg(run: Measured) -> float:
    return run.result["metrics"]["test"]["ndcg@10"]


def epoch(trees: Trees) -> None:
    """The trees take turns, and each run's first epoch is left out."""
    settings = "train.epochs=4", "train.validate_every=4"
    stages = "ingest", "preprocess", "train"
    seconds: dict[str, list[float]] = {name: [] for name in trees}
    for name, tree in [*trees.items()] * 2:
        run = run_seqrec("hstu-paper", *settings, stages=stages, PYTHONPATH=str(tree))
        seconds[name] += run.result["train"]["epoch_seconds"][1:]
    before, now = map(median, seconds.values())
    show("An epoch of hstu-paper", [f"{before:.2f} s", f"{now:.2f} s"], before / now, 1.6)


def run(trees: Trees) -> None:
    with tempfile.TemporaryDirectory() as folder:
        stores = {name: Path(folder, name) for name in trees}
        flags = "--data", ml1m(), "--set=data.split=leave_one_out", "--name=model", "--json"
        command = sys.executable, "-m", "seqrec", "run", *flags
        before, now = (
            measure(*command, "--store", stores[name], PYTHONPATH=str(tree))
            for name, tree in trees.items()
        )
        figures = [f"{each.seconds:.0f} s, NDCG@10 {ndcg(each):.4f}" for each in (before, now)]
        figures[-1] += f" ({verdict(ndcg(now) >= ndcg(before) - MOST_NDCG_LOST)})"
        show("The default on MovieLens-1M", figures, before.seconds / now.seconds, 1.3)
        old, new = (measure_server(tree, stores[name]) for name, tree in trees.items())
    figures = [f"{each.requests_a_second:,.0f}, p99 {each.p99_ms:.0f} ms" for each in (old, new)]
    figures[-1] += f" ({verdict(new.p99_ms < old.p99_ms)})"
    show("Lists a second", figures, new.requests_a_second / old.requests_a_second, 2)


def large(trees: Trees) -> None:
    data = synthetic_log(20_000_000, 1_000_000)
    before, now = (
        run_seqrec("hstu", "train.epochs=1", data=data, PYTHONPATH=str(tree))
        for tree in trees.values()
    )
    figures = [
        f"{each.seconds:.0f} s, NDCG@10 {ndcg(each):.4f}, {each.peak_gb:.1f} GB"
        for each in (before, now)
    ]
    figures[-1] += f" ({verdict(now.peak_gb <= before.peak_gb)})"
    show("20 million events", figures, before.seconds / now.seconds, 3)


def night(trees: Trees) -> None:
    pairs = []
    for tree in trees.values():
        with mock.patch.dict(os.environ, PYTHONPATH=str(tree)):
            pairs.append([each.seconds for each in warm_and_cold()])
    figures = [f"{warm:.0f} s of {cold:.0f} s, {warm / cold:.2f}" for warm, cold in pairs]
    (warm_before, _), (warm, cold) = pairs
    met = verdict(warm / cold <= MOST_WARM_SHARE)
    print(f"| A warm night | {' | '.join(figures)} | {warm_before / warm:.2f} | a third, {met} |")


def main() -> None:
    parts: dict[str, Callable[[Trees], None]] = {
        part.__name__: part for part in (epoch, run, night, large)
    }
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "trainer"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        trees = {"release": Path(folder, "trainer"), "now": ROOT / "trainer"}
        for tree in trees.values():
            # So that no measured run pays for compiling the kernels or the bytecode.
            run_seqrec(
                "hstu", "train.epochs=1", data=synthetic_log(5000, 100), PYTHONPATH=str(tree)
            )
        print(f"| Work | {RELEASE} | Now | Ratio | Target |\n" + "|---" * 5 + "|")
        for name in sys.argv[1:] or parts:
            parts[name](trees)


if __name__ == "__main__":
    main()
