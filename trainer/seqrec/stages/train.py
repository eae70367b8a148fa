"""Train: the fit makes the scored weights, and the refit the served ones."""

import gc
import json
import logging
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from textwrap import indent

import torch

from seqrec.contracts import Json, Observer, Trainable, Training
from seqrec.engine import loop
from seqrec.engine.checkpoints import Checkpoints
from seqrec.engine.distributed.group import WorkerGroup, torchrun_number
from seqrec.engine.distributed.hardware import native_precision
from seqrec.engine.distributed.table_shards import assemble, torchrec_ready
from seqrec.engine.imbalance import last_epoch_losses
from seqrec.engine.sharded_checkpoints import ShardedCheckpoints
from seqrec.errors import InputError
from seqrec.recipes.loader import format_recipe
from seqrec.recipes.resolution import choose_auto, resolve
from seqrec.settings import TrainSettings, nest
from seqrec.stages.phases import fit_settings, refit_settings
from seqrec.stages.results import PhaseHistory, TrainingStart, TrainResult
from seqrec.stages.run.parent import open_parent, registered, with_parent
from seqrec.stages.run.profiling import traced
from seqrec.stages.run.resources import Resources
from seqrec.stages.run.state import ArtifactSpec, Run
from seqrec.store.artifacts import Artifact
from seqrec.store.checkpoints import CheckpointFolder, Claim
from seqrec.store.registry import Registry
from seqrec.store.runs import run_prefix
from seqrec.telemetry.progress import ProgressObserver
from seqrec.telemetry.prometheus import TrainingMetrics
from seqrec.telemetry.tensorboard import TensorBoardObserver, tensorboard_installed

log = logging.getLogger(__name__)

_STOPS = {
    "patience": "validation has stopped improving (train.patience)",
    "max_minutes": "time is up (train.max_minutes), so another run may end on other weights",
    "max_updates": "the last update is made (train.max_updates)",
    "stop_learning_rate": "the rate has reached its floor (train.stop_learning_rate)",
}


@dataclass(frozen=True)
class _WorkDone:
    """What this call of the stage trained, which is nothing if it reuses a result."""

    epoch_seconds: list[float] = field(default_factory=list)
    refit_epoch_seconds: list[float] = field(default_factory=list)
    resumed_from: int | None = None
    workers: int = 0


def artifact_spec(run: Run) -> ArtifactSpec:
    inputs = {"preprocess": run.artifact("preprocess").key}
    alone = ArtifactSpec("train", inputs, training_config(run))
    settings = run.recipe.train
    return with_parent(run, alone, matters=settings.warm_start and not settings.start_from)


def training_config(run: Run) -> Json:
    """The recipe's keys that decide the weights."""
    return run.config(lambda key: not key.startswith(("evaluate.", "gate.")))


def train(run: Run, group: WorkerGroup, resources: Resources) -> Json:
    if group.run_on_leader(lambda: run.can_reuse(artifact_spec(run))):
        return group.run_on_leader(lambda: _output(run.reuse(artifact_spec(run)), _WorkDone()))
    peak_memory = None
    if group.device.type == "cuda":
        peak_memory = partial(torch.cuda.max_memory_allocated, group.device)
    metrics = TrainingMetrics(run.record.name, peak_memory, run.recipe.train.report_every)
    with ExitStack() as stack:
        if resources.metrics_port is not None and torchrun_number("LOCAL_RANK") == 0:
            stack.enter_context(metrics.served(resources.metrics_port))
        if run.recipe.shards_tables:
            with group.keep_alive():
                stack.enter_context(torchrec_ready(group))
        stage = _TrainStage(run, group, metrics, resources.profile)
        stack.callback(stage.checkpoints.wait)
        output = stage.train()
        group.run_on_leader(metrics.wait_for_last_scrape)
        return output


def _output(trained: Artifact, work: _WorkDone) -> Json:
    """This stage's keys of `--json`."""
    result = TrainResult.of(trained)
    phases = [phase for phase in (result.fit, result.refit) if phase]
    return {
        "recipe": result.recipe,
        "train": {
            **asdict(work),
            "start": result.start.as_json(),
            "kept_epoch": result.fit.kept_epoch,
            "stopped_by": result.fit.stopped_by,
            "last_epoch_losses": result.last_epoch_losses,
            "parameters": result.parameters,
            "updates": sum(phase.epochs[-1].step for phase in phases),
            "examples": sum(phase.examples for phase in phases),
        },
    }


