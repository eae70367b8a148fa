"""What a ranker learns from: replayed examples, each with its candidates, features and labels."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from seqrec.contracts import Mask, SourceRecall
from seqrec.tasks.common.arrays import Floats, Ints, Matrix, offsets_of, sums_by
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.rankers.inputs import CandidateBatch, RankerInputs
from seqrec.tasks.next_item.rankers.ranker import Features
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import ListRules, Queries, chunks
from seqrec.tasks.next_item.ranking.metrics import ideal_gain
from seqrec.tasks.next_item.ranking.scores import among, union

ALL_SOURCES = "all sources"
_CUTOFF = 10
# By rank, and nothing beyond the cutoff.
_DISCOUNTS = np.append(1 / np.log2(np.arange(_CUTOFF) + 2), 0)
_SCORED_AT_ONCE = 2**15
# Scorers read a history's newest events of known items, so more than those are taken from the log.
_EVENTS_COPIED_PER_READ = 10


@dataclass(frozen=True)
class LabelledCandidates:
    """The candidates of E examples, N in all, end to end."""

    features: dict[str, Matrix]  # [N] each
    is_target: Mask  # [N]
    lengths: Ints  # [E]
    targets: Ints  # [E] how many the example has, retrieved or not
    users: Ints  # [E]

    def __len__(self) -> int:
        return len(self.lengths)

    @classmethod
    def joined(cls, parts: list["LabelledCandidates"]) -> Self:
        """It takes the features out of the parts, so that none is held twice."""
        arrays = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("is_target", "lengths", "targets", "users")
        )
        features = {
            name: np.concatenate([part.features.pop(name) for part in parts])
            for name in list(parts[0].features)
        }
        return cls(features, *arrays)

    @cached_property
    def segment_ids(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def starts(self) -> Ints:
        return offsets_of(self.lengths)[:-1]

    def of_examples(self, keep: Mask) -> "LabelledCandidates":
        return self.of_candidates(np.repeat(keep, self.lengths))

    def of_candidates(self, keep: Mask) -> "LabelledCandidates":
        return self.of_rows(self.rows_with_targets(keep))

    def rows_with_targets(self, keep: Mask) -> Ints:
        """The kept candidates of the examples that keep a target. The others teach nothing."""
        segment_ids = self.segment_ids
        has_target = np.zeros(len(self), bool)
        has_target[segment_ids[keep & self.is_target]] = True
        return np.flatnonzero(keep & has_target[segment_ids])

    def of_rows(self, rows: Ints) -> "LabelledCandidates":
        lengths = np.bincount(self.segment_ids[rows], minlength=len(self))
        kept = lengths > 0
        return LabelledCandidates(
            {name: values.take(rows) for name, values in self.features.items()},
            self.is_target[rows],
            lengths[kept],
            self.targets[kept],
            self.users[kept],
        )

    def with_feature(self, name: str, values: Matrix) -> "LabelledCandidates":
        return replace(self, features=self.features | {name: values})

    def scored_by(self, score: Callable[[Features], Matrix]) -> Matrix:
        """[N] A model's scores, made a block at a time so that its temporaries stay small."""
        scores = np.empty(len(self.is_target), np.float32)
        for start in range(0, len(scores), _SCORED_AT_ONCE):
            rows = slice(start, start + _SCORED_AT_ONCE)
            scores[rows] = score({name: values[rows] for name, values in self.features.items()})
        return scores

    def ranks(self, scores: Matrix) -> Ints:
        """[N] Each candidate's place in its list, from 0. A target stands behind its ties."""
        starts = self.starts.repeat(self.lengths)
        positions = np.arange(len(starts)) - starts
        position_bits = int(self.lengths.max(initial=0)).bit_length()
        assert len(self).bit_length() + position_bits <= 30
        # Sorting one number that holds all four keys is many times faster than `lexsort`.
        keys = self.segment_ids << 32
        keys += _ordered_integers(-scores)
        keys <<= 1
        keys |= self.is_target
        keys <<= position_bits
        keys |= positions
        keys.sort()
        keys &= (1 << position_bits) - 1
        ranks = np.empty_like(positions)
        ranks[starts + keys] = positions
        return ranks

    def gains(self, scores: Matrix) -> Floats:
        """[N] What each candidate would add to its example's NDCG@10, if it were a target."""
        discounts = _DISCOUNTS.take(self.ranks(scores), mode="clip")
        return discounts / self.ideal_gains.repeat(self.lengths)

    def ndcg(self, scores: Matrix) -> Floats:
        """[E] Each example's NDCG@10 under these scores."""
        return sums_by(self.segment_ids, self.gains(scores) * self.is_target, len(self))

    @property
    def ideal_gains(self) -> Floats:
        return ideal_gain(self.targets, _CUTOFF)


