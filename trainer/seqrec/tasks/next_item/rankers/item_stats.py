"""Features of an item alone: its trend, and how its users came back to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from seqrec.store.files import usual_permissions
from seqrec.tasks.common.arrays import Floats, Ints, Matrix, sums_by
from seqrec.tasks.next_item.data.partitioned import map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.scores import union
from seqrec.tasks.next_item.retrieval.candidates import Candidates
from seqrec.tasks.next_item.state.counts import DAY
from seqrec.tasks.next_item.state.trends import Trends

# Rates are pulled towards the catalogue's mean as if by this many further users.
_PRIOR_USERS = 5
_NEWEST_EVENTS = 2
# Added to a total, so that the few events of a quiet hour are no large shares.
_PRIOR_EVENTS = 3
# In events. Below it, counts are not told apart.
_SMALL_COUNT = 0.01


@dataclass(frozen=True)
class ItemStats:
    """Statistics of each item over a whole log. All count users, so no one user can move them."""

    columns: dict[str, Matrix]
    """[items + 1] each. The last entry is that of an item with no events."""

    @classmethod
    def of(cls, events: Sequences, reads_times: bool) -> Self:
        counts = np.zeros((4, len(events.vocabulary) + 1))
        for part in map_sequences("item statistics", partial(_user_counts, reads_times), events):
            counts[:, :-1] += part
        reached, users, returned, late = counts
        columns = {
            "share of users": users / max(1, int(np.count_nonzero(events.lengths))),
            "repeat rate": _rate(returned, users),
            "late rate": _rate(late, users),
        }
        if events.target_types:
            columns["conversion"] = _rate(users, reached)
        return cls({name: column.astype(np.float32) for name, column in columns.items()})

    def features(self, items: Ints) -> dict[str, Matrix]:
        """An item that is newer than the statistics is one with no events."""
        return {
            f"item/{name}": each.take(items, mode="clip") for name, each in self.columns.items()
        }

    def of_histories(self, histories: Sequences) -> dict[str, Floats]:
        """[histories] each: the statistics of the last item, and their mean over the last ten."""
        features = {}
        for count in (1, 10):
            recent = histories.last(count)
            for name, column in self.columns.items():
                sums = sums_by(recent.segment_ids, column[recent.items], len(recent))
                features[f"user/{name} of last {count}"] = sums / recent.lengths.clip(min=1)
        return features

    def save(self, path: Path) -> None:
        with usual_permissions(path):
            save_file(self.columns, path)

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(load_file(path))


def _user_counts(reads_times: bool, events: Sequences) -> Ints:
    """[4, items] Each item's users: with any event of it, a target, several, and a newest target.

    The last tells a rising item where there are no times.
    """
    width = len(events.vocabulary)
    counts = np.zeros((4, width), np.int64)
    for block in events.blocks():
        targets = (block.once_per_basket() if reads_times else block).only_targets()
        pairs = targets.pairs()
        newest = union(pairs[targets.ages < _NEWEST_EVENTS])
        ordered = np.sort(pairs)
        is_repeat = np.diff(ordered, prepend=-1) == 0
        distinct = ordered[~is_repeat]
        reached = union(block.pairs()) if block.target_types else distinct
        found = reached, distinct, union(ordered[is_repeat]), newest
        for row, each in zip(counts, found, strict=True):
            np.add.at(row, each % width, 1)
    return counts


def _rate(hits: Floats, trials: Floats) -> Floats:
    mean = hits.sum() / max(1, trials.sum())
    return (hits + _PRIOR_USERS * mean) / (trials + _PRIOR_USERS)


def trend_features(
    trends: Trends, half_lives: Sequence[str], as_of: Floats, candidates: Candidates
) -> dict[str, Floats]:
    """[candidates] each: the log of an item's share at each half-life, its rises, and its age."""
    segment_ids = candidates.segment_ids
    counts = trends.counts_at_each(half_lives, as_of, segment_ids, candidates.items)
    totals = trends.totals_at_each(half_lives, as_of)[:, segment_ids]
    shares = (counts + _SMALL_COUNT) / (totals + _PRIOR_EVENTS)
    logs = dict(zip(half_lives, np.log(shares), strict=True))
    features = {f"trend/share {name}": values for name, values in logs.items()}
    for fast, slow in pairwise(half_lives):
        features[f"trend/rise {fast}"] = logs[fast] - logs[slow]
    features["trend/age"] = trends.ages(as_of, segment_ids, candidates.items) / DAY
    return features
