"""The task as the evaluate stage sees it."""

import filecmp
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch

from seqrec.contracts import (
    Ask,
    Check,
    Example,
    Measured,
    Metrics,
    RankerReport,
    Registered,
)
from seqrec.settings import GateSettings
from seqrec.tasks.common.arrays import UNKNOWN, Ints, rows_in
from seqrec.tasks.common.evaluation import BaseEvaluation, bucket_column, group_column
from seqrec.tasks.common.saved_model import load_weights, weights_fault
from seqrec.tasks.next_item.artifacts.baselines import LIVE_COUNT, POPULARITY
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.rankers import Rankers
from seqrec.tasks.next_item.artifacts.saved_model import Variant
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.evaluation.data_checks import check_data
from seqrec.tasks.next_item.evaluation.explanations import (
    LIVE_MODEL,
    describe_protocol,
    describe_visitors,
    live_findings,
    measured,
)
from seqrec.tasks.next_item.evaluation.predictors import (
    CPU,
    LiveModel,
    Predictor,
    SavedPredictor,
    all_baselines,
)
from seqrec.tasks.next_item.evaluation.scoring import NextItemScoring
from seqrec.tasks.next_item.predictor import load
from seqrec.tasks.next_item.ranking import metrics
from seqrec.tasks.next_item.ranking.examples import RankingExamples, describe_sample
from seqrec.tasks.next_item.state.replay import ReplayLog
from seqrec.tasks.next_item.training import leakage

NEW_VISITORS = "new_visitors"
_WITH_CONTEXT = "with_context"
_LENGTH_EDGES = (0, 1, 3, 10, 30, 100, 300)
_POPULARITY_GROUPS = (
    "head",
    "middle",
    "tail",
    "cold, known by its features",
    "not in the vocabulary",
)
_EXAMPLES_SHOWN = 5
_ITEMS_SHOWN = 10
_TARGETS_SHOWN = 200
_USERS_TRIED = 64


