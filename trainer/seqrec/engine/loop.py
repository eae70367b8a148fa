"""The training loop. Every worker runs it, and holds the same state, or its shard of it."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from torch import nn

from seqrec.contracts import Dataset, Observer, Trainable
from seqrec.engine.checkpoints import Checkpoints
from seqrec.engine.distillation import Distillation
from seqrec.engine.distributed import signals
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.engine.distributed.hardware import numerics, seed_torch
from seqrec.engine.distributed.table_shards import ModelBuilder, outline
from seqrec.engine.distributed.tensor_parallel import ParallelGroups
from seqrec.engine.memory import activation_checkpointing, is_out_of_memory, retained_heap
from seqrec.engine.plan.batching import RandomStream, Seeds
from seqrec.engine.plan.planner import Operation, Planner
from seqrec.engine.position import Position, StopReason
from seqrec.engine.state import StateDict, prefixed
from seqrec.engine.strategy import Strategy
from seqrec.engine.update import Updater
from seqrec.engine.validation import KeptWeights, ModelSelector
from seqrec.errors import SeqrecError, Stopped, WorkerLost
from seqrec.nn.devices import place_model
from seqrec.settings import TrainSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PhaseResult:
    """A finished phase: the model with the kept weights, on the CPU, and how it got there.

    Tables that were sharded still are.
    """

    model: nn.Module
    position: Position
    kept: KeptWeights
    earlier_epochs: int
    """How many epochs had ended before this call resumed the phase."""


def train(
    task: Trainable,
    settings: TrainSettings,
    phase: str,
    observers: Sequence[Observer] = (),
    group: WorkerGroup | None = None,
    checkpoints: Checkpoints | None = None,
) -> PhaseResult:
    """Run or resume one phase, and return the weights that `ModelSelector` keeps."""
    group = group or WorkerGroup()
    checkpoints = checkpoints or Checkpoints()
    saved = checkpoints.take(phase)
    with numerics(group.device, settings.tf32):
        try:
            builder = ModelBuilder(task, group, settings.tables_on_host)
            if saved and "result" in saved.metadata:
                with group.keep_alive():
                    result = _load_result(builder.build(), saved)
                # The model's own tensors, so that those which were loaded can be freed.
                saved.tensors.update(prefixed("result", result.model.state_dict()))
                checkpoints.track(phase, result.model)
                checkpoints.keep(phase, saved)
                return result
            groups = ParallelGroups(group, settings.tensor_parallel)
            with group.keep_alive():
                loop = _Loop(task, builder, settings, phase, observers, groups, checkpoints)
                if saved:
                    loop.restore(saved)
            del saved
            return loop.run()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise SeqrecError(
                "Training ran out of memory, so no model was saved. Make the model smaller, or "
                "set train.activation_checkpointing=true."
            ) from error


def _load_result(model: nn.Module, saved: StateDict) -> PhaseResult:
    result = saved.section("result")
    position = Position.restored(saved.section("position"))
    model.load_state_dict(result.tensors)
    return PhaseResult(model.eval(), position, KeptWeights(**result.metadata), len(position.epochs))


class _Loop:
    """Decides when to update, validate, save and stop."""

    def __init__(
        self,
        task: Trainable,
        builder: ModelBuilder,
        settings: TrainSettings,
        phase: str,
        observers: Sequence[Observer],
        groups: ParallelGroups,
        checkpoints: Checkpoints,
    ) -> None:
        self.settings = settings
        self.phase = phase
        self.observers = observers
        self.groups = groups
        self.checkpoints = checkpoints
        self.position = Position()
        self.began = time.monotonic()
        seeds = Seeds(settings.seed, phase)
        self.planner = Planner(task, settings, seeds)
        device = groups.world.device
        seed_torch(int(seeds.rng(RandomStream.WEIGHTS).integers(2**63)), device)
        model = place_model(groups.shard_model(builder.build()), device, settings.tables_on_host)
        checkpoints.track(phase, model)
        strategy_class = Distillation if settings.distill.teachers else Strategy
        self.strategy = strategy_class(task, model, settings, self.planner.updates)
        self.updater = Updater(self.strategy, seeds, groups)
        self.selector = ModelSelector(task, settings, seeds, groups.world)

    def run(self) -> PhaseResult:
        position = self.position
        planner = self.planner
        earlier_epochs = len(position.epochs)
        whole = outline(self.groups.template)
        for observer in self.observers:
            observer.started(whole, planner.epochs, planner.updates, position.step)
        recomputed = self.strategy.learners if self.settings.activation_checkpointing else []
        with signals.deferred(), activation_checkpointing(*(each.model for each in recomputed)):
            try:
                while position.stopped_by is None:
                    with retained_heap():
                        self._train_epoch()
                    self._finish_epoch()
            except (Stopped, WorkerLost) as error:
                # State changes only after an update's collectives, so it is consistent here,
                # unless the lost worker held a shard of the model.
                has_shards = self.groups.is_split or self.strategy.main.shards
                if isinstance(error, Stopped) or not has_shards:
                    self._save_before_exit()
                raise
            return self._finish(earlier_epochs)

    def _train_epoch(self) -> None:
        position = self.position
        began = time.monotonic() - position.epoch_seconds
        dataset, plan = self.planner.plan(position.epoch)
        if position.index == 0:
            self.strategy.begin_epoch()
            if position.epoch == 1 and self.groups.world.is_leader:
                self.strategy.warn_of_waste(plan, self.groups.data.size)
        plan = self.strategy.schedule(plan)
        while position.index < len(plan):
            if position.is_multiple_of(self.settings.validate_every_updates) and self._validate():
                self._save_if_best_or_snapshot(position.epoch)
                began = time.monotonic() - position.epoch_seconds
            if self._reason_to_stop():
                return
            operation = plan[position.index]
            if position.out_of_time and not operation.is_main:
                position.index += 1
                continue
            for coming in plan[position.index : position.index + 2]:
                self.updater.prefetch(dataset, coming)
            flags = self._update(dataset, operation)
            position.epoch_seconds = time.monotonic() - began
            if "stop" in flags:
                raise Stopped("Training was told to stop.")
            due = position.is_multiple_of(self.settings.checkpoint_every_updates)
            if "save" in flags or (due and operation.is_main):
                self._save(position.epoch)

    def _update(self, dataset: Dataset, operation: Operation) -> set[str]:
        """Run one operation, and return the flags that any worker has raised."""
        plateaus = self.selector.record.plateaus
        result = self.updater.update(dataset, operation, plateaus, self._own_flags)
        self.position.advance(result.update, result.total, result.weight)
        self.position.out_of_time = "out of time" in result.flags
        for observer in self.observers:
            observer.updated(result.update)
        return result.flags

    def _own_flags(self) -> dict[str, bool]:
        limit = 60 * (self.settings.max_minutes or math.inf)
        return {
            "stop": signals.pending(),
            "save": self.checkpoints.due(),
            # Clocks differ between machines, so only the leader's counts.
            "out of time": self.groups.world.is_leader and time.monotonic() - self.began >= limit,
        }

    def _validate(self) -> bool:
        """Show the selector the current weights. False if it has seen them, or has no use."""
        position = self.position
        if position.reviewed == position.step or not self.selector.is_active:
            return False
        validation = self.selector.consider(self._current_model(), position.epoch, position.step)
        position.reviewed = position.step
        if validation:
            position.validations.append(validation)
            for observer in self.observers:
                observer.validated(validation)
        return True

    def _current_model(self) -> nn.Module:
        return self.groups.gather_model(self.strategy.main.result)

    def _reason_to_stop(self) -> StopReason | None:
        position = self.position
        if position.step == self.planner.updates:
            return "max_updates" if self.planner.cut_short else "epochs"
        # An epoch that has begun goes on to the main learner's first update, so that it has a loss.
        if position.out_of_time and position.epoch_weight:
            return "max_minutes"
        if self.selector.patience_left == 0:
            return "patience"
        if self.strategy.main.is_below_stop_rate(self.selector.record.plateaus):
            return "stop_learning_rate"
        return None

    def _finish_epoch(self) -> None:
        position = self.position
        settings = self.settings
        self.strategy.main.check_weights()
        if settings.validate_every_updates:
            due = position.is_multiple_of(settings.validate_every_updates)
        else:
            due = position.epoch % settings.validate_every == 0
        if due or self._reason_to_stop():
            self._validate()
        position.stopped_by = self._reason_to_stop()
        epoch = position.close_epoch()
        for observer in self.observers:
            observer.finished_epoch(epoch)
        snapshot = bool(settings.snapshot_every and epoch.epoch % settings.snapshot_every == 0)
        self._save_if_best_or_snapshot(epoch.epoch, snapshot)

    def _finish(self, earlier_epochs: int) -> PhaseResult:
        position = self.position
        model = self._current_model()
        kept = self.selector.choose(model, len(position.epochs), position.step)
        model.zero_grad()
        model.eval().cpu()
        result = StateDict(model.state_dict(), asdict(kept))
        state = StateDict.nest({"position": self._position_state(), "result": result})
        state = self.checkpoints.keep(self.phase, state)
        self.checkpoints.save(self.phase, state, epoch=len(position.epochs))
        return PhaseResult(model, position, kept, earlier_epochs)

    def _save_if_best_or_snapshot(self, epoch: int, snapshot: bool = False) -> None:
        best = self.selector.record.best_step == self.position.step
        if best or snapshot:
            self._save(epoch, valid=self.position.current_metrics, best=best, snapshot=snapshot)

    def _save(self, epoch: int, **label: object) -> None:
        """Every worker calls it, since it may hold a shard."""
        learners = self.strategy.checkpointed(mid_epoch=self.position.index > 0)
        sections = {name: self.groups.gather_state(each.state()) for name, each in learners.items()}
        sections = {"position": self._position_state(), **sections, **self.selector.state()}
        self.checkpoints.save(self.phase, StateDict.nest(sections), epoch=epoch, **label)

    def _save_before_exit(self) -> None:
        if self.position.step or self.position.index:
            self._save(self.position.epoch)
            self.checkpoints.flush()
            if self.groups.world.is_leader:
                log.info("%s: saved a checkpoint after update %d", self.phase, self.position.step)

    def _position_state(self) -> StateDict:
        self.position.seconds = time.monotonic() - self.began
        return self.position.state()

    def restore(self, saved: StateDict) -> None:
        self.position = Position.restored(saved.section("position"))
        self.began -= self.position.seconds
        for name, learner in self.strategy.checkpointed(self.position.index > 0).items():
            learner.restore(self.groups.shard_state(saved.section(name)))
        self.selector.restore(saved)
