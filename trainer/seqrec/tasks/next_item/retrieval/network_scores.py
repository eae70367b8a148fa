"""The network's scores for a batch of queries: of every item, or through an index."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, Matrix
from seqrec.tasks.next_item.ranking.index import ItemIndex
from seqrec.tasks.next_item.ranking.lists import Catalogue, Queries
from seqrec.tasks.next_item.ranking.scores import GlobalScores, Scores, SparseScores, union
from seqrec.tasks.next_item.retrieval.candidates import OpenItems, best_pairs, is_allowed, largest
from seqrec.tasks.next_item.scorers.network import NetworkScorer
from seqrec.tasks.next_item.state.trends import Trends

# Above this many items, the network's candidates come from an index.
MOST_EXACT_ITEMS = 100_000
# An index gives no sum over the catalogue, so scores are set against the most popular items'.
_REFERENCE_ITEMS = 256
_LEAST_SEARCHED = 200
# Where the items lie that nothing has retrieved, in the order of their popularity.
_FAR_BELOW = -1e4
_NEW_ITEM_HALF_LIFE = "1d"
_PRIOR_EVENTS = 20
_LOGITS_AT_ONCE = 2**17


class NetworkScores(Protocol):
    """One pass of the network over a batch of queries."""

    def best(self, count: int, open_items: OpenItems) -> Ints:
        """As pairs, each query's best open items."""

    def at(self, pairs: Ints) -> Floats:
        """The log-probabilities of these sorted pairs."""

    def highest(self) -> Floats:
        """[queries] How sure the network is: its best log-probability, whatever the rules."""

    def below(self, ceilings: Matrix | None) -> Scores:
        """New scores that fill each query's list: the logits, moved under any ceiling."""


@dataclass(frozen=True)
class NetworkSource:
    """Runs the network on queries in the rows of a catalogue that live events may have extended."""

    scorer: NetworkScorer
    catalogue: Catalogue
    index: ItemIndex | None = None
    trends: Trends | None = None

    def __call__(self, queries: Queries) -> NetworkScores:
        if self.index is not None:
            return IndexedScores(self, queries)
        table = self.scorer(self.catalogue.fitted_part(queries)).float()
        if not self.catalogue.fitted:
            return ExactScores(table, table.shape[1])
        of_new_items = self.of_new_items(queries) + _log_totals(table)[:, None]
        return ExactScores(
            torch.hstack([table, torch.from_numpy(of_new_items).float()]), table.shape[1]
        )

    def of_new_items(self, queries: Queries) -> Floats:
        """[queries, new items] An item without an embedding is as likely as its share of the day.

        One user's worth of its count is taken off, so that one user lifts nothing.
        """
        items = self.catalogue.new_items
        if self.trends is None or not len(items):
            return np.empty((len(queries), 0))
        segment_ids = np.arange(len(queries)).repeat(len(items))
        rows = np.tile(items, len(queries))
        counts = self.trends.counts(_NEW_ITEM_HALF_LIFE, queries.as_of, segment_ids, rows)
        totals = self.trends.totals(_NEW_ITEM_HALF_LIFE, queries.as_of)[:, None] + _PRIOR_EVENTS
        shares = (counts.reshape(len(queries), -1) - 1).clip(min=0) / totals
        # The first new item's row is the number of those that the network knows.
        logs = np.log(shares + 1 / items[0])
        return np.where(self.trends.has_appeared(queries.as_of, items), logs, -np.inf)

    @cached_property
    def unretrieved(self) -> GlobalScores:
        return far_below(self.catalogue)


def far_below(catalogue: Catalogue) -> GlobalScores:
    """Scores in the order of popularity, under any that a model gives. A new item has none."""
    values = catalogue.popularity.values + _FAR_BELOW
    values[catalogue.new_items] = -torch.inf
    return GlobalScores(values)


