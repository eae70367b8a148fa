"""Top-k lists and targets' ranks from scores, without sorting the catalogue."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints
from seqrec.tasks.next_item.ranking.metrics import CUTOFFS
from seqrec.tasks.next_item.ranking.scores import GlobalScores, Scores, SparseScores, among

# For each query, the items that it allows, or None for all.
Masks = Sequence[Mask | None] | None

_GROUP = 64
# A sort costs about as much as this many passes over a row.
_MOST_PASSES = 16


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
    if isinstance(scores, Tensor):
        return np.concatenate(list(map(_ranks_in_row, scores.numpy(), targets)))
    rows = zip(scores.rows(), targets, strict=True)
    return np.concatenate(
        [_ranks_in_sparse_row(scores.global_scores, *own, each) for own, each in rows]
    )


def count_at_least(row: Floats, values: Floats) -> Ints:
    """For each of the values, how many of the row's scores are at least as high."""
    if len(values) > _MOST_PASSES:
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
    global_scores = scores.global_scores
    best_values = np.full((len(scores), k), -np.inf, scores.values.numpy().dtype)
    best_items = np.full((len(scores), k), UNKNOWN)
    for query, (own, own_values) in enumerate(scores.rows()):
        leading = _first(global_scores.best_first, k + len(own), masks.get(query))
        leading = leading[~among(leading, own)][:k]
        if query in masks:
            own_values = np.where(masks[query][own], own_values, -np.inf)
        values = np.concatenate([own_values, global_scores.values.numpy()[leading]])
        top = torch.from_numpy(values).topk(min(k, len(values)))
        items = np.concatenate([own, leading])[top.indices.numpy()]
        best_values[query, : len(items)] = top.values.numpy()
        best_items[query, : len(items)] = items
    return torch.from_numpy(best_values), torch.from_numpy(best_items)


def _first(order: Ints, count: int, mask: Mask | None) -> Ints:
    """The first `count` items of this order that the mask allows."""
    if mask is None:
        return order[:count]
    # Most masks bar few items, and then the start of the order is enough.
    leading = order[: 4 * count]
    leading = leading[mask[leading]]
    return (leading if len(leading) >= count else order[mask[order]])[:count]


def _ranks_in_row(row: Floats, targets: Ints) -> Floats:
    wanted = np.where(targets == UNKNOWN, -np.inf, row[targets])
    found = np.full(len(targets), np.inf)
    for passes, value in enumerate(np.sort(wanted)[::-1]):
        if value == -np.inf:
            break
        if passes == _MOST_PASSES:
            return np.where(wanted > -np.inf, _at_least(np.sort(row), wanted), np.inf)
        rank = np.count_nonzero(row >= value)
        found[wanted == value] = rank
        # Tied targets are later moved up by at most their number, so these are past all cutoffs.
        if rank >= max(CUTOFFS) + len(targets):
            break
    return found


def _ranks_in_sparse_row(
    global_scores: GlobalScores, own: Ints, own_values: Floats, targets: Ints
) -> Floats:
    """Counts among the global scores, and corrects that for the query's own items."""
    global_values = global_scores.values.numpy()
    positions = np.searchsorted(own, targets)
    wanted = global_values[targets]
    is_own = np.append(own, len(global_values))[positions] == targets
    wanted[is_own] = own_values[positions[is_own]]
    found = (
        _at_least(global_scores.ascending, wanted)
        - _at_least(np.sort(global_values[own]), wanted)
        + _at_least(np.sort(own_values), wanted)
    )
    return np.where((targets != UNKNOWN) & (wanted > -np.inf), found, np.inf)


def _at_least(ascending: Floats, values: Floats) -> Ints:
    return len(ascending) - np.searchsorted(ascending, values)
