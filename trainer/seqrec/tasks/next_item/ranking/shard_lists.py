"""Metrics against a catalogue that is sharded between workers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from seqrec.nn.sharded_rows import Collectives, shard_range
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker, ListRules, Queries, Scorer
from seqrec.tasks.next_item.ranking.scores import Scores, dense
from seqrec.tasks.next_item.ranking.topk import count_at_least, top_k


class ShardListMaker(ListMaker):
    """A list maker for `rows` whose scorer gives the scores of this worker's items, [queries, own].

    All workers have to ask for the same rows together. They exchange targets' scores, counts and
    each shard's best few items, and never a row of scores.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        scorer: Scorer,
        rules: ListRules,
        for_visitors: Scorer | None,
        workers: Collectives,
    ) -> None:
        own = shard_range(len(catalogue), workers)

        # No method, since a reference cycle would keep the scorer's keys in memory.
        def score_visitors(queries: Queries) -> Tensor:
            if for_visitors is None:
                scores = catalogue.popularity.for_queries(len(queries))
            else:
                scores = for_visitors(queries)
            return dense(scores)[:, own.start : own.stop].contiguous()

        super().__init__(catalogue, scorer, rules, score_visitors)
        self._workers = workers
        self._own = own

    def _is_own(self, items: Ints) -> Ints:
        """The indices of those that are in this shard."""
        return np.flatnonzero((self._own.start <= items) & (items < self._own.stop))

    def _without_seen(self, scores: Scores, histories: Sequences) -> Scores:
        table = dense(scores)
        seen = histories.only_targets()
        own = self._is_own(seen.items)
        table.numpy()[seen.segment_ids[own], seen.items[own] - self._own.start] = -np.inf
        return table

    def _top_items(self, scores: Scores, k: int) -> Ints:
        items, values = top_k(scores, min(k, len(self._own)))
        all_items = self._side_by_side(items + self._own.start)
        best = self._side_by_side(values).topk(k)
        top = all_items.gather(1, best.indices)
        return top.masked_fill_(best.values == -torch.inf, UNKNOWN).numpy()

    def _side_by_side(self, own: Ints | Floats) -> Tensor:
        """Every worker's columns, from this one's [queries, any]."""
        return torch.cat(self._workers.all_gather(torch.from_numpy(own).T)).T

    def _ranks(self, scores: Scores, targets: Sequence[Ints]) -> Floats:
        table = dense(scores).numpy()
        lengths = [len(each) for each in targets]
        items = np.concatenate(targets)
        queries = np.repeat(np.arange(len(targets)), lengths)
        own = self._is_own(items)
        # Each target's score comes from the worker that holds it, and the others add 0.
        wanted = np.zeros(len(items), table.dtype)
        wanted[own] = table[queries[own], items[own] - self._own.start]
        self._workers.all_reduce(torch.from_numpy(wanted))
        by_query = np.split(wanted, np.cumsum(lengths)[:-1])
        counts = np.concatenate(list(map(count_at_least, table, by_query)))
        self._workers.all_reduce(torch.from_numpy(counts))
        return np.where((items != UNKNOWN) & (wanted > -np.inf), counts, np.inf)
