"""Training beside RecTools' HSTUModel, on MovieLens-1M.

`goal` runs only the race to it. `profile` needs no RecTools, and takes about a minute: it gives an
epoch's share of the matrix rate, and where its time goes.
"""

import re
import subprocess
import sys
import time
from itertools import takewhile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import polars as pl
import torch

from harness import PLAIN_HSTU, ROOT, Measured, measure, ml1m, run_seqrec, verdict

LEAST_SPEED_UP, MOST_MEMORY_SHARE = 20, 1 / 3
PUBLISHED_HR, PUBLISHED_NDCG = 0.3227, 0.1879
GOAL, LEAST_SPEED_UP_TO_GOAL = 0.18, 50
# So short a run has no time to overfit. These were chosen on validation.
QUICK_RECIPE = (
    "hstu",
    *PLAIN_HSTU,
    "train.epochs=3",
    "train.validate_every=3",
    "train.refit_epochs=0",
    "train.learning_rate=0.008",
    "model.dropout=0",
)


def peer_python() -> Path:
    """RecTools needs an older NumPy, so it has an environment of its own."""
    folder, requirements = ROOT / ".peers" / "rectools", ROOT / "benchmarks" / "rectools.txt"
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    return python


def epoch_seconds(run: Measured) -> float:
    return median(run.result["train"]["epoch_seconds"])


class Point(NamedTuple):
    seconds: float
    epoch: int
    ndcg: float


def curve(run: Measured) -> list[Point]:
    found = ((at, re.search(r"fit epoch (\d+)/.*ndcg@10 ([\d.]+)", line)) for at, line in run.log)
    return [Point(at, int(match[1]), float(match[2])) for at, match in found if match]


def epochs_short_of_the_goal(run: Measured) -> int:
    """The last validated epoch before the first that reaches it."""
    short = takewhile(lambda point: point.ndcg < GOAL, curve(run))
    return max((point.epoch for point in short), default=0)


def epoch_arithmetic(recipe: dict) -> float:
    """The multiplications and additions of the matrix products, with no padding or repeats."""
    users = pl.read_csv(ml1m(), separator=":", has_header=False, columns=[0]).to_series()
    # Two events are held out, and the last of the rest is only a target.
    tokens = (users.unique_counts().cast(pl.Int64) - 3).clip(upper_bound=recipe["model.window"])
    pairs, width = (tokens * (tokens + 1) // 2).sum(), recipe["model.width"]
    block = tokens.sum() * 5 * width**2 + pairs * 2 * width
    loss = tokens.sum() * (1 + recipe["loss.negatives"]) * width
    # Two operations each, and two more products in the backward pass.
    return 2 * 3 * (recipe["model.blocks"] * block + loss)


def matrix_speed() -> float:
    """Operations a second in a large float32 product."""
    matrix, seconds = torch.randn(2048, 2048), []
    for _ in range(15):
        began = time.monotonic()
        matrix @ matrix
        seconds.append(time.monotonic() - began)
    return 2 * len(matrix) ** 3 / median(seconds)


def compare_epochs(runs: dict[str, Measured], ours: Measured, peer: Measured) -> None:
    print("| | Seconds an epoch | Peak memory |\n|---|---|---|")
    for name, run in runs.items():
        print(f"| {name} | {epoch_seconds(run):.1f} | {run.peak_gb:.2f} GB |")
    speed_up, share = epoch_seconds(peer) / epoch_seconds(ours), ours.peak_gb / peer.peak_gb
    print(f"\n{speed_up:.1f} times as fast: {verdict(speed_up >= LEAST_SPEED_UP)}")
    print(f"{share:.2f} of the memory: {verdict(share <= MOST_MEMORY_SHARE)}")
    hr, ndcg = (ours.result["metrics"]["test"][name] for name in ("hr@10", "ndcg@10"))
    low, high = ours.result["intervals"]["test"]["ndcg@10"]
    print(
        f"Test HR@10 {hr:.4f} and NDCG@10 {ndcg:.4f} ({low:.4f} to {high:.4f}) in "
        f"{ours.seconds:.0f} s, where RecTools publishes {PUBLISHED_HR} and {PUBLISHED_NDCG}: "
        f"{verdict(hr >= PUBLISHED_HR and ndcg >= PUBLISHED_NDCG)}"
    )


def compare_time_to_goal(quick: Measured, paper: Measured, peer: Measured) -> None:
    """RecTools would take hours, so its epochs are read off our curve of the same model."""
    (seconds, _, valid), epochs = curve(quick)[-1], epochs_short_of_the_goal(paper)
    speed_up = epochs * epoch_seconds(peer) / seconds
    print(
        f"\nValidation NDCG@10 {valid:.4f} after {seconds:.1f} s, and a registered model after "
        f"{quick.seconds:.1f} s. The published settings are short of {GOAL} after {epochs} epochs "
        f"of {epoch_seconds(peer):.0f} s, which is {speed_up:.0f} times as long: "
        f"{verdict(valid >= GOAL and speed_up >= LEAST_SPEED_UP_TO_GOAL)}"
    )


def show_arithmetic(ours: Measured, profiled: Measured, speed: float) -> None:
    operations = epoch_arithmetic(ours.result["recipe"])
    print(
        f"\nAn epoch is {operations / 1e9:.0f} GFLOP in {epoch_seconds(ours):.2f} s, which is "
        f"{operations / epoch_seconds(ours) / speed:.0%} of {speed / 1e9:.0f} GFLOP/s."
    )
    updates = profiled.result["profile"]["updates"]
    for name, seconds in updates["operators"].items():
        print(f"{seconds / updates['seconds']:4.0%} {name}")


def run_peer(loss: str) -> Measured:
    return measure(peer_python(), ROOT / "benchmarks" / "rectools_epochs.py", ml1m(), loss)


def only_the_goal() -> None:
    """A constant rate makes these epochs the start of the whole run."""
    paper = run_seqrec("hstu-paper", "train.epochs=30")
    compare_time_to_goal(run_seqrec(*QUICK_RECIPE), paper, run_peer("sampled_softmax"))


def only_the_profile() -> None:
    settings = "hstu-paper", "train.validation=false"
    profiled = run_seqrec(*settings, "train.epochs=1", flags=["--profile"])
    timed = run_seqrec(*settings, "train.epochs=5", stages=("ingest", "preprocess", "train"))
    show_arithmetic(timed, profiled, matrix_speed())


def main() -> None:
    # First, so that no other run pays for compiling the kernels.
    profiled = run_seqrec("hstu-paper", "train.epochs=1", flags=["--profile"])
    peers = {f"RecTools, {loss}": run_peer(loss) for loss in ("softmax", "sampled_softmax")}
    speed, ours, quick = matrix_speed(), run_seqrec("hstu-paper"), run_seqrec(*QUICK_RECIPE)
    plain = run_seqrec("hstu-paper", "train.epochs=2", SEQREC_KERNELS="plain")
    faster = min(peers.values(), key=epoch_seconds)
    compare_epochs(peers | {"seqrec, plain PyTorch": plain, "seqrec": ours}, ours, faster)
    compare_time_to_goal(quick, ours, faster)
    show_arithmetic(ours, profiled, speed)


if __name__ == "__main__":
    {"": main, "goal": only_the_goal, "profile": only_the_profile}["".join(sys.argv[1:])]()
