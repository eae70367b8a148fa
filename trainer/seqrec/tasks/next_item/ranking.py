"""The one interface through which models and baselines answer, in the user's own ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl
import torch
from torch import Tensor

from seqrec.nn.devices import to_device
from seqrec.tasks.next_item.metrics import COVERAGE_CUTOFF, metric_rows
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
        states = self._network(events)[events.jagged.ends - 1]
        return self._network.head.logits(self._network.head.queries(states), self._keys).cpu()


@dataclass(frozen=True)
class Lists:
    items: Ints  # [queries, k] rows of the catalogue, best first; UNKNOWN when none is left
    scores: Floats  # [queries, k]
    known_events: Ints  # [queries] with none, the list is the popular items


class Ranker:
    """Applies the rules that every scorer shares: unknown items, seen items, empty histories."""

    def __init__(self, catalogue: Catalogue, scorer: Scorer, repeats: bool) -> None:
        self.catalogue, self.scorer, self.repeats = catalogue, scorer, repeats
        self._popularity = catalogue.popularity()
        self._translation = catalogue.ids, np.arange(len(catalogue))

    def top(self, queries: Queries, k: int) -> Lists:
        k = min(k, len(self.catalogue))
        items, scores = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        known_events = np.empty(len(queries), np.int64)
        for which, chunk, known in self._score(queries):
            items[which], scores[which] = _best(chunk, k)
            known_events[which] = known
        return Lists(items, scores, known_events)

    def rows(self, queries: Queries, targets: Sequences) -> pl.DataFrame:
        """The metrics of each query, against the whole catalogue."""
        k = min(COVERAGE_CUTOFF, len(self.catalogue))
        top, ranks = np.empty((len(queries), k), np.int64), np.empty(len(targets.items))
        rows = self._rows(targets.vocabulary)[targets.items]
        for which, chunk, _ in self._score(queries):
            top[which] = _best(chunk, k)[0]
            for scores, query in zip(chunk.numpy(), which, strict=True):
                own = slice(targets.offsets[query], targets.offsets[query + 1])
                ranks[own] = _ranks(scores, rows[own])
        return metric_rows(ranks, targets.lengths, top, len(self.catalogue))

    def _rows(self, vocabulary: pl.Series) -> Ints:
        # Stored users all share one large vocabulary, so the last translation is worth keeping.
        translation = self._translation
        if translation[0] is not vocabulary:
            translation = self._translation = vocabulary, rows_in(self.catalogue.ids, vocabulary)
        return translation[1]

    def _score(self, queries: Queries) -> Iterator[tuple[Ints, Tensor, Ints]]:
        """Chunks of similar length: their queries, their scores and their known events."""
        rows = self._rows(queries.histories.vocabulary)
        order = np.argsort(queries.histories.lengths, kind="stable")
        size = max(1, min(_CHUNK_QUERIES, _CHUNK_SCORES // len(self.catalogue)))
        for start in range(0, len(order), size):
            which = order[start : start + size]
            histories = queries.histories.select(which).translate(self.catalogue.ids, rows)
            scores = self._scores_or_popularity(Queries(histories, queries.as_of[which]))
            if not self.repeats:
                scores[histories.owners, histories.items] = -torch.inf
            yield which, scores, histories.lengths

    def _scores_or_popularity(self, queries: Queries) -> Tensor:
        known = np.flatnonzero(queries.histories.lengths)
        if len(known) == len(queries):
            scores = self.scorer(queries)
        else:
            scores = self._popularity.repeat(len(queries), 1)
            if len(known):
                scores[known] = self.scorer(queries.select(known)).to(scores.dtype)
        return scores.nan_to_num_(nan=-torch.inf, neginf=-torch.inf)


def _best(scores: Tensor, k: int) -> tuple[Ints, Floats]:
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
