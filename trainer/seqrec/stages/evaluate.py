"""Evaluate: the scored weights beside the baselines and the champion, the gate, and the report."""

import logging
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from seqrec.contracts import Check, Explaining, Exporting, Json, Plotting, Replaying, TwoStage
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.recipes.resolution import resolve
from seqrec.stages.evaluation.gate import Gate, check_days, check_event_age
from seqrec.stages.evaluation.paired_bootstrap import PairedBootstrap
from seqrec.stages.evaluation.report import write_report
from seqrec.stages.evaluation.results import (
    EXAMPLES,
    METRICS,
    MODEL,
    REPORT,
    EvaluationResult,
    SegmentResult,
    SplitResult,
    Verdict,
)
from seqrec.stages.evaluation.scoring import Rows, score_all
from seqrec.stages.evaluation.summaries import as_model, summarize_split, verdict
from seqrec.stages.results import TrainResult
from seqrec.stages.run.parent import open_parent, with_parent
from seqrec.stages.run.resources import Resources
from seqrec.stages.run.state import ArtifactSpec, Run
from seqrec.stages.screening import day_report, verdict_inputs
from seqrec.store.artifacts import Artifact

log = logging.getLogger(__name__)


def artifact_spec(run: Run) -> ArtifactSpec:
    return _spec(run, _event_age(run))


def evaluate(run: Run, group: WorkerGroup, resources: Resources) -> Json:
    if group.run_on_leader(lambda: run.can_reuse(artifact_spec(run))):
        return group.run_on_leader(lambda: _output(run.reuse(artifact_spec(run))))
    log.info("evaluate: scoring the model and the baselines")
    stage = _EvaluateStage(run, group)
    return group.run_on_leader(lambda: _output(run.produce(stage.spec, stage.write)))


