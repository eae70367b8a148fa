"""Training examples for baskets, which imitate evaluation.

A list is made at some moment between two baskets, and its targets are all the items of the
following horizon.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqrec.nn.rows import distinct_rows
from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.data.event_attributes import target_weights
from seqrec.tasks.next_item.data.partitioned import spill_sequences
from seqrec.tasks.next_item.data.sequences import Sequences, ranges
from seqrec.tasks.next_item.model.basket_features import PopularityTrend, repeat_features
from seqrec.tasks.next_item.model.basket_network import (
    REPEAT_LOOKBACK,
    BasketInputs,
    CandidateItems,
)
from seqrec.tasks.next_item.ranking.metrics import ideal_gain
from seqrec.tasks.next_item.training.dataset import WeightedTargets, cut_windows

_LEAST_CHANCE = 0.3
_RECENCY_HALF_LIFE = 6  # horizons
_LEAST_RECENCY = 0.02
# Without a limit, a busy user's cost would grow with the square of their baskets in a horizon.
_MOST_TARGET_BASKETS = 64


@dataclass(frozen=True)
class BasketBatch:
    """One microbatch of basket windows, whose queries all score the same C candidates."""

    inputs: BasketInputs
    candidates: CandidateItems
    targets: WeightedTargets
    """Its `positions` are queries, and its `items` index the candidates."""
    log_counts: Tensor  # [C] the log of how many of the catalogue's items each stands for


class BasketWindows:
    """One epoch's `Dataset`, in which a token is a basket."""

    def __init__(
        self,
        baskets: Baskets,
        trend: PopularityTrend,
        horizon: float,
        recipe: Recipe,
        rng: np.random.Generator,
        trained: int,
    ) -> None:
        """Every history's last basket holds a target. Negatives are the first `trained` items."""
        self._baskets = baskets
        self._targets = baskets.contents
        if self._targets.target_types:
            blocks = map(Sequences.only_targets, baskets.contents.blocks())
            self._targets = spill_sequences(blocks, baskets.contents)
        self._trend = trend
        self._horizon = horizon
        self._loss = recipe.loss
        self._negative_items = trained
        users, self._before, self.costs = cut_windows(
            baskets.lengths, recipe.model.window, recipe.loss, rng
        )
        self._starts = baskets.offsets[users] + self._before

    def collate(self, ids: Ints, rng: np.random.Generator) -> BasketBatch:
        starts = self._starts[ids]
        lengths = self.costs[ids]
        before = np.minimum(self._before[ids], REPEAT_LOOKBACK)
        windows = self._baskets.cut(starts, lengths)
        histories = self._baskets.cut(starts - before, before + lengths)
        baskets = ranges(starts, lengths)
        asked, as_of, weights = self._draw_queries(baskets, rng)
        in_histories = ranges(histories.offsets[:-1] + before, lengths)[asked]
        seen = repeat_features(histories, in_histories, as_of, self._horizon)
        queries, items, own_weights = self._following(baskets[asked], as_of)
        # A target counts as much as it would in NDCG@10.
        weights = (weights / ideal_gain(np.bincount(queries), 10))[queries] * own_weights
        columns, log_counts = self._draw_candidates(np.r_[items, histories.contents.items], rng)
        steps, step_of = np.unique(self._trend.steps_at(as_of), return_inverse=True)
        trends = torch.from_numpy(self._trend.table[steps].take(columns, axis=1))
        targets = queries, np.searchsorted(columns, items), weights.astype(np.float32)
        return BasketBatch(
            BasketInputs.of(windows, asked, as_of, self._horizon),
            CandidateItems.of(columns, trends, step_of, seen),
            WeightedTargets(*map(torch.from_numpy, targets)),
            torch.from_numpy(log_counts).float(),
        )

    def _draw_queries(self, baskets: Ints, rng: np.random.Generator) -> tuple[Ints, Floats, Floats]:
        """Draws the baskets that a query follows. Returns their indices, the times and the weights.

        A nightly list is likelier to be made in a long gap than in a short one.
        """
        following = self._baskets.times_of(baskets + 1)
        gaps = np.minimum(following - self._baskets.times_of(baskets), self._horizon)
        chances = np.maximum(gaps / self._horizon, _LEAST_CHANCE)
        weights = np.ones(len(gaps))
        # So that no batch is empty.
        weights[0] = chances[0]
        chances[0] = 1
        asked = np.flatnonzero(rng.random(len(gaps)) < chances)
        as_of = following[asked] - gaps[asked] * (1 - rng.random(len(asked)))
        ages = (self._trend.end - as_of) / (_RECENCY_HALF_LIFE * self._horizon)
        return asked, as_of, weights[asked] * np.maximum(0.5**ages, _LEAST_RECENCY)

    def _following(self, baskets: Ints, as_of: Floats) -> tuple[Ints, Ints, Floats]:
        """The targets: each query, each distinct item of its horizon, and their events' mean
        weight.
        """
        ends = self._baskets.first_after(baskets, as_of + self._horizon)
        contents = self._targets
        first = contents.offsets[baskets + 1]
        # At least the next basket that holds a target, however far off it is.
        nearest_end = np.searchsorted(contents.offsets, first, "right")
        ends = np.maximum(np.minimum(ends, baskets + 1 + _MOST_TARGET_BASKETS), nearest_end)
        targets = contents.cut(first, contents.offsets[ends] - first)
        pairs, of_event = np.unique(targets.pairs(), return_inverse=True)
        sums = np.bincount(of_event, target_weights(targets.attributes, len(of_event)))
        return *np.divmod(pairs, len(contents.vocabulary)), sums / np.bincount(of_event)

    def _draw_candidates(self, certain: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """These items and a uniform sample of the others, sorted, and `BasketBatch.log_counts`."""
        height = len(self._baskets.contents.vocabulary)
        certain = distinct_rows(torch.from_numpy(certain).long(), height)[0].numpy()
        others = self._negative_items - len(certain)
        count = others if self._loss.kind == "full_softmax" else min(others, self._loss.negatives)
        ranks = rng.choice(others, count, replace=False)
        drawn = ranks + np.searchsorted(certain - np.arange(len(certain)), ranks, "right")
        columns = np.r_[certain, drawn]
        order = np.argsort(columns)
        stands_for = np.r_[np.ones(len(certain)), np.full(count, others / max(count, 1))]
        return columns[order], np.log(stands_for[order])
