"""A backtest's runs: one that reads the whole log and reports, and one for each cutoff.

A cutoff's run is a night whose `data.until` is the cutoff. It ingests, preprocesses and trains like
any other, and is then scored on the period that follows, in place of a gate and a registration.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import polars as pl
import torch

from seqrec.contracts import Backtesting, Json, Replaying, Timeline
from seqrec.engine.distributed import signals
from seqrec.engine.distributed.group import under_torchrun
from seqrec.errors import InputError
from seqrec.stages.backtest.pooling import AGES, Pooling, older
from seqrec.stages.backtest.report import write_backtest_report
from seqrec.stages.backtest.results import BacktestResult, CutoffResult
from seqrec.stages.backtest.schedule import CutoffSchedule, Period
from seqrec.stages.evaluation.results import EXAMPLES, MODEL, REPORT
from seqrec.stages.ingest import open_parts
from seqrec.stages.results import TrainResult
from seqrec.stages.run.context import Request, open_run
from seqrec.stages.run.monitoring import resume_advice, stage_log, stage_status
from seqrec.stages.run.resources import Resources
from seqrec.stages.run.state import ArtifactSpec, Run
from seqrec.stages.runner import open_runner
from seqrec.stages.screening import (
    apply_quarantine,
    left_out_inputs,
    quarantine_report,
    share_verdicts,
)
from seqrec.store.registry import CHAMPION, LATEST, Registry
from seqrec.store.runs import BACKTEST, refuse_changes
from seqrec.tables.parsing.times import format_time

log = logging.getLogger(__name__)

_PLAN = "plan"
_NIGHT_STAGES = ("ingest", "preprocess", "train")
# Apart from the model's own name, so that nothing takes these runs for its nights.
_NAME_ENDING = "-backtest"


def run_backtest(request: Request, schedule: CutoffSchedule, resources: Resources) -> Json:
    """Perform a backtest, or what is left of it, and return the object that `--json` prints."""
    if under_torchrun():
        raise InputError("A backtest starts its own workers. Give --workers, without torchrun.")
    with signals.handled():
        name = request.name and request.name + _NAME_ENDING
        run = open_run(replace(request, name=name), may_start=True)
        _check_recipe(run)
        if name is None and run.record.backtest is None:
            run.record.name += _NAME_ENDING
        _claim(run, run.id)
        if _PLAN in run.record.stages and schedule != CutoffSchedule():
            refuse_changes(run.id, run.artifact(_PLAN).manifest.inputs["flags"], schedule.flags())
        if not run.finished(BACKTEST):
            with resume_advice(run):
                _Backtest(run, resources).perform(schedule)
    report = run.artifact(BACKTEST)
    output = {"run_id": run.id, "report": report.uri(REPORT)}
    return output | BacktestResult.of(report).as_json()


def _check_recipe(run: Run) -> None:
    recipe = run.recipe
    if not isinstance(run.task, Backtesting):
        raise InputError(f"The task {recipe.task} has no backtest. Give a recommender's recipe.")
    if recipe.spelled().get("data.split") == "leave_one_out":
        raise InputError(
            "A backtest cuts the log by time, and this recipe splits it by leave-one-out. "
            "Set data.split=time."
        )
    if recipe.train.start_from:
        raise InputError(
            f"{recipe.train.start_from} may have learnt from events after the cutoffs, so a "
            "backtest cannot start from it. Remove train.start_from."
        )


def _claim(run: Run, backtest: str) -> None:
    """Make a new run the backtest's, with no champion to start from or to replace."""
    record = run.record
    if record.backtest != backtest and (record.backtest or record.stages):
        raise InputError(f"The run '{run.id}' is not this backtest's. Give another --run-id.")
    record.backtest = backtest
    record.parent = None
    record.promote = False


@contextmanager
def _backtest_stage(run: Run) -> Iterator[None]:
    with stage_log(run, BACKTEST, 0), stage_status(run, BACKTEST, gateway=None):
        yield


