"""Scorers on the state's fading counts: frozen as a model has them, or live."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from pydantic import BaseModel
from torch import Tensor

from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker, ListRules, Queries
from seqrec.tasks.next_item.ranking.scores import GlobalScores, Scores
from seqrec.tasks.next_item.state.counts import ItemCounts, shares
from seqrec.tasks.next_item.state.trends import Trends

FADING_COUNT = "fading_count"
# Items whose counts have faded away are ordered by the slowest count, and then by all their events.
_SLOWEST = "28d"
_SLOWEST_WEIGHT = 1e-6
_POPULARITY_WEIGHT = 1e-12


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
        chosen, slowest = (self._shares(name, queries) for name in (self.half_life, _SLOWEST))
        table = _untied(chosen, slowest, self.catalogue.popularity.values)
        new_items = self.catalogue.new_items
        has_appeared = torch.from_numpy(self.trends.has_appeared(queries.as_of, new_items))
        table[:, new_items] = table[:, new_items].where(has_appeared, -torch.inf)
        return table

    def _shares(self, half_life: str, queries: Queries) -> Tensor:
        table = torch.from_numpy(self.trends.table(half_life, queries.as_of))
        return table.div_(table.sum(1, keepdim=True)).nan_to_num_(nan=0)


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
