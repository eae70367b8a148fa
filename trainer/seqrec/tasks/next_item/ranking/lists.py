"""The one way from a scorer to lists and metrics, for models and baselines alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self, runtime_checkable

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional as F

from seqrec.contracts import Explanation, Mask
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, rows_in
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.sequences import Sequences, TargetTypes, ranges
from seqrec.tasks.next_item.ranking.metrics import (
    COVERAGE_CUTOFF,
    CUTOFFS,
    metric_rows,
    new_item_columns,
)
from seqrec.tasks.next_item.ranking.scores import GlobalScores, Scores, put
from seqrec.tasks.next_item.ranking.topk import target_ranks, top_k

# Limits on one chunk of queries, which keep memory flat however many users there are.
_CHUNK_SCORES = 2**26
CHUNK_QUERIES = 64
# Under `next_event` each of a user's events needs a list, so an unbounded history would make the
# cost grow with the square of its length.
_NEXT_EVENT_HISTORY = 500
# The source of a list that a count alone has made.
TRENDING = "trending"


@dataclass(frozen=True)
class Queries:
    """A batch of histories, each with the time at which its list is made."""

    histories: Sequences
    as_of: Floats
    segments: Ints | None = None
    """[queries, columns] Each one's value in the user table and the request's context, as codes."""
    new_only: Mask | None = None
    """[queries] Whether the list leaves out what the user has had. This and the next two let a
    scorer that retrieves spend its candidates on items that can be listed."""
    allowed: Sequence[Mask | None] | None = None
    """For each query, the items that may be listed, or None for all."""
    k: int = max(CUTOFFS)

    def __len__(self) -> int:
        return len(self.as_of)

    def select(self, which: Ints) -> "Queries":
        return Queries(
            self.histories.select(which),
            self.as_of[which],
            None if self.segments is None else self.segments[which],
            None if self.new_only is None else self.new_only[which],
            self.allowed and [self.allowed[query] for query in which],
            self.k,
        )


def chunks(lengths: Ints, items: int) -> Iterator[Ints]:
    """Indices of histories with these lengths, in groups that can be scored at once."""
    size = max(1, min(CHUNK_QUERIES, _CHUNK_SCORES // items))
    order = np.argsort(lengths, kind="stable") if len(lengths) > size else np.arange(len(lengths))
    return (order[start : start + size] for start in range(0, len(order), size))


@dataclass(frozen=True)
class Catalogue:
    """The items that a model can recommend, with each one's number of training events."""

    ids: pl.Series
    counts: Ints
    fitted: "Catalogue | None" = None
    """If live events have brought further items: the catalogue without them."""
    _translation: list[tuple[pl.Series, Ints]] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, sequences: Sequences) -> "Catalogue":
        return cls(sequences.vocabulary, sequences.item_counts())

    def __len__(self) -> int:
        return len(self.ids)

    def extended(self, ids: pl.Series) -> "Catalogue":
        """With these `ids`, which begin with its own and go on with new items."""
        if len(ids) == len(self):
            return self
        return Catalogue(ids, np.pad(self.counts, (0, len(ids) - len(self))), self)

    @property
    def new_items(self) -> Ints:
        """The rows of the items that came with live events. No weights know them."""
        return np.arange(len(self.fitted or self), len(self))

    def fitted_part(self, queries: Queries) -> Queries:
        """Queries in this catalogue's rows as the weights take them: without the new items."""
        if self.fitted is None:
            return queries
        histories = queries.histories.where(queries.histories.items < len(self.fitted))
        return replace(queries, histories=replace(histories, vocabulary=self.fitted.ids))

    def is_visitor(self, histories: Sequences) -> Mask:
        """Whether each history, in this catalogue's rows, has no item that the weights know."""
        if self.fitted:
            histories = histories.where(histories.items < len(self.fitted))
        return histories.lengths == 0

    @cached_property
    def trained(self) -> int:
        """The number of items before the cold ones, which are known only by their features."""
        return int(np.flatnonzero(self.counts).max(initial=-1)) + 1

    @cached_property
    def popularity(self) -> GlobalScores:
        """Scores in (0, 1] in the order of the counts, with no two equal. A new item has 0."""
        if self.fitted:
            return GlobalScores(F.pad(self.fitted.popularity.values, (0, len(self.new_items))))
        ranks = np.empty(len(self), np.int64)
        ranks[np.argsort(-self.counts, kind="stable")] = np.arange(len(self))
        return GlobalScores(torch.from_numpy(1 - ranks / len(ranks)))

    def rows_of(self, vocabulary: pl.Series) -> Ints:
        """The row of each of these items, or UNKNOWN."""
        # Stored users all share one large vocabulary, so the last translation is worth keeping.
        for known, rows in self._translation:
            if known is vocabulary:
                return rows
        rows = np.arange(len(self)) if vocabulary is self.ids else rows_in(self.ids, vocabulary)
        self._translation[:] = [(vocabulary, rows)]
        return rows


