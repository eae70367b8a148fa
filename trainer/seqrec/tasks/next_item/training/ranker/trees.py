"""Fitting the ranker's trees, with LightGBM's LambdaMART (Burges 2010)."""

import numpy as np
import torch

from seqrec.tasks.common.arrays import Matrix
from seqrec.tasks.next_item.rankers.ranker import COUNT_TREES, Trees, feature_columns
from seqrec.tasks.next_item.training.ranker.examples import LabelledCandidates

_SETTINGS = {
    "objective": "lambdarank",
    "lambdarank_truncation_level": 12,
    "lambda_l2": 10,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    # The same examples give the same trees, on any number of threads.
    "deterministic": True,
    "force_row_wise": True,
    "seed": 0,
    "verbose": -1,
}
_MOST_IN_A_LEAF = 100
_MOST_ROUNDS = 100
# The correction sees only the top of each list, which is where it can change a metric.
_LEADING = 30
# The trees' number and size follow from the examples, so that a small log is not memorised.
_EXAMPLES_PER_CORRECTION = 20
_EXAMPLES_PER_COUNT_TREE = 8
_EXAMPLES_PER_LEAF = 200
# On fewer, a feature's best split is mostly chance, and random ones do better (Geurts et al. 2006).
_FEWEST_FOR_BEST_SPLITS = 4000
# Of a float32's 23 bits of fraction.
_DROPPED_BITS = 10


def fit_count_trees(examples: LabelledCandidates) -> Trees:
    """The trees that rank on counts alone, from the examples of earlier cutoffs."""
    rounds = np.clip(len(examples) // _EXAMPLES_PER_COUNT_TREE, 20, _MOST_ROUNDS)
    is_small = len(examples) < _FEWEST_FOR_BEST_SPLITS
    return _fit(examples, int(rounds), None, num_leaves=15, learning_rate=0.1, extra_trees=is_small)


def fit_correction(examples: LabelledCandidates, scores: Matrix) -> Trees | None:
    """Small trees that go on from the linear model's `scores`. None if no list has a target."""
    rows = examples.rows_with_targets(examples.ranks(scores) < _LEADING)
    if not len(rows):
        return None
    leading = examples.of_rows(rows)
    steps = int(np.clip(len(leading) // _EXAMPLES_PER_CORRECTION, 5, 150))
    # Every tree costs time in every list, so beyond a number they take longer steps instead.
    rounds = min(steps, _MOST_ROUNDS)
    return _fit(
        leading,
        rounds,
        scores[rows],
        num_leaves=int(np.clip(len(leading) // _EXAMPLES_PER_LEAF, 8, 24)),
        learning_rate=0.06 * steps / rounds,
    )


def _fit(
    examples: LabelledCandidates, rounds: int, start: Matrix | None, **settings: float
) -> Trees:
    import lightgbm

    # Without the count trees' score among them, each feature's part in a score can be told.
    names = [name for name in examples.features if name != COUNT_TREES]
    table = _coarsened(feature_columns(examples.features, names)).T
    dataset = lightgbm.Dataset(table, examples.is_target, group=examples.lengths, init_score=start)
    sizes = {
        "min_data_in_leaf": min(_MOST_IN_A_LEAF, 1 + len(table) // 50),
        "num_threads": torch.get_num_threads(),
    }
    booster = lightgbm.train(_SETTINGS | sizes | settings, dataset, rounds)
    # What follows the trees lists the settings, and the number of threads is among those.
    text, end, _ = booster.model_to_string().partition("end of trees\n")
    return Trees(features=names, text=text + end)


def _coarsened(columns: Matrix) -> Matrix:
    """Rounds them in place, so that no split parts values that differ only by rounding.

    Such a split would send a candidate one way on one processor and the other way on the next.
    """
    bits = columns.view(np.uint32)
    bits += 1 << (_DROPPED_BITS - 1)
    bits >>= _DROPPED_BITS
    bits <<= _DROPPED_BITS
    return columns
