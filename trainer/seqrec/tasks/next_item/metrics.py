"""Ranking metrics, from the ranks of each example's targets."""

import numpy as np
import polars as pl

from seqrec.contracts import Goal, Metrics
from seqrec.tasks.next_item.sequences import Floats, Ints, offsets_of, ranges

GOAL = Goal("ndcg@10")
CUTOFFS = (10, 50, 200)
COVERAGE_CUTOFF = 10
_MEANS = [*(f"{name}@{k}" for k in CUTOFFS for name in ("ndcg", "hr")), "mrr"]


def metric_rows(ranks: Floats, counts: Ints, top: Ints, catalogue: int) -> pl.DataFrame:
    """A row per example.

    `ranks` holds `counts[e]` ranks for example e: the number of items that score at least as
    high as the target, or infinity if it cannot be recommended. `top` is each example's list,
    filled up with -1.
    """
    owners = np.repeat(np.arange(len(counts)), counts)
    ranks = _untie(ranks[np.lexsort((ranks, owners))], owners)
    starts = offsets_of(counts)[:-1]
    columns = {}
    for k in CUTOFFS:
        gains = np.where(ranks <= k, 1 / np.log2(ranks + 1), 0)
        ideal = np.cumsum(1 / np.log2(np.arange(2, k + 2)))[np.minimum(counts, k) - 1]
        columns[f"ndcg@{k}"] = np.add.reduceat(gains, starts) / ideal
        columns[f"hr@{k}"] = (ranks[starts] <= k).astype(np.float64)
    columns["mrr"] = 1 / ranks[starts]
    return pl.DataFrame(columns).with_columns(
        top=pl.Series(top.astype(np.int32)), catalogue=pl.lit(catalogue)
    )


def _untie(ranks: Floats, owners: Ints) -> Floats:
    """Targets that tie with each other take the last places of their tie, one each."""
    first = np.flatnonzero(np.r_[True, (ranks[1:] != ranks[:-1]) | (owners[1:] != owners[:-1])])
    sizes = np.diff(np.r_[first, len(ranks)])
    return ranks + ranges(1 - sizes, sizes)


def summarize(rows: pl.DataFrame) -> Metrics:
    metrics = {name: float(rows[name].to_numpy().mean()) for name in _MEANS}
    listed = rows["top"].to_numpy().ravel()
    distinct = np.count_nonzero(np.bincount(listed[listed >= 0]))
    return metrics | {f"coverage@{COVERAGE_CUTOFF}": float(distinct / rows["catalogue"][0])}
