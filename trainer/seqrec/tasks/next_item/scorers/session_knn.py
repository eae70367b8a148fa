"""Session-based nearest neighbours (Jannach and Ludewig 2017)."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from seqrec.tasks.common.arrays import Floats, Ints, offsets_of
from seqrec.tasks.next_item.data.sequences import Sequences, ranges, stable_order
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.ranking.scores import Scores, summed
from seqrec.tasks.next_item.scorers.newest import newest_events

_NEIGHBOURS = 500
_SESSION_EVENTS = 20
# As in VMIS-kNN (Kersbergen et al. 2022), which bounds the work that a bestseller makes.
_SESSIONS_PER_ITEM = 5000
# It holds the newest so many events, and a session votes for so many items, its last.
_MOST_EVENTS = 2**23
_MOST_VOTES = 1000
# Without session ids, a pause this long ends a known user's session.
SESSION_PAUSE = 1800.0


@dataclass(frozen=True)
class SessionKnn:
    """Scores an item by the similarity of the nearest past sessions that had it as a target.

    The current session is a vector in which an item has `decay` to the power of the events since it
    last came. A past session is 1 for each of its items, and the similarity is their cosine, less
    the current session's own norm. Of equally similar sessions the newer are taken.

    It holds whole sessions, so it is only ever a baseline, and never part of a registered model.
    """

    session_starts: Ints  # [sessions + 1] into `targets`, from the oldest session to the newest
    targets: NDArray[np.int32]
    norms: Floats  # [sessions]
    item_starts: Ints  # [items + 1] into `sessions`
    sessions: NDArray[np.int32]
    pause: float
    decay: float

    @classmethod
    def fit(cls, training: Sequences, pause: float, decay: float) -> Self:
        training = newest_events(replace(training, context=None), _MOST_EVENTS)
        starts = np.flatnonzero(_opens_session(training, pause))
        past = replace(training, offsets=np.append(starts, len(training.items)), sessions=None)
        past = past.select(np.argsort(past.times[past.offsets[1:] - 1], kind="stable"))
        training.release()
        targets = past.only_targets().first_of_each_item().last(_MOST_VOTES)
        past = past.first_of_each_item()
        counts = past.item_counts()
        kept = np.minimum(counts, _SESSIONS_PER_ITEM)
        by_item = past.segment_ids[stable_order(past.items)]
        newest = by_item[ranges(counts.cumsum() - kept, kept)]
        return cls(
            targets.offsets,
            targets.items.astype(np.int32),
            np.sqrt(past.lengths),
            offsets_of(kept),
            newest.astype(np.int32),
            pause,
            decay,
        )

    def refitted(self, events: Sequences) -> Self:
        return self.fit(events, self.pause, self.decay)

    def __call__(self, queries: Queries) -> Scores:
        recent = queries.histories.last(_SESSION_EVENTS)
        numbers = np.cumsum(_opens_session(recent, self.pause))
        current = recent.where(
            numbers == np.repeat(numbers[recent.offsets[1:] - 1], recent.lengths)
        )
        width = len(self.item_starts) - 1
        pairs = []
        votes = []
        for query, (start, end) in enumerate(pairwise(current.offsets)):
            items, ages = np.unique(current.items[start:end][::-1], return_index=True)
            neighbours, similarities = self._nearest(items, np.float_power(self.decay, ages))
            starts = self.session_starts[neighbours]
            sizes = self.session_starts[neighbours + 1] - starts
            pairs.append(self.targets[ranges(starts, sizes)] + np.int64(query * width))
            votes.append(np.repeat(similarities, sizes))
        return summed(len(current), width, np.concatenate(pairs), np.concatenate(votes))

    def _nearest(self, items: Ints, weights: Floats) -> tuple[Ints, Floats]:
        starts = self.item_starts[items]
        sizes = self.item_starts[items + 1] - starts
        # Each session is sorted as one number with the item that brought it.
        keys = self.sessions[ranges(starts, sizes)] * np.int64(_SESSION_EVENTS)
        keys += np.repeat(np.arange(len(items)), sizes)
        keys.sort()
        sessions = keys // _SESSION_EVENTS
        is_new = np.diff(sessions, prepend=-1) != 0
        overlaps = np.bincount(is_new.cumsum() - 1, weights[keys - sessions * _SESSION_EVENTS])
        sessions = sessions[is_new]
        similarities = overlaps / self.norms[sessions]
        if len(sessions) > _NEIGHBOURS:
            is_near = similarities >= np.partition(similarities, -_NEIGHBOURS)[-_NEIGHBOURS]
            sessions = sessions[is_near]
            similarities = similarities[is_near]
        nearest = np.argsort(similarities, kind="stable")[-_NEIGHBOURS:]
        return sessions[nearest], similarities[nearest]


def _opens_session(histories: Sequences, pause: float) -> NDArray[np.bool_]:
    opens = histories.opens_session()
    opens[1:] |= np.diff(histories.times) > pause
    return opens
