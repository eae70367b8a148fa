"""One worker's share of an update: its microbatches, forward and backward."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqrec.contracts import Dataset, Loss, Trainable
from seqrec.engine.batches import Batches, Place
from seqrec.engine.distillation import require_logits, taught
from seqrec.engine.hardware import seed_torch
from seqrec.engine.layout import Layout
from seqrec.engine.learner import Learner
from seqrec.engine.memory import is_out_of_memory
from seqrec.engine.plan import Ids, Seeds, deal, padded_tokens
from seqrec.errors import Diverged, InputError

log = logging.getLogger(__name__)

# The statistic that the student descends. Its reported loss stays the task's, like its teachers'.
DISTILLED = "distillation_loss"


@dataclass
class Tally:
    """Sums stay on the device: reading one would make the host wait for it."""

    statistics: dict[str, Tensor | float] = field(default_factory=dict)
    total: Tensor | float = 0.0
    weight: float = 0.0
    splits: int = 0
    data_seconds: float = 0.0


class Accumulator:
    def __init__(self, task: Trainable, seeds: Seeds, layout: Layout) -> None:
        self._task, self._team, self._is_split = task, layout.copies, layout.is_split
        self._batches = Batches(seeds, self._team.device)
        self._too_large = math.inf

    def expect(self, dataset: Dataset, update: list[Ids], place: Place) -> None:
        """This update comes soon, so its batches may be made now."""
        for ids, where in self._own_pieces(dataset, update, place):
            self._batches.order(dataset, ids, where)

    def run(
        self,
        learner: Learner,
        dataset: Dataset,
        update: list[Ids],
        place: Place,
        teachers: Sequence[nn.Module] = (),
    ) -> Tally:
        """Leave this worker's gradients in the learner."""
        own = len(self._own(dataset, update))
        names = (*self._task.statistics, DISTILLED) if teachers else self._task.statistics
        while True:
            # A backward pass that failed has left part of its gradient, so all start again.
            learner.begin_update()
            pieces = list(self._own_pieces(dataset, update, place))
            tally = Tally(dict.fromkeys(names, 0.0), splits=len(pieces) - own)
            for ids, where in pieces:
                try:
                    batch = self._take(dataset, ids, where, tally)
                    self._add(learner, teachers, batch, tally)
                except (MemoryError, RuntimeError) as error:
                    # The other slices of a split model would not know to start again.
                    if not is_out_of_memory(error) or len(ids) == 1 or self._is_split:
                        raise
                    self._split_from(padded_tokens(ids, dataset.costs))
                    break
            else:
                self._batches.forget(place)
                return tally

    def _own(self, dataset: Dataset, update: list[Ids]) -> list[int]:
        return deal(update, dataset.costs, self._team.size)[self._team.rank]

    def _own_pieces(
        self, dataset: Dataset, update: list[Ids], place: Place
    ) -> Iterator[tuple[Ids, Place]]:
        for number in self._own(dataset, update):
            yield from self._pieces(update[number], dataset.costs, (*place, number))

    def _pieces(self, ids: Ids, costs: Ids, place: Place) -> Iterator[tuple[Ids, Place]]:
        if len(ids) == 1 or padded_tokens(ids, costs) < self._too_large:
            yield ids, place
        else:
            for number, half in enumerate(np.array_split(ids, 2)):
                yield from self._pieces(half, costs, (*place, number))

    def _split_from(self, tokens: int) -> None:
        self._too_large = tokens
        log.warning(
            "A microbatch of %d tokens ran out of memory. All that large are now split, so "
            "another run may end on other weights. To avoid it, lower train.microbatch_tokens.",
            tokens,
        )

    def _take(self, dataset: Dataset, ids: Ids, place: Place, tally: Tally) -> Any:
        began = time.monotonic()
        seed, batch = self._batches.take(dataset, ids, place)
        tally.data_seconds += time.monotonic() - began
        seed_torch(seed, self._team.device)
        return batch

    def _add(
        self, learner: Learner, teachers: Sequence[nn.Module], batch: Any, tally: Tally
    ) -> None:
        anomalies = _anomalies(learner) if learner.settings.detect_anomaly else nullcontext()
        with self._team.watching(), anomalies:
            for loss, objective in self._losses(learner, teachers, batch):
                learner.backward(objective)
                tally.total += loss.total.detach().double()
                tally.weight += loss.weight
                for name, value in loss.statistics.items():
                    tally.statistics[name] += value.detach().double()
                if teachers:
                    tally.statistics[DISTILLED] += objective.detach().double()

    def _losses(
        self, learner: Learner, teachers: Sequence[nn.Module], batch: Any
    ) -> Iterator[tuple[Loss, Tensor]]:
        """Each of the task's losses, and what to descend for it. The teachers keep in step."""
        distill = learner.settings.distill
        losses = self._task.losses(learner.model, batch, learner.step)
        theirs = [self._task.losses(each.eval(), batch, learner.step) for each in teachers]
        while True:
            # Autocast has to end before each yield: it must not cover the backward pass.
            with self._autocast(learner.settings.precision):
                if (loss := next(losses, None)) is None:
                    return
                if distill.teachers:
                    # Already in a teacher's first update, which comes long before the student's.
                    require_logits(loss)
                with torch.no_grad():
                    lessons = [next(each) for each in theirs]
                objective = taught(loss, lessons, distill.alpha) if teachers else loss.total
            yield loss, objective

    def _autocast(self, precision: str) -> AbstractContextManager[object]:
        reduced = None if precision == "float32" else getattr(torch, precision)
        return torch.autocast(self._team.device.type, reduced, enabled=reduced is not None)


@contextmanager
def _anomalies(learner: Learner) -> Iterator[None]:
    """Torch also warns, with the lines of the forward pass that made the operation."""
    if learner.settings.precision == "float16":
        raise InputError(
            "float16 overflows by design, which train.detect_anomaly would take for a fault. "
            "Use another train.precision."
        )
    try:
        with torch.autograd.set_detect_anomaly(True):
            yield
    except RuntimeError as error:
        if "returned nan" not in str(error):
            raise
        raise Diverged(
            f"Update {learner.step + 1} has an anomaly, so no model was saved: {error}"
        ) from error
