"""Saved models as evaluation uses them: loaded when needed, and only one in memory at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import polars as pl
import torch

from seqrec.contracts import WeightsName
from seqrec.tasks.next_item.artifacts.saved_model import (
    FittedModel,
    NextItemModelConfig,
    Variant,
    read_vocabulary,
)
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker, ListRules, Queries
from seqrec.tasks.next_item.ranking.scores import Scores
from seqrec.tasks.next_item.state.trends import LiveCounts

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class ModelRef:
    """Which saved weights to load, and onto which device."""

    folder: Path
    weights: WeightsName
    device: torch.device


class ModelCache:
    """Holds the model that was last used, since a large catalogue leaves no room for two."""

    def __init__(self) -> None:
        self._loaded: dict[ModelRef, FittedModel] = {}
        self._makers: dict[SavedListMaker, ListMaker] = {}
        self._catalogues: dict[ModelRef, Catalogue] = {}

    def model(self, ref: ModelRef) -> FittedModel:
        if ref not in self._loaded:
            self.clear()
            self._loaded[ref] = FittedModel.open(ref.folder, ref.weights, ref.device)
        return self._loaded[ref]

    def list_maker(self, saved: "SavedListMaker") -> ListMaker:
        if saved not in self._makers:
            maker = self.model(saved.ref).list_maker(saved.variant, saved.live)
            self._makers[saved] = maker
        return self._makers[saved]

    def catalogue(self, ref: ModelRef) -> Catalogue:
        """The model's catalogue, without loading its weights."""
        if ref not in self._catalogues:
            self._catalogues[ref], _ = read_vocabulary(ref.folder, ref.weights)
        return self._catalogues[ref]

    def clear(self) -> None:
        self._loaded.clear()
        self._makers.clear()


class SavedListMaker(ListMaker):
    """The lists of a saved model's variant. It takes the weights from the cache on each use."""

    def __init__(
        self,
        cache: ModelCache,
        ref: ModelRef,
        variant: Variant = "model",
        live: LiveCounts | None = None,
    ) -> None:
        catalogue = cache.catalogue(ref)
        super().__init__(
            catalogue if live is None else catalogue.extended(live.items),
            lambda queries: cache.list_maker(self).scorer(queries),
            ListRules.of(NextItemModelConfig.open(ref.folder).data),
            lambda queries: cache.list_maker(self).for_visitors(queries),
        )
        self.ref = ref
        self.variant = variant
        self.live = live


def rows_of_variants(
    model: FittedModel, variants: Sequence[Variant], examples: RankingExamples
) -> list[pl.DataFrame]:
    """The examples' metrics under each variant. The network and each scorer run only once."""
    inputs = model.inputs()
    assert inputs.network is not None
    shared = replace(
        inputs,
        network=_LastResult(inputs.network),
        scorers={name: _LastResult(scorer) for name, scorer in inputs.scorers.items()},
    )
    scorers = [model.scorer(shared, variant) for variant in variants]

    def score_each(queries: Queries) -> Iterator[Scores]:
        return (scorer(queries) for scorer in scorers)

    maker = model.list_maker()
    by_batch = [
        maker.rows_of_each(batch.queries, batch.targets, score_each, len(variants))
        for batch in examples.batches()
    ]
    return [pl.concat(frames) for frames in zip(*by_batch, strict=True)]


class _LastResult(Generic[ResultT]):
    """A function of queries that is not run again when it is given the same ones."""

    def __init__(self, function: Callable[[Queries], ResultT]) -> None:
        self._function = function
        self._last: tuple[Queries, ResultT] | None = None

    def __call__(self, queries: Queries) -> ResultT:
        if self._last is None or self._last[0] is not queries:
            self._last = queries, self._function(queries)
        return self._last[1]
