"""Networks as scorers: of events, of baskets, and the mean of an ensemble."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqrec.nn.devices import to_device
from seqrec.nn.heads import DotProduct, Head
from seqrec.nn.kernels.cpu import library
from seqrec.tasks.common.arrays import UNKNOWN, Ints
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.model.basket_features import RepeatFeatures, repeat_features
from seqrec.tasks.next_item.model.basket_network import REPEAT_LOOKBACK, BasketInputs, BasketNetwork
from seqrec.tasks.next_item.model.fused_network import FusedNetwork
from seqrec.tasks.next_item.model.network import EventInputs, SequenceNetwork
from seqrec.tasks.next_item.ranking.lists import CHUNK_QUERIES, Queries
from seqrec.tasks.next_item.ranking.scores import empty_table

# The keys whose logits are made at once on a CPU, so that they stay in its cache.
_SLICE_ITEMS = 4096


@dataclass(frozen=True)
class EncodedQueries:
    """Queries that a network has read, and can now score against any items. All is on the CPU."""

    vectors: Tensor
    """[queries, width] What to search an index of the scorer's `index_keys` with."""
    score_catalogue: Callable[[], Tensor]
    """Gives [queries, items], a new table each time. A sharded network gives its own items'."""
    score_items: Callable[[Ints], Tensor]
    """From each query's own rows [queries, C] to their scores, which are -inf for UNKNOWN."""


class NetworkScorer(ABC):
    """A scorer that runs a network once for each query, and then scores all items or a few."""

    @abstractmethod
    def encode(self, queries: Queries) -> EncodedQueries:
        """Reads histories that are in the catalogue's rows and are not empty."""

    @abstractmethod
    def index_keys(self) -> Tensor | None:
        """[items, width] The keys whose inner products with a query's vector are its scores.

        None if the head is no inner product. The tensor may be a new one, so ask only once.
        """

    @abstractmethod
    def keys_of(self, rows: Ints) -> Tensor:
        """[*rows.shape, width] Some items' keys."""

    def __call__(self, queries: Queries) -> Tensor:
        return self.encode(queries).score_catalogue()


class EventScorer(NetworkScorer):
    """Scores with a `SequenceNetwork`. It computes the catalogue's keys once."""

    def __init__(self, network: SequenceNetwork) -> None:
        self._network = network
        self._fused = FusedNetwork.of(network)
        with torch.no_grad():
            self._keys = network.keys().detach()

    def keys_of(self, rows: Ints) -> Tensor:
        return _gathered(self._keys, rows)

    def index_keys(self) -> Tensor | None:
        return self._keys.cpu() if isinstance(self._network.head, DotProduct) else None

    @torch.no_grad()
    def encode(self, queries: Queries) -> EncodedQueries:
        network = self._network
        if self._fused and not network.training and library.available():
            states = self._fused.last(queries.histories, queries.as_of)
        else:
            events = EventInputs.of(queries.histories.last(network.window), queries.as_of)
            states = network.last(to_device(events, network.device))
        vectors = network.head.queries(states).to(self._keys.device)
        return EncodedQueries(
            vectors.cpu(),
            partial(self._score_catalogue, vectors),
            partial(_logits_of_items, network.head, self._keys, vectors),
        )

    @torch.no_grad()
    def _score_catalogue(self, vectors: Tensor) -> Tensor:
        head = self._network.head
        keys = self._keys
        if len(vectors) * len(keys) <= CHUNK_QUERIES * _SLICE_ITEMS or not keys.is_cpu:
            return head.logits(vectors, keys).cpu()
        table = empty_table(len(vectors), len(keys), keys.dtype)
        width = CHUNK_QUERIES * _SLICE_ITEMS // min(len(vectors), CHUNK_QUERIES)
        for columns, their_keys in zip(table.split(width, 1), keys.split(width), strict=True):
            columns.copy_(head.logits(vectors, their_keys))
        return table


