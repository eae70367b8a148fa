"""The training loop. Every worker runs it, and holds the same state after each update."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from torch import nn

from seqrec.contracts import Dataset, Epoch, Observer, Trainable, Update
from seqrec.engine import signals
from seqrec.engine.accumulation import Accumulator
from seqrec.engine.checkpoints import Checkpoints
from seqrec.engine.hardware import numerics, seed_torch
from seqrec.engine.learner import Learner
from seqrec.engine.memory import is_out_of_memory, recomputed_blocks
from seqrec.engine.plan import Ids, Seeds, Stream, plan_epoch, plan_evenly, updates_per_epoch
from seqrec.engine.position import Position
from seqrec.engine.state import State
from seqrec.engine.team import Team
from seqrec.engine.validation import Validator
from seqrec.errors import SeqrecError, Stopped, WorkerLost
from seqrec.nn.devices import place_model
from seqrec.settings import TrainSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    model: nn.Module
    """On the CPU."""
    position: Position
    kept_epoch: int
    earlier_epochs: int
    """Those that had ended before this call."""


def train(
    task: Trainable,
    settings: TrainSettings,
    phase: str,
    observers: Sequence[Observer] = (),
    team: Team | None = None,
    checkpoints: Checkpoints | None = None,
) -> Outcome:
    """Run or resume one phase, and return the best weights on validation, or else the last."""
    team, checkpoints = team or Team(), checkpoints or Checkpoints()
    saved = checkpoints.take(phase)
    with numerics(team.device, settings.tf32):
        try:
            if saved and "result" in saved.facts:
                checkpoints.keep(phase, saved)
                return _finished_earlier(task.build(), saved)
            with team.patience():
                loop = _Loop(task, settings, phase, observers, team, checkpoints)
                if saved:
                    loop.restore(saved)
            return loop.run()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise SeqrecError(
                "Training ran out of memory, so no model was saved. Make the model smaller, or "
                "set train.activation_checkpointing=true."
            ) from error


def _finished_earlier(model: nn.Module, saved: State) -> Outcome:
    result, position = saved.part("result"), Position.restored(saved.part("position"))
    model.load_state_dict(result.tensors)
    return Outcome(model.eval(), position, result.facts["kept_epoch"], len(position.epochs))


class _Loop:
    def __init__(
        self,
        task: Trainable,
        settings: TrainSettings,
        phase: str,
        observers: Sequence[Observer],
        team: Team,
        checkpoints: Checkpoints,
    ) -> None:
        self.task, self.settings, self.phase, self.observers = task, settings, phase, observers
        self.team, self.checkpoints = team, checkpoints
        self.seeds = seeds = Seeds(settings.seed, phase)
        self.position, self.began = Position(), time.monotonic()
        examples = len(task.training_set(seeds.rng(Stream.EXAMPLES, 1)).costs)
        updates = settings.epochs * updates_per_epoch(examples, settings.batch_size)
        seed_torch(int(seeds.rng(Stream.WEIGHTS).integers(2**63)), team.device)
        model = place_model(task.build(), team.device, settings.tables_on_host)
        self.learner = Learner(model, settings, updates)
        self.accumulator = Accumulator(task, self.learner, seeds, team)
        dataset = task.validation_set()
        self.validator = (
            None if dataset is None else Validator(task, dataset, settings, seeds, team)
        )

    def run(self) -> Outcome:
        position, learner = self.position, self.learner
        earlier_epochs = len(position.epochs)
        for observer in self.observers:
            observer.started(
                learner.model, self.settings.epochs, learner.total_updates, learner.step
            )
        recompute = self.settings.activation_checkpointing
        with signals.deferred(), recomputed_blocks(learner.model) if recompute else nullcontext():
            try:
                while position.stopped_by is None:
                    self._train_epoch()
                    self._finish_epoch()
            except (Stopped, WorkerLost):
                # State changes only after the workers have spoken, so it is whole here.
                self._save_last()
                raise
            return self._finish(earlier_epochs)

    def _train_epoch(self) -> None:
        position, settings = self.position, self.settings
        began = time.monotonic() - position.epoch_seconds
        dataset = self.task.training_set(self.seeds.rng(Stream.EXAMPLES, position.epoch))
        order = self.seeds.rng(Stream.ORDER, position.epoch)
        if settings.microbatches:
            plan = plan_evenly(
                len(dataset.costs), settings.batch_size, settings.microbatches, order
            )
        else:
            plan = plan_epoch(dataset.costs, settings.batch_size, settings.microbatch_tokens, order)
        if position.step == 0 and self.team.leads:
            _warn_of_idle_workers(plan, self.team.size, settings)
        while position.index < len(plan) and not position.out_of_time:
            for index in range(position.index, min(position.index + 2, len(plan))):
                self.accumulator.expect(dataset, plan[index], (position.epoch, index))
            told_to_stop = self._update(dataset, plan[position.index])
            position.epoch_seconds = time.monotonic() - began
            if told_to_stop:
                raise Stopped("Training was told to stop.")
            if self.checkpoints.due():
                self._save(position.epoch)

    def _update(self, dataset: Dataset, groups: list[Ids]) -> bool:
        """True if any worker has been told to stop."""
        position, learner, team = self.position, self.learner, self.team
        began = time.monotonic()
        own = self.accumulator.run(dataset, groups, (position.epoch, position.index))
        learner.gradients.add_up(team)
        limit = 60 * (self.settings.max_minutes or math.inf)
        # The one place in an update where the host waits for a GPU.
        sums = team.totals(
            {
                **{f"task {name}": value for name, value in own.statistics.items()},
                "loss": own.total,
                "weight": own.weight,
                "splits": own.splits,
                "stop": signals.pending(),
                # These two could differ between machines, so the leader's count for all.
                "norm": learner.gradient_norm() if team.leads else 0,
                "late": team.leads and time.monotonic() - self.began >= limit,
            }
        )
        plateaus = self.validator.record.plateaus if self.validator else 0
        step = learner.update(sums["loss"], sums["weight"], sums["norm"], plateaus)
        examples = sum(map(len, groups))
        position.index, position.step = position.index + 1, learner.step
        position.examples += examples
        position.epoch_loss += sums["loss"]
        position.epoch_weight += sums["weight"]
        position.out_of_time = bool(sums["late"])
        update = Update(
            **vars(step),
            epoch=position.epoch,
            step=learner.step,
            loss=sums["loss"] / sums["weight"],
            statistics={name: sums[f"task {name}"] / sums["weight"] for name in own.statistics},
            loss_scale=learner.loss_scale,
            examples=examples,
            tokens=sum(int(dataset.costs[ids].sum()) for ids in groups),
            splits=int(sums["splits"]),
            seconds=time.monotonic() - began,
            data_seconds=own.data_seconds,
        )
        for observer in self.observers:
            observer.updated(update)
        return bool(sums["stop"])

    def _finish_epoch(self) -> None:
        position, settings, validator = self.position, self.settings, self.validator
        self.learner.check_weights()
        loss = position.epoch_loss / position.epoch_weight
        epoch = Epoch(position.epoch, position.step, loss, position.epoch_seconds)
        complete = position.step == self.learner.total_updates
        due = complete or position.out_of_time or epoch.epoch % settings.validate_every == 0
        if validator and due:
            valid, full_valid = validator.validate(self.learner.result, epoch.epoch)
            left = validator.patience_left
            epoch = replace(epoch, valid=valid, full_valid=full_valid, patience_left=left)
        position.close_epoch(epoch)
        if complete:
            position.stopped_by = "epochs"
        elif position.out_of_time:
            position.stopped_by = "max_minutes"
        elif epoch.patience_left == 0:
            position.stopped_by = "patience"
        for observer in self.observers:
            observer.finished_epoch(epoch)
        best = validator is not None and validator.record.best_epoch == epoch.epoch
        snapshot = bool(settings.snapshot_every and epoch.epoch % settings.snapshot_every == 0)
        if best or snapshot:
            self._save(epoch.epoch, valid=epoch.valid, best=best, snapshot=snapshot)

    def _finish(self, earlier_epochs: int) -> Outcome:
        model, kept_epoch = self.learner.result.eval(), len(self.position.epochs)
        model.zero_grad()
        model.cpu()
        if self.validator:
            model.load_state_dict(self.validator.best_weights)
            kept_epoch = self.validator.record.best_epoch
        result = State(model.state_dict(), {"kept_epoch": kept_epoch})
        state = State.of({"position": self._position_state(), "result": result})
        self.checkpoints.save(self.phase, state, epoch=len(self.position.epochs))
        self.checkpoints.keep(self.phase, state)
        return Outcome(model, self.position, kept_epoch, earlier_epochs)

    def _save(self, epoch: int, **label: object) -> None:
        parts = {"position": self._position_state(), "learner": self.learner.state()}
        if self.validator:
            parts["validation"] = self.validator.state()
        self.checkpoints.save(self.phase, State.of(parts), epoch=epoch, **label)

    def _save_last(self) -> None:
        if self.team.leads and self.position.step:
            self._save(self.position.epoch)
            self.checkpoints.flush()
            log.info("%s: saved a checkpoint after update %d", self.phase, self.position.step)

    def _position_state(self) -> State:
        self.position.seconds = time.monotonic() - self.began
        return self.position.state()

    def restore(self, saved: State) -> None:
        self.position = Position.restored(saved.part("position"))
        self.began -= self.position.seconds
        self.learner.restore(saved.part("learner"))
        if self.validator:
            self.validator.restore(saved.part("validation"))


def _warn_of_idle_workers(plan: list[list[Ids]], workers: int, settings: TrainSettings) -> None:
    usual = sum(map(len, plan)) / len(plan)
    if usual < 0.9 * workers:
        log.warning(
            "An update has %.1f microbatches for %d workers, so some will idle. %s",
            usual,
            workers,
            "Raise train.microbatches."
            if settings.microbatches
            else "Lower train.microbatch_tokens, or raise train.batch_size.",
        )
