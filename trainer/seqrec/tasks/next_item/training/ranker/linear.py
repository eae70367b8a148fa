"""Fitting the linear ranker: a softmax regression, and then LambdaRank for the top of the list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.data.sequences import ranges
from seqrec.tasks.next_item.rankers.ranker import SEEN, Features, LinearWeights, feature_columns
from seqrec.tasks.next_item.training.ranker.examples import LabelledCandidates

_NEWTON_STEPS = 25
_SMALL_STEP = 1e-3
_MOST_SOFTMAX_ROWS = 250_000
# The rows of a Hessian's sum that are taken at once, so that they stay in the cache.
_BLOCK_ROWS = 2**13
_LAMBDA_STEPS = 4
# The candidates whose order LambdaRank looks at.
_LEADING = 40
# A target is in many pairs, so the prior has to be this much stronger to weigh the same.
_LAMBDA_PRIOR = 10


def fit_linear(
    examples: LabelledCandidates, prior: Mapping[str, float], squared: Sequence[str] = ()
) -> LinearWeights:
    """Fits the weights of the features in `prior`, from a unit Gaussian around those weights.

    The `squared` features get a second term.
    """
    terms = _Terms(list(prior), list(squared), has_seen=bool(examples.features[SEEN].any()))
    labels = replace(examples, features={})
    weights = torch.tensor([*prior.values(), *[0] * len(squared), *prior.values(), 0]).float()
    # Without a seen candidate, the weights for those stay at the prior.
    fitted = weights[: terms.count]
    rows = _sampled_rows(examples)
    fitted[:] = _Softmax(terms.table(examples.features, rows), labels.of_rows(rows), fitted).fit()
    ranks = labels.ranks(examples.scored_by(terms.named(weights).score))
    rows = labels.rows_with_targets(ranks < _LEADING)
    fitted[:] = _lambda_rank(terms.table(examples.features, rows), labels.of_rows(rows), fitted)
    return terms.named(weights)


@dataclass(frozen=True)
class _Terms:
    """The regression's columns: `LinearWeights`' new and squared, and then had and had_bias."""

    names: list[str]
    squared: list[str]
    has_seen: bool
    """Whether any candidate is seen. If not, the second half is all zeros, and is left out."""

    @property
    def count(self) -> int:
        of_new = len(self.names) + len(self.squared)
        return of_new + len(self.names) + 1 if self.has_seen else of_new

    def table(self, features: Features, rows: Ints) -> Tensor:
        """[rows, count]"""
        chosen = {name: features[name].take(rows) for name in {SEEN, *self.names, *self.squared}}
        values = feature_columns(chosen, self.names)
        columns = np.vstack([values, *(np.square(chosen[name]) for name in self.squared)])
        if self.has_seen:
            seen = chosen[SEEN]
            columns = np.vstack([columns * (1 - seen), values * seen, seen])
        return torch.from_numpy(columns).mT.contiguous()

    def named(self, weights: Tensor) -> LinearWeights:
        new, squares, had, bias = weights.split(
            [len(self.names), len(self.squared), len(self.names), 1]
        )
        return LinearWeights(
            had=dict(zip(self.names, had.tolist(), strict=True)),
            new=dict(zip(self.names, new.tolist(), strict=True)),
            had_bias=float(bias),
            squared=dict(zip(self.squared, squares.tolist(), strict=True)),
        )


def _sampled_rows(examples: LabelledCandidates) -> Ints:
    """All targets and an even sample of the rest, which leaves a softmax's weights as they are."""
    draws = np.random.default_rng(0).random(len(examples.is_target))
    return np.flatnonzero(examples.is_target | (draws * len(draws) < _MOST_SOFTMAX_ROWS))


