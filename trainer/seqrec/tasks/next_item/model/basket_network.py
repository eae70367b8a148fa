"""The network for baskets: a basket is one token, and logits have terms for trends and repeats."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrec.nn.hstu import Hstu
from seqrec.nn.jagged import Jagged
from seqrec.nn.rows import RowParameter, lookup
from seqrec.tasks.common.arrays import Floats, Ints, offsets_of
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.data.sequences import ranges
from seqrec.tasks.next_item.model.basket_features import (
    REPEAT_FEATURES,
    TREND_HALF_LIVES,
    RepeatFeatures,
)
from seqrec.tasks.next_item.model.network import (
    SequenceNetwork,
    SideInputs,
    attributes_of,
)

# The baskets before a window that still count towards repeat features.
REPEAT_LOOKBACK = 256
_REPEAT_WIDTH = 32
_TASTE_HALF_LIFE = 3  # horizons
_TASTE_LENGTH = 3.0
# Embeddings memorise who has had what, so they count for less on items that the user has seen.
_SEEN_DISCOUNT = 0.5


@dataclass(frozen=True)
class EmbeddingBags:
    """The arguments of `F.embedding_bag`: weighted sums of rows of a table."""

    rows: Tensor  # [entries]
    starts: Tensor  # [bags]
    weights: Tensor  # [entries]

    @classmethod
    def of(cls, rows: Ints, sizes: Ints, weights: Floats) -> Self:
        arrays = rows, offsets_of(sizes)[:-1], weights.astype(np.float32)
        return cls(*map(torch.from_numpy, arrays))

    def sums(self, table: Tensor) -> Tensor:
        return F.embedding_bag(
            self.rows, table, self.starts, mode="sum", per_sample_weights=self.weights
        )

    def sums_of(self, values: Tensor) -> Tensor:
        """The sums from `values` [entries, D], which are the rows already looked up."""
        return replace(self, rows=torch.arange(len(self.rows), device=values.device)).sums(values)


@dataclass(frozen=True)
class BasketInputs:
    """The network's input: windows with T baskets in all, and P queries that each follow one."""

    jagged: Jagged
    contents: EmbeddingBags  # each basket's items
    times: Tensor  # [T]
    next_times: Tensor  # [T]
    query_baskets: Tensor  # [P] the basket that each query follows
    tastes: EmbeddingBags  # each query's baskets so far, weighted by recency
    attributes: Tensor | None  # [entries of `contents`, 3]

    @classmethod
    def of(cls, windows: Baskets, query_baskets: Ints, as_of: Floats, horizon: float) -> Self:
        times = windows.times
        sizes = windows.contents.lengths
        next_times = np.roll(times, -1)
        next_times[windows.offsets[1:] - 1] = times[windows.offsets[1:] - 1]
        next_times[query_baskets] = as_of
        first = windows.offsets[windows.segment_ids[query_baskets]]
        counts = query_baskets + 1 - first
        earlier = ranges(first, counts)
        ages = (np.repeat(times[query_baskets], counts) - times[earlier]) / horizon
        return cls(
            Jagged(torch.from_numpy(windows.lengths)),
            EmbeddingBags.of(windows.contents.items, sizes, np.repeat(sizes**-0.5, sizes)),
            torch.from_numpy(times),
            torch.from_numpy(next_times),
            torch.from_numpy(query_baskets),
            EmbeddingBags.of(earlier, counts, 0.5 ** (ages / _TASTE_HALF_LIFE)),
            attributes_of(windows.contents),
        )


@dataclass(frozen=True)
class CandidateItems:
    """The C items that P queries score, with their trends and repeat features at those times.

    There are H pairs of a query and an item that its user has seen.
    """

    items: Tensor | None  # [C]; None is the whole catalogue
    trends: Tensor  # [S, C, half-lives]
    steps: Tensor  # [P] each query's row of `trends`
    seen_queries: Tensor  # [H]
    seen_columns: Tensor  # [H] positions in `items`
    seen_items: Tensor  # [H] rows of the catalogue
    repeat_features: Tensor  # [H, REPEAT_FEATURES]

    @classmethod
    def of(cls, items: Ints | None, trends: Tensor, steps: Ints, seen: RepeatFeatures) -> Self:
        """`items` must be sorted, and must include every seen item."""
        columns = seen.items if items is None else np.searchsorted(items, seen.items)
        arrays = steps, seen.queries, columns, seen.items, seen.features
        chosen = None if items is None else torch.from_numpy(items)
        return cls(chosen, trends, *map(torch.from_numpy, arrays))


