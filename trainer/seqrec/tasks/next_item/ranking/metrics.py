"""NDCG, hit rate, MRR and coverage, from the ranks of each example's targets."""

from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.contracts import Goal, Metrics
from seqrec.tasks.common.arrays import Floats, Ints, offsets_of
from seqrec.tasks.next_item.data.sequences import ranges, stable_order

GOAL = Goal("ndcg@10")
CUTOFFS = (10, 50, 200)
COVERAGE_CUTOFF = 10
_MEANS = [*(f"{name}@{k}" for k in CUTOFFS for name in ("ndcg", "hr")), "mrr"]
CRITERIA = tuple(map(Goal, _MEANS))
# Among the items that are new to the user. Null for an example with no such target.
_NEW_ITEM_METRICS = {"new_ndcg@10": "ndcg@10", "new_hr@10": "hr@10"}
_COVERAGE = f"coverage@{COVERAGE_CUTOFF}"
# Bounds the temporary tables of a bootstrap.
_BLOCK_ROWS = 4096


def ideal_gain(targets: Ints, k: int) -> Floats:
    """The ideal DCG@k (Järvelin and Kekäläinen 2002), for these numbers of targets."""
    return np.cumsum(1 / np.log2(np.arange(2, k + 2)))[np.minimum(targets, k) - 1]


def metric_rows(ranks: Floats, counts: Ints, top: Ints, catalogue: int) -> pl.DataFrame:
    """The metrics, with a row for each example.

    `ranks` holds `counts[e]` ranks for example e: the number of items that score at least as high
    as the target, or infinity if it cannot be recommended. `top` is each example's list, padded
    with -1, and `catalogue` the number of items.
    """
    return pl.DataFrame(_columns(ranks, counts)).with_columns(
        top=pl.Series(top.astype(np.int32)), catalogue=pl.lit(catalogue)
    )


def new_item_columns(ranks: Floats, counts: Ints) -> dict[str, pl.Series]:
    """The `new_` metrics, from the new targets' ranks among new items. A count may be 0."""
    columns = {name: np.full(len(counts), np.nan) for name in _NEW_ITEM_METRICS}
    if len(ranks):
        found = _columns(ranks, counts[counts > 0])
        for name, usual in _NEW_ITEM_METRICS.items():
            columns[name][counts > 0] = found[usual]
    return {name: pl.Series(values, nan_to_null=True) for name, values in columns.items()}


def _columns(ranks: Floats, counts: Ints) -> dict[str, Floats]:
    segment_ids = np.repeat(np.arange(len(counts)), counts)
    ranks = _spread_ties(ranks[np.lexsort((ranks, segment_ids))], segment_ids)
    starts = offsets_of(counts)[:-1]
    columns = {}
    for k in CUTOFFS:
        gains = np.where(ranks <= k, 1 / np.log2(ranks + 1), 0)
        columns[f"ndcg@{k}"] = np.add.reduceat(gains, starts) / ideal_gain(counts, k)
        columns[f"hr@{k}"] = (ranks[starts] <= k).astype(np.float64)
    columns["mrr"] = 1 / ranks[starts]
    return columns


def _spread_ties(ranks: Floats, segment_ids: Ints) -> Floats:
    """Gives targets that tie with each other the last ranks of their tie, one each."""
    first = np.flatnonzero(
        np.r_[True, (ranks[1:] != ranks[:-1]) | (segment_ids[1:] != segment_ids[:-1])]
    )
    sizes = np.diff(np.r_[first, len(ranks)])
    return ranks + ranges(1 - sizes, sizes)


def summarize(rows: pl.DataFrame) -> Metrics:
    """The means of the examples' metrics, and the catalogue's coverage."""
    metrics = {column.name: cast(float, column.mean() or 0.0) for column in _averaged(rows)}
    return metrics | {_COVERAGE: listed_items(rows) / rows["catalogue"][0]}


def summarize_resamples(rows: pl.DataFrame, times_drawn: NDArray[np.uint8]) -> dict[str, Floats]:
    """[resamples] for each metric of `summarize`. `times_drawn` is [resamples, rows]."""
    columns = _averaged(rows)
    values = np.column_stack([column.to_numpy() for column in columns])
    terms = np.hstack([np.nan_to_num(values), ~np.isnan(values)])
    totals = np.zeros((len(times_drawn), terms.shape[1]))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        totals += times_drawn[:, block].astype(np.float64) @ terms[block]
    sums, counts = np.hsplit(totals, 2)
    means = sums / counts.clip(min=1)
    metrics = {column.name: mean for column, mean in zip(columns, means.T, strict=True)}
    return metrics | {_COVERAGE: _listed_in_resamples(rows, times_drawn) / rows["catalogue"][0]}


def _averaged(rows: pl.DataFrame) -> list[pl.Series]:
    return [each for each in rows.get_columns() if each.name in (*_MEANS, *_NEW_ITEM_METRICS)]


def _listed_in_resamples(rows: pl.DataFrame, times_drawn: NDArray[np.uint8]) -> Ints:
    """[resamples] `listed_items` of each, from a bit for each resample that has drawn a row."""
    top = rows["top"].to_numpy()
    places = np.flatnonzero(top >= 0)
    places = places[stable_order(top.ravel()[places])]
    firsts = np.flatnonzero(np.diff(top.ravel()[places], prepend=-1))
    listing = places // top.shape[1]
    listed = []
    for resamples in np.split(times_drawn, range(64, len(times_drawn), 64)):
        is_drawn = np.zeros((len(rows), 64), bool)
        is_drawn[:, : len(resamples)] = resamples.T
        of_rows = np.packbits(is_drawn).view(np.uint64)
        of_items = np.bitwise_or.reduceat(of_rows[listing], firsts)
        bits = np.unpackbits(of_items.view(np.uint8)).reshape(-1, 64)
        listed.append(bits.sum(0, dtype=np.int32)[: len(resamples)])
    return np.concatenate(listed)


def listed_items(rows: pl.DataFrame) -> int:
    """The number of distinct items in the examples' lists."""
    if rows.is_empty():
        return 0
    # The extra entry is for the -1 that pads a list.
    listed = np.zeros(rows["catalogue"][0] + 1, bool)
    listed[rows["top"].to_numpy().ravel()] = True
    return int(np.count_nonzero(listed[:-1]))