class _Softmax:
    """The regression on x [N, columns], by Newton's method with a line search.

    A target counts by its share of its example's NDCG@10. It changes x in place.
    """

    def __init__(self, x: Tensor, examples: LabelledCandidates, prior: Tensor) -> None:
        self._prior = prior
        self._lengths = torch.from_numpy(examples.lengths)
        self._starts = torch.from_numpy(examples.starts)
        self._segment_ids = torch.from_numpy(examples.segment_ids)
        # A softmax ignores what a list's candidates have in common, which would only cost digits.
        means = self._sums(x, torch.ones(len(x))) / self._lengths[:, None]
        self._x = x.sub_(means.index_select(0, self._segment_ids))
        gains = examples.is_target / examples.ideal_gains[examples.segment_ids]
        self._gains = torch.from_numpy(gains).float()
        self._totals = self._reduce(self._gains, "sum")

    def fit(self) -> Tensor:
        weights = self._prior
        loss, log_chances = self._loss(weights)
        for _ in range(_NEWTON_STEPS):
            step = self._newton_step(weights, log_chances.exp())
            before = loss
            while step.abs().max() > _SMALL_STEP:
                loss, log_chances = self._loss(weights - step)
                if loss <= before:
                    break
                step /= 2
            weights = weights - step
            if not step.abs().max() > _SMALL_STEP:
                break
        return weights

    def _reduce(self, values: Tensor, reduction: str) -> Tensor:
        """[N] For each candidate, the sum or the maximum over its list."""
        of_lists = torch.segment_reduce(values, reduction, lengths=self._lengths, unsafe=True)
        return of_lists.index_select(0, self._segment_ids)

    def _sums(self, x: Tensor, weights: Tensor) -> Tensor:
        """[E, columns] The weighted sum of each list's rows."""
        rows = torch.arange(len(x))
        return F.embedding_bag(rows, x, self._starts, mode="sum", per_sample_weights=weights)

    def _loss(self, weights: Tensor) -> tuple[float, Tensor]:
        """With each candidate's log-probability."""
        logits = self._x @ weights
        logits -= self._reduce(logits, "max")
        logits -= self._reduce(logits.exp(), "sum").log()
        fit = (logits * self._gains).sum(dtype=torch.float64)
        return float((weights - self._prior).square().sum() / 2 - fit), logits

    def _newton_step(self, weights: Tensor, chances: Tensor) -> Tensor:
        means = self._sums(self._x, chances)
        scales = (chances * self._totals).sqrt()
        gradient = weights - self._prior
        hessian = torch.eye(len(weights))
        for start in range(0, len(chances), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            centred = self._x[rows] - means.index_select(0, self._segment_ids[rows])
            gradient -= self._gains[rows] @ centred
            centred *= scales[rows, None]
            hessian.addmm_(centred.mT, centred)
        return torch.linalg.solve(hessian, gradient)


def _lambda_rank(x: Tensor, leading: LabelledCandidates, start: Tensor) -> Tensor:
    """Moves the weights towards a better top ten (Burges et al. 2006).

    A softmax spends most of its effort on targets that no list would show, the more so the more
    targets an example has. Here a pair of a target and another item counts by what swapping the two
    would do to NDCG@10.
    """
    targets = np.flatnonzero(leading.is_target)
    owners = leading.segment_ids[targets]
    others = ranges(leading.starts[owners], leading.lengths[owners])
    targets = targets.repeat(leading.lengths[owners])
    is_pair = ~leading.is_target[others]
    targets = targets[is_pair]
    others = others[is_pair]
    weights = start
    for _ in range(_LAMBDA_STEPS):
        gains = leading.gains((x @ weights).numpy())
        all_stakes = np.abs(gains[targets] - gains[others])
        gradient = _LAMBDA_PRIOR * (weights - start)
        hessian = _LAMBDA_PRIOR * torch.eye(len(start))
        # Most pairs have both their items below the cutoff, and so nothing at stake.
        at_stake = np.flatnonzero(all_stakes)
        for first in range(0, len(at_stake), _BLOCK_ROWS):
            pairs = at_stake[first : first + _BLOCK_ROWS]
            stakes = torch.from_numpy(all_stakes[pairs]).float()
            differences = x.index_select(0, torch.from_numpy(targets[pairs]))
            differences -= x.index_select(0, torch.from_numpy(others[pairs]))
            errors = torch.sigmoid(differences @ -weights)
            gradient -= (stakes * errors) @ differences
            differences *= (stakes * errors * (1 - errors)).sqrt()[:, None]
            hessian.addmm_(differences.mT, differences)
        weights = weights - torch.linalg.solve(hessian, gradient)
    return weights
