"""The task as the train stage sees it: warm starts, the two phases, and saving the model."""

from dataclasses import replace
from pathlib import Path

from seqrec.contracts import Json, Registered, Trainable
from seqrec.settings import flatten
from seqrec.tasks.common.arrays import UNKNOWN, rows_in
from seqrec.tasks.common.leakage import leakage_obstacle
from seqrec.tasks.common.warm_start import (
    architecture_obstacle,
    changed_settings,
    unknown_items_obstacle,
)
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel, NextItemModelConfig
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.model.network import Networks
from seqrec.tasks.next_item.training.auto_config import choose_sizes
from seqrec.tasks.next_item.training.completion import complete_scored, complete_served
from seqrec.tasks.next_item.training.leakage import TrainedOn
from seqrec.tasks.next_item.training.trainable import TRAINABLES

# These `auto` keys move a little with each night's data, which is no reason to start cold.
_INHERITED = ("window", "heads", "members", "temperature", "time_gaps", "input_table")
_NOT_ARCHITECTURE = {
    *("dropout", "block_dropout", "id_dropout", "sparse_items", "shard_items"),
    *("blend", "ranker", "surges"),
}
# The fields of `DataInfo` that shape the network, as a message names them.
_DATA_ARCHITECTURE = {
    "baskets": "data.baskets is",
    "item_features": "item features are",
    "attributes": "event attributes are",
    "sessions": "sessions are",
    "anonymous": "anonymous sessions are",
}


class NextItemTraining:
    """The task's `contracts.Training`."""

    def __init__(self, prepared: PreparedLog, recipe: Recipe) -> None:
        self._prepared = prepared
        self._recipe = recipe
        self._trainable = TRAINABLES[prepared.strategy]
        self._start: FittedModel | None = None
        self._inherited: Json = {}

    def start_from(self, parent: Registered) -> str | None:
        config = NextItemModelConfig.open(parent.folder)
        inherited = {f"model.{key}": getattr(config.model, key) for key in _INHERITED}
        if obstacle := architecture_obstacle(self._changes(config, inherited)):
            return obstacle
        if self._would_leak(TrainedOn(parent)):
            return leakage_obstacle("events")
        is_sharded = self._recipe.shards_tables
        open_start = FittedModel.open_without_tables if is_sharded else FittedModel.open
        start = open_start(parent.folder, "scored")
        counts = self._prepared.catalogue.counts
        known = rows_in(start.catalogue.ids, self._prepared.catalogue.ids) != UNKNOWN
        if obstacle := unknown_items_obstacle(counts[known].sum(), counts.sum(), "events"):
            return obstacle
        self._start = start
        self._inherited = inherited
        return None

    def sizes(self) -> Json:
        return choose_sizes(self._prepared, self._recipe.choose(self._inherited)) | self._inherited

    def fit(self, recipe: Recipe) -> Trainable:
        prepared = self._prepared
        return self._trainable(
            recipe, prepared, prepared.scored, prepared.validation(), self._start
        )

    def refit(self, recipe: Recipe, scored: Networks) -> Trainable:
        prepared = self._prepared
        return self._trainable(recipe, prepared, prepared.served, None, self._scored_model(scored))

    def finish(
        self, recipe: Recipe, scored: Networks, served: Networks | None, folder: Path
    ) -> None:
        prepared = self._prepared
        usual_gap = prepared.strategy.usual_gap(prepared.scored)
        config = NextItemModelConfig(
            model=recipe.model,
            data=prepared.info,
            usual_gap=usual_gap,
            half_lives=prepared.half_lives,
        )
        config.save(folder)
        # A model that is named to start from may be of another log.
        parent = None if recipe.train.start_from else self._start
        model = complete_scored(self._scored_model(scored), prepared, recipe.model, parent)
        model.save(folder, "scored")
        if served is not None:
            is_indexed = model.index is not None
            # The index would keep the scored keys alive, and they are as large as the item table.
            model = replace(model, index=None)
            model = complete_served(served, model, prepared, recipe.model, is_indexed)
        model.save(folder, "served")

    def _scored_model(self, networks: Networks) -> FittedModel:
        prepared = self._prepared
        return FittedModel(
            prepared.info,
            networks,
            prepared.catalogue,
            prepared.info.trained_until,
            counts=prepared.item_counts,
            half_lives=prepared.half_lives,
        )

    def _changes(self, parent: NextItemModelConfig, inherited: Json) -> list[str]:
        """How this run's network would differ from the parent's, in phrases."""
        model = self._recipe.choose(choose_sizes(self._prepared, self._recipe) | inherited).model
        before = flatten(parent.model.model_dump())
        changes = changed_settings(before, flatten(model.model_dump()), _NOT_ARCHITECTURE)
        for name, words in _DATA_ARCHITECTURE.items():
            is_on = bool(getattr(self._prepared.info, name))
            if is_on != bool(getattr(parent.data, name)):
                changes.append(f"{words} now {'on' if is_on else 'off'}")
        if self._prepared.info.target_types != parent.data.target_types:
            changes.append("data.target_events has changed")
        return changes

    def _would_leak(self, trained_on: TrainedOn) -> bool:
        prepared = self._prepared
        return not trained_on.is_within(prepared) or any(
            trained_on.targets(prepared.examples(name), prepared.info.timed).any()
            for name in ("valid", "test")
        )