class _EvaluateStage:
    """One evaluation. All workers score when it is made, and then the leader alone writes."""

    def __init__(self, run: Run, group: WorkerGroup) -> None:
        self._run = run
        with group.keep_alive():
            self._event_age = _event_age(run)
            self.spec = _spec(run, self._event_age)
            trained = run.artifact("train")
            self._trained = trained.folder
            self._parent = open_parent(run)
            recipe = resolve(run.recipe, TrainResult.of(trained).recipe)
            self._evaluation = run.task.evaluation(run.artifact("preprocess").folder, recipe)
        champion = self._parent.files if self._parent else None
        self._scores = score_all(self._evaluation, self._trained, champion, group)

    def write(self, folder: Path) -> Json:
        evaluation = self._evaluation
        scores = self._scores
        result = self._result()
        (folder / METRICS).write_text(result.model_dump_json(indent=2), encoding="utf-8")
        self._example_rows().write_parquet(folder / EXAMPLES)
        if isinstance(evaluation, Exporting):
            for split, rows in scores.by_split.items():
                evaluation.export(split, rows, folder)
        write_report(folder, self._run, result, scores.samples)
        return result.as_json()

    def _result(self) -> EvaluationResult:
        evaluation = self._evaluation
        scores = self._scores
        recipe = self._run.recipe
        goal = self._run.task.GOAL
        deciding = scores.deciding_split
        bootstraps = {split: self._bootstrap(rows) for split, rows in scores.by_split.items()}
        splits = {
            split: summarize_split(evaluation, split, rows, bootstraps[split])
            for split, rows in scores.by_split.items()
        }
        gate = Gate(evaluation, recipe, scores, bootstraps[deciding])
        days = day_report(self._run)
        data_checks = [check_days(days, self._run.record.name)] if days else []
        if self._event_age:
            data_checks.append(self._event_age)
        decision, champion = gate.decide(self._trained, self._parent, data_checks, days)
        result = EvaluationResult(
            goal=goal.metric,
            protocol=evaluation.protocol,
            baselines=scores.baselines,
            variants=scores.variants,
            legend=evaluation.legend(scores.variants),
            decided_on=deciding,
            verdict=self._verdict(splits[deciding], gate),
            gate=decision,
            champion=champion,
            days=days,
            valid=splits.get("valid"),
            test=splits.get("test"),
            validation_sets={n: each for n, each in splits.items() if n not in ("valid", "test")},
            plots=evaluation.plots(scores.deciding) if isinstance(evaluation, Plotting) else [],
        )
        if isinstance(evaluation, TwoStage):
            result = result.model_copy(update={"ranker": evaluation.ranker_report(self._trained)})
        if isinstance(evaluation, Explaining):
            explanations = {
                "measured": evaluation.measured(deciding),
                "findings": evaluation.findings(result.deciding.metrics),
                "segments": self._segments(evaluation.segments()),
            }
            result = result.model_copy(update=explanations)
        return result

    def _verdict(self, figures: SplitResult, gate: Gate) -> Verdict:
        """Like with like: a frozen model is not set against a baseline with live counts."""
        evaluation = self._evaluation
        baselines = self._scores.baselines
        subject = "The model"
        if isinstance(evaluation, Replaying) and gate.passes_only_live():
            figures = as_model(figures, evaluation.live_model, gate.bootstrap)
            subject = "With live counts, the model"
        elif isinstance(evaluation, Replaying) and evaluation.live_baseline in baselines:
            baselines = [name for name in baselines if name != evaluation.live_baseline]
            subject = "With frozen counts, the model"
        goal = self._run.task.GOAL
        return verdict(figures, baselines, goal.metric, self._scores.deciding_split, subject)

    def _segments(self, descriptions: Mapping[str, str]) -> dict[str, SegmentResult]:
        segments = {}
        for name, rows in self._scores.by_segment.items():
            figures = summarize_split(self._evaluation, name, rows, self._bootstrap(rows))
            segments[name] = SegmentResult(**dict(figures), description=descriptions[name])
        return segments

    def _bootstrap(self, rows: Rows) -> PairedBootstrap:
        resamples = self._run.recipe.evaluate.resamples
        return PairedBootstrap.of(self._evaluation, rows, self._run.task.GOAL, resamples)

    def _example_rows(self) -> pl.DataFrame:
        """Every predictor's result on every example, in the user's own ids."""
        return pl.concat(
            self._evaluation.for_keeping(self._scores.predictors[name], split, rows).select(
                pl.lit(split).alias("set"), pl.lit(name).alias("predictor"), pl.all()
            )
            for split, by_predictor in self._scores.by_split.items()
            for name, rows in by_predictor.items()
        )


def _spec(run: Run, event_age: Check | None) -> ArtifactSpec:
    # The clock is an input, or a stored verdict would outlive the limit.
    too_old = event_age is not None and not event_age.passed
    inputs = {"train": run.artifact("train").key, "too_old": too_old} | verdict_inputs(run)
    return with_parent(run, ArtifactSpec("evaluate", inputs, run.config(lambda key: True)))


def _event_age(run: Run) -> Check | None:
    if run.recipe.gate.max_event_age is None:
        return None
    newest_event = run.task.newest_event(run.artifact("preprocess").folder)
    return check_event_age(newest_event, run.recipe.gate)


def _output(evaluated: Artifact) -> Json:
    """This stage's keys of `--json`."""
    result = EvaluationResult.of(evaluated)
    on_test = result.test.as_json()["metrics"] if result.test else {}
    return {
        "goal": result.goal,
        "metrics": result.of_model("metrics"),
        "intervals": result.of_model("intervals"),
        "validation_sets": {
            name: each.as_json()["metrics"][MODEL] for name, each in result.validation_sets.items()
        },
        "variants": {name: on_test.get(name) for name in result.variants},
        "baselines": {name: on_test.get(name) for name in result.baselines},
        "champion": result.champion and result.champion.as_json(),
        "verdict": result.verdict.as_json(),
        "measured": result.as_json()["measured"],
        "findings": result.findings,
        "ranker": result.as_json()["ranker"],
        "segments": {
            name: {"examples": each.examples, "metrics": each.as_json()["metrics"]}
            for name, each in result.segments.items()
        },
        "gate": result.gate.as_json(),
        "report": evaluated.uri(REPORT),
        "examples": evaluated.uri(EXAMPLES),
    }
