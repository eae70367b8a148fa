"""Evaluate: the scored weights beside the baselines, and the report."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import polars as pl

from seqrec.contracts import Evaluation, Goal, Json, Split
from seqrec.stages.bootstrap import Bootstrap
from seqrec.stages.report import render_report
from seqrec.stages.run import Run
from seqrec.store.artifacts import Artifact

log = logging.getLogger(__name__)

MODEL = "model"
REPORT = "report.html"
METRICS = "metrics.json"
_SPLITS: tuple[Split, ...] = ("valid", "test")
_FEWEST_FOR_A_VERDICT = 20


def evaluate(run: Run) -> Artifact:
    prepared, trained = run.artifact("preprocess"), run.artifact("train")

    def write(folder: Path) -> Json:
        log.info("evaluate: scoring the model and the baselines")
        evaluation, goal = run.task.evaluation(prepared.folder, run.recipe), run.task.GOAL
        predictors = {MODEL: evaluation.model(trained.folder), **evaluation.baselines()}
        results: Json = {"goal": goal.metric, "protocol": evaluation.protocol}
        for split in _SPLITS:
            scored = {name: evaluation.rows(each, split) for name, each in predictors.items()}
            rows = {name: frame for name, frame in scored.items() if frame is not None}
            results[split] = _compare(run, evaluation, rows, split) if rows else None
        decisive: Split = "test" if results["test"] else "valid"
        results |= {"decided_on": decisive, **_verdict(results[decisive], goal, decisive)}
        (folder / METRICS).write_text(json.dumps(results, indent=2))
        examples = [asdict(each) for each in evaluation.examples(predictors[MODEL], decisive)]
        page = render_report(
            results, examples, run.artifact("ingest").summary, prepared.summary, trained.summary
        )
        (folder / REPORT).write_text(page, encoding="utf-8")
        return results

    return run.produce("evaluate", {"train": trained.key}, run.config(lambda key: True), write)


def _compare(
    run: Run, evaluation: Evaluation, rows: Mapping[str, pl.DataFrame], split: Split
) -> Json:
    goal = run.task.GOAL
    bootstrap = Bootstrap(rows, evaluation.summarize, run.recipe.evaluate.resamples)
    gains = {name: bootstrap.gain(goal, MODEL, over=name) for name in rows if name != MODEL}
    return {
        "examples": bootstrap.examples,
        "metrics": bootstrap.metrics,
        "intervals": {name: bootstrap.intervals(name) for name in rows},
        "gains": {name: {"gain": gain, "interval": span} for name, (gain, span) in gains.items()},
        "groups": {
            labels.name: _by_group(evaluation, rows, labels, goal)
            for labels in evaluation.groups(split)
        },
    }


def _by_group(
    evaluation: Evaluation, rows: Mapping[str, pl.DataFrame], labels: pl.Series, goal: Goal
) -> list[Json]:
    return [
        {
            "label": label,
            "examples": (labels == label).sum(),
            "values": {
                name: evaluation.summarize(frame.filter(labels == label))[goal.metric]
                for name, frame in rows.items()
            },
        }
        for label in labels.unique().sort()
    ]


def _verdict(results: Json, goal: Goal, split: Split) -> Json:
    """Better or worse only where the paired interval leaves out zero."""
    gains = results["gains"]
    best = min(gains, key=lambda name: gains[name]["gain"])
    if results["examples"] < _FEWEST_FOR_A_VERDICT:
        outcome, headline = "unclear", "There are too few examples to judge the model."
    elif all(gain["interval"][0] > 0 for gain in gains.values()):
        outcome, headline = "better", "The model beats every baseline."
    elif any(gain["interval"][1] < 0 for gain in gains.values()):
        outcome, headline = "worse", "The model loses to a baseline."
    else:
        outcome, headline = "unclear", "The model is not clearly better than the best baseline."
    low, high = gains[best]["interval"]
    model, baseline = (results["metrics"][name][goal.metric] for name in (MODEL, best))
    detail = (
        f"On {results['examples']:,} {'test' if split == 'test' else 'validation'} examples its "
        f"{goal.metric} is {model:.4f}, and the best baseline, {best}, has {baseline:.4f}. "
        f"The gain is {gains[best]['gain']:+.4f} (95% interval {low:+.4f} to {high:+.4f})."
    )
    return {"verdict": {"outcome": outcome, "headline": headline, "detail": detail}}
