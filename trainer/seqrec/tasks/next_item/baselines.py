"""What a model has to beat. Like the scored weights, each is fitted on training events alone.

Each breaks its own ties by popularity: evaluation counts a tie against the scorer, and a weak
baseline would flatter the model.
"""

import numpy as np
import polars as pl
import torch
from torch import Tensor

from seqrec.tasks.next_item.ranking import Catalogue, Queries, Scorer
from seqrec.tasks.next_item.sequences import Sequences, ranges

_RECENT_SECONDS = 7 * 86400
_NEAR_EVENTS = 5
_NEIGHBOURS = 200
_HISTORY_EVENTS = 20
_HISTORY_DECAY = 0.7
_TIE_BREAK = 1e-9


def fit_baselines(training: Sequences) -> dict[str, Scorer]:
    popularity = Catalogue.of(training).popularity()
    return {
        "most_popular": lambda queries: popularity.repeat(len(queries), 1),
        "recently_popular": RecentlyPopular(training, popularity),
        "item_to_item": ItemToItem(training, popularity),
    }


class RecentlyPopular:
    """Counts in the week before `as_of`, or in the last week of training if that is earlier."""

    def __init__(self, training: Sequences, popularity: Tensor) -> None:
        order = np.argsort(training.times, kind="stable")
        self._times, self._items = training.times[order], training.items[order]
        self._tie_break = popularity * _TIE_BREAK

    def __call__(self, queries: Queries) -> Tensor:
        ends, which = np.unique(np.minimum(queries.as_of, self._times[-1]), return_inverse=True)
        spans = np.searchsorted(self._times, np.stack([ends - _RECENT_SECONDS, ends], 1), "right")
        counts = [np.bincount(self._items[a:b], minlength=len(self._tie_break)) for a, b in spans]
        return torch.from_numpy(np.stack(counts)[which]) + self._tie_break


class ItemToItem:
    """Cosine neighbours of a user's latest items, by how often two occur a few events apart."""

    def __init__(self, training: Sequences, popularity: Tensor) -> None:
        self._tie_break = popularity * _TIE_BREAK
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
        self._neighbours, self._weights = pairs["b"].to_numpy(), pairs["weight"].to_numpy()
        self._starts = np.searchsorted(pairs["a"].to_numpy(), np.arange(len(popularity) + 1))

    def __call__(self, queries: Queries) -> Tensor:
        recent, items = queries.histories.last(_HISTORY_EVENTS), len(self._tie_break)
        age = recent.offsets[1:][recent.owners] - 1 - np.arange(len(recent.items))
        starts = self._starts[recent.items]
        sizes = self._starts[recent.items + 1] - starts
        pairs = ranges(starts, sizes)
        scores = np.bincount(
            np.repeat(recent.owners, sizes) * items + self._neighbours[pairs],
            np.repeat(_HISTORY_DECAY**age, sizes) * self._weights[pairs],
            minlength=len(queries) * items,
        )
        return torch.from_numpy(scores).view(len(queries), items) + self._tie_break