class BasketScorer(NetworkScorer):
    """Scores with a `BasketNetwork`, at the popularity trend of its newest training event.

    The trend is the last column of `index_keys`. An index therefore has the scores of the items
    that are new to a user, and lacks the repeat terms of the user's own.
    """

    def __init__(self, network: BasketNetwork) -> None:
        self._network = network
        with torch.no_grad():
            self._keys = network.keys().detach()
            self._trend = (network.trend @ network.trend_weights).cpu()

    def keys_of(self, rows: Ints) -> Tensor:
        return _gathered(self._keys, rows)

    def index_keys(self) -> Tensor | None:
        if not isinstance(self._network.head, DotProduct):
            return None
        return torch.column_stack([self._keys.cpu(), self._trend])

    @torch.no_grad()
    def encode(self, queries: Queries) -> EncodedQueries:
        network = self._network
        as_of = queries.as_of
        histories = Baskets.of(queries.histories).last(network.window + REPEAT_LOOKBACK)
        windows = histories.last(network.window)
        inputs = BasketInputs.of(windows, windows.offsets[1:] - 1, as_of, network.horizon)
        vectors = network.queries(to_device(inputs, network.device)).to(self._keys.device)
        seen = repeat_features(histories, histories.offsets[1:] - 1, as_of, network.horizon)
        return EncodedQueries(
            torch.column_stack([vectors.cpu(), torch.ones(len(vectors))]),
            partial(self._score_catalogue, vectors, seen),
            partial(self._score_items, vectors, seen),
        )

    @torch.no_grad()
    def _score_catalogue(self, vectors: Tensor, seen: RepeatFeatures) -> Tensor:
        table = self._network.head.logits(vectors, self._keys).float().cpu()
        own = self._network.own_items
        is_own = (own.start <= seen.items) & (seen.items < own.stop)
        seen = RepeatFeatures(seen.queries[is_own], seen.items[is_own], seen.features[is_own])
        columns = seen.items - own.start
        repeats = self._repeat_terms(seen, table[seen.queries, columns])
        table += self._trend[own.start : own.stop]
        table[seen.queries, columns] += repeats
        return table

    @torch.no_grad()
    def _score_items(self, vectors: Tensor, seen: RepeatFeatures, items: Ints) -> Tensor:
        scores = _logits_of_items(self._network.head, self._keys, vectors, items).float()
        count = len(self._keys)
        seen_pairs = seen.queries * count + seen.items
        pairs = np.arange(len(items))[:, None] * count + items
        places = np.nonzero(np.isin(pairs, seen_pairs, kind="sort") & (items != UNKNOWN))
        order = np.argsort(seen_pairs)
        chosen = order[np.searchsorted(seen_pairs[order], pairs[places])]
        seen = RepeatFeatures(seen.queries[chosen], seen.items[chosen], seen.features[chosen])
        repeats = self._repeat_terms(seen, scores[places])
        scores += self._trend[torch.tensor(items)]
        scores[places] += repeats
        return scores

    def _repeat_terms(self, seen: RepeatFeatures, match: Tensor) -> Tensor:
        items = torch.from_numpy(seen.items)
        inputs = (items, torch.from_numpy(seen.features), match, self._trend[items])
        return self._network.repeat_terms(*(each.to(self._network.device) for each in inputs)).cpu()


@dataclass(frozen=True)
class MeanScorer(NetworkScorer):
    """The mean of an ensemble's scores. Its keys and vectors are the members', side by side."""

    scorers: Sequence[NetworkScorer]

    def keys_of(self, rows: Ints) -> Tensor:
        return torch.cat([scorer.keys_of(rows) for scorer in self.scorers], -1)

    def index_keys(self) -> Tensor | None:
        keys = [each for scorer in self.scorers if (each := scorer.index_keys()) is not None]
        return torch.hstack(keys) if keys else None

    def encode(self, queries: Queries) -> EncodedQueries:
        members = [scorer.encode(queries) for scorer in self.scorers]

        def mean(score: Callable[[EncodedQueries], Tensor]) -> Tensor:
            total = score(members[0])
            for member in members[1:]:
                total.add_(score(member))
            return total.div_(len(members))

        return EncodedQueries(
            torch.hstack([member.vectors for member in members]) / len(members),
            lambda: mean(lambda member: member.score_catalogue()),
            lambda items: mean(lambda member: member.score_items(items)),
        )


def _gathered(keys: Tensor, rows: Ints) -> Tensor:
    return torch.nn.functional.embedding(torch.tensor(rows, device=keys.device), keys).float().cpu()


@torch.no_grad()
def _logits_of_items(head: Head, keys: Tensor, vectors: Tensor, items: Ints) -> Tensor:
    """[queries, C] Each query's logits for its own `items` [queries, C]."""
    rows = torch.tensor(items)
    their_keys = torch.nn.functional.embedding(rows.clamp(min=0).to(keys.device), keys)
    logits = head.logits(vectors[:, None], their_keys)[:, 0].cpu()
    return logits.masked_fill_(rows == UNKNOWN, -torch.inf)