def _ordered_integers(values: Matrix) -> NDArray[np.int32]:
    """Integers that compare as these floats do."""
    bits = np.asarray(values, np.float32).view(np.int32)
    magnitudes = bits & np.iinfo(np.int32).max
    return np.where(bits < 0, -magnitudes, magnitudes)


@dataclass
class Recall:
    """Running totals of how many candidates each source proposed, and the targets among them."""

    examples: int = 0
    candidates: Counter[str] = field(default_factory=Counter)
    found: dict[str, float] = field(default_factory=dict)
    """The sum over the examples of the share of their targets."""

    def add(self, batch: CandidateBatch, targets: Sequences, counts: Ints) -> None:
        self.examples += len(counts)
        shares = 1 / counts[targets.segment_ids]
        sources = {**batch.candidates.by_source, ALL_SOURCES: batch.candidates.pairs}
        wanted = targets.pairs()
        for source, proposed in sources.items():
            pairs = union(proposed)
            self.candidates[source] += len(pairs)
            found = shares[among(wanted, pairs)].sum()
            self.found[source] = self.found.get(source, 0) + float(found)

    def by_source(self) -> dict[str, SourceRecall]:
        return {
            source: SourceRecall(self.candidates[source] / self.examples, found / self.examples)
            for source, found in self.found.items()
            if self.candidates[source]
        }


def label(
    inputs: RankerInputs, examples: RankingExamples, recall: Recall | None = None
) -> list[LabelledCandidates]:
    """The candidates that `inputs` retrieve for the examples, as a list would get them."""
    parts = []
    catalogue = inputs.catalogue
    rows = catalogue.rows_of(examples.targets.vocabulary)
    for chunk, queries in query_chunks(examples, inputs):
        batch = inputs.batch(queries)
        targets = chunk.targets.translate(catalogue.ids, rows)
        if recall is not None:
            recall.add(batch, targets, chunk.targets.lengths)
        labelled = LabelledCandidates(
            batch.features,
            batch.candidates.among(targets.pairs()),
            np.diff(batch.candidates.offsets),
            chunk.targets.lengths,
            chunk.user_rows,
        )
        parts.append(labelled.of_examples(np.ones(len(labelled), bool)))
    return parts


def query_chunks(
    examples: RankingExamples, inputs: RankerInputs
) -> Iterator[tuple[RankingExamples, Queries]]:
    """The examples a few at a time, with their queries as a scorer gets them. Not the visitors."""
    catalogue = inputs.catalogue
    rules = ListRules.of(inputs.info)
    if rules.newest_events is not None:
        # Else each of a very active user's many examples would copy their whole history.
        earliest = examples.ends - _EVENTS_COPIED_PER_READ * rules.newest_events
        examples = replace(examples, starts=np.maximum(examples.starts, earliest))
    for which in chunks(examples.ends - examples.starts, len(catalogue)):
        chunk = examples.select(which)
        queries = rules.for_scoring(rules.for_catalogue(chunk.queries, catalogue))
        known = np.flatnonzero(~catalogue.is_visitor(queries.histories))
        if len(known):
            new_only = np.full(len(known), not rules.repeats)
            yield chunk.select(known), replace(queries.select(known), new_only=new_only)
