"""Reads the manual's pages, and follows their commands in this process with short training."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
SHORT = {"train.epochs": 1, "model.ranker": "linear", "evaluate.resamples": 50}
# The end of the tutorial's third step, with which several guides begin.
TRAIN_THE_SHOP = (
    "python examples/make_data.py shop\n"
    "seqrec run --data data/orders --name shop --set data.holdout=7d\n"
)


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    return "".join(blocks(page, "sh")).splitlines()


def flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def follow(cli, lines, settings=SHORT):
    """Returns all that seqrec printed."""
    assert lines
    printed = ""
    for line in lines:
        if not line.startswith("seqrec "):
            run_in_shell(line)
            continue
        command, _, output = line.partition(" > data/")
        words = shlex.split(command, comments=True)[1:]
        if words[0] in ("run", "tune", "backtest"):
            words += flags(settings)
        outcome = cli(*words)
        assert outcome.code == 0 and "Note:" not in outcome.err, (line, outcome.err)
        if output:
            Path("data", output).write_text(outcome.out)
        printed += outcome.err + outcome.out
    return printed


def run_in_shell(line, folder=None):
    """Runs a line as from the root of a clone, but writes in the working folder."""
    line = re.sub(r"(?<=python )(?=examples/|benchmarks/)", f"{shlex.quote(str(ROOT))}/", line)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(line, shell=True, check=True, cwd=folder, env=os.environ | {"PATH": path})
