"""What workers gain, what checkpoints cost, and a soak of kills, on MovieLens-1M.

Usage: elastic.py [scaling] [checkpoints] [soak]. The first two need a quiet machine.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from harness import PLAIN_HSTU, measure, ml1m, verdict

SEQREC = [sys.executable, "-m", "seqrec"]
RECIPES = {"hstu-paper": (), "hstu": PLAIN_HSTU}
ROUNDS = 3
LEAST_SPEED_UP = 1.7
MOST_CHECKPOINT_SHARE = 0.03
DEFAULT_CHECKPOINT_SECONDS = 30
KILLS = 30


def flags(recipe: str, store: str, *settings: str) -> list[str]:
    settings = ("data.split=leave_one_out", *RECIPES[recipe], *settings)
    given = [f"--set={setting}" for setting in settings]
    return [recipe, f"--data={ml1m()}", f"--store={store}", "--json", "--quiet", *given]


def epoch_seconds(recipe: str, store: str, seed: int, workers: int, *settings: str) -> float:
    """The second epoch's. Each seed has to be new, so that nothing trained is reused."""
    fixed = ("train.epochs=2", "train.refit_epochs=0", "train.validate_every=2")
    given = [*flags(recipe, store, f"train.seed={seed}", *fixed, *settings), f"--run-id={seed}"]
    for stage in ("ingest", "preprocess", "train"):
        done = measure(*SEQREC, stage, *given, f"--workers={workers}")
    return done.result["train"]["epoch_seconds"][1]


def alternate(recipe: str, *arms: tuple[int, str]) -> list[float]:
    """The median of each arm. They take turns, so that a slow minute hits all alike."""
    seconds: list[list[float]] = [[] for _ in arms]
    with tempfile.TemporaryDirectory() as store:
        for turn in range(ROUNDS * len(arms)):
            seconds[turn % len(arms)].append(
                epoch_seconds(recipe, store, turn, *arms[turn % len(arms)])
            )
    for arm, each in zip(arms, seconds, strict=True):
        print(f"{recipe}, {arm[0]} worker(s), {arm[1]}: {', '.join(f'{s:.1f}' for s in each)} s")
    return [median(each) for each in seconds]


def scaling() -> None:
    usual = f"train.checkpoint_seconds={DEFAULT_CHECKPOINT_SECONDS}"
    for recipe in RECIPES:
        one, two = alternate(recipe, (1, usual), (2, usual))
        print(f"{one / two:.2f} times as fast: {verdict(one / two >= LEAST_SPEED_UP)}\n")


def checkpoints() -> None:
    """At the default interval their cost is lost in the noise, so they are taken far more often."""
    often = 0.5
    arms = [(2, f"train.checkpoint_seconds={seconds}") for seconds in (10**6, often)]
    without, taking = alternate("hstu-paper", *arms)
    share = taking / without - 1
    usual = share * often / DEFAULT_CHECKPOINT_SECONDS
    print(f"Every {often} s they cost {share:.1%}, which is {usual:.2%} at the default interval:")
    print(f"{verdict(usual < MOST_CHECKPOINT_SHARE)}\n")


def soak() -> None:
    settings = ("train.epochs=3", "train.checkpoint_seconds=0.3", "train.average_rate=0.05")
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as calm_store, tempfile.TemporaryDirectory() as store:
        calm_command, command = (
            [*SEQREC, "run", *flags("hstu", each, *settings), "--run-id=soak", "--workers=2"]
            for each in (calm_store, store)
        )
        calm = measure(*calm_command).result
        updates = sorted(rng.sample(range(1, calm["train"]["updates"] - 30), KILLS))
        process = None
        for update in updates:
            process = process or psutil.Popen(command, stdout=subprocess.DEVNULL)
            process = kill_one(process, Path(store), update, rng)
        if process:
            process.wait()
        hurt = measure(*command).result
        same = weights(store) == weights(calm_store) and hurt["metrics"] == calm["metrics"]
        starts = index_of(Path(store))["generation"]
    print(f"After {KILLS} kills and {starts} starts, the weights and the metrics are the calm")
    print(f"run's, bit for bit: {verdict(same)}")


def kill_one(
    process: psutil.Popen, store: Path, update: int, rng: random.Random
) -> psutil.Popen | None:
    """SIGKILL a random victim at a random moment. Returns the command if it lives on."""
    victim = rng.choice(["everything", "launcher", "torchrun", "worker"])
    reached = max(update, newest_update(store) + 1)
    if victim == "everything" and rng.random() < 0.5:
        victim = "everything, while starting"
        time.sleep(rng.uniform(0, 12))
    else:
        while newest_update(store) < reached:
            if process.poll() is not None:
                sys.exit("The run ended before all the kills.")
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.3))
    family = [process, *process.children(recursive=True)]
    chosen = {"launcher": family[:1], "torchrun": family[1:2], "worker": [rng.choice(family[-2:])]}
    print(f"update {newest_update(store)}: killing {victim}", file=sys.stderr)
    for each in chosen.get(victim, family):
        with suppress(psutil.NoSuchProcess):
            each.kill()
    survives = victim in ("torchrun", "worker")
    psutil.wait_procs(family[survives:])
    return process if survives else None


def index_of(store: Path) -> dict:
    path = store / "runs" / "soak" / "checkpoints" / "index.json"
    return json.loads(path.read_text()) if path.exists() else {"checkpoints": []}


def newest_update(store: Path) -> int:
    return max((entry["update"] for entry in index_of(store)["checkpoints"]), default=0)


def weights(store: str) -> dict[str, bytes]:
    (scored, served) = sorted(Path(store).glob("models/*/model/*/*/*.safetensors"))
    return {path.name: path.read_bytes() for path in (scored, served)}


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    benchmarks = {"scaling": scaling, "checkpoints": checkpoints, "soak": soak}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
