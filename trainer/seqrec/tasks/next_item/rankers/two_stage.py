"""A model's scorers: retrieval and then the ranker, and the simpler one for a visitor."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from seqrec.contracts import Explanation, Mask
from seqrec.tasks.common.arrays import UNKNOWN, Ints, Matrix
from seqrec.tasks.next_item.rankers.inputs import CandidateBatch, RankerInputs
from seqrec.tasks.next_item.rankers.ranker import NETWORK, RankerModel
from seqrec.tasks.next_item.rankers.reasons import REASONS, by_reason, strongest
from seqrec.tasks.next_item.ranking.lists import TRENDING, Catalogue, Queries, Scorer
from seqrec.tasks.next_item.ranking.scores import GlobalScores, Scores, at, put, width_of
from seqrec.tasks.next_item.retrieval.candidates import Candidates
from seqrec.tasks.next_item.retrieval.network_scores import far_below
from seqrec.tasks.next_item.retrieval.sources import NETWORK_SOURCE, SEGMENTS
from seqrec.tasks.next_item.scorers.segments import SegmentLift
from seqrec.tasks.next_item.scorers.surges import Surges, live_surges

SURGE = "surge"


@dataclass(frozen=True)
class TwoStageScorer:
    """Retrieves candidates and ranks them. All other items follow in the network's order."""

    inputs: RankerInputs
    ranker: RankerModel | None
    """None is the network alone."""
    surges: Surges | None = None

    def __call__(self, queries: Queries) -> Scores:
        return next(score_together([self], queries))

    def of_batch(self, batch: CandidateBatch, queries: Queries) -> Scores:
        """The scores from a batch that has all that the ranker reads, and may have more."""
        if self.ranker is None:
            assert batch.network is not None
            scores = batch.network.below(None)
        else:
            scores = self._ranked(batch, queries, self.ranker)
        return self.surges.lift(scores, queries.as_of) if self.surges else scores

    def explain(self, queries: Queries, items: Ints) -> list[list[Explanation]]:
        """A reason's figure is what it adds to the score, over its mean among the candidates."""
        explained = [[Explanation([NETWORK], []) for _ in row[row != UNKNOWN]] for row in items]
        asked, places = np.nonzero(items != UNKNOWN)
        if self.ranker is not None:
            batch = _batch_for(self.inputs, [self.ranker], queries)
            candidates = batch.candidates
            is_found, positions = candidates.find(asked * candidates.width + items[asked, places])
            described = _describe(batch, self.ranker, positions)
            for query, place, each in zip(
                asked[is_found], places[is_found], described, strict=True
            ):
                explained[query][place] = each
        for query, place in zip(asked, places, strict=True):
            if self.surges and items[query, place] in self.surges.shares:
                each = explained[query][place]
                explained[query][place] = replace(each, sources=[*each.sources, SURGE])
        return explained

    def _ranked(self, batch: CandidateBatch, queries: Queries, ranker: RankerModel) -> Scores:
        candidates = batch.candidates
        values = ranker.score(batch.features) if len(candidates) else np.empty(0, np.float32)
        network = batch.network if ranker.uses_network else None
        if network is not batch.network:
            candidates = candidates.without(NETWORK_SOURCE)
            values = values[batch.candidates.among(candidates.pairs)]
        values = self._with_live_surges(values, candidates, queries)
        if network is None:
            rest = self._by_popularity.for_queries(len(queries))
        else:
            lowest = np.zeros(len(queries), np.float32)
            np.fmin.at(lowest, candidates.segment_ids, np.where(values > -np.inf, values, 0))
            rest = network.below(lowest)
        return put(rest, candidates.pairs, torch.from_numpy(values))

    def _with_live_surges(self, scores: Matrix, candidates: Candidates, queries: Queries) -> Matrix:
        """A ranker that learnt from whole windows has never seen an item take off within one."""
        trends = self.inputs.trends
        if trends is None or trends.live is None or not trends.keeps_frozen:
            return scores
        shares = live_surges(trends, queries.as_of, candidates.segment_ids, candidates.items)
        for row in np.flatnonzero(shares):
            query = candidates.segment_ids[row]
            total = np.logaddexp.reduce(scores[slice(*candidates.offsets[query : query + 2])])
            scores[row] = np.logaddexp(scores[row], total + np.log(shares[row]))
        return scores

    @cached_property
    def _by_popularity(self) -> GlobalScores:
        return far_below(self.inputs.catalogue)


