"""From queries to candidates and their features: the path that training and serving share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.squashed_scores import squashed_scores
from seqrec.tasks.common.arrays import Floats, Ints, Matrix
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.rankers.history_features import history_features, likeness_features
from seqrec.tasks.next_item.rankers.item_stats import ItemStats, trend_features
from seqrec.tasks.next_item.rankers.ranker import NETWORK, SEEN
from seqrec.tasks.next_item.ranking.lists import Catalogue, Queries, Scorer
from seqrec.tasks.next_item.ranking.scores import (
    MOST_DENSE_ITEMS,
    GlobalScores,
    Scores,
    among,
    at,
    summed,
    union,
    width_of,
)
from seqrec.tasks.next_item.retrieval.candidates import Candidates
from seqrec.tasks.next_item.retrieval.network_scores import NetworkScores
from seqrec.tasks.next_item.retrieval.sources import SEGMENTS, retrieve, source_of
from seqrec.tasks.next_item.state.counts import HALF_LIVES
from seqrec.tasks.next_item.state.trends import Trends

NEW_ITEM = "item/new"
# By the protocol. A list that lasts for days has no use for the last hours.
_FEATURE_HALF_LIVES = {"window": ("1d", "3d", "7d", "28d"), "next_event": tuple(HALF_LIVES)}
_TRENDING_HALF_LIVES = {"window": ("3d", "28d"), "next_event": ("1h", "1d")}
_LEADING = 500
_SQUASH = 0.3


@dataclass(frozen=True)
class CandidateBatch:
    """A batch of queries' candidates, with their features and the network's pass."""

    candidates: Candidates
    features: dict[str, Matrix]
    network: NetworkScores | None


@dataclass(frozen=True)
class RankerInputs:
    """Everything from which candidates are retrieved and described. Any part may be missing."""

    info: DataInfo
    catalogue: Catalogue
    network: Callable[[Queries], NetworkScores] | None = None
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    trends: Trends | None = None
    stats: ItemStats | None = None
    keys_of: Callable[[Ints], Tensor] | None = None
    """Gives items' keys in the network, where the order of events means something."""

    def batch(
        self,
        queries: Queries,
        depth: int | None = None,
        for_trees: bool = True,
        with_network: bool = True,
    ) -> CandidateBatch:
        """The queries' candidates. A linear ranker reads only some features, so it saves time."""
        network = self.network(queries) if self.network and with_network else None
        known = self.catalogue.fitted_part(queries)
        scores = {name: scorer(known) for name, scorer in self.scorers.items()}
        candidates = retrieve(queries, network, scores | self._trending(queries), depth)
        candidates = self._without_lone_items(candidates, queries)
        features: dict[str, np.ndarray] = dict(_scorer_features(scores, candidates))
        features[SEEN] = candidates.among(queries.histories.pairs())
        features[NEW_ITEM] = candidates.items >= len(known.histories.vocabulary)
        if network:
            features[NETWORK] = network.at(candidates.pairs)
        if self.trends:
            half_lives = _FEATURE_HALF_LIVES[self.info.protocol]
            features |= trend_features(self.trends, half_lives, queries.as_of, candidates)
        if for_trees:
            features |= history_features(queries, candidates, self.info)
        if for_trees and self.stats:
            features |= self.stats.features(candidates.items)
            of_users = self.stats.of_histories(known.histories)
            features |= {name: each[candidates.segment_ids] for name, each in of_users.items()}
        if for_trees and network:
            highest = network.highest()[candidates.segment_ids]
            features[f"{NETWORK}/highest"] = highest
            features[f"{NETWORK}/behind"] = features[NETWORK] - highest
        if for_trees and network and self.keys_of:
            features |= likeness_features(self.keys_of, known.histories, candidates)
        floats = {name: np.asarray(values, np.float32) for name, values in features.items()}
        return CandidateBatch(candidates, floats, network)

    def _trending(self, queries: Queries) -> dict[str, Scores]:
        if self.trends is None:
            return {}
        if self.trends.live is None:
            return {name: each.for_queries(len(queries)) for name, each in self._frozen.items()}
        if len(self.catalogue) <= MOST_DENSE_ITEMS:
            return dict(self._count_tables(self.trends, queries.as_of))
        # Only an item with live events can have overtaken those that led the frozen counts.
        leading = [each.leading(_LEADING) for each in self._frozen.values()]
        items = union(self.trends.live_items(queries.as_of), *leading)
        segment_ids = np.arange(len(queries)).repeat(len(items))
        items = np.tile(items, len(queries))
        half_lives = _TRENDING_HALF_LIVES[self.info.protocol]
        counts = self.trends.counts_at_each(half_lives, queries.as_of, segment_ids, items)
        pairs = segment_ids * len(self.catalogue) + items
        return {
            name: summed(len(queries), len(self.catalogue), pairs, each)
            for name, each in zip(self._frozen, counts, strict=True)
        }

    @cached_property
    def _frozen(self) -> dict[str, GlobalScores]:
        assert self.trends is not None
        tables = self._count_tables(replace(self.trends, live=None), np.zeros(1))
        return {name: GlobalScores(table[0]) for name, table in tables.items()}

    def _count_tables(self, trends: Trends, as_of: Floats) -> dict[str, Tensor]:
        return {
            f"trend/{half_life}": torch.from_numpy(trends.table(half_life, as_of))
            for half_life in _TRENDING_HALF_LIVES[self.info.protocol]
        }

    def _without_lone_items(self, candidates: Candidates, queries: Queries) -> Candidates:
        """Without the new items that only one user has had, but for that user, or none as yet.

        To the ranker, being new may be reason enough to put an item first.
        """
        if self.trends is None or self.catalogue.fitted is None:
            return candidates
        is_new = candidates.items >= len(self.catalogue.fitted)
        if not is_new.any():
            return candidates
        new = candidates.segment_ids[is_new], candidates.items[is_new]
        lone = candidates.pairs[is_new][self.trends.counts("28d", queries.as_of, *new) == 0]
        lone = np.setdiff1d(lone, queries.histories.pairs())
        if not len(lone):
            return candidates
        by_source = {name: each[~among(each, lone)] for name, each in candidates.by_source.items()}
        return replace(candidates, by_source=by_source)


