"""The one interface through which models and baselines answer, in the user's own ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl
import torch
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.nn.devices import to_device
from seqrec.tasks.next_item.metrics import COVERAGE_CUTOFF, metric_rows, new_item_columns
from seqrec.tasks.next_item.network import Events, Network
from seqrec.tasks.next_item.sequences import UNKNOWN, Floats, Ints, Sequences, rows_in

# Limits on one chunk of queries, which keep memory flat however many users there are.
_CHUNK_SCORES = 2**22
_CHUNK_QUERIES = 64


@dataclass(frozen=True)
class Queries:
    """Histories, each with the time at which its list is made."""

    histories: Sequences
    as_of: Floats

    def __len__(self) -> int:
        return len(self.as_of)

    def select(self, which: Ints) -> "Queries":
        return Queries(self.histories.select(which), self.as_of[which])

    def translate(self, vocabulary: pl.Series, rows: Ints) -> "Queries":
        return Queries(self.histories.translate(vocabulary, rows), self.as_of)


def chunks(queries: Queries, items: int) -> Iterator[Ints]:
    """Groups of similar length, each small enough to score against this many items."""
    order = np.argsort(queries.histories.lengths, kind="stable")
    size = max(1, min(_CHUNK_QUERIES, _CHUNK_SCORES // items))
    return (order[start : start + size] for start in range(0, len(order), size))


@dataclass(frozen=True)
class Catalogue:
    """The items that can be recommended, and their events in training."""

    ids: pl.Series
    counts: Ints

    @classmethod
    def of(cls, sequences: Sequences) -> "Catalogue":
        return cls(sequences.vocabulary, sequences.item_counts())

    def __len__(self) -> int:
        return len(self.ids)

    def popularity(self) -> Tensor:
        """Scores in (0, 1] in the order of the counts, with no two equal."""
        order = np.argsort(np.argsort(-self.counts, kind="stable"))
        return torch.from_numpy(1 - order / len(order))


class Scorer(Protocol):
    def __call__(self, queries: Queries) -> Tensor:
        """[queries, items] The histories are in the catalogue's rows, and none is empty."""


class NetworkScorer:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._keys = network.keys().detach()

    @torch.no_grad()
    def __call__(self, queries: Queries) -> Tensor:
        events = Events.of(queries.histories.last(self._network.window), queries.as_of)
        events = to_device(events, self._keys.device)
        states = self._network.last(events)
        return self._network.head.logits(self._network.head.queries(states), self._keys).cpu()


@dataclass(frozen=True)
class Lists:
    items: Ints  # [queries, k] rows of the catalogue, best first; UNKNOWN when none is left
    scores: Floats  # [queries, k]


class Ranker:
    """Applies the rules that every scorer shares: unknown items, seen items, empty histories."""

    def __init__(self, catalogue: Catalogue, scorer: Scorer, repeats: bool) -> None:
        self.catalogue, self.scorer, self.repeats = catalogue, scorer, repeats
        self._popularity = catalogue.popularity()
        self._translation = catalogue.ids, np.arange(len(catalogue))

    def top(
        self,
        queries: Queries,
        k: int,
        new_only: Mask | None = None,
        allowed: Sequence[Mask | None] | None = None,
    ) -> Lists:
        """Each query may have its own rule on seen items, and its own mask of the catalogue."""
        k = min(k, len(self.catalogue))
        items, scores = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        new_only = np.full(len(queries), not self.repeats) if new_only is None else new_only
        for which, chunk, histories in self._score(queries):
            _leave_out(chunk, histories.where(new_only[which][histories.owners]))
            for row, query in zip(chunk.numpy(), which, strict=True):
                if allowed and (mask := allowed[query]) is not None:
                    row[~mask] = -np.inf
            items[which], scores[which] = best(chunk, k)
        return Lists(items, scores)

    def rows(self, queries: Queries, targets: Sequences) -> pl.DataFrame:
        """The metrics of each query, against the whole catalogue.

        With repeats there are also those of new items, ranked as `top` does with `new_only`.
        """
        k = min(COVERAGE_CUTOFF, len(self.catalogue))
        top, ranks = np.empty((len(queries), k), np.int64), np.empty((2, len(targets.items)))
        rows = self._rows(targets.vocabulary)[targets.items]

        def rank(which: Ints, chunk: Tensor, into: Floats) -> None:
            for scores, query in zip(chunk.numpy(), which, strict=True):
                own = slice(targets.offsets[query], targets.offsets[query + 1])
                into[own] = _ranks(scores, rows[own])

        for which, chunk, histories in self._score(queries):
            if not self.repeats:
                _leave_out(chunk, histories)
            top[which] = best(chunk, k)[0]
            rank(which, chunk, ranks[0])
            if self.repeats:
                rank(which, _leave_out(chunk, histories), ranks[1])
        metrics = metric_rows(ranks[0], targets.lengths, top, len(self.catalogue))
        if not self.repeats:
            return metrics
        new = ~pl.Series(targets.pairs()).is_in(queries.histories.pairs()).to_numpy()
        return metrics.with_columns(**new_item_columns(ranks[1][new], targets.where(new).lengths))

    def _rows(self, vocabulary: pl.Series) -> Ints:
        # Stored users all share one large vocabulary, so the last translation is worth keeping.
        translation = self._translation
        if translation[0] is not vocabulary:
            translation = self._translation = vocabulary, rows_in(self.catalogue.ids, vocabulary)
        return translation[1]

    def _score(self, queries: Queries) -> Iterator[tuple[Ints, Tensor, Sequences]]:
        """Chunks: their queries, their scores and their histories in the catalogue's rows."""
        rows = self._rows(queries.histories.vocabulary)
        for which in chunks(queries, len(self.catalogue)):
            known = queries.select(which).translate(self.catalogue.ids, rows)
            yield which, self._scores_or_popularity(known), known.histories

    def _scores_or_popularity(self, queries: Queries) -> Tensor:
        known = np.flatnonzero(queries.histories.lengths)
        if len(known) == len(queries):
            scores = self.scorer(queries)
        else:
            scores = self._popularity.repeat(len(queries), 1)
            if len(known):
                scores[known] = self.scorer(queries.select(known)).to(scores.dtype)
        return scores.nan_to_num_(nan=-torch.inf, neginf=-torch.inf)


def _leave_out(scores: Tensor, histories: Sequences) -> Tensor:
    scores.numpy()[histories.owners, histories.items] = -np.inf
    return scores


def best(scores: Tensor, k: int) -> tuple[Ints, Floats]:
    values, items = scores.topk(k)
    return items.masked_fill_(values == -torch.inf, UNKNOWN).numpy(), values.numpy()


def _ranks(scores: Floats, targets: Ints) -> Floats:
    """A target stands behind everything that it ties with."""
    own = np.where(targets == UNKNOWN, -np.inf, scores[targets])
    if len(targets) == 1:
        ranks = np.array([np.count_nonzero(scores >= own)])
    else:
        ranks = len(scores) - np.searchsorted(np.sort(scores), own)
    return np.where(own > -np.inf, ranks, np.inf)
