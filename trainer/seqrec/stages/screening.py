"""Screening, the first step of preprocess: the task judges the days that are new to the champion.

It has an artifact of its own, since it depends on the champion and the quarantine. What follows
depends only on which days are left out, so an unchanged log is still recognised.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from seqrec.contracts import DayReport, Json, Registered, Screening, ScreeningState
from seqrec.stages.ingest import open_parts
from seqrec.stages.results import Lineage
from seqrec.stages.run.parent import PARENT, open_parent, registered
from seqrec.stages.run.state import ArtifactSpec, Run
from seqrec.store.artifacts import Artifact, find_artifact
from seqrec.store.registry import Index, Registry, ResolvedVersion

log = logging.getLogger(__name__)

_STEP = "screen"
_REPORT = "days.json"


def screen(run: Run) -> DayReport | None:
    """Judge the run's days, unless it has or its task has none, and log what is amiss."""
    if _is_due(run):
        index = Registry(run.storage).find(run.record.name) or Index()
        empty_before = index.empty_files
        state = ScreeningState(
            quarantined=[day for day in index.days if day.left_out],
            accepted=index.accepted_days,
            idle=index.idle,
            new_empty_file=empty_before is not None and run.record.empty_files > empty_before,
        )
        parent = open_parent(run) if run.record.parent else None
        users = index.versions[parent.number].users if parent else None
        _judge(run, state, parent.files if parent else None, users)
    report = day_report(run)
    if report:
        log.info("preprocess: %s", report.note)
        _warn(report)
    return report


def apply_quarantine(run: Run, registry: Registry, versions: Sequence[ResolvedVersion]) -> None:
    """For a run that is no night: leave out just the quarantine of these versions' models."""
    if _is_due(run):
        indexes = [each.index for each in versions]
        state = ScreeningState(
            quarantined=[day for index in indexes for day in index.days if day.left_out],
            judge_new_days=False,
        )
        if state.quarantined:
            version = versions[0].version
            _judge(run, state, registered(registry.storage, version), version.users)
        else:
            _judge(run, state, None, None)
    if report := day_report(run):
        _warn(report)


def share_verdicts(source: Run, run: Run) -> None:
    """Make the run leave out what the source does, in place of judging its own days."""
    if _STEP in source.record.stages:
        run.record.stages.setdefault(_STEP, source.record.stages[_STEP])


def day_report(run: Run) -> DayReport | None:
    """What the run has made of its days. One that began under format 1 has not judged them."""
    summary = run.artifact(_STEP).summary if _STEP in run.record.stages else None
    return DayReport.model_validate(summary) if summary else None


def report_file(run: Run) -> Path:
    return run.artifact(_STEP).folder / _REPORT


def quarantine_report(run: Run) -> Path | None:
    """The stored report, if it leaves anything out."""
    report = day_report(run)
    return report_file(run) if report and report.left_out else None


def left_out_inputs(run: Run) -> Json:
    """The days that are left out, for the cache key of whatever is made of the other events."""
    report = day_report(run)
    days = {str(each.day): each.spared for each in report.left_out} if report else {}
    return {"without_days": days} if days else {}


def verdict_inputs(run: Run) -> Json:
    """What the gate takes from the days, for the cache key of an evaluation."""
    report = day_report(run)
    inputs: Json = {}
    if report and (set_aside := report.having("set_aside")):
        inputs["set_aside"] = [str(each.day) for each in set_aside]
    has_closure = bool(report and report.closure)
    # The champion's own weights need no second verdict, and make no second version.
    if report and report.idle and (evaluated := _champions_evaluation(run)):
        has_closure = "closure" in evaluated.manifest.inputs
    return (inputs | {"closure": True}) if has_closure else inputs


def _champions_evaluation(run: Run) -> Artifact | None:
    """The champion's evaluate stage, if this run has the same weights."""
    version = Registry(run.storage).index(run.record.name).versions.get(run.record.parent or 0)
    model = find_artifact(run.storage, version.model) if version else None
    stages = Lineage.of(model).artifacts if model else {}
    if stages.get("train") != run.artifact("train").key:
        return None
    return find_artifact(run.storage, stages["evaluate"])


def _is_due(run: Run) -> bool:
    is_done = run.finished(_STEP) or run.finished("preprocess")
    return isinstance(run.task, Screening) and not is_done


def _judge(
    run: Run, state: ScreeningState, champion: Registered | None, champions_users: str | None
) -> None:
    def write(folder: Path) -> Json:
        assert isinstance(run.task, Screening)
        parts = [part.folder for part in open_parts(run)]
        report = run.task.screen(parts, run.recipe, champion, state, folder)
        if report is None:
            return {}
        report.empty_files = run.record.empty_files
        (folder / _REPORT).write_text(report.model_dump_json(), encoding="utf-8")
        return report.model_dump(mode="json")

    inputs = {
        "ingest": run.artifact("ingest").key,
        "empty_files": run.record.empty_files,
        PARENT: champions_users,
        "state": state.model_dump(mode="json"),
    }
    run.produce(ArtifactSpec(_STEP, inputs, run.config(lambda key: False)), write)


def _warn(report: DayReport) -> None:
    for day in report.days:
        if day.left_out:
            log.warning(
                "%s is in quarantine, and %s events are left out: %s.",
                day.day,
                f"{day.events - day.spared:,}",
                day.reason,
            )
        elif day.status in ("sound", "unjudged") and day.normal and day.unusual:
            low, high = day.normal
            log.info(
                "preprocess: %s has %s events, where %s are normal. They are kept.",
                day.day,
                f"{day.events:,}",
                f"{low:,} to {high:,}",
            )
