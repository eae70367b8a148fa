"""COKD beside plain training, with as many updates of the student and with as much time.

The plain run of equal time gets more epochs, and a schedule that spans them. Times are those of
training alone, so run nothing else on the machine.
"""

import argparse
from dataclasses import dataclass
from statistics import mean, stdev

from harness import PLAIN_HSTU, public_data, run_seqrec


@dataclass(frozen=True)
class Case:
    recipe: str
    data: str
    metric: str
    epochs: int
    seeds: int
    settings: tuple[str, ...] = ()


# Half the arithmetic, so that a short run gets nearer to its end.
SHORTENED = ("model.layers=2", "data.vocabulary=4000", "train.warmup_updates=150")
CASES = {
    "ml-1m": Case(
        "hstu", "ml-1m/ratings.dat", "ndcg@10", 8, 3, (*PLAIN_HSTU, "data.split=leave_one_out")
    ),
    "multi30k": Case("transformer-multi30k", "multi30k", "bleu", 8, 1, SHORTENED),
}
# Nothing but the epochs may end a run, and only the scored weights are compared.
COMMON = ("train.refit_epochs=0", "train.max_updates=", "train.max_minutes=", "train.patience=")


@dataclass(frozen=True)
class Trial:
    updates: int
    seconds: float
    valid: float
    test: float


def trial(case: Case, arguments: argparse.Namespace, epochs: int, *settings: str) -> Trial:
    settings = (*case.settings, *COMMON, *arguments.set, f"train.epochs={epochs}", *settings)
    flags = ["--workers", str(arguments.workers)]
    result = run_seqrec(case.recipe, *settings, data=public_data(case.data), flags=flags).result
    valid, test = (result["metrics"][split][case.metric] for split in ("valid", "test"))
    return Trial(result["train"]["updates"], sum(result["train"]["epoch_seconds"]), valid, test)


def compare(case: Case, arguments: argparse.Namespace) -> dict[str, list[Trial]]:
    epochs = arguments.epochs or case.epochs
    seeds = [f"train.seed={seed}" for seed in range(arguments.seeds or case.seeds)]
    distill = (
        f"train.distill.teachers={arguments.teachers}",
        f"train.distill.alpha={arguments.alpha}",
    )
    plain = [trial(case, arguments, epochs, seed) for seed in seeds]
    taught = [trial(case, arguments, epochs, seed, *distill) for seed in seeds]
    longer = round(epochs * mean(t.seconds for t in taught) / mean(t.seconds for t in plain))
    return {
        "plain, equal updates": plain,
        f"COKD, {arguments.teachers} teacher(s), alpha {arguments.alpha}": taught,
        "plain, equal time": [trial(case, arguments, max(1, longer), seed) for seed in seeds],
    }


def spread(values: list[float]) -> str:
    return f"{mean(values):.4g}" + (f" ± {stdev(values):.2g}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=CASES, action="append", help="the default is both")
    parser.add_argument("--epochs", type=int, help="of the student")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--teachers", type=int, default=1)
    parser.add_argument("--alpha", type=float, default=0.95)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for name in arguments.data or CASES:
        case = CASES[name]
        rows = compare(case, arguments)
        print(f"| {name} | Seeds | Updates | Training | Valid {case.metric} | Test {case.metric} |")
        print("|---" * 6 + "|")
        for label, trials in rows.items():
            print(
                f"| {label} | {len(trials)} | {mean(t.updates for t in trials):,.0f} "
                f"| {mean(t.seconds for t in trials):.0f} s "
                f"| {spread([t.valid for t in trials])} | {spread([t.test for t in trials])} |"
            )
        print(flush=True)


if __name__ == "__main__":
    main()