def _scorer_features(scores: Mapping[str, Scores], candidates: Candidates) -> dict[str, Matrix]:
    """The scorers' scores of the candidates, on one scale for all users. A new item has 0.

    They are divided by their root mean square over the catalogue, and squashed by asinh, so that a
    few large ones do not rule a sum. Segments' log-lifts have a scale already.
    """
    tables = {
        name: each
        for name, each in scores.items()
        if isinstance(each, Tensor) and source_of(name) != SEGMENTS
    }
    if not (tables and library.available()):
        return _plain_scorer_features(scores, candidates)
    others = {name: each for name, each in scores.items() if name not in tables}
    features = _plain_scorer_features(others, candidates)
    squashed = squashed_scores([*tables.values()], candidates.offsets, candidates.items, _SQUASH)
    features.update(zip(tables, squashed, strict=True))
    return {name: features[name] for name in scores}


def _plain_scorer_features(
    scores: Mapping[str, Scores], candidates: Candidates
) -> dict[str, Matrix]:
    if not scores:
        return {}
    width = width_of(next(iter(scores.values())))
    is_known = candidates.items < width
    pairs = candidates.segment_ids * width + candidates.items * is_known
    values = np.array([_scores_at(each, pairs) for each in scores.values()]) * is_known
    sums = np.array([_sums_of_squares(each) for each in scores.values()])
    scales = _SQUASH / np.maximum(np.sqrt(sums / width), 1e-12)
    scaled = values * scales.take(candidates.segment_ids, 1)
    squashed = np.arcsinh(scaled, dtype=np.float32)
    return {
        name: values[row] if source_of(name) == SEGMENTS else squashed[row]
        for row, name in enumerate(scores)
    }


def _scores_at(scores: Scores, pairs: Ints) -> Floats:
    return scores.numpy().take(pairs) if isinstance(scores, Tensor) else at(scores, pairs).numpy()


def _sums_of_squares(scores: Scores) -> Floats:
    """[queries]"""
    if isinstance(scores, Tensor):
        table = scores.numpy()
        return np.einsum("qi,qi->q", table, table)
    overridden = scores.global_scores.values.numpy()[scores.items]
    changes = scores.values.numpy() ** 2 - overridden**2
    own = np.bincount(scores.segment_ids, changes, len(scores))
    return (own + scores.global_scores.sum_of_squares).clip(min=0)
