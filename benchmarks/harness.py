"""Running and measuring commands, for the benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Measured:
    result: dict[str, Any]
    seconds: float
    peak_gb: float


def public_data(name: str) -> Path:
    path = Path(os.environ.get("SEQREC_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        sys.exit(f"{path} is missing. Set SEQREC_TEST_DATA to a folder that holds {name}.")
    return path


def ml1m() -> Path:
    return public_data("ml-1m/ratings.dat")


def measure(*command: object) -> Measured:
    """Run a command that prints one JSON object, for its wall time and peak resident memory."""
    began = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Measured(json.loads(output), time.monotonic() - began, usage.ru_maxrss * unit / 1e9)


def run_seqrec(recipe: str, *settings: str) -> Measured:
    """All five stages on MovieLens-1M, leave-one-out, in a new store so that nothing is reused."""
    flags = [f"--set={setting}" for setting in ("data.split=leave_one_out", *settings)]
    with tempfile.TemporaryDirectory() as store:
        command = ["run", recipe, "--data", ml1m(), "--store", store, "--json", *flags]
        return measure(sys.executable, "-m", "seqrec", *command)


def run_shop(data: Path, store: Path, *settings: str) -> Measured:
    """The default recipe on an export of Online Retail, less its cancellations."""
    flags = [f"--set={each}" for each in ("data.where=Quantity > 0", "data.holdout=14d", *settings)]
    command = ["run", "--data", data, "--store", store, "--name", "shop", "--json", "--quiet"]
    return measure(sys.executable, "-m", "seqrec", *command, *flags)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
