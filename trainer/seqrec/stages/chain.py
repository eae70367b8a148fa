"""The five stages in a row, or one of them alone."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from seqrec.contracts import Json
from seqrec.stages.evaluate import MODEL, REPORT, evaluate
from seqrec.stages.ingest import ingest
from seqrec.stages.preprocess import preprocess
from seqrec.stages.register import model_metrics, register
from seqrec.stages.run import Request, Run, open_run
from seqrec.stages.train import train
from seqrec.store.artifacts import Artifact
from seqrec.telemetry.console import messages

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]


def run(
    recipe: Location | None = None,
    data: Location | None = None,
    *,
    store: Location | None = None,
    name: str | None = None,
    run_id: str | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Ingest, preprocess, train, evaluate and register, and return what `seqrec run --json` prints.

    The arguments are that command's flags. `settings` maps keys like `train.epochs` to values.
    """
    recipe, data = (None if place is None else os.fspath(place) for place in (recipe, data))
    with messages(quiet):
        return run_stages(Request(recipe, data, store, name, run_id, settings or {}))


def run_stages(request: Request, only: str | None = None) -> Json:
    """Each stage adds its own keys to the result."""
    run = open_run(request, may_start=only in (None, "ingest"))
    log.info("run %s", run.id)
    result: Json = {"run_id": run.id, "model": run.record.name}
    for stage, step in _STAGES.items():
        if only in (None, stage):
            result |= step(run)
    return result


def _ingest(run: Run) -> Json:
    return ingest(run).summary | {"files": run.record.files}


def _preprocess(run: Run) -> Json:
    return {"split": preprocess(run).summary}


def _train(run: Run) -> Json:
    trained = train(run)
    fit = trained.summary["fit"]
    return {
        "recipe": trained.summary["recipe"],
        "train": {
            "epoch_seconds": _seconds(trained, "fit"),
            "refit_epoch_seconds": _seconds(trained, "refit"),
            "kept_epoch": fit["kept_epoch"],
            "stopped_by": fit["stopped_by"],
            "parameters": trained.summary["parameters"],
        },
    }


def _seconds(trained: Artifact, phase: str) -> list[float]:
    """Of the epochs that this call ran."""
    history = None if trained.reused else trained.summary[phase]
    return [epoch["seconds"] for epoch in history["epochs"]] if history else []


def _evaluate(run: Run) -> Json:
    evaluated = evaluate(run)
    results = evaluated.summary
    decisive = results[results["decided_on"]]
    return {
        "goal": results["goal"],
        "metrics": model_metrics(results),
        "intervals": {s: results[s] and results[s]["intervals"][MODEL] for s in ("valid", "test")},
        "baselines": {
            name: results["test"] and results["test"]["metrics"][name] for name in decisive["gains"]
        },
        "verdict": results["verdict"],
        "report": evaluated.uri(REPORT),
    }


_STAGES = {
    "ingest": _ingest,
    "preprocess": _preprocess,
    "train": _train,
    "evaluate": _evaluate,
    "register": register,
}
