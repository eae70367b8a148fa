"""EASE, the linear item-to-item autoencoder (Steck 2019)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.scorers.popularity import recency_weights

# EASE inverts a matrix with a row and a column for each item.
MOST_EASE_ITEMS = 8192
_WEIGHTS_PER_ITEM = 200
_CHUNK_USERS = 2048
_LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class Ease:
    """Scores a history x as xB, where B = -P / diag(P) off the diagonal and P = (XᵀX + λI)⁻¹.

    X is 1 where a user has had an item, and decays with the event's age by `half_life`. Each item
    keeps only the largest weights of its row of B, which serves as well in a fraction of the space.
    Where only some events Y are targets, B is PXᵀY, moved along P's columns to a zero diagonal.
    """

    starts: Ints  # [items + 1] where each item's row starts in the next two
    items: NDArray[np.int32]
    weights: NDArray[np.float32]
    half_life: float

    @classmethod
    def fit(cls, training: Sequences, half_life: float) -> Self:
        matrix = _gram(training, training, half_life)
        items = len(training.vocabulary)
        # The best λ grows about as the root of an item's users.
        matrix.diagonal().add_(50 * matrix.diagonal().mean() ** 0.45)
        # Under one name, so that no more than two of these are held at once.
        matrix = torch.linalg.cholesky(matrix)
        matrix = torch.cholesky_inverse(matrix).mT
        if training.target_types:
            weights = matrix @ _gram(training, training.only_targets(), half_life)
            weights -= matrix.mul_(weights.diagonal() / matrix.diagonal())
        else:
            weights = matrix.div_(-matrix.diagonal())
        weights.fill_diagonal_(0)
        kept = weights.abs().topk(min(_WEIGHTS_PER_ITEM, items), sorted=False).indices
        return cls(
            np.arange(items + 1) * kept.shape[1],
            kept.flatten().int().numpy(),
            weights.gather(1, kept).flatten().numpy(),
            half_life,
        )

    def refitted(self, events: Sequences) -> Self:
        return self.fit(events, self.half_life)

    def __call__(self, queries: Queries) -> Tensor:
        # A user's taste outlasts what sells together.
        histories = queries.histories.last_of_each_item()
        recency = recency_weights(histories, 3 * self.half_life)
        width = len(self.starts) - 1
        items = self.items.reshape(width, -1)
        weights = self.weights.reshape(width, -1)
        table = np.empty((len(histories), width))
        # A user at a time, since each event brings hundreds of neighbours.
        for row, (start, end) in zip(table, pairwise(histories.offsets), strict=True):
            seen = histories.items[start:end]
            terms = recency[start:end, None] * weights[seen]
            row[:] = np.bincount(items[seen].ravel(), terms.ravel(), width)
        return torch.from_numpy(table)


def _gram(left: Sequences, right: Sequences, half_life: float) -> Tensor:
    """[items, items] XᵀY for two sets of the same users' events, added up over chunks of users."""
    items = len(left.vocabulary)
    end = left.times.max()

    def recent(events: Sequences) -> Sequences:
        events = events.last_of_each_item()
        return events.where(0.5 ** ((end - events.times) / half_life) >= _LEAST_WEIGHT)

    def matrix(events: Sequences) -> Tensor:
        x = torch.zeros(len(events), items)
        weights = 0.5 ** ((end - events.times) / half_life)
        x[events.segment_ids, events.items] = torch.from_numpy(weights).float()
        return x

    is_square = right is left
    left = recent(left)
    right = left if is_square else recent(right)
    users = np.flatnonzero(right.lengths)
    gram = torch.zeros(items, items)
    for start in range(0, len(users), _CHUNK_USERS):
        chunk = users[start : start + _CHUNK_USERS]
        x = matrix(left.select(chunk))
        gram.addmm_(x.mT, x if is_square else matrix(right.select(chunk)))
    return gram
