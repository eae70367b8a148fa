"""What a ranker learns from: replayed examples, each with its candidates, features and labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from seqrec.contracts import Mask, SourceRecall
from seqrec.tasks.common.arrays import Floats, Ints, Matrix, offsets_of, segment_positions, sums_by
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.rankers.inputs import CandidateBatch, RankerInputs
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import ListRules, Queries, chunks
from seqrec.tasks.next_item.ranking.metrics import ideal_gain
from seqrec.tasks.next_item.ranking.scores import among, union

ALL_SOURCES = "all sources"
_CUTOFF = 10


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
    def joined(cls, parts: Sequence["LabelledCandidates"]) -> Self:
        arrays = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("is_target", "lengths", "targets", "users")
        )
        names = parts[0].features
        return cls(
            {n: np.concatenate([part.features[n] for part in parts]) for n in names}, *arrays
        )

    @property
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
        has_target = np.bincount(segment_ids, keep & self.is_target, len(self)) > 0
        return np.flatnonzero(keep & has_target[segment_ids])

    def of_rows(self, rows: Ints) -> "LabelledCandidates":
        lengths = np.bincount(self.segment_ids[rows], minlength=len(self))
        kept = lengths > 0
        return LabelledCandidates(
            {name: values[rows] for name, values in self.features.items()},
            self.is_target[rows],
            lengths[kept],
            self.targets[kept],
            self.users[kept],
        )

    def with_feature(self, name: str, values: Matrix) -> "LabelledCandidates":
        return replace(self, features=self.features | {name: values})

    def ranks(self, scores: Matrix) -> Ints:
        """[N] Each candidate's place in its list, from 0. A target stands behind its ties."""
        segment_ids, positions = segment_positions(self.lengths)
        ranks = np.empty_like(positions)
        ranks[np.lexsort((self.is_target, -scores, segment_ids))] = positions
        return ranks

    def gains(self, scores: Matrix) -> Floats:
        """[N] What each candidate would add to its example's NDCG@10, if it were a target."""
        ranks = self.ranks(scores)
        return (ranks < _CUTOFF) / np.log2(ranks + 2) / self.ideal_gains[self.segment_ids]

    def ndcg(self, scores: Matrix) -> Floats:
        """[E] Each example's NDCG@10 under these scores."""
        return sums_by(self.segment_ids, self.gains(scores) * self.is_target, len(self))

    @property
    def ideal_gains(self) -> Floats:
        return ideal_gain(self.targets, _CUTOFF)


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
    for which in chunks(examples.ends - examples.starts, len(catalogue)):
        chunk = examples.select(which)
        queries = rules.for_scoring(rules.for_catalogue(chunk.queries, catalogue))
        known = np.flatnonzero(~catalogue.is_visitor(queries.histories))
        if len(known):
            new_only = np.full(len(known), not rules.repeats)
            yield chunk.select(known), replace(queries.select(known), new_only=new_only)