class _Backtest:
    """An unfinished backtest. Each step is an artifact, so a repeat passes over what is done."""

    def __init__(self, run: Run, resources: Resources) -> None:
        self._run = run
        self._resources = resources
        self._pooling = Pooling(run.task.GOAL, run.recipe.evaluate.resamples)
        self._config = run.config(lambda key: not key.startswith("gate."))

    @cached_property
    def _timeline(self) -> Timeline:
        run = self._run
        assert isinstance(run.task, Backtesting)
        parts = [part.folder for part in open_parts(run)]
        return run.task.timeline(parts, run.recipe, quarantine_report(run))

    def perform(self, schedule: CutoffSchedule) -> None:
        run = self._run
        with open_runner(run, ["ingest"], self._resources) as runner:
            runner.perform()
        with _backtest_stage(run):
            self._apply_quarantine()
            periods = self._plan(schedule)
            log.info("backtest: --run-id %s goes on with it after a stop", run.id)
            nights: list[Run] = []
            for number, period in enumerate(periods, 1):
                heading = f"cutoff {number} of {len(periods)}, {format_time(period[0])}"
                log.info("backtest: %s", heading)
                try:
                    nights.append(self._night(period, nights))
                except InputError as error:
                    raise InputError(f"At {heading}: {error}", quoted=error.quoted) from error
                log.info("backtest: %s: %s", heading, self._describe(nights[-1]))
            self._report(periods, nights)

    def _apply_quarantine(self) -> None:
        """That of the model whose name the backtest has, if there is one."""
        registry = Registry(self._run.storage)
        name = self._run.record.name.removesuffix(_NAME_ENDING)
        versions = []
        if index := registry.find(name):
            versions = [registry.resolve(name if CHAMPION in index.aliases else f"{name}@{LATEST}")]
        apply_quarantine(self._run, registry, versions)

    def _plan(self, schedule: CutoffSchedule) -> list[Period]:
        run = self._run
        keys = run.recipe.spelled()

        def write(folder: Path) -> Json:
            times = self._timeline.times()
            return {"periods": schedule.periods(times, keys["data.holdout"], keys["data.timezone"])}

        inputs = {"ingest": run.artifact("ingest").key, "flags": schedule.flags()}
        inputs |= left_out_inputs(run)
        plan = run.produce(ArtifactSpec(_PLAN, inputs, self._config), write)
        return [(start, end) for start, end in plan.summary["periods"]]

    def _night(self, period: Period, earlier: list[Run]) -> Run:
        """The finished run of the cutoff that follows the `earlier` ones."""
        run = self._run
        cutoff = format_time(period[0])
        settings = run.recipe.spelled() | {"data.until": cutoff}
        if earlier:
            settings |= self._timeline.fixed_settings(earlier[0].artifact("preprocess").folder)
        request = Request(
            data=run.record.data,
            store=run.storage.uri(),
            name=run.record.name,
            run_id=f"{run.id}-cutoff{len(earlier) + 1}",
            settings=settings,
        )
        night = open_run(request, may_start=True)
        _claim(night, run.id)
        share_verdicts(run, night)
        night.record.previous = earlier[-1].id if earlier else None
        if not night.finished(BACKTEST):
            with open_runner(night, _NIGHT_STAGES, self._resources) as runner:
                runner.perform()
                with _backtest_stage(night):
                    self._score(night, period, earlier, runner.group.device)
        return night

    def _score(self, night: Run, period: Period, earlier: list[Run], device: torch.device) -> None:
        runs = {MODEL: night} | {older(age): earlier[-age] for age in AGES if age <= len(earlier)}
        models = {name: each.artifact("train") for name, each in runs.items()}

        def write(folder: Path) -> Json:
            log.info("backtest: scoring the models and the baselines on the period")
            folders = {name: each.folder for name, each in models.items()}
            prepared = night.artifact("preprocess").folder
            rows = self._timeline.score(prepared, folders, *period, device)
            figures = None
            if rows.models:
                table = pl.concat(
                    frame.with_columns(user=rows.users, predictor=pl.lit(name))
                    for name, frame in {**rows.models, **rows.variants, **rows.baselines}.items()
                )
                table.write_parquet(folder / EXAMPLES)
                figures = self._pooling.figures([table], [*rows.variants, *rows.baselines])
            return CutoffResult(
                run_id=night.id,
                cutoff=format_time(period[0]),
                end=format_time(period[1]),
                warm=TrainResult.of(models[MODEL]).start.warm,
                protocol=rows.protocol,
                baselines=list(rows.baselines),
                variants=list(rows.variants),
                measured=rows.measured,
                figures=figures,
            ).as_json()

        inputs = {
            "run_id": night.id,
            "plan": self._run.artifact(_PLAN).key,
            "models": [each.key for each in models.values()],
        }
        night.produce(ArtifactSpec(BACKTEST, inputs, {}), write)

    def _describe(self, night: Run) -> str:
        figures = CutoffResult.of(night.artifact(BACKTEST)).figures
        if figures is None:
            return "the period has no example"
        goal = self._pooling.goal.metric
        return f"{goal} {figures.metrics[MODEL][goal]:.4f} on {figures.examples:,} examples"

    def _report(self, periods: list[Period], nights: list[Run]) -> None:
        scored = [night.artifact(BACKTEST) for night in nights]

        def write(folder: Path) -> Json:
            cutoffs = [CutoffResult.of(each) for each in scored]
            tables = {
                index: pl.read_parquet(each.folder / EXAMPLES, glob=False)
                for index, each in enumerate(scored)
                if cutoffs[index].figures
            }
            replaying = self._timeline if isinstance(self._timeline, Replaying) else None
            result = self._pooling.result(periods, cutoffs, tables, replaying)
            write_backtest_report(folder, result)
            return result.as_json()

        inputs = {"cutoffs": [each.key for each in scored]}
        self._run.produce(ArtifactSpec(BACKTEST, inputs, {}), write)
