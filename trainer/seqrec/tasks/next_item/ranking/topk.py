"""Top-k lists and targets' ranks from scores, without sorting the catalogue."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, offsets_of
from seqrec.tasks.next_item.ranking.metrics import CUTOFFS
from seqrec.tasks.next_item.ranking.scores import (
    GlobalScores,
    Scores,
    SparseScores,
    among,
    at,
    width_of,
)

# For each query, the items that it allows, or None for all.
Masks = Sequence[Mask | None] | None

_GROUP = 64
# A sort costs about as much as this many passes over a long row, and over a short one as two.
_MOST_PASSES = 16
_ITEMS_PER_PASS = 512


def top_k(scores: Scores, k: int, allowed: Masks = None) -> tuple[Ints, Floats]:
    """[queries, k] twice: the best items, with UNKNOWN where none is left, and their scores.

    Each query may have a mask of the items that it allows.
    """
    masks = {query: mask for query, mask in enumerate(allowed or ()) if mask is not None}
    if isinstance(scores, Tensor):
        values, items = _top_of_table(_masked(scores, masks), k)
    else:
        values, items = _top_of_sparse(scores, k, masks)
    return items.masked_fill_(values == -torch.inf, UNKNOWN).numpy(), values.numpy()


def target_ranks(scores: Scores, targets: Sequence[Ints]) -> Floats:
    """The ranks of each query's targets, end to end: how many items score at least as high.

    The rank is infinity for a target that cannot be recommended. It may also be for a target that
    no metric sees, because it is past the last cutoff and behind a better target.
    """
    lengths = np.array([len(each) for each in targets])
    items = np.concatenate(targets)
    pairs = np.arange(len(targets)).repeat(lengths) * width_of(scores) + items.clip(min=0)
    wanted = np.where(items == UNKNOWN, -np.inf, at(scores, pairs).numpy())
    if isinstance(scores, Tensor):
        ranks = _ranks_in_table(scores.numpy(), wanted, lengths)
    else:
        ranks = _ranks_in_sparse(scores, wanted, lengths)
    return np.where(wanted > -np.inf, ranks, np.inf)


def count_at_least(row: Floats, values: Floats) -> Ints:
    """For each of the values, how many of the row's scores are at least as high."""
    if len(values) > min(_MOST_PASSES, 1 + len(row) // _ITEMS_PER_PASS):
        return _at_least(np.sort(row), values)
    return np.array([np.count_nonzero(row >= value) for value in values], np.int64)


def _top_of_table(table: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Top-k in two steps: the k best items lie in the k groups with the largest maxima."""
    groups = table.shape[1] // _GROUP
    if groups < 16 * k:
        values, items = table.topk(k)
        return values, items
    grouped = groups * _GROUP
    maxima = table[:, :grouped].unflatten(1, (_GROUP, groups)).amax(1)
    members = maxima.topk(k).indices[..., None] + groups * torch.arange(_GROUP)
    rest = torch.arange(grouped, table.shape[1]).expand(len(table), -1)
    items = torch.hstack([members.flatten(1), rest])
    values, positions = table.gather(1, items).topk(k)
    return values, items.gather(1, positions)


def _masked(table: Tensor, masks: dict[int, Mask]) -> Tensor:
    if masks:
        table = table.clone()
    for query, mask in masks.items():
        table.numpy()[query][~mask[: table.shape[1]]] = -np.inf
    return table


def _top_of_sparse(scores: SparseScores, k: int, masks: dict[int, Mask]) -> tuple[Tensor, Tensor]:
    global_values = scores.global_scores.values.numpy()
    best_values = np.full((len(scores), k), -np.inf, scores.values.numpy().dtype)
    best_items = np.full((len(scores), k), UNKNOWN)
    for query, (own, own_values) in enumerate(scores.rows()):
        leading = _leading(scores.global_scores, k, own, masks.get(query))
        if query in masks:
            own_values = np.where(masks[query][own], own_values, -np.inf)
        values = np.concatenate([own_values, global_values[leading]])
        top_values, positions = torch.from_numpy(values).topk(min(k, len(values)))
        items = np.concatenate([own, leading])[positions.numpy()]
        best_values[query, : len(items)] = top_values.numpy()
        best_items[query, : len(items)] = items
    return torch.from_numpy(best_values), torch.from_numpy(best_items)


def _leading(scores: GlobalScores, k: int, own: Ints, mask: Mask | None) -> Ints:
    """The k best items that the mask allows, other than the sorted `own`."""
    # Few items are passed over as a rule, so the search starts short.
    searched = 4 * k
    while True:
        items = scores.leading(searched)
        if mask is not None:
            items = items[mask[items]]
        items = items[: k + len(own)]
        items = items[~among(items, own)]
        if len(items) >= k or searched >= len(scores):
            return items[:k]
        searched *= 8


def _ranks_in_table(table: Floats, wanted: Floats, lengths: Ints) -> Floats:
    """The ranks of each query's best target and of those near the top. The others get infinity."""
    segment_ids = np.arange(len(table)).repeat(lengths)
    best = np.full(len(table), -np.inf, table.dtype)
    np.maximum.at(best, segment_ids, wanted)
    best_ranks = np.array(list(map(np.count_nonzero, map(np.greater_equal, table, best))))
    ranks = np.where(wanted == best[segment_ids], best_ranks[segment_ids], np.inf)
    # Tied targets are later moved up by at most their number, so deeper ones pass all cutoffs.
    depths = np.minimum(max(CUTOFFS) + lengths, table.shape[1])
    offsets = offsets_of(lengths).tolist()
    below = np.zeros(len(wanted), np.int64)
    for query in np.flatnonzero((lengths > 1) & (best_ranks < depths)).tolist():
        first = table.shape[1] - int(depths[query])
        top = np.partition(table[query], first)[first:]
        top.sort()
        own = slice(offsets[query], offsets[query + 1])
        below[own] = top.searchsorted(wanted[own])
    # A target with none of the top below it may tie with further items, unless there are none.
    is_known = (below > 0) | ((depths == table.shape[1]) & (lengths > 1))[segment_ids]
    return np.where(is_known, depths[segment_ids] - below, ranks)


def _ranks_in_sparse(scores: SparseScores, wanted: Floats, lengths: Ints) -> Floats:
    """Counts among the global scores, and corrects that for each query's own items."""
    global_values = scores.global_scores.values.numpy()
    ranks = _at_least(scores.global_scores.ascending, wanted).astype(np.float64)
    spans = pairwise(offsets_of(lengths).tolist())
    for (own, own_values), (start, end) in zip(scores.rows(), spans, strict=True):
        ranks[start:end] += count_at_least(own_values, wanted[start:end])
        ranks[start:end] -= count_at_least(global_values[own], wanted[start:end])
    return ranks


def _at_least(ascending: Floats, values: Floats) -> Ints:
    return len(ascending) - ascending.searchsorted(values)
