"""The metrics of saved models and baselines on sets of examples."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from seqrec.contracts import CLUSTER, Metrics, Registered, WeightsName
from seqrec.partitions import Portable
from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.common.evaluation import BaseScoring
from seqrec.tasks.next_item.data.user_table import UserTable
from seqrec.tasks.next_item.evaluation.partitions import ChunkedExamples, Rows, score_in_partitions
from seqrec.tasks.next_item.evaluation.predictors import (
    LiveModel,
    LivePredictor,
    Predictor,
    SavedPredictor,
    SavedWeights,
)
from seqrec.tasks.next_item.ranking import metrics
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.state.replay import ReplayLog


class NextItemScoring(BaseScoring[RankingExamples]):
    """Named sets of examples, and the metrics of saved models and baselines on them.

    One set of weights is in memory at a time, since a large catalogue leaves no room for two.
    """

    def __init__(
        self,
        sets: dict[str, RankingExamples],
        protocol: str,
        per_event: bool,
        replay: ReplayLog | None = None,
    ) -> None:
        super().__init__(sets, protocol)
        self._per_event = per_event
        self._replay = replay
        self._chunked_sets: dict[str, ChunkedExamples] = {}
        self._weights: dict[tuple[Path, WeightsName, torch.device], SavedWeights] = {}
        self._user_tables: dict[Path, UserTable | None] = {}

    def add_user_table(self, model: Registered) -> None:
        """A registered model is scored with the rows that it serves, whatever tonight's are."""
        self._user_tables[model.folder] = UserTable.open(model.users())

    def weights(self, folder: Path, name: WeightsName, device: torch.device) -> SavedWeights:
        """The same object each time, so that its predictors share what is loaded."""
        new = SavedWeights(Portable(folder), name, device)
        return self._weights.setdefault((folder, name, device), new)

    def model(self, folder: Path, device: torch.device) -> SavedPredictor:
        return SavedPredictor(self.weights(folder, "scored", device))

    def chunks(self, split: str) -> Ints:
        return self._chunked(split).chunks

    def rows(self, predictor: Predictor, split: str, ids: Ints) -> pl.DataFrame:
        order = np.argsort(ids)
        rows = self.rows_of_each({"only": predictor}, {split: ids[order]})[split]["only"]
        return rows[np.argsort(order)]

    def rows_of_each(
        self, predictors: Mapping[str, Predictor], ids: Mapping[str, Ints]
    ) -> dict[str, Rows]:
        by_weights: dict[SavedWeights | None, dict[str, Predictor]] = defaultdict(dict)
        for name, each in predictors.items():
            weights = each.weights if isinstance(each, SavedPredictor | LiveModel) else None
            by_weights[weights][name] = each
        sets = {split: self._chunked(split).select(own) for split, own in ids.items()}
        found: dict[str, Rows] = {split: {} for split in sets}
        for weights, sharing in by_weights.items():
            for split, rows in self._score(weights, sharing, sets).items():
                found[split] |= rows
        for split, rows in found.items():
            # One user's events are not independent of each other.
            users = [pl.Series(CLUSTER, sets[split].examples.user_rows)] if self._per_event else []
            found[split] = {name: rows[name].with_columns(users) for name in predictors}
        return found

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        return metrics.summarize(rows)

    def summarize_resamples(
        self, rows: pl.DataFrame, times_drawn: NDArray[np.uint8]
    ) -> dict[str, Floats]:
        return metrics.summarize_resamples(rows, times_drawn)

    def for_keeping(self, predictor: Predictor, split: str, rows: pl.DataFrame) -> pl.DataFrame:
        is_live = isinstance(predictor, LivePredictor)
        ids = self._replay.items if self._replay and is_live else predictor.catalogue.ids
        top = rows["top"].explode()
        items = ids.gather(top.set(top < 0, None)).reshape((len(rows), -1))
        figures = rows.drop("top", "catalogue", CLUSTER, strict=False)
        examples = self.sets[split]
        return figures.select(
            examples.users.rename("user"),
            pl.all(),
            items=items.arr.to_list().list.drop_nulls(),
            as_of=pl.Series(examples.as_of),
        )

    def _chunked(self, split: str) -> ChunkedExamples:
        if split not in self._chunked_sets:
            self._chunked_sets[split] = ChunkedExamples.of(self.sets[split], self._replay)
        return self._chunked_sets[split]

    def _score(
        self,
        weights: SavedWeights | None,
        predictors: Mapping[str, Predictor],
        sets: dict[str, ChunkedExamples],
    ) -> dict[str, Rows]:
        """The rows of the predictors that share these weights, or of the baselines."""
        if weights is None:
            return score_in_partitions("baselines", predictors, sets, self._replay)
        self._unload_all_but(weights)
        if weights.folder in self._user_tables:
            table = self._user_tables[weights.folder]
            sets = {split: _with_user_table(each, table) for split, each in sets.items()}
        return score_in_partitions("lists", predictors, sets, self._replay)

    def _unload_all_but(self, weights: SavedWeights | None) -> None:
        for each in self._weights.values():
            if each is not weights:
                each.unload()


def _with_user_table(chunked: ChunkedExamples, table: UserTable | None) -> ChunkedExamples:
    examples = chunked.examples
    return replace(chunked, examples=replace(examples, log=examples.log.with_table(table)))
