"""The task as the engine sees it: a `contracts.Trainable` for events, and one for baskets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from seqrec.contracts import Dataset, Loss, Metrics, Trainable
from seqrec.nn.sharded_rows import ShardedParameter
from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.common.warm_start import copy_weights
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.data.partitioned import spill_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.model.basket_features import PopularityTrend
from seqrec.tasks.next_item.model.network import Networks, SequenceNetwork, members_of
from seqrec.tasks.next_item.ranking import metrics
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker
from seqrec.tasks.next_item.ranking.shard_lists import ShardListMaker
from seqrec.tasks.next_item.strategy import BASKETS, EVENTS, ModelStrategy
from seqrec.tasks.next_item.training.basket_dataset import BasketBatch, BasketWindows
from seqrec.tasks.next_item.training.dataset import EventBatch, EventWindows
from seqrec.tasks.next_item.training.loss import LIKELIHOOD, basket_loss, batch_loss
from seqrec.tasks.next_item.training.negatives import NegativeSampler

# The parameters with a row for each item.
_ITEM_TABLES = ("items", "as_input", "repeat_bias")


@dataclass(frozen=True)
class _ValidationSet:
    examples: RankingExamples
    costs: Ints

    def collate(self, ids: Ints, rng: np.random.Generator) -> RankingExamples:
        return self.examples.select(ids)


@dataclass
class NextItemTrainable(Trainable):
    """One phase of training: the fit, which has validation examples, or the refit.

    A subclass adds the dataset and the loss.
    """

    recipe: Recipe
    prepared: PreparedLog
    sequences: Sequences
    """The events to train on."""
    validation: RankingExamples | None
    start: FittedModel | None
    """The weights to start from."""

    goal = metrics.GOAL
    criteria = metrics.CRITERIA
    statistics = (LIKELIHOOD,)

    def __post_init__(self) -> None:
        self.catalogue = Catalogue.of(self.sequences)
        # Cold items, which end the catalogue, are never negatives.
        has_cold_items = self.prepared.info.item_features
        self.negative_items = self.catalogue.trained if has_cold_items else len(self.catalogue)

    @property
    def shards_tables(self) -> bool:
        return self.recipe.shards_tables

    def _until_last_target(self) -> Sequences:
        """On disk, like the `sequences`, of which a worker reads only its own batches."""
        if not self.sequences.target_types:
            return self.sequences
        blocks = map(Sequences.until_last_target, self.sequences.blocks())
        return spill_sequences(blocks, self.sequences)

    def build(self) -> Networks:
        prepared = self.prepared
        table = prepared.item_table
        features = table.features_of(self.catalogue.ids) if table else None
        networks = prepared.strategy.new_networks(
            self.recipe.model, prepared.info, self.catalogue, features
        )
        if self.start is not None:
            for ours, theirs in zip(
                members_of(networks), members_of(self.start.network), strict=True
            ):
                copy_weights(
                    dict(ours.named_parameters()),
                    _row_ids(ours, self.catalogue),
                    dict(theirs.named_parameters()),
                    _row_ids(theirs, self.start.catalogue),
                )
        return networks

    def validation_set(self) -> _ValidationSet | None:
        if self.validation is None:
            return None
        lengths = self.validation.ends
        # Low costs make large microbatches. Each computes the catalogue's keys anew, and the
        # list maker bounds the memory by its own chunks.
        costs = 1 + np.minimum(lengths, self.recipe.model.window) // 32
        return _ValidationSet(self.validation, costs)

    def score(self, model: Networks, batch: RankingExamples) -> pl.DataFrame:
        scorer = self.prepared.strategy.scorer(model)
        rules = self.prepared.rules
        for_visitors = self.prepared.for_visitors
        table = members_of(model)[0].items
        if not isinstance(table, ShardedParameter):
            return batch.rows(ListMaker(self.catalogue, scorer, rules, for_visitors))
        return batch.rows(
            ShardListMaker(self.catalogue, scorer, rules, for_visitors, table.workers)
        )

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        return metrics.summarize(rows)


class EventTrainable(NextItemTrainable):
    """Training in which every event predicts the next."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._sequences = self._until_last_target()
        counts = self.sequences.target_counts()[: self.negative_items]
        self._sampler = NegativeSampler(self.recipe.loss, counts)

    def training_set(self, rng: np.random.Generator) -> Dataset:
        return EventWindows(self._sequences, self.recipe.model.window, self._sampler, rng)

    def table_rows(self, batch: EventBatch) -> Tensor:
        assert batch.negatives is not None
        # The last group of targets is padded with row 0.
        padding = batch.targets.items.new_zeros(1)
        negatives = batch.negatives.items.flatten()
        return torch.cat([batch.events.items, batch.targets.items, negatives, padding])

    def losses(self, model: Networks, batch: EventBatch, step: int) -> Iterator[Loss]:
        return (batch_loss(member, batch, self.recipe.loss) for member in members_of(model))


class BasketTrainable(NextItemTrainable):
    """Training in which baskets predict all that follows within the horizon."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._horizon = self.prepared.info.horizon
        self._baskets = Baskets.on_disk(self.sequences)
        self._trend = PopularityTrend(self._baskets.contents, self._horizon)
        if self.sequences.target_types:
            self._baskets = Baskets.on_disk(self._until_last_target())

    def build(self) -> Networks:
        networks = super().build()
        for member in members_of(networks):
            member.trend.copy_(torch.from_numpy(self._trend.table[0]))
        return networks

    def training_set(self, rng: np.random.Generator) -> Dataset:
        return BasketWindows(
            self._baskets, self._trend, self._horizon, self.recipe, rng, self.negative_items
        )

    def table_rows(self, batch: BasketBatch) -> Tensor:
        assert batch.candidates.items is not None
        return torch.cat([batch.inputs.contents.rows, batch.candidates.items])

    def losses(self, model: Networks, batch: BasketBatch, step: int) -> Iterator[Loss]:
        return (basket_loss(member, batch) for member in members_of(model))


TRAINABLES: dict[ModelStrategy, type[NextItemTrainable]] = {
    EVENTS: EventTrainable,
    BASKETS: BasketTrainable,
}


def _row_ids(network: SequenceNetwork, catalogue: Catalogue) -> dict[str, pl.Series]:
    """For each embedding table, the item, feature or attribute level of each row."""
    ids = dict.fromkeys(_ITEM_TABLES, catalogue.ids)
    if network.features:
        ids["features.table"] = pl.Series(network.features.names)
    if network.attributes:
        ids["attributes.table"] = pl.Series(network.attributes.names)
    return ids