class _TrainStage:
    """The stage on one worker: it resolves the recipe, and runs the engine on each phase."""

    def __init__(
        self, run: Run, group: WorkerGroup, metrics: TrainingMetrics, profile: bool
    ) -> None:
        self.run = run
        self.group = group
        self.metrics = metrics
        self.profile = profile
        self.claim = None
        choices: Json = {}
        with group.keep_alive():
            self.training = run.task.training(run.artifact("preprocess").folder, run.recipe)
            self.start = _choose_start(run, self.training)
            if group.is_leader:
                precision = native_precision(group.device)
                choices = choose_auto(run.recipe, self.training.sizes(), precision)
                config = training_config(run)
                self.claim = Claim(run.storage, run.id, config, choices, run.task.GOAL.metric)
                metrics.leading(group.size, restarts=self.claim.generation - 1)
        choices, checkpointed = group.broadcast_json([choices, self.claim and self.claim.choices])
        self.recipe = resolve(run.recipe, choices, checkpointed)
        self.checkpoints = self._open_checkpoints()

    def _open_checkpoints(self) -> Checkpoints:
        settings = self.recipe.train
        committed = self.metrics.committed_checkpoint
        if not self.recipe.shards_tables:
            return Checkpoints.open(self.group, self.claim, settings, committed)
        open_folder = partial(CheckpointFolder, self.run.storage, self.run.id)
        return ShardedCheckpoints(self.group, self.claim, open_folder, settings, committed)

    def train(self) -> Json:
        recipe = self.recipe
        self._log_setup()
        from_champion = self.start.warm and not recipe.train.start_from
        settings = fit_settings(recipe.train, from_champion)
        fit, losses = self._fit(settings)
        refit = None
        if recipe.train.refit_epochs:
            settings = refit_settings(recipe.train, fit.position)
            refit = self._phase("refit", self.training.refit(recipe, fit.model), settings)
        work = _WorkDone(
            epoch_seconds=_epoch_seconds(fit),
            refit_epoch_seconds=_epoch_seconds(refit) if refit else [],
            resumed_from=self.checkpoints.resumed_from,
            workers=self.group.size,
        )
        with ExitStack() as scratch:
            if recipe.shards_tables:
                self.checkpoints.close()
                fit = self._assembled(fit, scratch)
                refit = refit and self._assembled(refit, scratch)
                # TorchRec's modules, which hold the shards, are in reference cycles.
                gc.collect()
            write = partial(self._write, fit, refit, losses)
            return self.group.run_on_leader(
                lambda: _output(self.run.produce(artifact_spec(self.run), write), work)
            )

    def _assembled(self, result: loop.PhaseResult, scratch: ExitStack) -> loop.PhaseResult:
        """The result without its shards. The leader's has whole tables, in scratch files."""
        folder = scratch.enter_context(self.run.storage.scratch())
        return replace(result, model=assemble(result.model, self.group, folder))

    def _fit(self, settings: TrainSettings) -> tuple[loop.PhaseResult, list[float]]:
        """The fit, and the losses that `train.distill.imbalance_parts` asks for."""
        task = self.training.fit(self.recipe)
        fit = self._phase("fit", task, settings)
        if not settings.distill.imbalance_parts:
            return fit, []
        measure = partial(last_epoch_losses, task, settings, "fit", fit)
        # All workers have to look up a sharded table together.
        losses = measure() if self.recipe.shards_tables else self.group.run_on_leader(measure)
        shown = " ".join(f"{loss:.4f}" for loss in losses)
        log.info("fit: the loss on each part of the last epoch, the oldest first, is %s", shown)
        return fit, losses

    def _log_setup(self) -> None:
        log.info("train: the resolved recipe is\n%s", indent(format_recipe(self.recipe), "  "))
        log.info(
            "train: %d worker(s) on %s, with %d thread(s) each",
            self.group.size,
            self.group.device.type,
            torch.get_num_threads(),
        )
        if self.recipe.train.start_from:
            log.info("train: going on from %s", self.recipe.train.start_from)
        elif self.start.warm and self.run.record.previous:
            log.info("train: starting warm, from the cutoff before")
        elif self.start.warm:
            log.info("train: starting warm, from version %d", self.start.from_version)
        else:
            log.info("train: starting cold, because %s", self.start.reason)
        if self.checkpoints.resumed_from is not None:
            log.info("train: resuming from update %d", self.checkpoints.resumed_from)
        if not tensorboard_installed():
            log.info("train: the tensorboard extra is not installed, so no events are written")

    def _phase(self, phase: str, task: Trainable, settings: TrainSettings) -> loop.PhaseResult:
        with ExitStack() as stack:
            progress = ProgressObserver(phase, task.goal, settings)
            observers: list[Observer] = [stack.enter_context(closing(progress))]
            if self.group.is_leader:
                observers.append(self.metrics)
            if self.group.is_leader and tensorboard_installed():
                prefix = f"{run_prefix(self.run.id)}/tensorboard/{phase}"
                events = stack.enter_context(self.run.storage.mirror(prefix))
                curves = TensorBoardObserver(events, settings.report_every)
                observers.append(stack.enter_context(closing(curves)))
            if self.group.is_leader and self.profile and phase == "fit":
                observers.append(stack.enter_context(traced(self.run, self.group.device)))
            result = loop.train(task, settings, phase, observers, self.group, self.checkpoints)
            if self.recipe.shards_tables:
                gc.collect()
            # The last events may have to wait for the store.
            with self.group.keep_alive():
                stack.close()
        if stop := _STOPS.get(result.position.stopped_by or ""):
            log.info("%s: stopped early: %s", phase, stop)
        kept = result.kept
        if kept.averaged > 1:
            log.info("%s: keeping the mean of the last %d weights", phase, kept.averaged)
        elif settings.validate_every_updates and kept.kept_update != result.position.step:
            log.info("%s: keeping update %d, the best on validation", phase, kept.kept_update)
        elif kept.kept_epoch != len(result.position.epochs):
            log.info("%s: keeping epoch %d, the best on validation", phase, kept.kept_epoch)
        return result

    def _write(
        self,
        fit: loop.PhaseResult,
        refit: loop.PhaseResult | None,
        losses: list[float],
        folder: Path,
    ) -> Json:
        recipe = self.recipe.spelled()
        self.checkpoints.close()
        self.training.finish(self.recipe, fit.model, refit and refit.model, folder)
        (folder / "recipe.json").write_text(json.dumps(nest(recipe), indent=2))
        assert self.claim is not None
        self.claim.confirm()
        result = TrainResult(
            recipe=recipe,
            start=self.start,
            parameters=sum(parameter.numel() for parameter in fit.model.parameters()),
            fit=_history(fit),
            refit=_history(refit) if refit else None,
            last_epoch_losses=losses,
        )
        return result.as_json()


