"""Sampling the negatives that a target competes with."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.nn.kernels.cpu import library, tables
from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.config import LossSettings
from seqrec.tasks.next_item.data.sequences import Sequences, ranges

_IN_BATCH_SHARE = {"uniform": 0.0, "mixed": 0.5, "in_batch": 1.0}


class SeenItems(NamedTuple):
    """What each of P targets' users had before it."""

    histories: Sequences
    segment_ids: Ints  # [P] each target's history
    positions: Ints  # [P] in that history, the last event before the target


@dataclass(frozen=True)
class Negatives:
    """The negatives of P targets: G groups of S consecutive ones, padded, share R each."""

    items: Tensor  # [G, R]
    excluded: Tensor  # [G, S, R] whether the negative is the target itself, or a seen item
    log_q: Tensor | None  # [P + G·R] the targets', then the negatives'; None if all are equal


class NegativeSampler:
    """Draws negatives uniformly, from the batch's targets, or both.

    In-batch ones come with the log-Q correction (Bengio and Senécal 2008; Yi et al. 2019).
    """

    def __init__(self, settings: LossSettings, item_counts: Ints) -> None:
        self.settings = settings
        self._items = len(item_counts)
        is_bce = settings.kind == "bce"
        self._count = 1 if is_bce else settings.negatives
        self._shared_by = 1 if is_bce else settings.shared_by
        self._in_batch = int(self._count * _IN_BATCH_SHARE[settings.negatives_from])
        self._log_q = None
        if self._in_batch and not is_bce:
            # A target drawn from a random microbatch is an item drawn by its frequency.
            frequency = np.maximum(item_counts, 1) / item_counts.sum()
            share = self._in_batch / self._count
            chance = share * frequency + (1 - share) / self._items
            self._log_q = np.log(chance).astype(np.float32)

    def draw(
        self, targets: Ints, seen: SeenItems | None, rng: np.random.Generator
    ) -> Negatives | None:
        if self.settings.kind == "full_softmax":
            return None
        groups = math.ceil(len(targets) / self._shared_by)
        size = math.ceil(len(targets) / groups)
        items = np.hstack(
            [
                rng.choice(targets, (groups, self._in_batch)),
                rng.integers(self._items, size=(groups, self._count - self._in_batch)),
            ]
        )
        exclusions = self._exclusions if library.available() else self._plain_exclusions
        excluded = exclusions(targets, items, size, seen)
        log_q = None
        if self._log_q is not None:
            log_q = torch.from_numpy(self._log_q[np.concatenate([targets, items.ravel()])])
        return Negatives(torch.from_numpy(items), torch.from_numpy(excluded), log_q)

    def _exclusions(
        self, targets: Ints, items: Ints, size: int, seen: SeenItems | None
    ) -> NDArray[np.bool_]:
        """[G, S, R] `Negatives.excluded`, by the C++ kernels."""
        groups, drawn = items.shape
        excluded = np.empty((groups, size, drawn), np.bool_)
        arguments = _int64(targets), len(targets), _int64(items), *excluded.shape
        library.call("exclude_targets", *arguments, excluded)
        if seen is None:
            return excluded
        histories, segment_ids, positions = seen
        # Numbered anew, so that the kernel's table stays in the cache however large the catalogue.
        both = torch.from_numpy(np.concatenate([items.ravel(), histories.items], dtype=np.int64))
        distinct, slots = tables.distinct_rows(both, self._items)
        users = slots[items.size :], _int64(histories.offsets), len(histories), len(distinct)
        ends = np.bincount(segment_ids, minlength=len(histories)).cumsum()
        by_target = map(_int64, (segment_ids.argsort(), ends, positions))
        library.call("exclude_seen", *users, *by_target, slots, size, drawn, excluded)
        return excluded

    def _plain_exclusions(
        self, targets: Ints, items: Ints, size: int, seen: SeenItems | None
    ) -> NDArray[np.bool_]:
        # 32-bit comparisons are twice as fast, and this is the largest array that a batch holds.
        grouped = np.resize(targets, (len(items), size, 1)).astype(np.int32)
        excluded = grouped == items[:, None].astype(np.int32)
        if seen is not None:
            by_target = excluded.reshape(len(items) * size, -1)[: len(targets)]
            by_target |= self._seen_mask(items, size, seen)
        return excluded

    def _seen_mask(self, items: Ints, size: int, seen: SeenItems) -> NDArray[np.bool_]:
        """[P, R] Whether the user had each negative before the target."""
        histories, segment_ids, positions = seen
        drawn, columns = np.unique(items, return_inverse=True)
        column = np.minimum(np.searchsorted(drawn, histories.items), len(drawn) - 1)
        hit = drawn[column] == histories.items
        event_positions = ranges(np.zeros(len(histories), np.int64), histories.lengths)
        first = np.full((len(histories), len(drawn)), np.iinfo(np.int32).max, np.int32)
        np.minimum.at(
            first, (histories.segment_ids[hit], column[hit]), event_positions[hit].astype(np.int32)
        )
        # Targets of one user in one group have the same row, so it is looked up once.
        group = np.arange(len(segment_ids)) // size
        _, heads, run = np.unique(
            group * len(histories) + segment_ids, return_index=True, return_inverse=True
        )
        rows = first[segment_ids[heads, None], columns.reshape(items.shape)[group[heads]]]
        return rows[run] <= positions[:, None].astype(np.int32)


def _int64(array: Ints) -> Ints:
    return np.ascontiguousarray(array, np.int64)
