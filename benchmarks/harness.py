"""Running and measuring commands, for the benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synthetic import write_log

ROOT = Path(__file__).parents[1]
# Makes `hstu` a plain network, for the benchmarks that are about the engine.
PLAIN_HSTU = (
    "model.heads=1",
    "model.time_gaps=false",
    "model.input_table=false",
    "model.blend=false",
    "train.optimizer=adamw",
    "train.learning_rate=0.004",
    "train.weight_decay=0",
)


@dataclass(frozen=True)
class Measured:
    result: dict[str, Any]
    seconds: float
    cpu_seconds: float
    peak_gb: float
    log: list[tuple[float, str]]
    """Each line, with the seconds since the start."""


def public_data(name: str) -> Path:
    path = Path(os.environ.get("SEQREC_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        sys.exit(f"{path} is missing. Set SEQREC_TEST_DATA to a folder that holds {name}.")
    return path


def ml1m() -> Path:
    return public_data("ml-1m/ratings.dat")


def synthetic_log(events: int, items: int) -> Path:
    """A made-up log, which is kept under build/ since a large one takes minutes to write."""
    path = ROOT / "build" / "logs" / f"{events}-events-{items}-items.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_log(path.with_suffix(".part"), events, items)
        path.with_suffix(".part").rename(path)
    return path


def measure(*command: object, **environment: str) -> Measured:
    """Run a command that prints one JSON object, for its times and peak resident memory."""
    began, log = time.monotonic(), []
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        ) as process,
    ):
        assert process.stderr is not None
        for line in process.stderr:
            log.append((time.monotonic() - began, line))
            sys.stderr.write(line)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        if status:
            sys.exit(f"This failed: {' '.join(map(str, command))}")
        output.seek(0)
        unit = 1 if sys.platform == "darwin" else 1024
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measured(json.load(output), seconds, cpu_seconds, usage.ru_maxrss * unit / 1e9, log)


def run_seqrec(
    recipe: str,
    *settings: str,
    data: Path | None = None,
    stages: Sequence[str] = ("run",),
    flags: Sequence[str] = (),
    **environment: str,
) -> Measured:
    """In a new store, so that nothing is reused. The default data is MovieLens-1M, leave-one-out.

    The result is the last stage's.
    """
    if data is None:
        data, settings = ml1m(), ("data.split=leave_one_out", *settings)
    with tempfile.TemporaryDirectory() as store:
        arguments = [recipe, "--data", data, "--store", store, "--run-id=bench", "--json", *flags]
        arguments += [f"--set={setting}" for setting in settings]
        command = sys.executable, "-m", "seqrec"
        return [measure(*command, stage, *arguments, **environment) for stage in stages][-1]


def measure_run(data: Path, store: Path, *settings: str, name: str = "model") -> Measured:
    """The default recipe, in this store."""
    command = ["run", "--data", data, "--store", store, "--name", name, "--json", "--quiet"]
    return measure(sys.executable, "-m", "seqrec", *command, *(f"--set={s}" for s in settings))


def run_shop(data: Path, store: Path, *settings: str) -> Measured:
    """The same on an export of Online Retail, less its cancellations."""
    shop = "data.where=Quantity > 0", "data.holdout=14d"
    return measure_run(data, store, *shop, *settings, name="shop")


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