@dataclass(frozen=True)
class ExactScores:
    """The logits of the whole catalogue."""

    table: Tensor  # [queries, items]
    fitted: int
    """The number of items that the network knows. Their probabilities sum to 1."""

    def best(self, count: int, open_items: OpenItems) -> Ints:
        return best_pairs(self.table, count, open_items, least=-np.inf)

    def at(self, pairs: Ints) -> Floats:
        return self.table.numpy().take(pairs) - self._log_totals[pairs // self.table.shape[1]]

    def highest(self) -> Floats:
        return self._maxima - self._log_totals

    def below(self, ceilings: Matrix | None) -> Scores:
        if ceilings is None:
            return self.table.clone()
        shifts = ceilings - 1 - self._maxima
        return self.table + torch.from_numpy(shifts[:, None])

    @cached_property
    def _maxima(self) -> Matrix:
        return self.table.numpy().max(1)

    @cached_property
    def _log_totals(self) -> Floats:
        return _log_totals(self.table[:, : self.fitted])


def _log_totals(logits: Tensor) -> Floats:
    """[queries] A few rows at a time, since `logsumexp` copies what it is given."""
    rows = max(1, _LOGITS_AT_ONCE // logits.shape[1])
    starts = range(0, logits.shape[0], rows)
    return np.concatenate([logits[start : start + rows].logsumexp(1).numpy() for start in starts])


class IndexedScores:
    """The scores of what an index finds, and of any other item on demand."""

    def __init__(self, source: NetworkSource, queries: Queries) -> None:
        self._source = source
        self._queries = queries
        self._width = len(source.catalogue)
        self._fitted = source.catalogue.fitted or source.catalogue
        self._encoded = source.scorer.encode(source.catalogue.fitted_part(queries))
        self._of_new_items = source.of_new_items(queries)
        popular = self._fitted.popularity.leading(_REFERENCE_ITEMS)
        reference = self._encoded.score_items(np.tile(popular, (len(queries), 1))).float()
        self._log_totals = _log_totals(reference)
        self._highest = reference.amax(1).numpy() - self._log_totals

    def best(self, count: int, open_items: OpenItems) -> Ints:
        pairs, values = self._found
        is_open = open_items.has(pairs)
        return largest(pairs[is_open], values[is_open], self._width, count)

    def at(self, pairs: Ints) -> Floats:
        return self._logits(pairs) - self._log_totals[pairs // self._width]

    def _logits(self, pairs: Ints) -> Floats:
        segment_ids, items = np.divmod(pairs, self._width)
        columns = np.arange(len(pairs)) - np.searchsorted(segment_ids, segment_ids)
        is_new = items >= len(self._fitted)
        rows = np.full((len(self._queries), columns.max(initial=0) + 1), UNKNOWN)
        rows[segment_ids, columns] = np.where(is_new, UNKNOWN, items)
        values = self._encoded.score_items(rows).float().numpy()[segment_ids, columns]
        asking = segment_ids[is_new]
        of_new_items = self._of_new_items[asking, items[is_new] - len(self._fitted)]
        values[is_new] = of_new_items + self._log_totals[asking]
        return values

    def highest(self) -> Floats:
        return self._highest

    def below(self, ceilings: Matrix | None) -> Scores:
        pairs, values = self._found
        if ceilings is not None:
            segment_ids = pairs // self._width
            highest = np.zeros(len(ceilings))
            np.fmax.at(highest, segment_ids, values)
            values = values + (ceilings - highest - 1)[segment_ids]
        own = torch.tensor(values, dtype=torch.float64)
        return SparseScores(len(self._queries), self._source.unretrieved, pairs, own)

    @cached_property
    def _found(self) -> tuple[Ints, Floats]:
        """The index's best items, the users' own and the new ones, within the masks."""
        queries = self._queries
        index = self._source.index
        assert index is not None
        seen = union(queries.histories.pairs())
        own = np.bincount(seen // self._width, minlength=len(queries))
        found = [seen]
        for query, mask in enumerate(queries.allowed or [None] * len(queries)):
            # One at a time, so that no list depends on the length of another's history.
            count = min(max(queries.k, _LEAST_SEARCHED) + int(own[query]), len(self._fitted))
            masks = None if mask is None else [mask[: len(self._fitted)]]
            items = index.search(self._encoded.vectors[query : query + 1], count, masks)[0][0]
            items = np.append(items[items != UNKNOWN], self._source.catalogue.new_items)
            found.append(query * self._width + items)
        pairs = union(*found)
        pairs = pairs[is_allowed(pairs, self._width, queries.allowed)]
        return pairs, self._logits(pairs)
