"""Choosing between trees, a linear model and the network alone, by cross-validation over users."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqrec.contracts import RankerKind
from seqrec.tasks.common.arrays import Floats, Matrix
from seqrec.tasks.next_item.rankers.inputs import NEW_ITEM
from seqrec.tasks.next_item.rankers.ranker import COUNT_TREES, NETWORK, RankerModel, Trees
from seqrec.tasks.next_item.rankers.reasons import USER_GROUP, group_of
from seqrec.tasks.next_item.retrieval.sources import SEGMENTS
from seqrec.tasks.next_item.training.ranker.examples import LabelledCandidates
from seqrec.tasks.next_item.training.ranker.linear import fit_linear
from seqrec.tasks.next_item.training.ranker.trees import fit_correction

_FOLDS = 3
# Once so many examples are scored, further folds would not change the choice.
_ENOUGH_EXAMPLES = 1800
# In standard errors, how clearly a simpler kind has to win: any ranker is safer than the network
# alone, and count trees have far more examples behind them than validation has.
_MARGIN = 2
# Weak evidence from these two says little and strong evidence much, so each has a squared term.
_SQUARED = ("recently_popular", "followers")
# Of the features that are made only for trees, these are on a scale that suits a linear term too.
_FURTHER_TERMS = ("network/like the last", "network/like the latest", "item/late rate")
_SHUFFLED_EXAMPLES = 500
_SHUFFLED_CANDIDATES = 50


@dataclass(frozen=True)
class RankerFitter:
    """Fits rankers of each kind on examples from after the weights' cutoff."""

    scorers: Sequence[str]
    """The names of the features that are scorers' scores, with the network's if it is used."""
    count_trees: Trees | None

    def fit(self, kind: RankerKind, examples: LabelledCandidates) -> RankerModel | None:
        """The examples already have the count trees' scores."""
        if kind == "network":
            return None
        if NETWORK not in self.scorers:
            features = {n: v for n, v in examples.features.items() if group_of(n) != NETWORK}
            examples = replace(examples, features=features)
        count_trees = self.count_trees if kind == "trees" else None
        squared = _SQUARED if set(_SQUARED) <= set(self.scorers) else ()
        prior = self._prior(examples, count_trees is not None)
        if kind == "trees":
            prior |= {name: 0 for name in _FURTHER_TERMS if name in examples.features}
        linear = fit_linear(examples, prior, squared)
        ranker = RankerModel(linear=linear, count_trees=count_trees)
        if kind == "linear":
            return ranker
        ranker.trees = fit_correction(examples, examples.scored_by(ranker.score))
        return ranker if ranker.has_trees else self.fit("linear", examples)

    def _prior(self, examples: LabelledCandidates, has_count_trees: bool) -> dict[str, float]:
        """The network alone or, with count trees, the mean of the two. Segments count half."""
        prior = {name: 0.5 if group_of(name) == SEGMENTS else 0.0 for name in self.scorers}
        prior[NEW_ITEM] = 0
        if has_count_trees:
            prior[COUNT_TREES] = 0.5
        else:
            prior |= {name: 0 for name in examples.features if name.startswith("trend/share")}
        if NETWORK in prior:
            prior[NETWORK] = 0.5 if has_count_trees else 1
        return prior


class CrossValidation:
    """Each kind's NDCG@10 on examples whose users it was not fitted on."""

    def __init__(
        self, fitter: RankerFitter, kinds: Sequence[RankerKind], examples: LabelledCandidates
    ) -> None:
        """The `kinds` go from the richest to the simplest."""
        self._kinds = kinds
        self._margins = {
            "linear": _MARGIN if fitter.count_trees else 0,
            "network": _MARGIN,
        }
        self._fits: list[tuple[LabelledCandidates, dict[RankerKind, RankerModel | None]]] = []
        gains: dict[RankerKind, list[Floats]] = defaultdict(list)
        self.examples = 0
        folds = np.unique(examples.users, return_inverse=True)[1] % _FOLDS
        for fold in range(_FOLDS):
            is_held = folds == fold
            if is_held.all() or not is_held.any() or self.examples >= _ENOUGH_EXAMPLES:
                break
            held = examples.of_examples(is_held)
            others = examples.of_examples(~is_held)
            rankers = {kind: fitter.fit(kind, others) for kind in kinds}
            for kind, ranker in rankers.items():
                gains[kind].append(held.ndcg(_scores(ranker, held)))
            self._fits.append((held, rankers))
            self.examples += len(held)
        self.ndcg = {kind: np.concatenate(each) for kind, each in gains.items()}

    def best(self) -> RankerKind:
        chosen, *simpler = self._kinds
        for kind in simpler if self.examples else ():
            gains = self.ndcg[kind] - self.ndcg[chosen]
            if gains.mean() > self._margins[kind] * gains.std() / np.sqrt(len(gains)):
                chosen = kind
        return chosen

    def worth(self, kind: RankerKind) -> dict[str, float]:
        """Each group's permutation importance (Breiman 2001), in NDCG@10, the largest first."""
        losses: dict[str, float] = defaultdict(float)
        total = 0
        for held, rankers in self._fits:
            if (ranker := rankers[kind]) is None:
                return {}
            is_drawn = np.arange(len(held)) % (1 + len(held) // _SHUFFLED_EXAMPLES) == 0
            total += int(is_drawn.sum())
            sample = held.of_examples(is_drawn)
            ranks = sample.ranks(_scores(ranker, sample))
            sample = sample.of_candidates(ranks < _SHUFFLED_CANDIDATES)
            if not len(sample):
                continue
            whole = sample.ndcg(_scores(ranker, sample)).sum()
            for group in dict.fromkeys(map(group_of, ranker.features)):
                shuffled = _shuffled(sample, group)
                losses[group] += whole - sample.ndcg(_scores(ranker, shuffled)).sum()
        ordered = sorted(losses, key=lambda group: -losses[group])
        return {group: float(losses[group] / total) for group in ordered}


def _scores(ranker: RankerModel | None, examples: LabelledCandidates) -> Matrix:
    return examples.features[NETWORK] if ranker is None else examples.scored_by(ranker.score)


def _shuffled(examples: LabelledCandidates, group: str) -> LabelledCandidates:
    """With the group's features shuffled within each list, or a user's between the lists."""
    rng = np.random.default_rng(0)
    segment_ids = examples.segment_ids
    order = np.lexsort((rng.random(len(segment_ids)), segment_ids))
    if group == USER_GROUP:
        order = rng.permutation(examples.starts)[segment_ids]
    features = {
        name: values[order] if group_of(name) == group else values
        for name, values in examples.features.items()
        if name != COUNT_TREES
    }
    return replace(examples, features=features)
