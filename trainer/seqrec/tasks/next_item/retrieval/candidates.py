"""Candidates: the few hundred items for each list that the ranker looks at."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.next_item.ranking.scores import (
    MOST_DENSE_ITEMS,
    Scores,
    SparseScores,
    among,
    at,
    put,
    union,
    width_of,
)
from seqrec.tasks.next_item.ranking.topk import Masks, top_k


@dataclass(frozen=True)
class Candidates:
    """Pairs of a query and an item, sorted, with the sources that proposed them."""

    queries: int
    width: int
    """The number of items in the catalogue."""
    by_source: Mapping[str, Ints]

    @cached_property
    def pairs(self) -> Ints:
        return union(np.empty(0, np.int64), *self.by_source.values())

    @cached_property
    def segment_ids(self) -> Ints:
        return self.pairs // self.width

    @cached_property
    def items(self) -> Ints:
        return self.pairs % self.width

    @cached_property
    def offsets(self) -> Ints:
        return np.searchsorted(self.segment_ids, np.arange(self.queries + 1))

    def __len__(self) -> int:
        return len(self.pairs)

    def without(self, source: str) -> "Candidates":
        """Those that the other sources proposed."""
        others = {name: pairs for name, pairs in self.by_source.items() if name != source}
        return replace(self, by_source=others)

    def find(self, pairs: Ints) -> tuple[Mask, Ints]:
        """Which of these pairs are candidates, and the positions of those."""
        positions = np.searchsorted(self.pairs, pairs)
        is_found = np.append(self.pairs, -1)[positions] == pairs
        return is_found, positions[is_found]

    def among(self, pairs: Ints) -> Mask:
        """Whether each candidate is one of these pairs."""
        mask = np.zeros(len(self), bool)
        mask[self.find(pairs)[1]] = True
        return mask


def best_pairs(scores: Scores, count: int, barred: Ints, allowed: Masks, least: float) -> Ints:
    """Each query's `count` best items with a score above `least`, as pairs in the scores' width.

    The sorted `barred` pairs, and the items outside a query's mask, are passed over. So are items
    that tie for the last place, which makes the choice the same however it is computed.
    """
    width = width_of(scores)
    if isinstance(scores, SparseScores) and scores.global_scores.is_zero and least >= 0:
        values = scores.values.numpy()
        is_open = (values > least) & ~among(scores.pairs, barred)
        is_open &= is_allowed(scores.pairs, width, allowed)
        return largest(scores.pairs[is_open], values[is_open], width, count)
    if isinstance(scores, Tensor) and width <= MOST_DENSE_ITEMS:
        return _best_of_narrow_table(scores.numpy(), count, barred, allowed, least)
    of_barred = at(scores, barred)
    items, values = top_k(put(scores, barred, -torch.inf), min(count + 1, width), allowed)
    if isinstance(scores, Tensor):
        put(scores, barred, of_barred)
    limits = np.maximum(values[:, count:], least) if count < width else least
    return (items + width * np.arange(len(scores))[:, None])[values > limits]


def _best_of_narrow_table(
    scores: Floats, count: int, barred: Ints, allowed: Masks, least: float
) -> Ints:
    """Finds each row's limit by a selection, which is several times faster than a sorted top k."""
    table = scores.copy()
    table.ravel()[barred] = -np.inf
    for row, mask in zip(table, allowed or (), strict=False):
        if mask is not None:
            row[~mask[: len(row)]] = -np.inf
    if count >= table.shape[1]:
        return np.flatnonzero(table > least)
    runners_up = np.partition(table, -count - 1)[:, -count - 1, None]
    return np.flatnonzero(table > np.maximum(runners_up, least))


def largest(pairs: Ints, values: Floats, width: int, count: int) -> Ints:
    """Of sorted pairs, each query's that are larger than its next after the first `count`."""
    is_kept = values > -np.inf
    if len(pairs) > count:
        offsets = pairs.searchsorted(width * np.arange(pairs[-1] // width + 2))
        for start, end in pairwise(offsets.tolist()):
            if end - start > count:
                own = values[start:end]
                is_kept[start:end] = own > np.partition(own, -count - 1)[-count - 1]
    return pairs[is_kept]


def is_allowed(pairs: Ints, width: int, allowed: Masks) -> Mask:
    """For sorted pairs, whether each is within its query's mask."""
    result = np.ones(len(pairs), bool)
    for query, mask in enumerate(allowed or ()):
        if mask is not None:
            start, end = np.searchsorted(pairs, [query * width, (query + 1) * width])
            result[start:end] = mask[pairs[start:end] % width]
    return result
