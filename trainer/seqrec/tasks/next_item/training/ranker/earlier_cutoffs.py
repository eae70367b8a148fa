"""Examples from earlier cutoffs in the training events, for the trees that read only counts.

The network and the neighbours trained on these events, so they give no feature here. The features
are checked against the same features made from a log that ends there.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from seqrec.contracts import Mask
from seqrec.errors import SeqrecError
from seqrec.tasks.common.arrays import in_blocks
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.partitioned import transform_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.data.splits import period_between
from seqrec.tasks.next_item.rankers.inputs import RankerInputs
from seqrec.tasks.next_item.rankers.item_stats import ItemStats
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import Catalogue
from seqrec.tasks.next_item.ranking.protocols import make_examples
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import Replay, later_events
from seqrec.tasks.next_item.state.trends import Trends
from seqrec.tasks.next_item.training.ranker.examples import LabelledCandidates, label, query_chunks

_CUTOFFS = 12
_MOST_EXAMPLES = 12_000
# Between these numbers of examples, more cutoffs are worth their time.
_SCARCE = (100, 1500)
# More examples teach more than more negatives for each.
_NEGATIVES_KEPT = 0.5
# Each cutoff takes a few passes over the log, so a large one gets fewer cutoffs.
_MOST_EVENTS_READ = 30_000_000
# The examples come from users with about this many events in all. The counts are of everyone's.
_MOST_EVENTS_FOR_EXAMPLES = 2_000_000
# A leak is a fault of the code, which shows in a small log as well as in a large one.
_EVENTS_CHECKED = 50_000


class FeatureLeak(SeqrecError):
    """A feature of a replayed example changed when the events after its list were taken away."""


@dataclass(frozen=True)
class Cutoff:
    """An earlier night: what was known at `start`, and the period that followed until `end`."""

    info: DataInfo
    start: float
    end: float
    live: bool
    """Whether the item counts follow the period's events."""

    def inputs(self, log: Sequences, catalogue: Catalogue) -> RankerInputs:
        known = _until(self.start, log)
        counts = ItemCounts.of(known)
        replay = None
        if self.live:
            replay = Replay(counts, later_events(_until(self.end, log), self.start))
        trends = Trends(counts, self.start, replay)
        stats = ItemStats.of(known, self.info.reads_times)
        return RankerInputs(self.info, catalogue, trends=trends, stats=stats)

    def check(self, examples: RankingExamples, catalogue: Catalogue) -> None:
        """Raises `FeatureLeak` if a feature of the middle example depends on a later event."""
        example = examples.select(np.array([len(examples) // 2]))
        is_drawn = _spaced_users(examples.log.histories, _EVENTS_CHECKED)
        is_drawn[example.user_rows] = True
        log = _of_users(examples.log.histories, is_drawn)
        inputs = self.inputs(log, catalogue)
        blind = self.inputs(_until(example.as_of[0], log), catalogue)
        for _, queries in query_chunks(example, inputs):
            theirs = blind.batch(queries).features
            for name, ours in inputs.batch(queries).features.items():
                if ours.shape != theirs[name].shape:
                    raise FeatureLeak("Retrieval depends on events that came after the list.")
                if not np.allclose(ours, theirs[name], atol=1e-5, equal_nan=True):
                    raise FeatureLeak(
                        f"The ranker's feature '{name}' depends on events that came after the list."
                    )


def earlier_examples(
    training: UserHistories, info: DataInfo, live: bool
) -> tuple[LabelledCandidates | None, int]:
    """The labelled candidates of all cutoffs, and the number of cutoffs that had any."""
    log = training.histories
    sample = training
    if len(log.items) > _MOST_EVENTS_FOR_EXAMPLES:
        is_drawn = _spaced_users(log, _MOST_EVENTS_FOR_EXAMPLES)
        histories = transform_sequences("earlier examples", _of_users, log, is_drawn)
        sample = UserHistories(training.ids.filter(is_drawn), histories)
    parts = list(_replayed(log, sample, _cutoffs(log, info, live, 0)))
    # Where targets are rare, as purchases among clicks are, the days in between add examples.
    if info.protocol == "window" and _SCARCE[0] <= sum(map(len, parts)) < _SCARCE[1]:
        for offset in (1 / 3, 2 / 3):
            parts += _replayed(log, sample, _cutoffs(log, info, live, offset))
    return (LabelledCandidates.joined(parts) if parts else None), len(parts)


def _replayed(
    log: Sequences, sample: UserHistories, cutoffs: list[Cutoff]
) -> Iterator[LabelledCandidates]:
    catalogue = Catalogue.of(log)
    rng = np.random.default_rng(0)
    is_checked = False
    for cutoff in cutoffs:
        period = period_between(sample.histories, cutoff.start, cutoff.end)
        examples = make_examples(sample, period, cutoff.info).examples
        examples = examples.where(examples.ends > 0).spaced(_MOST_EXAMPLES // len(cutoffs))
        if not len(examples):
            continue
        if not is_checked:
            cutoff.check(examples, catalogue)
            is_checked = True
        labelled = LabelledCandidates.joined(label(cutoff.inputs(log, catalogue), examples))
        is_drawn = rng.random(len(labelled.is_target)) < _NEGATIVES_KEPT
        yield labelled.of_candidates(labelled.is_target | is_drawn)


def _spaced_users(log: Sequences, events: int) -> Mask:
    """[users] Evenly spaced ones, who have about this many events together."""
    return np.arange(len(log)) % (1 + len(log.items) // events) == 0


def _of_users(log: Sequences, is_drawn: Mask) -> Sequences:
    return log.select(np.flatnonzero(is_drawn))


def _until(time: float, log: Sequences) -> Sequences:
    """The log as it was then, on disk."""
    return transform_sequences("earlier cutoff", partial(_events_until, time), log)


def _events_until(time: float, log: Sequences) -> Sequences:
    return log.where(log.times <= time)


def _cutoffs(log: Sequences, info: DataInfo, live: bool, offset: float) -> list[Cutoff]:
    """Newest first, from `offset` steps back. Each period is as long as validation."""
    # Windows may overlap, since each makes other lists. Events would only be predicted twice.
    step = info.horizon / 2 if info.protocol == "window" else info.horizon
    count = int(np.clip(_MOST_EVENTS_READ // len(log.items), 2, _CUTOFFS))
    ends = info.trained_until - (np.arange(count) + offset) * step
    earliest = min(block.min() for block in in_blocks(log.times)) + info.horizon / 2
    starts = ends - info.horizon
    return [
        Cutoff(info, start, end, live)
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
        if start >= earliest
    ]
