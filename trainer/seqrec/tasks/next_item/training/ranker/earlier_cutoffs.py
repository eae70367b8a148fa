"""Examples from earlier cutoffs in the training events, for the trees that read only counts.

The network and the neighbours trained on these events, so they give no feature here. Each cutoff's
features are checked against the same features made from a log that ends there.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqrec.errors import SeqrecError
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.data.splits import period_between
from seqrec.tasks.next_item.rankers.inputs import RankerInputs
from seqrec.tasks.next_item.rankers.item_stats import ItemStats
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.protocols import make_examples
from seqrec.tasks.next_item.ranking.ranker import Catalogue
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import Replay, later_events
from seqrec.tasks.next_item.state.trends import Trends
from seqrec.tasks.next_item.training.ranker.examples import LabelledCandidates, label, query_chunks

_CUTOFFS = 12
_MOST_EXAMPLES = 12_000
# More examples teach more than more negatives for each.
_NEGATIVES_KEPT = 0.5
# Each cutoff takes a few passes over the log, so a large one gets fewer cutoffs.
_MOST_EVENTS_READ = 30_000_000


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

    def inputs(self, log: Sequences) -> RankerInputs:
        known = log.where(log.times <= self.start)
        counts = ItemCounts.of(known)
        replay = None
        if self.live:
            replay = Replay(counts, later_events(log.where(log.times <= self.end), self.start))
        trends = Trends(counts, self.start, replay)
        stats = ItemStats.of(known, self.info.reads_times)
        return RankerInputs(self.info, Catalogue.of(log), trends=trends, stats=stats)

    def check(self, inputs: RankerInputs, log: Sequences, examples: RankingExamples) -> None:
        """Raises `FeatureLeak` if a feature of the middle example depends on a later event."""
        example = examples.select(np.array([len(examples) // 2]))
        blind = self.inputs(log.where(log.times <= example.as_of[0]))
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
    cutoffs = list(_cutoffs(log, info, live))
    parts = []
    used = 0
    for cutoff in cutoffs:
        period = period_between(log, cutoff.start, cutoff.end)
        examples = make_examples(training, period, info).examples
        examples = examples.where(examples.ends > 0).spaced(_MOST_EXAMPLES // len(cutoffs))
        if not len(examples):
            continue
        inputs = cutoff.inputs(log)
        if not used:
            cutoff.check(inputs, log, examples)
        rng = np.random.default_rng(used)
        for part in label(inputs, examples):
            is_drawn = rng.random(len(part.is_target)) < _NEGATIVES_KEPT
            parts.append(part.of_candidates(part.is_target | is_drawn))
        used += 1
    return (LabelledCandidates.joined(parts) if parts else None), used


def _cutoffs(log: Sequences, info: DataInfo, live: bool) -> Iterator[Cutoff]:
    """Newest first. Each period is as long as validation, and has at least as much before it."""
    # Windows may overlap, since each makes other lists. Events would only be predicted twice.
    step = info.horizon / 2 if info.protocol == "window" else info.horizon
    earliest = log.times.min() + info.horizon
    for number in range(int(np.clip(_MOST_EVENTS_READ // len(log.items), 2, _CUTOFFS))):
        end = info.trained_until - number * step
        if end - info.horizon >= earliest:
            yield Cutoff(info, end - info.horizon, end, live)
