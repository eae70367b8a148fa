"""Scoring predictors on held-out examples, with the work shared between the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.contracts import (
    Evaluation,
    Example,
    Explaining,
    FineTuning,
    JointScoring,
    Registered,
    Scoring,
)
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.stages.evaluation.results import MODEL

# Each predictor's results by its name, with a row per example.
Rows = dict[str, pl.DataFrame]

CHAMPION = "champion"


@dataclass(frozen=True)
class Scores:
    """Every predictor's results on every held-out set. Only the leader's have any rows."""

    predictors: dict[str, object]
    """The model, then its variants, then the baselines."""
    variants: list[str]
    by_split: dict[str, Rows]
    by_segment: dict[str, Rows]
    deciding_split: str
    served: Rows
    """Those of the served weights, on the deciding split."""
    with_champion: Rows
    """The model's and the champion's, on examples that neither trained on. Empty without one."""
    samples: list[Example]
    """A few of the model's predictions, for the report."""

    @property
    def baselines(self) -> list[str]:
        return [name for name in self.predictors if name not in (MODEL, *self.variants)]

    @property
    def deciding(self) -> Rows:
        return self.by_split[self.deciding_split]


def score_all(
    evaluation: Evaluation, trained: Path, champion: Registered | None, group: WorkerGroup
) -> Scores:
    """Score the model in the folder `trained`, its variants, the baselines and the champion."""
    with group.keep_alive():
        deciding = "test" if evaluation.count("test") else "valid"
        variants = evaluation.variants(trained, group.device)
        model = evaluation.model(trained, group.device)
        predictors = {MODEL: model, **variants, **evaluation.baselines()}
        if isinstance(evaluation, FineTuning):
            predictors |= evaluation.pretrained_baselines(trained, group.device)
        served = evaluation.served(trained)
        unseen = evaluation.unseen_by(champion, deciding) if champion else deciding
    splits = [name for name in evaluation.splits if evaluation.count(name)]
    described = evaluation.segments() if isinstance(evaluation, Explaining) else ()
    segments = [name for name in described if evaluation.count(name)]
    # All that needs the scored weights comes first, so that they are loaded only once.
    by_set = score_sets(evaluation, predictors, [*splits, *segments], group)
    pair: Rows = {}
    if champion and unseen == deciding:
        pair = {MODEL: by_set[deciding][MODEL]}
    elif champion:
        pair = score(evaluation, {MODEL: model}, unseen, group)
    with group.keep_alive():
        samples = evaluation.examples(model, deciding) if group.is_leader else []
    served_rows = score(evaluation, served, deciding, group)
    if champion:
        with group.keep_alive():
            rival = evaluation.model(champion.folder, group.device)
        pair |= score(evaluation, {CHAMPION: rival}, unseen, group)
    return Scores(
        predictors,
        list(variants),
        by_split={name: by_set[name] for name in splits},
        by_segment={name: by_set[name] for name in segments},
        deciding_split=deciding,
        served=served_rows,
        with_champion=pair,
        samples=samples,
    )


def score(
    scoring: Scoring, predictors: Mapping[str, object], split: str, group: WorkerGroup
) -> Rows:
    """`score_sets` for one set."""
    return score_sets(scoring, predictors, [split], group)[split]


def score_sets(
    scoring: Scoring, predictors: Mapping[str, object], splits: Sequence[str], group: WorkerGroup
) -> dict[str, Rows]:
    """Each worker scores its share of each set, and the leader gets all the rows in their order."""
    with group.keep_alive():
        shares = {split: _own_share(scoring, split, group) for split in splits}
        shares = {split: ids for split, ids in shares.items() if len(ids)}
        if shares and isinstance(scoring, JointScoring):
            own = scoring.rows_of_each(predictors, shares)
        else:
            own = {
                split: {name: scoring.rows(each, split, ids) for name, each in predictors.items()}
                for split, ids in shares.items()
            }

    def gathered(split: str, name: str) -> pl.DataFrame:
        numbered = own[split][name].with_columns(_example=shares[split]) if split in own else None
        rows = group.gather(numbered)
        # A column's mean is rounded by how it lies in memory, so it must be in one piece.
        return pl.DataFrame() if rows is None else rows.sort("_example").drop("_example").rechunk()

    return {split: {name: gathered(split, name) for name in predictors} for split in splits}


def _own_share(scoring: Scoring, split: str, group: WorkerGroup) -> NDArray[np.int64]:
    """This worker's examples: a run of whole chunks if the task has those, or else every n-th."""
    if not (isinstance(scoring, JointScoring) and scoring.count(split)):
        return np.arange(group.rank, scoring.count(split), group.size)
    chunks = scoring.chunks(split)
    return np.flatnonzero(chunks * group.size // (chunks[-1] + 1) == group.rank)
