"""One worker's share of an update: its microbatches, forward and backward."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqrec.contracts import Dataset, Loss, Trainable
from seqrec.engine.batches import Batches, Place
from seqrec.engine.hardware import seed_torch
from seqrec.engine.learner import Learner
from seqrec.engine.memory import is_out_of_memory
from seqrec.engine.plan import Ids, Seeds, deal, padded_tokens
from seqrec.engine.team import Team

log = logging.getLogger(__name__)


@dataclass
class Tally:
    """Sums stay on the device: reading one would make the host wait for it."""

    statistics: dict[str, Tensor | float] = field(default_factory=dict)
    total: Tensor | float = 0.0
    weight: float = 0.0
    splits: int = 0
    data_seconds: float = 0.0


class Accumulator:
    def __init__(self, task: Trainable, learner: Learner, seeds: Seeds, team: Team) -> None:
        self._task, self._learner, self._team = task, learner, team
        self._batches = Batches(seeds, team.device)
        self._too_large = math.inf

    def expect(self, dataset: Dataset, update: list[Ids], place: Place) -> None:
        """This update comes soon, so its batches may be made now."""
        for ids, where in self._own_pieces(dataset, update, place):
            self._batches.order(dataset, ids, where)

    def run(self, dataset: Dataset, update: list[Ids], place: Place) -> Tally:
        """Leave this worker's gradients in the learner."""
        own = len(self._own(dataset, update))
        self._learner.model.train()
        while True:
            # A backward pass that failed has left part of its gradient, so all start again.
            self._learner.gradients.zero_()
            pieces = list(self._own_pieces(dataset, update, place))
            tally = Tally(dict.fromkeys(self._task.statistics, 0.0), splits=len(pieces) - own)
            if all(self._fits(dataset, ids, where, tally) for ids, where in pieces):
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

    def _fits(self, dataset: Dataset, ids: Ids, place: Place, tally: Tally) -> bool:
        try:
            self._add(dataset, ids, place, tally)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or len(ids) == 1:
                raise
            self._too_large = padded_tokens(ids, dataset.costs)
            log.warning(
                "A microbatch of %d tokens ran out of memory. All that large are now split, so "
                "another run may end on other weights. To avoid it, lower train.microbatch_tokens.",
                self._too_large,
            )
            return False
        return True

    def _add(self, dataset: Dataset, ids: Ids, place: Place, tally: Tally) -> None:
        began = time.monotonic()
        seed, batch = self._batches.take(dataset, ids, place)
        tally.data_seconds += time.monotonic() - began
        seed_torch(seed, self._team.device)
        for loss in self._losses(batch):
            self._learner.backward(loss.total)
            tally.total += loss.total.detach().double()
            tally.weight += loss.weight
            for name, value in loss.statistics.items():
                tally.statistics[name] += value.detach().double()

    def _losses(self, batch: Any) -> Iterator[Loss]:
        precision = self._learner.settings.precision
        reduced = None if precision == "float32" else getattr(torch, precision)
        losses = self._task.losses(self._learner.model, batch, self._learner.step)
        while True:
            # Autocast has to end before each yield: it must not cover the backward pass.
            with torch.autocast(self._team.device.type, reduced, enabled=reduced is not None):
                loss = next(losses, None)
            if loss is None:
                return
            yield loss
