"""Surges: items that a large share of the users suddenly had on the last day.

A model cannot learn from a calm past how much such a day matters, so a fixed rule lifts them.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqrec.tasks.common.arrays import Floats, Ints, in_blocks
from seqrec.tasks.next_item.data.partitioned import map_sequences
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
    end = events.newest_time()
    if (end - min(times.min() for times in in_blocks(events.times))) / _DAY < _USUAL_DAYS:
        return {}
    active = 0
    by_period = np.zeros((2, len(events.vocabulary)), np.int64)
    for users, counts in map_sequences("surges", partial(_count_users, end), events):
        active += users
        by_period += counts
    today, usual = by_period
    shares = today / active
    sudden = today >= np.maximum(_LEAST_USERS, _TIMES_THE_USUAL * usual / _USUAL_DAYS)
    return {
        int(row): float(shares[row]) for row in np.flatnonzero(sudden & (shares >= _LEAST_SHARE))
    }


def _count_users(end: float, events: Sequences) -> tuple[int, Ints]:
    """The active users, and [2, items] each item's on the last day and summed over usual days."""
    events = events.where((end - events.times) / _DAY < _ACTIVE_DAYS)
    recent = events.where((end - events.times) / _DAY < _USUAL_DAYS + 1)
    days = ((end - recent.times) / _DAY).astype(np.int64)
    by_day = [
        recent.where(days == day).last_of_each_item().item_counts()
        for day in range(_USUAL_DAYS + 1)
    ]
    return int(np.count_nonzero(events.lengths)), np.stack([by_day[0], sum(by_day[1:])])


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
