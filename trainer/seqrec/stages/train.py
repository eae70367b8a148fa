"""Train: the fit makes the scored weights, and the refit the served ones."""

import json
import logging
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from textwrap import indent

from seqrec.contracts import Json, Observer, Trainable
from seqrec.engine import loop
from seqrec.engine.hardware import native_precision
from seqrec.recipes.loader import format_recipe
from seqrec.settings import TrainSettings, nest
from seqrec.stages.run import Run
from seqrec.store.artifacts import Artifact
from seqrec.store.runs import run_prefix
from seqrec.telemetry.progress import ProgressObserver
from seqrec.telemetry.tensorboard import TensorBoardObserver, tensorboard_installed

log = logging.getLogger(__name__)

_STOPS = {
    "patience": "validation has stopped improving (train.patience)",
    "max_minutes": "time is up (train.max_minutes), so another run may end on other weights",
}


def train(run: Run) -> Artifact:
    prepared = run.artifact("preprocess")

    def write(folder: Path) -> Json:
        training = run.task.training(prepared.folder, run.recipe)
        recipe = run.recipe.choose(training.sizes() | {"train.precision": native_precision()})
        log.info("train: the resolved recipe is\n%s", indent(format_recipe(recipe), "  "))
        if not tensorboard_installed():
            log.info("train: the tensorboard extra is not installed, so no events are written")
        began = time.monotonic()
        fit = _phase(run, "fit", training.fit(recipe), _fit_settings(recipe.train))
        refit = None
        if recipe.train.refit_epochs:
            settings = _refit_settings(recipe.train, minutes_spent=(time.monotonic() - began) / 60)
            refit = _phase(run, "refit", training.refit(recipe, fit.model), settings)
        training.finish(recipe, fit.model, refit and refit.model, folder)
        (folder / "recipe.json").write_text(json.dumps(nest(recipe.spelled()), indent=2))
        return {
            "recipe": recipe.spelled(),
            "parameters": sum(parameter.numel() for parameter in fit.model.parameters()),
            "fit": _history(fit),
            "refit": refit and _history(refit),
        }

    config = run.config(lambda key: not key.startswith("evaluate."))
    return run.produce("train", {"preprocess": prepared.key}, config, write)


def _fit_settings(settings: TrainSettings) -> TrainSettings:
    """The fit leaves the refit its share of a time limit."""
    if settings.max_minutes is None:
        return settings
    share = settings.epochs / (settings.epochs + settings.refit_epochs)
    if settings.refit_epochs:
        share = min(share, 0.9)
    return settings.model_copy(update={"max_minutes": settings.max_minutes * share})


def _refit_settings(settings: TrainSettings, minutes_spent: float) -> TrainSettings:
    limit = settings.max_minutes
    return settings.model_copy(
        update={
            "epochs": settings.refit_epochs,
            "learning_rate": settings.learning_rate * settings.refit_rate_scale,
            # With no validation to choose an epoch, only a falling rate ends on settled weights.
            "schedule": "linear",
            "warmup_updates": settings.warmup_updates * settings.refit_epochs // settings.epochs,
            "max_minutes": limit and max(limit - minutes_spent, limit / 10),
        }
    )


def _phase(run: Run, phase: str, task: Trainable, settings: TrainSettings) -> loop.Outcome:
    with ExitStack() as stack:
        progress = ProgressObserver(phase, task.goal, settings.max_minutes)
        observers: list[Observer] = [stack.enter_context(closing(progress))]
        if tensorboard_installed():
            events = run.storage.folder(f"{run_prefix(run.id)}/tensorboard/{phase}")
            observers.append(stack.enter_context(closing(TensorBoardObserver(events))))
        outcome = loop.train(task, settings, phase, observers)
    if outcome.stopped_by in _STOPS:
        log.info("%s: stopped early: %s", phase, _STOPS[outcome.stopped_by])
    if outcome.kept_epoch != len(outcome.epochs):
        log.info("%s: keeping epoch %d, the best on validation", phase, outcome.kept_epoch)
    return outcome


def _history(outcome: loop.Outcome) -> Json:
    return {
        "epochs": [asdict(epoch) for epoch in outcome.epochs],
        "kept_epoch": outcome.kept_epoch,
        "stopped_by": outcome.stopped_by,
    }
