"""A fitted next-item model, and its files."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
import polars as pl
import torch

from seqrec.contracts import Json, WeightsName
from seqrec.tasks.common.saved_model import (
    ModelConfig,
    load_network,
    load_without_tables,
    save_weights,
)
from seqrec.tasks.next_item.artifacts.rankers import Rankers
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.item_features import ItemFeatures
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.model.network import Networks, members_of
from seqrec.tasks.next_item.rankers.inputs import RankerInputs
from seqrec.tasks.next_item.rankers.item_stats import ItemStats
from seqrec.tasks.next_item.rankers.two_stage import TwoStageScorer, VisitorScorer, score_together
from seqrec.tasks.next_item.ranking.index import ItemIndex
from seqrec.tasks.next_item.ranking.lists import (
    AllTimeCount,
    Catalogue,
    JointScorer,
    ListMaker,
    ListRules,
    Scorer,
)
from seqrec.tasks.next_item.retrieval.network_scores import NetworkSource
from seqrec.tasks.next_item.scorers.fading_count import (
    FADING_COUNT,
    FadingCount,
    HalfLives,
    LiveFadingCount,
)
from seqrec.tasks.next_item.scorers.network import NetworkScorer
from seqrec.tasks.next_item.scorers.registry import StoredScorer, load_scorers, save_scorers
from seqrec.tasks.next_item.scorers.surges import Surges
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.trends import LiveCounts, Trends
from seqrec.tasks.next_item.strategy import strategy_for

# A model, or one of the parts that the report shows beside it.
Variant = Literal["model", "network_alone", "blend_without_network"]
_VISITORS_SEGMENTS = ("user_table", "context")


class NextItemModelConfig(ModelConfig):
    """A model's `model.json`: the settings that its scored and its served weights share."""

    model: ModelSettings
    data: DataInfo
    usual_gap: float
    """Seconds between the events of a history that comes without times."""
    half_lives: HalfLives | None = None
    """Under a split by time, those of its item counts."""


