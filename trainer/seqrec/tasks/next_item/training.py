"""The task as the engine and the train stage see it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch

from seqrec.contracts import Json, Loss, Metrics
from seqrec.tasks.next_item import metrics
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.loss import LIKELIHOOD, batch_loss
from seqrec.tasks.next_item.negatives import Sampler
from seqrec.tasks.next_item.network import Network
from seqrec.tasks.next_item.prepared import Examples, Prepared
from seqrec.tasks.next_item.ranking import Catalogue, NetworkScorer, Ranker
from seqrec.tasks.next_item.saved import Description, Weights, save_model
from seqrec.tasks.next_item.sequences import UNKNOWN, Ints, Sequences, rows_in
from seqrec.tasks.next_item.sizing import choose_sizes
from seqrec.tasks.next_item.windows import Batch, Windows


@dataclass(frozen=True)
class _ValidationSet:
    examples: Examples
    costs: Ints

    def collate(self, ids: Ints, rng: np.random.Generator) -> Examples:
        return self.examples.select(ids)


class Phase:
    """A `Trainable`: the fit, with validation examples, or the refit, with starting weights."""

    goal = metrics.GOAL
    statistics = (LIKELIHOOD,)

    def __init__(
        self,
        recipe: Recipe,
        sequences: Sequences,
        validation: Examples | None = None,
        start: Weights | None = None,
    ) -> None:
        self._recipe, self._sequences = recipe, sequences
        self._validation, self._start = validation, start
        self._catalogue = Catalogue.of(sequences)
        self._sampler = Sampler(recipe.loss, self._catalogue.counts)

    def build(self) -> Network:
        network = Network(self._recipe.model, len(self._catalogue))
        if self._start is not None:
            _warm_start(network, self._catalogue, self._start)
        return network

    def training_set(self, rng: np.random.Generator) -> Windows:
        return Windows(self._sequences, self._recipe.model.window, self._sampler, rng)

    def validation_set(self) -> _ValidationSet | None:
        if self._validation is None:
            return None
        lengths = self._validation.queries.histories.lengths
        return _ValidationSet(self._validation, np.minimum(lengths, self._recipe.model.window))

    def losses(self, model: Network, batch: Batch, step: int) -> Iterator[Loss]:
        yield batch_loss(model, batch, self._recipe.loss)

    def score(self, model: Network, batch: Examples) -> pl.DataFrame:
        ranker = Ranker(self._catalogue, NetworkScorer(model), self._recipe.data.repeats)
        return ranker.rows(batch.queries, batch.targets)

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        return metrics.summarize(rows)


def _warm_start(network: Network, catalogue: Catalogue, start: Weights) -> None:
    """Items are matched by id, since their rows differ. New items keep their random start."""
    rows = torch.from_numpy(rows_in(start.catalogue.ids, catalogue.ids))
    items = network.items.detach().clone()
    items[rows != UNKNOWN] = start.network.items.detach()[rows[rows != UNKNOWN]]
    network.load_state_dict(start.network.state_dict() | {"items": items})


class Training:
    def __init__(self, prepared: Prepared, recipe: Recipe) -> None:
        self._prepared, self._recipe = prepared, recipe

    def sizes(self) -> Json:
        return choose_sizes(self._prepared, self._recipe)

    def fit(self, recipe: Recipe) -> Phase:
        return Phase(recipe, self._prepared.scored, validation=self._prepared.examples("valid"))

    def refit(self, recipe: Recipe, scored: Network) -> Phase:
        return Phase(recipe, self._prepared.served, start=Weights(scored, self._prepared.catalogue))

    def finish(self, recipe: Recipe, scored: Network, served: Network | None, folder: Path) -> None:
        prepared = self._prepared
        description = Description(
            model=recipe.model,
            repeats=recipe.data.repeats,
            newest_event=prepared.newest_event,
            usual_gap=_median_gap(prepared.scored),
        )
        fitted = Weights(scored, prepared.catalogue)
        refitted = fitted if served is None else Weights(served, Catalogue.of(prepared.served))
        save_model(folder, description, scored=fitted, served=refitted)


def _median_gap(sequences: Sequences) -> float:
    return float(np.median(np.diff(sequences.times)[np.diff(sequences.owners) == 0]))
