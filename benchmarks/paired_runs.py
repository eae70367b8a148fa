"""Runs that can be stopped and taken up again, and paired comparisons of them over seeds."""

import hashlib
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any, Self

import polars as pl
from scipy import stats

from harness import Measured, measure
from seqrec.contracts import CLUSTER, Goal, Metrics
from seqrec.stages.evaluation.paired_bootstrap import CONFIDENCE, PairedBootstrap
from seqrec.stages.evaluation.results import EXAMPLES
from seqrec.stages.results import TrainResult
from seqrec.stages.run.context import Request, open_run

RESAMPLES = 1000


@dataclass(frozen=True)
class Arm:
    """One way to train, which a trial runs with several seeds."""

    recipe: str
    data: Path
    settings: tuple[str, ...] = ()

    def plus(self, *settings: str) -> Self:
        return replace(self, settings=(*self.settings, *settings))


@dataclass(frozen=True)
class Outcome:
    """A finished run. `name` is its id, and its model's."""

    name: str
    measured: Measured
    training: TrainResult
    test_rows: pl.DataFrame

    def metric(self, split: str, name: str) -> float:
        return self.measured.result["metrics"][split][name]

    @property
    def fit_seconds(self) -> float:
        """Over all attempts, where `measured` has only the last."""
        return sum(epoch.model_dump()["seconds"] for epoch in self.training.fit.epochs)


@dataclass(frozen=True)
class Trial:
    """Runs arms in a folder that outlives it. A finished run is read, and a broken one resumes."""

    folder: Path
    seeds: int
    overrides: tuple[str, ...]
    """Settings that come after every arm's own."""
    goal: Goal

    def seqrec(self, *arguments: object) -> Measured:
        """A command's result, which is kept."""
        path = self.folder / f"{_digest(arguments)}.json"
        if not path.exists():
            store = "--store", self.folder / "store", "--json"
            done = measure(sys.executable, "-m", "seqrec", *arguments, *store)
            written = path.with_suffix(".part")
            written.write_text(json.dumps(asdict(replace(done, log=[]))))
            written.rename(path)
        return Measured(**json.loads(path.read_text()))

    def run(self, arm: Arm, seed: int) -> Outcome:
        settings = (*arm.settings, *self.overrides, f"train.seed={seed}")
        arguments = [arm.recipe, "--data", arm.data, *(f"--set={each}" for each in settings)]
        # With a model's name to itself, a run meets no champion and starts cold.
        name = f"t{_digest(arguments)}"
        measured = self.seqrec("run", *arguments, "--name", name, "--run-id", name)
        run = open_run(Request(store=str(self.folder / "store"), run_id=name), may_start=False)
        rows = pl.read_parquet(run.artifact("evaluate").folder / EXAMPLES)
        test_rows = rows.filter(set="test", predictor="model").drop("set", "predictor")
        return Outcome(name, measured, TrainResult.of(run.artifact("train")), test_rows)

    def run_seeds(self, arm: Arm) -> list[Outcome]:
        return [self.run(arm, seed) for seed in range(self.seeds)]

    def choose(self, arm: Arm, options: Sequence[Sequence[str]]) -> Arm:
        """The arm with the option that validates best under the first seed."""
        figures = []
        for option in options:
            figures.append(self.run(arm.plus(*option), 0).metric("valid", self.goal.metric))
            print(f"{arm.recipe} {' '.join(option)}: {figures[-1]:.4f} on validation", flush=True)
        best = (max if self.goal.higher_is_better else min)(figures)
        chosen = options[figures.index(best)]
        print(f"Chosen: {' '.join(chosen) or 'the recipe as it is'}\n")
        return arm.plus(*chosen)

    def compare(
        self,
        arms: Mapping[str, Sequence[Outcome]],
        summarize: Callable[[pl.DataFrame], Metrics] | None = None,
    ) -> None:
        """Print each arm's figures, and its gain on the test set over the first arm.

        One interval resamples the examples, each with all its seeds. The other is Student's, over
        the seeds' own gains. Without `summarize`, a metric is the mean of its column.
        """
        metric = self.goal.metric
        pooled = {
            label: pl.concat(run.test_rows.with_row_index(CLUSTER) for run in runs)
            for label, runs in arms.items()
        }
        summarize = summarize or (lambda rows: {metric: rows[metric].to_numpy().mean()})
        bootstrap = PairedBootstrap(pooled, summarize, self.goal, RESAMPLES)
        first = next(iter(arms))
        print(
            f"| {metric} | Validation | Test | Its interval | Gain | Paired over examples "
            "| Paired over seeds | Kept epochs | Fit |"
        )
        print("|---" * 9 + "|")
        for label, runs in arms.items():
            cells = [
                label,
                *(
                    spread([run.metric(split, metric) for run in runs])
                    for split in ("valid", "test")
                ),
                span(bootstrap.intervals(label)[metric]),
            ]
            if label == first:
                cells += ["", "", ""]
            else:
                gain = bootstrap.gain(label, first)
                cells += [f"{gain.gain:+.4f}", span(gain.interval)]
                cells.append(self._over_seeds(runs, arms[first]))
            fits = [run.training.fit for run in runs]
            cells.append(", ".join(f"{fit.kept_epoch} of {len(fit.epochs)}" for fit in fits))
            cells.append(f"{mean(run.fit_seconds for run in runs):.0f} s")
            print(f"| {' | '.join(cells)} |")
        print(flush=True)

    def _over_seeds(self, runs: Sequence[Outcome], others: Sequence[Outcome]) -> str:
        tests: list[list[Any]] = [
            [run.measured.result["metrics"]["test"] for run in each] for each in (runs, others)
        ]
        return student_span(list(map(self.goal.gain, *tests)))


def student_span(values: Sequence[float]) -> str:
    """Student's interval for the mean, which one value does not have."""
    if len(values) < 2:
        return ""
    half = stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * stats.sem(values)
    return span((mean(values) - half, mean(values) + half))


def span(interval: Sequence[float]) -> str:
    return f"{interval[0]:.4f} to {interval[1]:.4f}"


def spread(values: Sequence[float]) -> str:
    return f"{mean(values):.4f}" + (f" ± {stdev(values):.4f}" if len(values) > 1 else "")


def _digest(arguments: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps(list(map(str, arguments))).encode()).hexdigest()[:12]