def _choose_start(run: Run, training: Training) -> TrainingStart:
    """Have the task start from a registered model's weights, if the recipe and the task allow."""
    settings = run.recipe.train
    if settings.start_from:
        return _start_from_named(run, training, settings.start_from)
    if not settings.warm_start:
        return TrainingStart(warm=False, reason="train.warm_start is off")
    parent = open_parent(run)
    if parent is None:
        return TrainingStart(warm=False, reason="there is no champion")
    warm_runs = parent.start.warm_runs + 1
    if warm_runs >= settings.cold_every:
        reason = f"one run in {settings.cold_every} does (train.cold_every)"
        return TrainingStart(warm=False, reason=reason)
    if obstacle := training.start_from(parent.files):
        return TrainingStart(warm=False, reason=obstacle)
    return TrainingStart(warm=True, from_version=parent.number, warm_runs=warm_runs)


def _start_from_named(run: Run, training: Training, reference: str) -> TrainingStart:
    registry = Registry(run.storage)
    found = registry.resolve(reference)
    task = registry.describe(found)["task"]
    if task == run.recipe.task:
        obstacle = training.start_from(registered(run.storage, found.version))
    else:
        obstacle = f"its task is {task}"
    if obstacle:
        raise InputError(f"Training cannot go on from {reference} (train.start_from): {obstacle}.")
    return TrainingStart(warm=True, from_version=found.number)


def _epoch_seconds(result: loop.PhaseResult) -> list[float]:
    """The duration of each epoch that ended in this call."""
    return [epoch.seconds for epoch in result.position.epochs[result.earlier_epochs :]]


def _history(result: loop.PhaseResult) -> PhaseHistory:
    return PhaseHistory.model_validate(asdict(result.position) | asdict(result.kept))
