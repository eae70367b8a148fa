"""The ranker: a linear model of the candidates' features, with boosted trees around it."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import BaseModel

from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.forest import Forest
from seqrec.tasks.common.arrays import Matrix

if TYPE_CHECKING:
    from lightgbm import Booster

# [candidates] float32 each, by name.
Features = Mapping[str, Matrix]

NETWORK = "network"
SEEN = "own/seen"
COUNT_TREES = "count trees"


class LinearWeights(BaseModel):
    """A linear model's weights, by the feature's name.

    What predicts a repeat says little about a discovery, so each feature has one weight for each.
    """

    had: dict[str, float]
    """For the items that the user has seen."""
    new: dict[str, float]
    """For all other items."""
    had_bias: float
    squared: dict[str, float] = {}
    """For new items, the weights of some features' squares."""

    def score(self, features: Features) -> Matrix:
        columns = feature_columns(features, list(self.new))
        # Not a matrix product, whose rounding depends on a candidate's place in the batch.
        of_seen, of_new = ((weights * columns).sum(0) for weights in self._weights)
        for name, weight in self.squared.items():
            of_new += weight * np.square(features[name])
        return np.where(features[SEEN] > 0, of_seen + self.had_bias, of_new)

    @cached_property
    def _weights(self) -> Matrix:
        """[2, features, 1] For seen items and for new ones."""
        pairs = [(self.had[name], weight) for name, weight in self.new.items()]
        return np.array(pairs, np.float32).T[..., None]

    def terms(self, features: Features) -> dict[str, Matrix]:
        """What each feature adds to each candidate's score."""
        is_seen = features[SEEN] > 0
        terms = {SEEN: features[SEEN] * np.float32(self.had_bias)}
        for name, weight in self.new.items():
            values = features[name]
            of_new = values * (weight + self.squared.get(name, 0) * values)
            terms[name] = np.where(is_seen, values * self.had[name], of_new)
        return terms


class Trees(BaseModel):
    """Gradient-boosted trees, as LightGBM's own text, which holds no code."""

    features: list[str]
    text: str

    @cached_property
    def _booster(self) -> "Booster":
        from lightgbm import Booster

        return Booster(model_str=self.text)

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.text, len(self.features))

    def score(self, features: Features) -> Matrix:
        if library.available():
            return self._forest.scores(feature_columns(features, self.features))
        return self._predict(features, contributions=False)

    def terms(self, features: Features) -> dict[str, Matrix]:
        """What each feature adds to each candidate's score: its SHAP value (Lundberg 2020)."""
        table = self._predict(features, contributions=True)
        # The last column is the mean score.
        return dict(zip(self.features, table.T[:-1], strict=True))

    def _predict(self, features: Features, contributions: bool) -> Matrix:
        table = feature_columns(features, self.features).T
        threads = torch.get_num_threads()
        result = self._booster.predict(table, pred_contrib=contributions, num_threads=threads)
        return np.asarray(result, np.float32)


class RankerModel(BaseModel):
    """The fitted model that orders candidates. It is linear unless it has trees.

    `count_trees` read only counts, so they can learn from examples at many earlier cutoffs. Their
    score is a feature of the linear model. That and `trees`, which add a correction, also read the
    network and the neighbours, so they can learn only from events that those did not train on.
    """

    linear: LinearWeights
    count_trees: Trees | None = None
    trees: Trees | None = None
    depth: int | None = None
    """Another number of candidates to take from every source."""

    @property
    def has_trees(self) -> bool:
        return self.trees is not None or self.count_trees is not None

    @property
    def uses_network(self) -> bool:
        return NETWORK in self.linear.new

    @property
    def features(self) -> list[str]:
        """The names of all that it reads."""
        names = [SEEN, *self.linear.new]
        for trees in filter(None, [self.count_trees, self.trees]):
            names += trees.features
        return [name for name in dict.fromkeys(names) if name != COUNT_TREES]

    def score(self, features: Features) -> Matrix:
        features = self._with_count_trees(features)
        scores = self.linear.score(features)
        return scores + self.trees.score(features) if self.trees else scores

    def terms(self, features: Features) -> dict[str, Matrix]:
        """What each feature adds to each score, but for a constant."""
        features = self._with_count_trees(features)
        terms = self.linear.terms(features)
        for name, values in self.trees.terms(features).items() if self.trees else ():
            terms[name] = terms.get(name, 0) + values
        if self.count_trees:
            # The count trees' term is shared out among the features that they read.
            parts = self.count_trees.terms(features)
            weight = np.where(
                features[SEEN] > 0, self.linear.had[COUNT_TREES], self.linear.new[COUNT_TREES]
            )
            del terms[COUNT_TREES]
            for name, values in parts.items():
                terms[name] = terms.get(name, 0) + (weight * values).astype(np.float32)
        return terms

    def _with_count_trees(self, features: Features) -> Features:
        if self.count_trees is None or COUNT_TREES in features:
            return features
        return {**features, COUNT_TREES: self.count_trees.score(features)}


def feature_columns(features: Features, names: list[str]) -> Matrix:
    """[names, candidates]"""
    return np.array([features[name] for name in names], np.float32)
