"""The memory of four workers with two million items of width 384, sharded and replicated.

Four replicas of that table would take more memory than most machines have. So they are measured
on two smaller catalogues, and the line through those is extended. With `whole`, the sharded run
goes on to fit the index and the rankers, which takes a long time. Linux only.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness import verdict
from synthetic import write_log

ITEMS, WIDTH, WORKERS = 2_000_000, 384, 4
SMALLER = 50_000, 100_000
MOST_SHARE = 0.45
LEAST_FREE_GB = 2
SETTINGS = (
    f"model.width={WIDTH}",
    "model.window=20",
    "model.members=1",
    "model.input_table=false",
    "model.blend=false",
    "data.split=leave_one_out",
    "data.max_examples=64",
    "train.batch_size=32",
    "train.microbatch_tokens=160",
    "train.max_updates=4",
    "train.refit_epochs=1",
    "train.timeout_seconds=3600",
)


@dataclass(frozen=True)
class Peaks:
    """Gigabytes."""

    workers: list[float]
    """Each one's peak resident memory through the fit, the refit and their checkpoints."""
    afterwards: float
    """The leader's peak while it completes the model, without the files that it has mapped."""


def gigabytes(process: psutil.Process, field: str) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e9


def workers_of(launcher: psutil.Process) -> list[psutil.Process]:
    ranked = {child.environ().get("RANK"): child for child in launcher.children(recursive=True)}
    return [ranked[str(rank)] for rank in range(WORKERS)]


def measure(items: int, sharded: bool, whole: bool = False) -> Peaks:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The split holds out two of each user's hundred events, and some items with them.
        write_log(folder / "log.csv", items * 21 // 20, items * 41 // 40)
        settings = (*SETTINGS, f"model.shard_items={sharded}")
        flags = ["--data=log.csv", "--store=store", "--run-id=bench"]
        flags += [f"--set={setting}" for setting in settings]
        seqrec = [sys.executable, "-m", "seqrec"]
        for stage in ("ingest", "preprocess"):
            subprocess.run([*seqrec, stage, *flags], cwd=folder, check=True)
        flags += ["--device=cpu", f"--workers={WORKERS}"]
        launcher = psutil.Popen([*seqrec, "train", *flags], cwd=folder)
        try:
            return watch(launcher, folder / "store", whole)
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in (launcher, *launcher.children(recursive=True)):
                    process.kill()
            launcher.wait()


def watch(launcher: psutil.Popen, store: Path, whole: bool) -> Peaks:
    def is_running() -> bool:
        time.sleep(0.1)
        if psutil.virtual_memory().available < LEAST_FREE_GB * 1e9:
            sys.exit("This machine is about to run out of memory.")
        if launcher.poll():
            sys.exit("Training has failed.")
        return launcher.poll() is None

    # The leader writes this file first when it begins to complete the model.
    while is_running() and not any(store.glob(".scratch/*/files/model.json")):
        pass
    workers = workers_of(launcher)
    peaks = [gigabytes(worker, "VmHWM") for worker in workers]
    afterwards = 0.0
    while whole and is_running():
        with suppress(OSError):
            afterwards = max(afterwards, gigabytes(workers[0], "RssAnon"))
    return Peaks(peaks, afterwards)


def shown(peaks: Peaks) -> str:
    return f"{sum(peaks.workers):.1f} GB ({', '.join(f'{each:.2f}' for each in peaks.workers)})"


if __name__ == "__main__":
    small, large = (measure(items, sharded=False) for items in SMALLER)
    sharded = measure(ITEMS, sharded=True, whole="whole" in sys.argv)
    slope = (sum(large.workers) - sum(small.workers)) / (SMALLER[1] - SMALLER[0])
    replicated = sum(large.workers) + slope * (ITEMS - SMALLER[1])
    share = sum(sharded.workers) / replicated
    print(
        f"replicated, {SMALLER[0]:,} items: {shown(small)}\n"
        f"replicated, {SMALLER[1]:,} items: {shown(large)}\n"
        f"replicated, {ITEMS:,} items: {replicated:.1f} GB, extrapolated\n"
        f"sharded, {ITEMS:,} items: {shown(sharded)}; a table is {ITEMS * WIDTH * 4 / 1e9:.2f} GB\n"
        f"{share:.2f} of the replicated workers' memory: {verdict(share <= MOST_SHARE)}"
    )
    if sharded.afterwards:
        print(f"the leader then takes {sharded.afterwards:.1f} GB, beside its mapped files")