def score_together(scorers: Sequence[TwoStageScorer], queries: Queries) -> Iterator[Scores]:
    """Each one's scores, from one retrieval and one set of features. They have the same inputs."""
    batch = _batch_for(scorers[0].inputs, [each.ranker for each in scorers], queries)
    return (each.of_batch(batch, queries) for each in scorers)


def _batch_for(
    inputs: RankerInputs, rankers: Sequence[RankerModel | None], queries: Queries
) -> CandidateBatch:
    """A batch with no more than these rankers of one model read. None is the network alone."""
    fitted = [each for each in rankers if each is not None]
    if not fitted:
        assert inputs.network is not None
        no_candidates = Candidates(len(queries), len(inputs.catalogue), {})
        return CandidateBatch(no_candidates, {}, inputs.network(queries))
    return inputs.batch(
        queries,
        fitted[0].depth,
        for_trees=any(each.has_trees for each in fitted),
        with_network=any(each is None or each.uses_network for each in rankers),
    )


def _describe(batch: CandidateBatch, ranker: RankerModel, positions: Ints) -> list[Explanation]:
    if not len(positions):
        return []
    candidates = batch.candidates
    sizes = np.diff(candidates.offsets).clip(min=1)
    gains = {}
    for reason, terms in by_reason(ranker.terms(batch.features)).items():
        means = np.bincount(candidates.segment_ids, terms, candidates.queries) / sizes
        gains[reason] = (terms - means[candidates.segment_ids])[positions].tolist()
    pairs = candidates.pairs[positions]
    found = {source: np.isin(pairs, each) for source, each in candidates.by_source.items()}
    return [
        Explanation(
            [source for source, is_found in found.items() if is_found[index]],
            strongest({reason: values[index] for reason, values in gains.items()}),
        )
        for index in range(len(positions))
    ]


@dataclass(frozen=True)
class VisitorScorer:
    """Scores for a user with no history: what is popular now, times their segments' lifts."""

    popular: Scorer
    """Gives each item's share."""
    segments: Mapping[str, Scorer]
    catalogue: Catalogue

    def __call__(self, queries: Queries) -> Scores:
        shares = self.popular(queries)
        for scorer in self.segments.values():
            if isinstance(scorer, SegmentLift):
                terms, log_lifts = scorer.terms(queries, width_of(shares))
                pairs, positions = np.unique(terms, return_inverse=True)
                lifts = torch.from_numpy(np.exp(np.bincount(positions, log_lifts)))
                shares = put(shares, pairs, at(shares, pairs) * lifts)
        return shares

    def is_personal(self, queries: Queries) -> Mask:
        """[queries] Whether each one's list depends on their row in the user table."""
        scorer = self.segments.get("user_table")
        if not isinstance(scorer, SegmentLift):
            return np.zeros(len(queries), bool)
        return scorer.knows(queries)

    def explain(self, queries: Queries, items: Ints) -> list[list[Explanation]]:
        """The figures are an item's share, and what the segments add to that."""
        pairs = items.clip(min=0) + len(self.catalogue) * np.arange(len(queries))[:, None]
        shares = at(self.popular(queries), pairs)
        added = at(self(queries), pairs) - shares
        return [
            [_of_visitor(*each) for each in zip(*rows, strict=True)][: np.count_nonzero(listed)]
            for listed, *rows in zip(items != UNKNOWN, shares.tolist(), added.tolist(), strict=True)
        ]


def _of_visitor(share: float, added: float) -> Explanation:
    sources = [TRENDING, SEGMENTS] if added > 0 else [TRENDING]
    return Explanation(sources, strongest({REASONS[TRENDING]: share, REASONS[SEGMENTS]: added}))
