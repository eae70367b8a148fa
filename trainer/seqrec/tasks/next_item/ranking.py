"""The one interface through which models and baselines answer, in the user's own ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl
import torch
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.nn.devices import to_device
from seqrec.tasks.next_item.metrics import COVERAGE_CUTOFF, metric_rows, new_item_columns
from seqrec.tasks.next_item.network import Events, Network
from seqrec.tasks.next_item.order import best, ranks
from seqrec.tasks.next_item.scores import Scores, Shared, dense, empty_table, put
from seqrec.tasks.next_item.sequences import Floats, Ints, Sequences, rows_in

# Limits on one chunk of queries, which keep memory flat however many users there are.
_CHUNK_SCORES = 2**26
_CHUNK_QUERIES = 64
# The keys whose logits are made at once on a CPU, so that they stay in its cache.
_SLICE_ITEMS = 4096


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
    _translation: list[tuple[pl.Series, Ints]] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, sequences: Sequences) -> "Catalogue":
        return cls(sequences.vocabulary, sequences.item_counts())

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def popularity(self) -> Shared:
        """Scores in (0, 1] in the order of the counts, with no two equal."""
        places = np.empty(len(self), np.int64)
        places[np.argsort(-self.counts, kind="stable")] = np.arange(len(self))
        return Shared(torch.from_numpy(1 - places / len(places)))

    def rows_of(self, vocabulary: pl.Series) -> Ints:
        """The row of each of these items, or UNKNOWN."""
        # Stored users all share one large vocabulary, so the last translation is worth keeping.
        for known, rows in self._translation:
            if known is vocabulary:
                return rows
        rows = np.arange(len(self)) if vocabulary is self.ids else rows_in(self.ids, vocabulary)
        self._translation[:] = [(vocabulary, rows)]
        return rows


class Scorer(Protocol):
    def __call__(self, queries: Queries) -> Scores:
        """The histories are in the catalogue's rows, and none is empty.

        A full table is new, and the caller may change it.
        """


class NetworkScorer:
    def __init__(self, network: Network) -> None:
        self._network = network
        with torch.no_grad():
            self._keys = network.keys().detach()

    @torch.no_grad()
    def __call__(self, queries: Queries) -> Tensor:
        events = Events.of(queries.histories.last(self._network.window), queries.as_of)
        head, keys = self._network.head, self._keys
        asked = head.queries(self._network.last(to_device(events, self._network.device)))
        asked = asked.to(keys.device)
        if len(queries) * len(keys) <= _CHUNK_QUERIES * _SLICE_ITEMS or not keys.is_cpu:
            return head.logits(asked, keys).cpu()
        table = empty_table(len(queries), len(keys), keys.dtype)
        width = _CHUNK_QUERIES * _SLICE_ITEMS // min(len(queries), _CHUNK_QUERIES)
        for columns, their_keys in zip(table.split(width, 1), keys.split(width), strict=True):
            columns.copy_(head.logits(asked, their_keys))
        return table


@dataclass(frozen=True)
class Lists:
    items: Ints  # [queries, k] rows of the catalogue, best first; UNKNOWN when none is left
    scores: Floats  # [queries, k]


class Ranker:
    """Applies the rules that every scorer shares: unknown items, seen items, empty histories."""

    def __init__(self, catalogue: Catalogue, scorer: Scorer, repeats: bool) -> None:
        self.catalogue, self.scorer, self.repeats = catalogue, scorer, repeats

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
            chunk = _leave_out(chunk, histories.where(new_only[which][histories.owners]))
            for row, query in enumerate(which):
                if allowed and (mask := allowed[query]) is not None:
                    chunk = dense(chunk)
                    chunk.numpy()[row][~mask] = -np.inf
            items[which], scores[which] = best(chunk, k)
        return Lists(items, scores)

    def rows(self, queries: Queries, targets: Sequences) -> pl.DataFrame:
        """The metrics of each query, against the whole catalogue.

        With repeats there are also those of new items, ranked as `top` does with `new_only`.
        """
        k = min(COVERAGE_CUTOFF, len(self.catalogue))
        top, found = np.empty((len(queries), k), np.int64), np.empty((2, len(targets.items)))
        rows = self.catalogue.rows_of(targets.vocabulary)[targets.items]

        def rank(which: Ints, chunk: Scores, into: Floats) -> None:
            spans = list(map(slice, targets.offsets[which], targets.offsets[which + 1]))
            for span, each in zip(spans, ranks(chunk, [rows[s] for s in spans]), strict=True):
                into[span] = each

        for which, chunk, histories in self._score(queries):
            if not self.repeats:
                chunk = _leave_out(chunk, histories)
            top[which] = best(chunk, k)[0]
            rank(which, chunk, found[0])
            if self.repeats:
                rank(which, _leave_out(chunk, histories), found[1])
        metrics = metric_rows(found[0], targets.lengths, top, len(self.catalogue))
        if not self.repeats:
            return metrics
        new = ~targets.among(queries.histories)
        return metrics.with_columns(**new_item_columns(found[1][new], targets.where(new).lengths))

    def _score(self, queries: Queries) -> Iterator[tuple[Ints, Scores, Sequences]]:
        """Chunks: their queries, their scores and their histories in the catalogue's rows."""
        rows = self.catalogue.rows_of(queries.histories.vocabulary)
        for which in chunks(queries, len(self.catalogue)):
            chunk = queries.select(which).translate(self.catalogue.ids, rows)
            if len(empty := np.flatnonzero(chunk.histories.lengths == 0)):
                popular = self.catalogue.popularity.for_queries(len(empty))
                yield which[empty], popular, chunk.histories.select(empty)
                known = np.flatnonzero(chunk.histories.lengths)
                which, chunk = which[known], chunk.select(known)
            if len(which):
                yield which, _without_nan(self.scorer(chunk)), chunk.histories


def _without_nan(scores: Scores) -> Scores:
    """Only a network makes any, and its scores are never sparse."""
    if isinstance(scores, Tensor):
        scores.nan_to_num_(nan=-torch.inf, neginf=-torch.inf)
    return scores


def _leave_out(scores: Scores, histories: Sequences) -> Scores:
    return put(scores, histories.pairs(), -np.inf)
