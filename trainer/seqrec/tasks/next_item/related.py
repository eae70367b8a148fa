"""Scorers that add up the neighbours of the items in a history."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.tasks.next_item.favourites import fading
from seqrec.tasks.next_item.neighbours import AFTER, AROUND, NEXT, nearest
from seqrec.tasks.next_item.ranking import Queries
from seqrec.tasks.next_item.scores import Scores, summed
from seqrec.tasks.next_item.sequences import Ints, Sequences, ranges

# EASE inverts a matrix with a row and a column for each item.
MOST_EASE_ITEMS = 8192
_NEIGHBOURS = 200
_HISTORY_DECAY = 0.7
_CHUNK_USERS = 2048
_LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class _Neighbours:
    """Item i's are `items[starts[i]:starts[i + 1]]`."""

    starts: Ints
    items: NDArray[np.int32]
    weights: NDArray[np.float32]


@dataclass(frozen=True)
class ItemToItem(_Neighbours):
    """Cosine neighbours of a user's latest items, by how often two occur a few events apart."""

    nearness: ClassVar[Ints] = AROUND
    history_events: ClassVar[int] = 20

    @classmethod
    def fit(cls, training: Sequences) -> Self:
        return cls(*nearest(training, _NEIGHBOURS, cls.nearness))

    def refitted(self, events: Sequences) -> Self:
        return self.fit(events)

    def __call__(self, queries: Queries) -> Scores:
        recent = queries.histories.last(self.history_events)
        age = recent.offsets[1:][recent.owners] - 1 - np.arange(len(recent.items))
        width, starts = len(self.starts) - 1, self.starts[recent.items]
        sizes = self.starts[recent.items + 1] - starts
        places = ranges(starts, sizes)
        pairs = np.repeat(recent.owners * width, sizes) + self.items[places]
        weights = np.repeat(_HISTORY_DECAY**age, sizes) * self.weights[places]
        return summed(len(recent), width, pairs, weights)


class Followers(ItemToItem):
    """The same in one direction: what others had soon after a user's latest items."""

    nearness = AFTER


class AroundLast(ItemToItem):
    """The neighbours of a user's last item alone."""

    history_events = 1


class AfterLast(AroundLast):
    """What others had straight after it."""

    nearness = NEXT


# What a blend adds to the baselines, where the order of events means something.
ORDERED: dict[str, type[ItemToItem]] = {
    "followers": Followers,
    "around_last": AroundLast,
    "after_last": AfterLast,
}


@dataclass(frozen=True)
class Ease(_Neighbours):
    """EASE (Steck 2019): B = -P / diag(P) off the diagonal, where P = (XᵀX + λI)⁻¹.

    X is 1 where a user has had an item, or less if that has faded. Each item keeps the largest
    weights of its row, which serves as well as the whole matrix in a fraction of the space.
    """

    half_life: float

    @classmethod
    def fit(cls, training: Sequences, half_life: float) -> Self:
        matrix, items = _gram(training, half_life), len(training.vocabulary)
        # The best λ grows about as the root of an item's users.
        matrix.diagonal().add_(50 * matrix.diagonal().mean() ** 0.45)
        # Under one name, so that no more than two of these are held at once.
        matrix = torch.linalg.cholesky(matrix)
        matrix = torch.cholesky_inverse(matrix).mT
        weights = matrix.div_(-matrix.diagonal()).fill_diagonal_(0)
        kept = weights.abs().topk(min(_NEIGHBOURS, items), sorted=False).indices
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
        faded, width = fading(histories, 3 * self.half_life), len(self.starts) - 1
        items, weights = self.items.reshape(width, -1), self.weights.reshape(width, -1)
        table = np.empty((len(histories), width))
        # A user at a time, since each event brings hundreds of neighbours.
        for row, (start, end) in zip(table, pairwise(histories.offsets), strict=True):
            had = histories.items[start:end]
            terms = faded[start:end, None] * weights[had]
            row[:] = np.bincount(items[had].ravel(), terms.ravel(), width)
        return torch.from_numpy(table)


def _gram(training: Sequences, half_life: float) -> Tensor:
    training, items = training.last_of_each_item(), len(training.vocabulary)
    end = training.times.max()
    training = training.where(0.5 ** ((end - training.times) / half_life) >= _LEAST_WEIGHT)
    users, gram = np.flatnonzero(training.lengths), torch.zeros(items, items)
    for start in range(0, len(users), _CHUNK_USERS):
        chunk = training.select(users[start : start + _CHUNK_USERS])
        x = torch.zeros(len(chunk), items)
        weights = 0.5 ** ((end - chunk.times) / half_life)
        x[chunk.owners, chunk.items] = torch.from_numpy(weights).float()
        gram.addmm_(x.mT, x)
    return gram
