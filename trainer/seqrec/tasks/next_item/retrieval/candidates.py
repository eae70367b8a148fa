"""Candidates: the few hundred items for each list that the ranker looks at."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.nn.kernels.cpu.selection import largest_in_rows
from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.next_item.ranking.scores import Scores, among, put, union, width_of
from seqrec.tasks.next_item.ranking.topk import Masks, top_k


@dataclass(frozen=True)
class Candidates:
    """Pairs of a query and an item, sorted, with the sources that proposed them."""

    queries: int
    width: int
    """The number of items in the catalogue."""
    by_source: Mapping[str, Ints]
    """Each source's pairs, in any order, and once for each of its scorers that found them."""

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
        return self.segment_ids.searchsorted(np.arange(self.queries + 1))

    def __len__(self) -> int:
        return len(self.pairs)

    def without(self, source: str) -> "Candidates":
        """Those that the other sources proposed."""
        others = {name: pairs for name, pairs in self.by_source.items() if name != source}
        return replace(self, by_source=others)

    def find(self, pairs: Ints) -> tuple[Mask, Ints]:
        """Which of these pairs are candidates, and the positions of those."""
        positions = self.pairs.searchsorted(pairs)
        is_found = np.concatenate([self.pairs, [-1]])[positions] == pairs
        return is_found, positions[is_found]

    def among(self, pairs: Ints) -> Mask:
        """Whether each candidate is one of these pairs."""
        mask = np.zeros(len(self), bool)
        mask[self.find(pairs)[1]] = True
        return mask


@dataclass(frozen=True)
class OpenItems:
    """The items that a source may propose: those in a query's mask and not in its history."""

    queries: int
    width: int
    seen: Ints
    """The histories' pairs, sorted."""
    allowed: Masks

    def has(self, pairs: Ints) -> Mask:
        """For sorted pairs."""
        return ~among(pairs, self.seen) & is_allowed(pairs, self.width, self.allowed)

    @cached_property
    def table(self) -> Tensor:
        """[queries, width]"""
        table = np.ones((self.queries, self.width), bool)
        for query, mask in enumerate(self.allowed or ()):
            if mask is not None:
                table[query] = mask[: self.width]
        table.ravel()[self.seen] = False
        return torch.from_numpy(table)


def best_pairs(scores: Scores, count: int, open_items: OpenItems, least: float) -> Ints:
    """As pairs, each query's `count` best open items with a score above `least`.

    The scores may cover only the start of the catalogue. Items that tie for the last place are
    passed over, which makes the choice the same however it is computed.
    """
    if isinstance(scores, Tensor):
        return largest_in_rows(scores, open_items.table, count, least)
    width = open_items.width
    if scores.global_scores.is_zero and least >= 0:
        pairs = scores.segment_ids * width + scores.items
        values = scores.values.numpy()
        is_open = (values > least) & open_items.has(pairs)
        return largest(pairs[is_open], values[is_open], width, count)
    its_width = width_of(scores)
    segment_ids, seen = np.divmod(open_items.seen, width)
    scores = put(scores, (segment_ids * its_width + seen)[seen < its_width], -torch.inf)
    items, values = top_k(scores, min(count + 1, its_width), open_items.allowed)
    limits = np.maximum(values[:, count:], least) if count < its_width else least
    return (items + width * np.arange(len(scores))[:, None])[values > limits]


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
