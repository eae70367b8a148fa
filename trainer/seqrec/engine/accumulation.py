"""One worker's share of an update: its microbatches, forward and backward."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from seqrec.contracts import Dataset, Loss, Trainable
from seqrec.engine.hardware import seed_torch
from seqrec.engine.learner import Learner
from seqrec.engine.memory import is_out_of_memory
from seqrec.engine.plan import Ids, Seeds, Stream, deal, padded_tokens
from seqrec.engine.team import Team

log = logging.getLogger(__name__)

Place = tuple[int, ...]


@dataclass
class Tally:
    statistics: dict[str, float] = field(default_factory=dict)
    total: float = 0.0
    weight: float = 0.0
    splits: int = 0
    data_seconds: float = 0.0


class Accumulator:
    def __init__(self, task: Trainable, learner: Learner, seeds: Seeds, team: Team) -> None:
        self._task, self._learner, self._seeds, self._team = task, learner, seeds, team
        self._too_large = math.inf

    def run(self, dataset: Dataset, update: list[Ids], place: Place) -> Tally:
        """Leave this worker's gradients in the learner."""
        own = deal(update, dataset.costs, self._team.size)[self._team.rank]
        self._learner.model.train()
        while True:
            # A backward pass that failed has left part of its gradient, so all start again.
            self._learner.gradients.zero_()
            pieces = [
                piece
                for number in own
                for piece in self._pieces(update[number], dataset.costs, (*place, number))
            ]
            tally = Tally(dict.fromkeys(self._task.statistics, 0.0), splits=len(pieces) - len(own))
            if all(self._fits(dataset, ids, where, tally) for ids, where in pieces):
                return tally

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
        """A microbatch's randomness follows from its place in the plan, whoever runs it."""
        rng = self._seeds.rng(Stream.MICROBATCH, *place)
        seed_torch(int(rng.integers(2**63)), self._team.device)
        began = time.monotonic()
        batch = dataset.collate(ids, rng)
        tally.data_seconds += time.monotonic() - began
        for loss in self._losses(batch):
            self._learner.backward(loss.total)
            tally.total += loss.total.item()
            tally.weight += loss.weight
            for name, value in loss.statistics.items():
                tally.statistics[name] += float(value)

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