@dataclass(frozen=True)
class ListRules:
    """What a history means for a list, whichever scorer makes it."""

    repeats: bool
    """Whether an item that the user has had may be listed."""
    target_types: TargetTypes = ()
    """Only an event of these types means having had its item."""
    newest_events: int | None = None
    """The number of a history's newest events that scorers get, if not all."""

    @classmethod
    def of(cls, info: DataInfo) -> Self:
        newest_events = _NEXT_EVENT_HISTORY if info.protocol == "next_event" else None
        return cls(info.repeats, info.target_types, newest_events)

    def for_catalogue(self, queries: Queries, catalogue: Catalogue) -> Queries:
        """The queries in the catalogue's rows, without the events of unknown items."""
        histories = queries.histories
        if histories.target_types != self.target_types:
            histories = replace(histories, target_types=self.target_types)
        if histories.vocabulary is not catalogue.ids:
            histories = histories.translate(catalogue.ids, catalogue.rows_of(histories.vocabulary))
        return queries if histories is queries.histories else replace(queries, histories=histories)

    def for_scoring(self, queries: Queries) -> Queries:
        newest = self.newest_events
        if newest is None or queries.histories.lengths.max(initial=0) <= newest:
            return queries
        return replace(queries, histories=queries.histories.last(newest))


class Scorer(Protocol):
    """Anything that scores the whole catalogue for a batch of queries."""

    def __call__(self, queries: Queries) -> Scores:
        """The scores, for histories that are in the catalogue's rows and are not empty.

        A dense table must be new, because the caller may change it.
        """


@dataclass(frozen=True)
class AllTimeCount:
    """Scores every query by the order of the items' training events."""

    catalogue: Catalogue

    def __call__(self, queries: Queries) -> Scores:
        return self.catalogue.popularity.for_queries(len(queries))


@runtime_checkable
class ExplainingScorer(Scorer, Protocol):
    """A scorer that can say why it scored some items as it did."""

    def explain(self, queries: Queries, items: Ints) -> list[list[Explanation]]:
        """For each query, one for each of its `items` [queries, k] that is not UNKNOWN."""


# Yields several scorers' scores for the same queries, one after the other.
JointScorer = Callable[[Queries], Iterator[Scores]]


@dataclass(frozen=True)
class TopK:
    """Each query's recommendations, best first."""

    items: Ints  # [queries, k] rows of the catalogue; UNKNOWN when none is left
    scores: Floats  # [queries, k]
    explanations: list[list[Explanation]] | None = None


