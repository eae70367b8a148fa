"""The training loop."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import nn

from seqrec.contracts import Dataset, Epoch, Loss, Observer, Trainable, Update
from seqrec.engine.hardware import is_out_of_memory
from seqrec.engine.learner import Learner
from seqrec.engine.plan import Ids, Seeds, Stream, plan_epoch, updates_per_epoch
from seqrec.engine.validation import Validator
from seqrec.errors import SeqrecError
from seqrec.settings import TrainSettings

Stop = Literal["epochs", "patience", "max_minutes"]


@dataclass(frozen=True)
class Outcome:
    model: nn.Module
    epochs: list[Epoch]
    kept_epoch: int
    stopped_by: Stop


def train(
    task: Trainable, settings: TrainSettings, phase: str, observers: Sequence[Observer] = ()
) -> Outcome:
    """Run one phase, and return the best weights on validation, or else the last."""
    # The loop reseeds torch's default generator, which belongs to the caller.
    with torch.random.fork_rng(devices=[]):
        try:
            return _Loop(task, settings, Seeds(settings.seed, phase), observers).run()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise SeqrecError(
                "Training ran out of memory, so no model was saved. Make the model smaller, or "
                "lower train.microbatch_tokens."
            ) from error


class _Loop:
    def __init__(
        self, task: Trainable, settings: TrainSettings, seeds: Seeds, observers: Sequence[Observer]
    ) -> None:
        self.task, self.settings, self.seeds, self.observers = task, settings, seeds, observers
        self.deadline = time.monotonic() + 60 * (settings.max_minutes or math.inf)
        examples = len(task.training_set(seeds.rng(Stream.EXAMPLES, 1)).costs)
        updates = settings.epochs * updates_per_epoch(examples, settings.batch_size)
        _seed_torch(seeds.rng(Stream.WEIGHTS))
        self.learner = Learner(task.build(), settings, updates)
        dataset = task.validation_set()
        self.validator = None if dataset is None else Validator(task, dataset, settings, seeds)

    def run(self) -> Outcome:
        for observer in self.observers:
            observer.started(self.learner.model, self.settings.epochs, self.learner.total_updates)
        epochs: list[Epoch] = []
        stop: Stop | None = None
        while stop is None:
            epoch = self._train_epoch(len(epochs) + 1)
            if self.learner.step == self.learner.total_updates:
                stop = "epochs"
            elif time.monotonic() >= self.deadline:
                stop = "max_minutes"
            if self.validator and (stop or epoch.epoch % self.settings.validate_every == 0):
                valid, full_valid = self.validator.validate(self.learner.result, epoch.epoch)
                epoch = replace(epoch, valid=valid, full_valid=full_valid)
                if stop is None and self.validator.out_of_patience:
                    stop = "patience"
            epochs.append(epoch)
            for observer in self.observers:
                observer.finished_epoch(epoch)
        model = self.learner.result.eval()
        if self.validator is None:
            return Outcome(model, epochs, len(epochs), stop)
        model.load_state_dict(self.validator.best_weights)
        return Outcome(model, epochs, self.validator.best_epoch, stop)

    def _train_epoch(self, epoch: int) -> Epoch:
        began = time.monotonic()
        dataset = self.task.training_set(self.seeds.rng(Stream.EXAMPLES, epoch))
        plan = plan_epoch(
            dataset.costs,
            self.settings.batch_size,
            self.settings.microbatch_tokens,
            self.seeds.rng(Stream.ORDER, epoch),
        )
        total, weight = 0.0, 0.0
        for index, groups in enumerate(plan):
            step = self.learner.update(self._losses(dataset, groups, epoch, index))
            total, weight = total + step.loss * step.weight, weight + step.weight
            tokens = sum(int(dataset.costs[ids].sum()) for ids in groups)
            update = Update(
                epoch, self.learner.step, step.loss, step.learning_rate, step.gradient_norm, tokens
            )
            for observer in self.observers:
                observer.updated(update)
            if time.monotonic() >= self.deadline:
                break
        self.learner.check_weights()
        return Epoch(epoch, self.learner.step, total / weight, time.monotonic() - began)

    def _losses(
        self, dataset: Dataset, groups: list[Ids], epoch: int, index: int
    ) -> Iterator[Loss]:
        """One update's losses. A microbatch's randomness follows from its place in the plan."""
        reduced = self.settings.precision == "bfloat16"
        for number, ids in enumerate(groups):
            rng = self.seeds.rng(Stream.MICROBATCH, epoch, index, number)
            _seed_torch(rng)
            batch = dataset.collate(ids, rng)
            losses = self.task.losses(self.learner.model, batch, self.learner.step)
            while True:
                # Autocast has to end before each yield: it must not cover the backward pass.
                with torch.autocast("cpu", torch.bfloat16, enabled=reduced):
                    loss = next(losses, None)
                if loss is None:
                    break
                yield loss


def _seed_torch(rng: np.random.Generator) -> None:
    torch.default_generator.manual_seed(int(rng.integers(2**63)))