class BasketNetwork(SequenceNetwork):
    """A sequence network whose tokens are baskets.

    To the match of query and key it adds a term for the item's recent popularity and, if the user
    has seen the item, a small MLP of the repeat features, which is stored as `habit`.
    """

    trend: Tensor

    def __init__(self, settings: ModelSettings, items: int, side_inputs: SideInputs) -> None:
        super().__init__(settings, items, side_inputs)
        self.horizon = side_inputs.horizon
        # The encoder's own biases know the order, and this table would drown small baskets.
        nn.init.zeros_(self.positions)
        self.trend_weights = nn.Parameter(torch.full([len(TREND_HALF_LIVES)], 0.2))
        # One number for each item, so it is never sharded.
        bias_type = RowParameter if settings.sparse_items else nn.Parameter
        self.repeat_bias = bias_type(torch.zeros(items))
        output = nn.Linear(_REPEAT_WIDTH, 1)
        nn.init.constant_(output.bias, 2)
        self.habit = nn.Sequential(nn.Linear(REPEAT_FEATURES + 1, _REPEAT_WIDTH), nn.SiLU(), output)
        # The popularity trend at the newest event that these weights were trained on.
        self.register_buffer("trend", torch.zeros(items, len(TREND_HALF_LIVES)))

    def queries(self, inputs: BasketInputs) -> Tensor:
        """[P, D] The encoder's state plus the user's taste, a mean of their recent baskets."""
        baskets = self._baskets(inputs)
        x = self.positions.index_select(0, inputs.jagged.places).add(
            baskets, alpha=math.sqrt(self.items.shape[1])
        )
        states = self._states(self.dropout(x), inputs)
        taste = F.normalize(self.dropout(inputs.tastes.sums(baskets)), eps=1e-6)
        return self.head.queries(states, _TASTE_LENGTH * taste)

    def _states(self, x: Tensor, inputs: BasketInputs) -> Tensor:
        """[P, D] The encoder's output at the baskets that the queries follow."""
        layout = inputs.jagged, inputs.times, inputs.next_times
        are_last = not self.training and torch.equal(inputs.query_baskets, inputs.jagged.ends - 1)
        if are_last and isinstance(self.encoder, Hstu):
            return self.encoder.last(x, *layout)
        return self.encoder(x, *layout).index_select(0, inputs.query_baskets)

    def _baskets(self, inputs: BasketInputs) -> Tensor:
        """[T, D] Each basket's embedding: the sum of its items' over the root of their number."""
        contents = inputs.contents
        if not (self.features or self.attributes or isinstance(self.items, RowParameter)):
            return contents.sums(self.items)
        items = self.embeddings(contents.rows)
        if self.attributes:
            items = items + self.attributes(inputs.attributes)
        return contents.sums_of(items)

    def logits(self, inputs: BasketInputs, candidates: CandidateItems, keys: Tensor) -> Tensor:
        """[P, C] The candidates' logits, given their `keys` [C, D]."""
        match = self.head.logits(self.queries(inputs), keys).float()
        trend = (candidates.trends @ self.trend_weights).float()
        width = len(keys)
        seen = candidates.seen_queries * width + candidates.seen_columns
        seen_steps = candidates.steps[candidates.seen_queries] * width + candidates.seen_columns
        seen_trend = trend.flatten().index_select(0, seen_steps)
        seen_match = match.flatten().index_select(0, seen)
        repeat = self.repeat_terms(
            candidates.seen_items, candidates.repeat_features, seen_match, seen_trend
        )
        logits = trend.index_select(0, candidates.steps).add_(match)
        return logits.flatten().index_add_(0, seen, repeat).view_as(logits)

    def repeat_terms(self, items: Tensor, features: Tensor, match: Tensor, trend: Tensor) -> Tensor:
        """[H] What is added to the logits of `items` [H] that their queries' users have seen."""
        return (
            self.habit(torch.column_stack([features, 0.3 * trend]))[:, 0]
            + features[:, -1]
            + lookup(self.repeat_bias, items)
            - _SEEN_DISCOUNT * match
        )