class ListMaker:
    """Turns a scorer's scores into lists and metrics, by rules that are the same for all scorers.

    Unknown items in a history are skipped. An empty history goes to the scorer `for_visitors`, and
    without one gets the items with the most training events.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        scorer: Scorer,
        rules: ListRules,
        for_visitors: Scorer | None = None,
    ) -> None:
        self.catalogue = catalogue
        self.scorer = scorer
        self.rules = rules
        self.for_visitors = for_visitors or AllTimeCount(catalogue)

    def top(
        self,
        queries: Queries,
        k: int,
        new_only: Mask | None = None,
        allowed: Sequence[Mask | None] | None = None,
        explain: bool = False,
    ) -> TopK:
        """The lists. Each query may have its own rule on seen items, and a mask of the items."""
        k = min(k, len(self.catalogue))
        items = np.empty((len(queries), k), np.int64)
        values = np.empty((len(queries), k))
        if new_only is None:
            new_only = np.full(len(queries), not self.rules.repeats)
        queries = replace(queries, new_only=new_only, allowed=allowed, k=k)
        explanations: dict[int, list[Explanation]] = {}
        for which, chunk, (scores,) in self._scored_chunks(queries, self._score_alone, 1):
            seen = chunk.histories
            if not new_only[which].all():
                seen = seen.where(new_only[which][seen.segment_ids])
            scores = _leave_out(scores, seen)
            items[which], values[which] = top_k(scores, k, chunk.allowed)
            # Frees the table before the next one is made.
            del scores
            if explain:
                explanations.update(zip(which, self._explained(chunk, items[which]), strict=True))
        if not explain:
            return TopK(items, values)
        return TopK(items, values, [explanations[query] for query in range(len(queries))])

    def rows(self, queries: Queries, targets: Sequences) -> pl.DataFrame:
        """The metrics of each query, with its targets ranked against the whole catalogue.

        With repeats there are also metrics among new items, ranked as by `top` with `new_only`.
        """
        return self.rows_of_each(queries, targets, self._score_alone, 1)[0]

    def rows_of_each(
        self, queries: Queries, targets: Sequences, score_each: JointScorer, count: int
    ) -> list[pl.DataFrame]:
        """`rows` under the same rules, for `count` scorers that share work on each chunk."""
        k = min(COVERAGE_CUTOFF, len(self.catalogue))
        target_rows = self.catalogue.rows_of(targets.vocabulary)[targets.items]
        tops = np.empty((count, len(queries), k), np.int64)
        ranks = np.empty((count, len(targets.items)))
        ranks_among_new = np.empty_like(ranks)
        queries = replace(queries, new_only=np.full(len(queries), not self.rules.repeats))
        for which, chunk, all_scores in self._scored_chunks(queries, score_each, count):
            starts = targets.offsets[which]
            lengths = targets.offsets[which + 1] - starts
            positions = ranges(starts, lengths)
            wanted = np.split(target_rows[positions], lengths.cumsum()[:-1])
            for number, scores in enumerate(all_scores):
                if not self.rules.repeats:
                    scores = self._without_seen(scores, chunk.histories)
                tops[number, which] = self._top_items(scores, k)
                ranks[number, positions] = self._ranks(scores, wanted)
                if self.rules.repeats:
                    scores = self._without_seen(scores, chunk.histories)
                    ranks_among_new[number, positions] = self._ranks(scores, wanted)
                del scores
        frames = [
            metric_rows(each, targets.lengths, top, len(self.catalogue))
            for each, top in zip(ranks, tops, strict=True)
        ]
        if not self.rules.repeats:
            return frames
        is_new = ~targets.among(queries.histories.only_targets())
        new_counts = targets.where(is_new).lengths
        return [
            frame.with_columns(**new_item_columns(each[is_new], new_counts))
            for frame, each in zip(frames, ranks_among_new, strict=True)
        ]

    # `ShardListMaker` overrides these three.
    def _without_seen(self, scores: Scores, histories: Sequences) -> Scores:
        return _leave_out(scores, histories)

    def _top_items(self, scores: Scores, k: int) -> Ints:
        return top_k(scores, k)[0]

    def _ranks(self, scores: Scores, targets: Sequence[Ints]) -> Floats:
        return target_ranks(scores, targets)

    def _explained(self, chunk: Queries, items: Ints) -> list[list[Explanation]]:
        chunk = self.rules.for_scoring(chunk)
        # A chunk has only visitors, or none.
        is_visitor = self.catalogue.is_visitor(chunk.histories)[0]
        scorer = self.for_visitors if is_visitor else self.scorer
        if isinstance(scorer, ExplainingScorer):
            return scorer.explain(chunk, items)
        return [[Explanation([TRENDING], []) for _ in row[row != UNKNOWN]] for row in items]

    def _score_alone(self, queries: Queries) -> Iterator[Scores]:
        yield self.scorer(queries)

    def _scored_chunks(
        self, queries: Queries, score_each: JointScorer, count: int
    ) -> Iterator[tuple[Ints, Queries, Iterator[Scores]]]:
        """Each chunk's indices, its queries in the catalogue's rows, and each scorer's scores."""
        for which in chunks(queries.histories.lengths, len(self.catalogue)):
            chunk = queries if len(which) == len(queries) else queries.select(which)
            chunk = self.rules.for_catalogue(chunk, self.catalogue)
            is_visitor = self.catalogue.is_visitor(self.rules.for_scoring(chunk).histories)
            if is_visitor.any():
                visitors = chunk.select(np.flatnonzero(is_visitor))
                scores = (self.for_visitors(visitors) for _ in range(count))
                yield which[is_visitor], visitors, scores
                which = which[~is_visitor]
                chunk = chunk.select(np.flatnonzero(~is_visitor))
            if len(which):
                yield which, chunk, map(_without_nan, score_each(self.rules.for_scoring(chunk)))


def _without_nan(scores: Scores) -> Scores:
    """Only a ruined network makes NaN."""
    values = scores if isinstance(scores, Tensor) else scores.values
    values.nan_to_num_(nan=-torch.inf, neginf=-torch.inf)
    return scores


def _leave_out(scores: Scores, histories: Sequences) -> Scores:
    return put(scores, histories.only_targets().pairs(), -np.inf)
