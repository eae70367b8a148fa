"""Validation during training, the best weights so far, and early stopping."""

import copy

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from seqrec.contracts import Dataset, Metrics, Trainable
from seqrec.engine.plan import Ids, Seeds, Stream, microbatches
from seqrec.settings import TrainSettings


class Validator:
    def __init__(
        self, task: Trainable, dataset: Dataset, settings: TrainSettings, seeds: Seeds
    ) -> None:
        self._task, self._dataset, self._settings, self._seeds = task, dataset, settings, seeds
        shuffled = seeds.rng(Stream.VALIDATION).permutation(len(dataset.costs))
        size = settings.validation_sample or len(shuffled)
        self._sample, self._rest = np.sort(shuffled[:size]), np.sort(shuffled[size:])
        self._count = 0
        self._since_best = 0
        self._best: Metrics | None = None
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}

    @property
    def out_of_patience(self) -> bool:
        return self._since_best == self._settings.patience

    def validate(self, model: nn.Module, epoch: int) -> tuple[Metrics, Metrics | None]:
        """The metrics on the sample and, when they are due, on all examples.

        Only the sample decides, because figures from different examples cannot be compared.
        """
        rows = self._score(model, self._sample)
        metrics = self._task.summarize(rows)
        self._count += 1
        self._since_best += 1
        if self._best is None or self._task.goal.gain(metrics, over=self._best) > 0:
            self._best, self.best_epoch, self._since_best = metrics, epoch, 0
            self.best_weights = copy.deepcopy(model.state_dict())
        every = self._settings.full_validation_every
        if len(self._rest) and every and self._count % every == 0:
            return metrics, self._task.summarize(pl.concat([rows, self._score(model, self._rest)]))
        return metrics, None

    @torch.no_grad()
    def _score(self, model: nn.Module, ids: Ids) -> pl.DataFrame:
        model.eval()
        groups = microbatches(ids, self._dataset.costs, self._settings.microbatch_tokens)
        batches = (
            self._dataset.collate(group, self._seeds.rng(Stream.VALIDATION, index))
            for index, group in enumerate(groups)
        )
        return pl.concat(self._task.score(model, batch) for batch in batches)
