"""The scores of a batch of queries for every item: a dense [queries, items] table, or a sparse
form.

A *pair* is one query and one item as the number `query * items + item`, its index in the flattened
table.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.next_item.data.sequences import stable_order

# Up to this many items, a dense row is faster than the sparse form.
MOST_DENSE_ITEMS = 2**13
_LEAST_SORTED = 4096


class GlobalScores:
    """[items] Scores that are the same for every query, such as popularity."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self._length = len(values)
        self._leading = np.empty(0, np.int64)

    def __len__(self) -> int:
        # A list asks for it dozens of times, and a tensor's `len` is slow.
        return self._length

    def leading(self, count: int) -> Ints:
        """The `count` best items, best first and ties by row. It sorts only about that many."""
        known = self._leading
        if len(known) < min(count, len(self)):
            known = _best_first(self.values.numpy(), max(2 * count, _LEAST_SORTED))
            self._leading = known
        return known[:count]

    @cached_property
    def ascending(self) -> Floats:
        return np.sort(self.values.numpy())

    @cached_property
    def is_zero(self) -> bool:
        return not self.values.any()

    @cached_property
    def sum_of_squares(self) -> float:
        return float(self.values.square().sum())

    def for_queries(self, count: int) -> "Scores":
        if len(self) <= MOST_DENSE_ITEMS:
            return self.values.repeat(count, 1)
        return SparseScores(count, self, np.empty(0, np.int64), self.values[:0])


def _best_first(values: Floats, count: int) -> Ints:
    if count >= len(values):
        return np.argsort(-values, kind="stable")
    least = np.partition(values, -count)[-count]
    above = np.flatnonzero(values > least)
    above = above[np.argsort(-values[above], kind="stable")]
    return np.append(above, np.flatnonzero(values == least)[: count - len(above)])


@dataclass(frozen=True)
class SparseScores:
    """Global scores, which a few pairs of a query and an item override."""

    count: int  # of queries
    global_scores: GlobalScores
    pairs: Ints  # [N], sorted and distinct
    values: Tensor  # [N]

    def __len__(self) -> int:
        return self.count

    @property
    def items(self) -> Ints:
        return self.pairs % len(self.global_scores)

    @property
    def segment_ids(self) -> Ints:
        return self.pairs // len(self.global_scores)

    def rows(self) -> list[tuple[Ints, Floats]]:
        """For each query, the items that it overrides and their scores."""
        offsets = self.pairs.searchsorted(np.arange(self.count + 1) * len(self.global_scores))
        items = self.items
        values = self.values.numpy()
        return [(items[start:end], values[start:end]) for start, end in pairwise(offsets)]


Scores = Tensor | SparseScores


@lru_cache(maxsize=4)
def constant(items: int, value: float, dtype: torch.dtype) -> GlobalScores:
    return GlobalScores(torch.full([items], value, dtype=dtype))


def summed(count: int, items: int, pairs: Ints, weights: Floats) -> Scores:
    """Scores for `count` queries, in which each pair has the sum of its weights and others 0."""
    if items <= MOST_DENSE_ITEMS:
        sums = np.bincount(pairs, weights, count * items)
        return torch.from_numpy(sums).double().view(count, items)
    order = stable_order(pairs)
    ordered = pairs[order]
    is_first = np.diff(ordered, prepend=-1) != 0
    values = torch.from_numpy(np.bincount(is_first.cumsum() - 1, weights[order])).double()
    return SparseScores(count, constant(items, 0, torch.float64), ordered[is_first], values)


def empty_table(count: int, items: int, dtype: torch.dtype) -> Tensor:
    # NumPy asks for huge pages, which makes a large table several times quicker to fill.
    return torch.from_numpy(np.empty((count, items), torch.empty(0, dtype=dtype).numpy().dtype))


def width_of(scores: Scores) -> int:
    """The number of items."""
    return scores.shape[1] if isinstance(scores, Tensor) else len(scores.global_scores)


def dense(scores: Scores) -> Tensor:
    if isinstance(scores, Tensor):
        return scores
    table = empty_table(len(scores), len(scores.global_scores), scores.values.dtype)
    return _put_in_table(table.copy_(scores.global_scores.values), scores.pairs, scores.values)


def at(scores: Scores, pairs: Ints) -> Tensor:
    """The scores of these pairs, in their shape."""
    if isinstance(scores, Tensor):
        return scores.take(torch.from_numpy(pairs))
    values = scores.global_scores.values.numpy()[pairs % len(scores.global_scores)]
    if len(scores.pairs):
        positions = scores.pairs.searchsorted(pairs)
        own = scores.pairs.take(positions, mode="clip") == pairs
        values[own] = scores.values.numpy()[positions[own]]
    return torch.from_numpy(values)


def put(scores: Scores, pairs: Ints, values: Tensor | float) -> Scores:
    """Sets the scores of these pairs. A dense table is changed in place."""
    if isinstance(scores, Tensor):
        return _put_in_table(scores, pairs, values)
    merged = union(scores.pairs, pairs)
    merged_values = at(scores, merged)
    merged_values.numpy()[np.searchsorted(merged, pairs)] = np.asarray(values)
    return replace(scores, pairs=merged, values=merged_values)


def _put_in_table(table: Tensor, pairs: Ints, values: Tensor | float) -> Tensor:
    table.numpy()[np.divmod(pairs, table.shape[1])] = np.asarray(values)
    return table


def union(*pairs: Ints) -> Ints:
    """The distinct pairs, sorted."""
    ordered = np.concatenate(pairs)
    ordered.sort()
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def among(pairs: Ints, ordered: Ints) -> Mask:
    """`np.isin` for a sorted second array. For one list's pairs it is several times as fast."""
    if not len(ordered):
        return np.zeros(pairs.shape, bool)
    return np.asarray(ordered.take(ordered.searchsorted(pairs), mode="clip") == pairs)
