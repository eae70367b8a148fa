"""Surges: items that a large share of the users suddenly had on the last day.

A model cannot learn from a calm past how much such a day matters, so a fixed rule lifts them.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.scores import Scores, at, put, width_of
from seqrec.tasks.next_item.state.trends import Trends

_DAY = 86400
_ACTIVE_DAYS = 90
_USUAL_DAYS = 7
_LEAST_SHARE = 0.1
_LEAST_USERS = 10
_TIMES_THE_USUAL = 3
# So many users beyond the usual are chance.
_FEW_USERS = 1
_PRIOR_EVENTS = 20


def find_surges(events: Sequences) -> dict[int, float]:
    """For each surging item's row, the share of the active users who had it on the last day."""
    end = events.times.max()
    if (end - events.times.min()) / _DAY < _USUAL_DAYS:
        return {}
    events = events.where((end - events.times) / _DAY < _ACTIVE_DAYS)
    days = (end - events.times) / _DAY

    def users(first_day: int, last_day: int) -> Ints:
        inside = events.where((first_day <= days) & (days < last_day))
        return inside.last_of_each_item().item_counts()

    today = users(0, 1)
    usual = sum(users(day, day + 1) for day in range(1, _USUAL_DAYS + 1))
    shares = today / np.count_nonzero(events.lengths)
    sudden = today >= np.maximum(_LEAST_USERS, _TIMES_THE_USUAL * usual / _USUAL_DAYS)
    return {
        int(row): float(shares[row]) for row in np.flatnonzero(sudden & (shares >= _LEAST_SHARE))
    }


@dataclass(frozen=True)
class Surges:
    """The surging items' shares of the users, by their rows, and the end of that last day."""

    shares: dict[int, float]
    since: float

    def lift(self, scores: Scores, as_of: Floats) -> Scores:
        """Adds half of an item's share to its probability. That halves with each day since."""
        days = torch.from_numpy((as_of - self.since) / _DAY)
        faded = torch.where(days > -1, 0.5 ** days.clamp(min=0), 0)
        shares = torch.tensor(list(self.shares.values()))
        added = (faded[:, None] * shares / shares.sum().clamp(min=1) / 2).log()
        pairs = np.array(list(self.shares)) + width_of(scores) * np.arange(len(as_of))[:, None]
        before = at(scores, pairs)
        after = before.logaddexp(_log_totals(scores)[:, None] + added.to(before.dtype))
        return put(scores, pairs.ravel(), after.ravel())


def live_surges(trends: Trends, as_of: Floats, segment_ids: Ints, items: Ints) -> Floats:
    """[N] Each item's share of the last day's events, of those live ones that are beyond its usual.

    It is for trends that keep their frozen counts, and is 0 for nearly every item on a calm day.
    """
    frozen = replace(trends, live=None)
    before = frozen.counts("1d", as_of, segment_ids, items)
    usual = np.maximum(before, frozen.counts("28d", as_of, segment_ids, items) / 28)
    live = trends.counts("1d", as_of, segment_ids, items) - before
    excess = (live - _TIMES_THE_USUAL * usual - _FEW_USERS).clip(min=0)
    return excess / (trends.totals("1d", as_of)[segment_ids] + _PRIOR_EVENTS)


def _log_totals(scores: Scores) -> Tensor:
    if isinstance(scores, Tensor):
        return scores.logsumexp(1)
    # What an index did not find lies far below what it did.
    return torch.stack([torch.from_numpy(values).logsumexp(0) for _, values in scores.rows()])
