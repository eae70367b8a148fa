"""Fitting the linear ranker: a softmax regression, and then LambdaRank for the top of the list."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.data.sequences import ranges
from seqrec.tasks.next_item.rankers.ranker import SEEN, LinearWeights, feature_columns
from seqrec.tasks.next_item.training.ranker.examples import LabelledCandidates

_NEWTON_STEPS = 25
_SMALL_STEP = 1e-3
_MOST_SOFTMAX_ROWS = 250_000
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
    names = list(prior)
    values = torch.from_numpy(feature_columns(examples.features, [*names, *squared]).T)
    values, to_square = values.split([len(names), len(squared)], 1)
    seen = torch.from_numpy(examples.features[SEEN])[:, None]
    # The columns are in the order of `LinearWeights`' had, new, squared and had_bias.
    x = torch.hstack([values * seen, values * (1 - seen), to_square.square() * (1 - seen), seen])
    mean = torch.tensor([*prior.values(), *prior.values(), *np.zeros(len(squared) + 1)]).float()
    rows = _sampled_rows(examples)
    weights = _Softmax(x[rows], replace(examples, features={}).of_rows(rows), mean).fit()
    weights = _lambda_rank(x, examples, weights)
    of_seen, of_new, of_squares, bias = weights.split([len(names), len(names), len(squared), 1])
    return LinearWeights(
        had=dict(zip(names, of_seen.tolist(), strict=True)),
        new=dict(zip(names, of_new.tolist(), strict=True)),
        had_bias=float(bias),
        squared=dict(zip(squared, of_squares.tolist(), strict=True)),
    )


def _sampled_rows(examples: LabelledCandidates) -> Ints:
    """All targets and an even sample of the rest, which leaves a softmax's weights as they are."""
    draws = np.random.default_rng(0).random(len(examples.is_target))
    return np.flatnonzero(examples.is_target | (draws * len(draws) < _MOST_SOFTMAX_ROWS))


class _Softmax:
    """The regression on x [N, columns], by Newton's method with a line search.

    A target counts by its share of its example's NDCG@10.
    """

    def __init__(self, x: Tensor, examples: LabelledCandidates, prior: Tensor) -> None:
        self._x = x
        self._prior = prior
        self._lengths = torch.from_numpy(examples.lengths)
        self._segment_ids = torch.from_numpy(examples.segment_ids)
        gains = examples.is_target / examples.ideal_gains[examples.segment_ids]
        self._gains = torch.from_numpy(gains).float()
        self._totals = self._reduce(self._gains, "sum")[self._segment_ids]

    def fit(self) -> Tensor:
        weights = self._prior
        for _ in range(_NEWTON_STEPS):
            step = self._newton_step(weights)
            before = self._loss(weights)
            while step.abs().max() > _SMALL_STEP and self._loss(weights - step) > before:
                step /= 2
            weights = weights - step
            if not step.abs().max() > _SMALL_STEP:
                break
        return weights

    def _reduce(self, values: Tensor, reduction: str) -> Tensor:
        return torch.segment_reduce(values, reduction, lengths=self._lengths)

    def _log_chances(self, weights: Tensor) -> Tensor:
        logits = self._x @ weights
        logits -= self._reduce(logits, "max")[self._segment_ids]
        return logits - self._reduce(logits.exp(), "sum").log()[self._segment_ids]

    def _loss(self, weights: Tensor) -> float:
        fit = (self._log_chances(weights) * self._gains).double().sum()
        return float((weights - self._prior).square().sum() / 2 - fit)

    def _newton_step(self, weights: Tensor) -> Tensor:
        chances = self._log_chances(weights).exp()[:, None]
        means = torch.zeros(len(self._lengths), len(weights))
        means.index_add_(0, self._segment_ids, chances * self._x)
        centred = self._x - means[self._segment_ids]
        gradient = weights - self._prior - self._gains @ centred
        hessian = (centred * (chances * self._totals[:, None])).mT @ centred
        return torch.linalg.solve(hessian + torch.eye(len(weights)), gradient)


def _lambda_rank(x: Tensor, examples: LabelledCandidates, start: Tensor) -> Tensor:
    """Moves the weights towards a better top ten (Burges et al. 2006).

    A softmax spends most of its effort on targets that no list would show, the more so the more
    targets an example has. Here a pair of a target and another item counts by what swapping the two
    would do to NDCG@10.
    """
    rows = examples.rows_with_targets(examples.ranks((x @ start).numpy()) < _LEADING)
    leading = replace(examples, features={}).of_rows(rows)
    x = x[rows]
    targets = np.flatnonzero(leading.is_target)
    owners = leading.segment_ids[targets]
    others = ranges(leading.starts[owners], leading.lengths[owners])
    targets = targets.repeat(leading.lengths[owners])
    is_pair = ~leading.is_target[others]
    targets = targets[is_pair]
    others = others[is_pair]
    differences = x[targets] - x[others]
    weights = start
    for _ in range(_LAMBDA_STEPS):
        gains = leading.gains((x @ weights).numpy())
        stakes = torch.from_numpy(np.abs(gains[targets] - gains[others])).float()
        errors = torch.sigmoid(-differences @ weights)
        gradient = _LAMBDA_PRIOR * (weights - start) - (stakes * errors) @ differences
        hessian = (differences * (stakes * errors * (1 - errors))[:, None]).mT @ differences
        hessian += _LAMBDA_PRIOR * torch.eye(len(start))
        weights = weights - torch.linalg.solve(hessian, gradient)
    return weights
