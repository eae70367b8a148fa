"""`seqrec models compare`: registered versions, scored on new data."""

import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from seqrec.contracts import Json, Screening
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.errors import InputError
from seqrec.stages.evaluation.paired_bootstrap import PairedBootstrap
from seqrec.stages.evaluation.scoring import Rows, score
from seqrec.stages.ingest import ingest, open_parts
from seqrec.stages.run.context import Request, open_run
from seqrec.stages.run.parent import registered
from seqrec.stages.screening import apply_quarantine, quarantine_report
from seqrec.store.housekeeping.forgotten import FORGOTTEN, read_forgotten
from seqrec.store.registry import Registry

# These keys chose a stretch of the version's own data, or waited for it.
_LEFT_OUT = {"data.since": None, "data.until": None, "data.ready": None, "data.version": None}


def compare(
    registry: Registry, references: Sequence[str], data: str, settings: Mapping[str, Any]
) -> Json:
    """Score one or two versions, on data that the first one's recipe reads. Nothing is stored."""
    found = [registry.resolve(reference) for reference in references]
    names = [f"{each.name}@{each.number}" for each in found]
    if len(set(names)) < len(names):
        raise InputError(f"Both are {names[0]}. Name two versions, or one alone.")
    models = [registered(registry.storage, each.version) for each in found]
    recipe, *others = (registry.describe(each)["recipe"] for each in found)
    if any(other["task"] != recipe["task"] for other in others):
        raise InputError(
            f"{names[0]} is of the task {recipe['task']}, and {names[1]} of {others[0]['task']}. "
            "Compare two models of one task."
        )
    settings = recipe | {key: _LEFT_OUT[key] for key in _LEFT_OUT.keys() & recipe} | dict(settings)
    with tempfile.TemporaryDirectory() as store:
        run = open_run(Request(data=data, store=store, settings=settings), may_start=True)
        run.storage.write(FORGOTTEN, read_forgotten(registry.storage).encode())
        counts = ingest(run)["data"]
        parts = [part.folder for part in open_parts(run)]
        apply_quarantine(run, registry, found)
        if isinstance(run.task, Screening):
            scoring = run.task.comparison(parts, run.recipe, models, quarantine_report(run))
        else:
            scoring = run.task.comparison(parts, run.recipe, models)
    group = WorkerGroup()
    goal = run.task.GOAL
    rows: Rows = {}
    for name, model in zip(names, models, strict=True):
        rows |= score(scoring, {name: scoring.model(model.folder, group.device)}, "test", group)
    scores = PairedBootstrap.of(scoring, rows, goal, run.recipe.evaluate.resamples)
    gain = scores.gain(*names) if len(names) == 2 else None
    return {
        "goal": goal.metric,
        "protocol": scoring.protocol,
        "data": counts,
        "examples": scores.examples,
        "metrics": scores.metrics,
        "intervals": {name: scores.intervals(name) for name in names},
        "gain": gain and gain.gain,
        "gain_interval": gain and gain.interval,
    }