class NextItemEvaluation(NextItemScoring, BaseEvaluation[RankingExamples]):
    """A run's validation and test sets, with its baselines and what the gate and report need."""

    floors = POPULARITY
    live_model = LIVE_MODEL
    live_baseline = LIVE_COUNT

    def __init__(self, prepared: PreparedLog) -> None:
        self._prepared = prepared
        self._info = prepared.info
        self.splits = prepared.example_sets()
        sets = {name: prepared.examples(name) for name in self.splits}
        sets[NEW_VISITORS] = prepared.visitors("test")
        if self._info.context.kinds and sets["test"].has_context is None:
            sets[_WITH_CONTEXT] = sets["test"].with_context()
        per_event = self._info.protocol == "next_event"
        replay = None
        if per_event and prepared.item_counts:
            replay = ReplayLog(prepared.item_counts, prepared.later_events())
        super().__init__(sets, describe_protocol(self._info), per_event, replay)
        for name in self.splits:
            if total := prepared.drawn_from(name):
                label = "validation" if name == "valid" else name
                self.protocol += describe_sample(label, self.count(name), total)

    def variants(self, folder: Path, device: torch.device) -> dict[str, Predictor]:
        fitted = Rankers.open(folder)
        weights = self.weights(folder, "scored", device)
        predictors: dict[str, Predictor] = {}
        if fitted.without_network:
            parts: list[Variant] = ["network_alone", "blend_without_network"]
            predictors |= {part: SavedPredictor(weights, part) for part in parts}
        if fitted.live:
            predictors[LIVE_MODEL] = LiveModel(weights)
        return predictors

    def ranker_report(self, folder: Path) -> RankerReport | None:
        return Rankers.open(folder).report

    def segments(self) -> dict[str, str]:
        described = {NEW_VISITORS: describe_visitors(self._info)}
        if _WITH_CONTEXT in self.sets:
            described[_WITH_CONTEXT] = (
                "The test examples again, as requests at each user's next visit, which know the "
                "context of their first target. In all other figures a request has no context."
            )
        return described

    def measured(self, split: str) -> Measured | None:
        counts = self._prepared.counts(split)
        return None if counts is None else measured(counts, self._info)

    def findings(self, metrics: Mapping[str, Metrics]) -> list[str]:
        return live_findings(metrics, self._prepared.half_lives)

    def legend(self, variants: Sequence[str]) -> str:
        text = ""
        if "network_alone" in variants:
            text += (
                "The model's ranker orders what the network and simpler scorers retrieve. "
                "Beside it stand the network alone, and the ranker without the network. "
            )
        if self._info.repeats:
            text += "The figures named new are among the items that the user has never had."
        return text

    def served(self, folder: Path) -> dict[str, Predictor]:
        if _serves_scored_weights(folder):
            return {}
        weights = self.weights(folder, "served", CPU)
        predictors: dict[str, Predictor] = {"model": SavedPredictor(weights)}
        if Rankers.open(folder).model:
            # The ranker's other features could hide a ruined network.
            predictors["network_alone"] = SavedPredictor(weights, "network_alone")
        return predictors

    def serving_fault(self, folder: Path) -> str | None:
        # The client loads its own copy.
        self._unload_all_but(None)
        if fault := weights_fault(load_weights(folder, "served").values()):
            return fault
        client = load(folder, self._prepared.users_folder)
        users = client.users().gather_every(max(1, len(client.users()) // _USERS_TRIED))
        if not any(answer.items for answer in client.answer([Ask(user) for user in users])):
            return "The served weights give every user an empty list."
        return None

    def baselines(self) -> dict[str, Predictor]:
        return all_baselines(self._prepared, self._info.trained_until)

    def unseen_by(self, model: Registered, split: str) -> str:
        self.add_user_table(model)
        return super().unseen_by(model, split)

    def unseen(self, examples: RankingExamples, model: Registered) -> RankingExamples:
        return leakage.unseen(examples, model, self._info.timed)

    def is_whole(self, subset: RankingExamples, examples: RankingExamples) -> bool:
        return len(subset.targets.items) == len(examples.targets.items)

    def breadth(self, rows: pl.DataFrame) -> int:
        return metrics.listed_items(rows)

    def check_data(self, champion: Registered, limits: GateSettings) -> list[Check]:
        return check_data(self._prepared, champion, limits)

    def groups(self, split: str) -> list[pl.Series]:
        examples = self.sets[split]
        return [
            bucket_column("History length, in events", examples.ends, _LENGTH_EDGES),
            group_column(
                "Item popularity, in thirds of the training events",
                _POPULARITY_GROUPS,
                self._popularity_groups(examples.targets),
            ),
        ]

    def examples(self, predictor: SavedPredictor, split: str) -> list[Example]:
        examples = self.sets[split].spaced(_EXAMPLES_SHOWN)
        self._unload_all_but(predictor.weights)
        maker = predictor.weights.model.list_maker(predictor.variant)
        lists = maker.top(examples.queries, _ITEMS_SHOWN).items
        predicted = [predictor.catalogue.ids.gather(row[row != UNKNOWN]).to_list() for row in lists]
        given = _ids(examples.queries.histories.last(_ITEMS_SHOWN))
        expected = [
            [item for index, item in enumerate(targets) if index < _TARGETS_SHOWN or item in listed]
            for targets, listed in zip(_ids(examples.targets), predicted, strict=True)
        ]
        rows = zip(given, predicted, expected, strict=True)
        table = self._prepared.item_table
        return [Example(*(map(table.labels, row) if table else row)) for row in rows]

    def _popularity_groups(self, targets: Sequences) -> Ints:
        """For each example, its median target's index in `_POPULARITY_GROUPS`."""
        counts = self._prepared.catalogue.counts
        order = np.argsort(-counts, kind="stable")
        thirds = np.empty_like(counts)
        events_above = np.cumsum(counts[order]) - counts[order]
        thirds[order] = np.minimum(2, 3 * events_above // counts.sum())
        if self._info.item_features:
            thirds[self._prepared.catalogue.trained :] = 3
        rows = rows_in(self._prepared.catalogue.ids, targets.vocabulary)[targets.items]
        groups = np.where(rows == UNKNOWN, 4, thirds[rows])
        groups = groups[np.lexsort((groups, targets.segment_ids))]
        return groups[targets.offsets[:-1] + targets.lengths // 2]


def _serves_scored_weights(folder: Path) -> bool:
    """Without a refit, each file of the served weights is a copy of the scored weights'."""
    scored, served = (sorted(folder.glob(f"{name}.*")) for name in ("scored", "served"))
    return len(scored) == len(served) and all(
        map(partial(filecmp.cmp, shallow=False), scored, served)
    )


def _ids(sequences: Sequences) -> list[list[str]]:
    items = np.split(sequences.items, sequences.offsets[1:-1])
    return [sequences.vocabulary.gather(rows).to_list() for rows in items]
