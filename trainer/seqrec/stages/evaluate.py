"""Evaluate: the scored weights beside the baselines, and the report."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.contracts import Evaluation, Goal, Json, Split
from seqrec.engine.team import Team
from seqrec.stages.bootstrap import Bootstrap
from seqrec.stages.report import render_report
from seqrec.stages.resources import Resources
from seqrec.stages.results import MODEL, model_metrics
from seqrec.stages.run import Job, Run
from seqrec.store.artifacts import Artifact

log = logging.getLogger(__name__)

REPORT = "report.html"
METRICS = "metrics.json"
_SPLITS: tuple[Split, ...] = ("valid", "test")
_FEWEST_FOR_A_VERDICT = 20


def job(run: Run) -> Job:
    return Job("evaluate", {"train": run.artifact("train").key}, run.config(lambda key: True))


def evaluate(run: Run, team: Team, resources: Resources) -> Json:
    if team.decide(lambda: run.can_reuse(job(run))):
        return team.decide(lambda: _result(run.reuse(job(run))))
    log.info("evaluate: scoring the model and the baselines")
    with team.patience():
        evaluation = run.task.evaluation(run.artifact("preprocess").folder, run.recipe)
        model = evaluation.model(run.artifact("train").folder, team.device)
        predictors = {MODEL: model, **evaluation.baselines()}
    rows = {
        split: {name: _score(evaluation, each, split, team) for name, each in predictors.items()}
        for split in _SPLITS
        if evaluation.count(split)
    }
    write = partial(_write, run, evaluation, model, rows)
    return team.decide(lambda: _result(run.produce(job(run), write)))


def _score(evaluation: Evaluation, predictor: object, split: Split, team: Team) -> pl.DataFrame:
    """The workers take turns through the examples. The leader gets all the rows, in order."""
    ids = np.arange(team.rank, evaluation.count(split), team.size)
    with team.patience():
        own = evaluation.rows(predictor, split, ids) if len(ids) else None
    rows = team.gather(None if own is None else own.with_columns(_example=ids))
    return pl.DataFrame() if rows is None else rows.sort("_example").drop("_example")


def _write(
    run: Run,
    evaluation: Evaluation,
    model: object,
    rows: Mapping[Split, Mapping[str, pl.DataFrame]],
    folder: Path,
) -> Json:
    goal = run.task.GOAL
    results: Json = {"goal": goal.metric, "protocol": evaluation.protocol}
    for split in _SPLITS:
        results[split] = _compare(run, evaluation, rows[split], split) if split in rows else None
    decisive: Split = "test" if results["test"] else "valid"
    results |= {"decided_on": decisive, **_verdict(results[decisive], goal, decisive)}
    (folder / METRICS).write_text(json.dumps(results, indent=2))
    examples = [asdict(each) for each in evaluation.examples(model, decisive)]
    earlier = (run.artifact(stage).summary for stage in ("ingest", "preprocess", "train"))
    (folder / REPORT).write_text(render_report(results, examples, *earlier), encoding="utf-8")
    return results


def _result(evaluated: Artifact) -> Json:
    results = evaluated.summary
    decisive = results[results["decided_on"]]
    return {
        "goal": results["goal"],
        "metrics": model_metrics(results),
        "intervals": {s: results[s] and results[s]["intervals"][MODEL] for s in _SPLITS},
        "baselines": {
            name: results["test"] and results["test"]["metrics"][name] for name in decisive["gains"]
        },
        "verdict": results["verdict"],
        "report": evaluated.uri(REPORT),
    }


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
