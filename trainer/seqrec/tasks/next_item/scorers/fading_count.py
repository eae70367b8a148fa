"""Scorers on the state's fading counts: frozen as a model has them, or live."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker, ListRules, Queries
from seqrec.tasks.next_item.ranking.scores import GlobalScores, Scores, empty_table
from seqrec.tasks.next_item.state.counts import ItemCounts, shares
from seqrec.tasks.next_item.state.trends import Trends

FADING_COUNT = "fading_count"
# Items whose counts have faded away are ordered by the slowest count, and then by all their events.
_SLOWEST = "28d"
_SLOWEST_WEIGHT = 1e-6
_POPULARITY_WEIGHT = 1e-12
# Up to this share of the catalogue, it pays to read only the items that live events have changed.
_FEW_CHANGED = 0.2


class HalfLives(BaseModel):
    """The half-lives that did best on validation, as keys of `HALF_LIVES`."""

    frozen: str
    visitors: str
    """That of the frozen count which a user with no history gets."""
    live: str | None = None


@dataclass(frozen=True)
class FadingCount:
    """Scores every query by the items' shares of a count that no longer changes."""

    counts: ItemCounts
    half_life: str
    catalogue: Catalogue

    @cached_property
    def _scores(self) -> GlobalScores:
        chosen, slowest = (shares(self.counts.logs[name]) for name in (self.half_life, _SLOWEST))
        return GlobalScores(_untied(chosen, slowest, self.catalogue.popularity.values))

    def __call__(self, queries: Queries) -> Scores:
        return self._scores.for_queries(len(queries))


@dataclass(frozen=True)
class LiveFadingCount:
    """The same on live counts. A new item is in no list before its first event."""

    trends: Trends
    half_life: str
    catalogue: Catalogue
    """Extended by the new items."""

    def __call__(self, queries: Queries) -> Tensor:
        changed = self.trends.changed_items(queries.as_of)
        if len(changed) <= _FEW_CHANGED * len(self.catalogue):
            table = self._from_frozen(queries.as_of, changed)
        else:
            chosen, slowest = (self._shares(name, queries) for name in (self.half_life, _SLOWEST))
            table = _untied(chosen, slowest, self.catalogue.popularity.values)
        new_items = self.catalogue.new_items
        has_appeared = torch.from_numpy(self.trends.has_appeared(queries.as_of, new_items))
        table[:, new_items] = table[:, new_items].where(has_appeared, -torch.inf)
        return table

    def _shares(self, half_life: str, queries: Queries) -> Tensor:
        table = torch.from_numpy(self.trends.table(half_life, queries.as_of))
        return table.div_(table.sum(1, keepdim=True)).nan_to_num_(nan=0)

    def _from_frozen(self, as_of: Floats, changed: Ints) -> Tensor:
        """The same scores, from the counts of the changed items alone. All others fade alike."""
        half_lives = self.half_life, _SLOWEST
        segment_ids = np.arange(len(as_of)).repeat(len(changed))
        items = np.tile(changed, len(as_of))
        counts = self.trends.counts_at_each(half_lives, as_of, segment_ids, items)
        counts = counts.reshape(2, len(as_of), len(changed))
        terms = self._frozen_terms
        is_unchanged = np.ones(len(self.catalogue), bool)
        is_unchanged[changed] = False
        factors = self.trends.frozen_factors(half_lives, as_of)  # [2, queries]
        totals = factors * terms[:2].sum(1, where=is_unchanged)[:, None] + counts.sum(2)
        totals[totals == 0] = np.inf
        weights = np.array([[1], [_SLOWEST_WEIGHT]])
        mixture = np.vstack([factors / totals * weights, np.ones(len(as_of))]).T
        table = empty_table(len(as_of), len(self.catalogue), torch.float64)
        torch.mm(torch.from_numpy(mixture), torch.from_numpy(terms), out=table)
        chosen, slowest = torch.from_numpy(counts / totals[..., None])
        table[:, changed] = _untied(chosen, slowest, self.catalogue.popularity.values[changed])
        return table

    @cached_property
    def _frozen_terms(self) -> Floats:
        """[3, items] The two frozen counts, and popularity's term."""
        frozen = replace(self.trends, live=None)
        terms = np.zeros((3, len(self.catalogue)))
        for row, half_life in enumerate((self.half_life, _SLOWEST)):
            terms[row, : len(frozen.frozen.items)] = frozen.table(half_life, np.zeros(1))[0]
        terms[2] = _POPULARITY_WEIGHT * self.catalogue.popularity.values.numpy()
        return terms


def live_count_maker(
    trends: Trends, fitted: Catalogue, rules: ListRules, half_life: str
) -> ListMaker:
    """The baseline that lists for everyone what a plain live count has at its top."""
    assert trends.live is not None
    catalogue = fitted.extended(trends.live.items)
    scorer = LiveFadingCount(replace(trends, waits_for_second=False), half_life, catalogue)
    return ListMaker(catalogue, scorer, rules, for_visitors=scorer)


def _untied(chosen: Tensor, slowest: Tensor, popularity: Tensor) -> Tensor:
    return chosen + _SLOWEST_WEIGHT * slowest + _POPULARITY_WEIGHT * popularity
