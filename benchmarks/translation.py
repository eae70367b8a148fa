"""Translation on Multi30k, English to German: speed beside OpenNMT-py, and each recipe's BLEU.

Use a quiet machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, Measured, measure, public_data, verdict
from seqrec.stages.run.context import Request, open_run
from seqrec.tasks.translate.data.prepared import PreparedCorpus

MAIN = "transformer-multi30k"
LEAST_BLEU = {MAIN: 36, "lstm": 20, "decoder-only": 20}
MOST_MINUTES = 120
LEAST_SPEED_UP, LEAST_TOKENS_ON_A_CORE = 2, 7500
THREADS = (1, 2)
PEER, PEER_UPDATES = "OpenNMT-py==3.5.1", 20


def peer_python() -> Path:
    folder = ROOT / ".peers" / "opennmt"
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    subprocess.run([*install, "-r", ROOT / "benchmarks" / "opennmt.txt"], check=True)
    subprocess.run([*install, "--no-deps", PEER], check=True)
    return python


def seqrec(
    stage: str, recipe: str, store: Path, settings: list[str], workers: int = 1, **environment: str
) -> Measured:
    flags = ["--data", public_data("multi30k"), "--store", store, "--run-id=bench", "--json"]
    flags += [f"--workers={workers}", *(f"--set={each}" for each in settings)]
    return measure(sys.executable, "-m", "seqrec", stage, recipe, *flags, **environment)


def write_pieces(store: Path, folder: Path) -> int:
    """The training text as the peer reads it. Returns the tokens that an epoch predicts."""
    run = open_run(Request(store=str(store), run_id="bench"), may_start=False)
    prepared = PreparedCorpus(run.artifact("preprocess").folder)
    pairs, vocabulary = prepared.split("train"), prepared.vocabulary
    for side in ("source", "target"):
        lines = (" ".join(map(str, each)) + "\n" for each in vocabulary.pieces(pairs[side]))
        (folder / side).write_text("".join(lines))
    # The peer has special pieces of its own in place of the first two.
    (folder / "pieces").write_text("".join(f"{n}\t1\n" for n in range(2, vocabulary.size)))
    return int(vocabulary.encode(pairs["target"]).lengths.sum())


def speed(settings: list[str]) -> None:
    """One process each, on one thread and on two. seqrec's figure is of its first epoch."""
    python, script = peer_python(), ROOT / "benchmarks" / "opennmt_updates.py"
    # Tokens are counted for a whole epoch, so nothing may cut it short.
    uncut = [f"train.max_{limit}=" for limit in ("updates", "minutes", "examples")]
    settings = [*settings, *uncut, "train.epochs=1", "train.validation=false"]
    rows: dict[tuple[str, int], tuple[float, int]] = {}
    for threads in THREADS:
        with tempfile.TemporaryDirectory() as scratch:
            folder, cores = Path(scratch), {"OMP_NUM_THREADS": str(threads)}
            for name, precision in (("seqrec", "auto"), ("seqrec in float32", "float32")):
                own, store = [*settings, f"train.precision={precision}"], folder / precision
                for stage in ("ingest", "preprocess", "train"):
                    result = seqrec(stage, MAIN, store, own, **cores).result
                tokens, trained = write_pieces(store, folder), result["train"]
                rows[name, threads] = tokens / trained["epoch_seconds"][-1], trained["parameters"]
                if result["recipe"]["train.precision"] == "float32":
                    break
            (folder / "recipe.json").write_text(json.dumps(result["recipe"]))
            peer = measure(python, script, folder, PEER_UPDATES, **cores).result
            rows["OpenNMT-py", threads] = peer["tokens_a_second"], peer["parameters"]
    print("| | Threads | Target tokens a second | Parameters |\n|---|---|---|---|")
    for (name, threads), (tokens_a_second, parameters) in rows.items():
        print(f"| {name} | {threads} | {tokens_a_second:,.0f} | {parameters:,} |")
    speed_up = min(rows["seqrec", n][0] / rows["OpenNMT-py", n][0] for n in THREADS)
    print(f"\nAt least {speed_up:.1f} times as fast: {verdict(speed_up >= LEAST_SPEED_UP)}")
    one_core = rows["seqrec", 1][0]
    print(f"{one_core:,.0f} on one core: {verdict(one_core >= LEAST_TOKENS_ON_A_CORE)}\n")


def quality(recipe: str, settings: list[str], workers: int) -> None:
    with tempfile.TemporaryDirectory() as store:
        done = seqrec("run", recipe, Path(store), settings, workers)
    valid = done.result["metrics"]["valid"]["bleu_lowercase"]
    test, minutes = done.result["metrics"]["test"], done.seconds / 60
    low, high = done.result["intervals"]["test"]["bleu_lowercase"]
    met = test["bleu_lowercase"] >= LEAST_BLEU[recipe] and minutes <= MOST_MINUTES
    print(
        f"{recipe}: lower-cased BLEU {test['bleu_lowercase']:.1f} ({low:.1f} to {high:.1f}), "
        f"{valid:.1f} on validation, "
        f"cased {test['bleu']:.1f}, chrF {test['chrf']:.1f}, perplexity {test['perplexity']:.2f}, "
        f"after {done.result['train']['updates']:,} updates and {minutes:.0f} minutes, where "
        f"copying has {done.result['baselines']['copy_source']['bleu_lowercase']:.1f}: "
        f"{verdict(met)}",
        flush=True,
    )


def main() -> None:
    parser, known = argparse.ArgumentParser(description=__doc__), ["speed", *LEAST_BLEU]
    parser.add_argument("names", nargs="*", help=f"of {', '.join(known)}; the default is all")
    parser.add_argument("--workers", type=int, default=2, help="for the recipes")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"there is no benchmark {unknown.pop()}")
    for name in arguments.names or known:
        if name == "speed":
            speed(arguments.set)
        else:
            quality(name, arguments.set, arguments.workers)


if __name__ == "__main__":
    main()