@dataclass(frozen=True)
class FittedModel:
    """All that was fitted on one set of events: a model's scored weights, or its served ones."""

    info: DataInfo
    network: Networks
    catalogue: Catalogue
    until: float
    """The time of the newest of those events."""
    scorers: Mapping[str, StoredScorer] = field(default_factory=dict)
    """Beside the network: each is a source of candidates, and a feature of the ranker."""
    surges: dict[int, float] = field(default_factory=dict)
    counts: ItemCounts | None = None
    """The items' side of the state at `until`."""
    half_lives: HalfLives | None = None
    stats: ItemStats | None = None
    index: ItemIndex | None = None
    rankers: Rankers = field(default_factory=Rankers)
    _network_scorers: dict[Networks, NetworkScorer] = field(default_factory=dict, repr=False)

    @property
    def network_scorer(self) -> NetworkScorer:
        """Its keys are as large as the item table, so copies with the same network share it."""
        if self.network not in self._network_scorers:
            self._network_scorers.clear()
            self._network_scorers[self.network] = strategy_for(self.info).scorer(self.network)
        return self._network_scorers[self.network]

    def list_maker(self, variant: Variant = "model", live: LiveCounts | None = None) -> ListMaker:
        """The one way from a model to its lists, for evaluation and for serving.

        With `live` counts it reads them as they change, and also lists the items that they add.
        """
        inputs = self.inputs(live)
        scorer = self.scorer(inputs, variant)
        return ListMaker(
            inputs.catalogue, scorer, ListRules.of(self.info), self._for_visitors(inputs)
        )

    def joint_scorer(
        self, variants: Sequence[Variant], live: LiveCounts | None = None
    ) -> JointScorer:
        """Scores by each variant, from one pass of the network and one set of features."""
        inputs = self.inputs(live)
        return partial(score_together, [self.scorer(inputs, each) for each in variants])

    def scorer(self, inputs: RankerInputs, variant: Variant = "model") -> TwoStageScorer:
        rankers = self.rankers
        is_live = inputs.trends is not None and inputs.trends.live is not None
        by_variant = {
            "model": rankers.live if is_live and rankers.live else rankers.model,
            "network_alone": None,
            "blend_without_network": rankers.without_network,
        }
        surges = Surges(self.surges, self.until) if self.surges else None
        return TwoStageScorer(inputs, by_variant[variant], surges)

    def inputs(self, live: LiveCounts | None = None) -> RankerInputs:
        """What the ranker's candidates and features come from."""
        catalogue = self.catalogue if live is None else self.catalogue.extended(live.items)
        trends = self.trends(live)
        scorers: dict[str, Scorer] = dict(self.scorers)
        if self.counts and self.half_lives and self.info.protocol == "next_event":
            scorers[FADING_COUNT] = FadingCount(self.counts, self.half_lives.frozen, self.catalogue)
        network = NetworkSource(self.network_scorer, catalogue, self.index, trends)
        keys_of = self.network_scorer.keys_of if strategy_for(self.info).is_ordered else None
        return RankerInputs(self.info, catalogue, network, scorers, trends, self.stats, keys_of)

    def trends(self, live: LiveCounts | None = None) -> Trends | None:
        """None if the model has no counts of its own, and no live ones are given."""
        if self.counts is None and live is None:
            return None
        counts = self.counts or ItemCounts.empty(self.catalogue.ids)
        return Trends(counts, self.until, live, keeps_frozen=self.info.protocol == "window")

    def _for_visitors(self, inputs: RankerInputs) -> VisitorScorer:
        catalogue = inputs.catalogue
        popular: Scorer = AllTimeCount(catalogue)
        if self.counts and self.half_lives:
            popular = FadingCount(self.counts, self.half_lives.visitors, catalogue)
        if self.half_lives and inputs.trends and inputs.trends.live:
            half_life = self.half_lives.live or self.half_lives.visitors
            popular = LiveFadingCount(inputs.trends, half_life, catalogue)
        segments = {name: self.scorers[name] for name in _VISITORS_SEGMENTS if name in self.scorers}
        return VisitorScorer(popular, segments, catalogue)

    def save(self, folder: Path, name: WeightsName) -> None:
        save_weights(self.network.state_dict(), folder, name)
        if embedding := members_of(self.network)[0].features:
            embedding.features().save(_part(folder, name, "features"))
        if self.scorers:
            save_scorers(self.scorers, _part(folder, name, "blend"))
        for kind, part in {"counts": self.counts, "stats": self.stats, "index": self.index}.items():
            if part is not None:
                part.save(_part(folder, name, kind))
        self.rankers.save(folder)
        vocabulary = {
            "items": self.catalogue.ids.to_list(),
            "events": self.catalogue.counts.tolist(),
            "until": self.until,
            "surges": list(self.surges.items()),
        }
        (folder / f"{name}.vocabulary.json").write_text(json.dumps(vocabulary))

    @classmethod
    def open(cls, folder: Path, name: WeightsName, device: torch.device | str = "cpu") -> Self:
        config = NextItemModelConfig.open(folder)
        catalogue, vocabulary = read_vocabulary(folder, name)
        network = load_network(_builder(config, catalogue, folder, name), folder, name, device)
        scorers, counts, stats, index = (
            _part(folder, name, kind) for kind in ("blend", "counts", "stats", "index")
        )
        model = cls(
            config.data,
            network,
            catalogue,
            vocabulary["until"],
            load_scorers(scorers) if scorers.exists() else {},
            dict(vocabulary["surges"]),
            ItemCounts.open(counts, catalogue.ids) if config.half_lives else None,
            config.half_lives,
            ItemStats.open(stats) if stats.exists() else None,
            rankers=Rankers.open(folder),
        )
        keys = model.network_scorer.index_keys() if index.exists() else None
        return model if keys is None else replace(model, index=ItemIndex.open(index, keys))

    @classmethod
    def open_without_tables(cls, folder: Path, name: WeightsName) -> Self:
        """The network and the rankers, with the item tables left on disk, for a sharded start."""
        config = NextItemModelConfig.open(folder)
        catalogue, vocabulary = read_vocabulary(folder, name)
        network = load_without_tables(_builder(config, catalogue, folder, name), folder, name)
        rankers = Rankers.open(folder)
        return cls(config.data, network, catalogue, vocabulary["until"], rankers=rankers)


def _builder(
    config: NextItemModelConfig, catalogue: Catalogue, folder: Path, name: WeightsName
) -> Callable[[], Networks]:
    features = None
    if config.data.item_features:
        features = ItemFeatures.open(_part(folder, name, "features"))
    new_networks = strategy_for(config.data).new_networks
    return partial(new_networks, config.model, config.data, catalogue, features)


def _part(folder: Path, name: WeightsName, kind: str) -> Path:
    return folder / f"{name}.{kind}.safetensors"


def read_vocabulary(folder: Path, name: WeightsName) -> tuple[Catalogue, Json]:
    """The catalogue of a set of weights, and the rest of its vocabulary file."""
    vocabulary = json.loads((folder / f"{name}.vocabulary.json").read_text())
    ids = pl.Series(vocabulary.pop("items"))
    counts = np.array(vocabulary.pop("events"))
    return Catalogue(ids, counts), vocabulary
