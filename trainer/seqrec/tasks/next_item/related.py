"""Scorers that add up the neighbours of the items in a history."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.tasks.next_item.favourites import fading
from seqrec.tasks.next_item.ranking import Queries
from seqrec.tasks.next_item.sequences import Floats, Ints, Sequences, ranges

# EASE inverts a matrix with a row and a column for each item.
MOST_EASE_ITEMS = 8192
_NEIGHBOURS = 200
_NEAR_EVENTS = 5
_HISTORY_EVENTS = 20
_HISTORY_DECAY = 0.7
_CHUNK_USERS = 2048
_LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class _Neighbours:
    """Item i's are `items[starts[i]:starts[i + 1]]`."""

    starts: Ints
    items: NDArray[np.int32]
    weights: NDArray[np.float32]

    def _spread(self, histories: Sequences, weights: Floats) -> Tensor:
        width, starts = len(self.starts) - 1, self.starts[histories.items]
        sizes = self.starts[histories.items + 1] - starts
        pairs = ranges(starts, sizes)
        scores = np.bincount(
            np.repeat(histories.owners * width, sizes) + self.items[pairs],
            np.repeat(weights, sizes) * self.weights[pairs],
            minlength=len(histories) * width,
        )
        return torch.from_numpy(scores).double().view(len(histories), width)


@dataclass(frozen=True)
class ItemToItem(_Neighbours):
    """Cosine neighbours of a user's latest items, by how often two occur a few events apart."""

    @classmethod
    def fit(cls, training: Sequences) -> Self:
        events = pl.LazyFrame({"user": training.owners, "a": training.items})
        near = pl.concat(
            events.with_columns(b=pl.col("a").shift(-gap))
            .filter(pl.col("user") == pl.col("user").shift(-gap), pl.col("a") != pl.col("b"))
            .select("a", "b", weight=pl.lit(_NEAR_EVENTS + 1 - gap, pl.Int64))
            for gap in range(1, _NEAR_EVENTS + 1)
        )
        counts = pl.lit(pl.Series(training.item_counts()))
        pairs = (
            pl.concat([near, near.select(a="b", b="a", weight="weight")])
            .group_by("a", "b")
            .agg(pl.col("weight").sum())
            .with_columns(pl.col("weight") / (counts.gather("a") * counts.gather("b")).sqrt())
            .sort("a", "weight", "b", descending=[False, True, False])
            .filter(pl.int_range(pl.len()).over("a") < _NEIGHBOURS)
            .collect()
        )
        return cls(
            np.searchsorted(pairs["a"].to_numpy(), np.arange(len(training.vocabulary) + 1)),
            pairs["b"].to_numpy().astype(np.int32),
            pairs["weight"].to_numpy().astype(np.float32),
        )

    def refitted(self, events: Sequences) -> Self:
        return self.fit(events)

    def __call__(self, queries: Queries) -> Tensor:
        recent = queries.histories.last(_HISTORY_EVENTS)
        age = recent.offsets[1:][recent.owners] - 1 - np.arange(len(recent.items))
        return self._spread(recent, _HISTORY_DECAY**age)


@dataclass(frozen=True)
class Ease(_Neighbours):
    """EASE (Steck 2019): B = -P / diag(P) off the diagonal, where P = (XᵀX + λI)⁻¹.

    X is 1 where a user has had an item, or less if that has faded. Each item keeps the largest
    weights of its row, which serves as well as the whole matrix in a fraction of the space.
    """

    half_life: float

    @classmethod
    def fit(cls, training: Sequences, half_life: float) -> Self:
        gram, items = _gram(training, half_life), len(training.vocabulary)
        # The best λ grows about as the root of an item's users.
        gram.diagonal().add_(50 * gram.diagonal().mean() ** 0.45)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).mT
        weights = inverse.div_(-inverse.diagonal()).fill_diagonal_(0)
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
        return self._spread(histories, fading(histories, 3 * self.half_life))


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
