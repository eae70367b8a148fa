"""An epoch of hstu-paper beside RecTools' HSTUModel, on MovieLens-1M. Use a quiet machine."""

import subprocess
import sys
from pathlib import Path
from statistics import mean

from harness import ROOT, Measured, measure, ml1m, run_seqrec, verdict

EPOCHS = 2
LEAST_SPEED_UP = 6
MOST_MEMORY_SHARE = 0.5


def peer_python() -> Path:
    """RecTools needs an older NumPy, so it has an environment of its own."""
    folder, requirements = ROOT / ".peers" / "rectools", ROOT / "benchmarks" / "rectools.txt"
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    return python


def epoch_seconds(run: Measured) -> float:
    """Without the first epoch, which warms up."""
    return mean(run.result["train"]["epoch_seconds"][1:])


def main() -> None:
    python, script = peer_python(), ROOT / "benchmarks" / "rectools_epochs.py"
    peers = {
        f"RecTools, {loss}": measure(python, script, ml1m(), loss, EPOCHS)
        for loss in ("softmax", "sampled_softmax")
    }
    ours = run_seqrec("hstu-paper", f"train.epochs={EPOCHS}")
    print("| | Seconds an epoch | Peak memory |\n|---|---|---|")
    for name, run in (peers | {"seqrec": ours}).items():
        print(f"| {name} | {epoch_seconds(run):.1f} | {run.peak_gb:.2f} GB |")
    faster = min(peers.values(), key=epoch_seconds)
    speed_up, share = epoch_seconds(faster) / epoch_seconds(ours), ours.peak_gb / faster.peak_gb
    print(f"\n{speed_up:.1f} times as fast: {verdict(speed_up >= LEAST_SPEED_UP)}")
    print(f"{share:.2f} of the memory: {verdict(share <= MOST_MEMORY_SHARE)}")


if __name__ == "__main__":
    main()
