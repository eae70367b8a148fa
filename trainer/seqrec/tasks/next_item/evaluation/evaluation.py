"""The task as the evaluate stage sees it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import torch

from seqrec.contracts import (
    CLUSTER,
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
from seqrec.tasks.common.evaluation import BaseEvaluation, BaseScoring, bucket_column, group_column
from seqrec.tasks.common.saved_model import weights_fault
from seqrec.tasks.next_item.artifacts.baselines import LIVE_COUNT, POPULARITY, baselines
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.rankers import Rankers
from seqrec.tasks.next_item.artifacts.saved_model import Variant
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.data.user_table import UserTable
from seqrec.tasks.next_item.evaluation.data_checks import check_data
from seqrec.tasks.next_item.evaluation.explanations import (
    LIVE_MODEL,
    describe_protocol,
    describe_visitors,
    live_findings,
    measured,
)
from seqrec.tasks.next_item.evaluation.model_cache import (
    ModelCache,
    ModelRef,
    SavedListMaker,
    rows_of_variants,
)
from seqrec.tasks.next_item.predictor import load
from seqrec.tasks.next_item.ranking import metrics
from seqrec.tasks.next_item.ranking.examples import RankingExamples, describe_sample
from seqrec.tasks.next_item.ranking.lists import ListMaker
from seqrec.tasks.next_item.scorers.fading_count import live_count_maker
from seqrec.tasks.next_item.state.replay import Replay
from seqrec.tasks.next_item.state.trends import Trends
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
_CPU = torch.device("cpu")


class NextItemScoring(BaseScoring[RankingExamples]):
    """Named sets of examples, and the metrics of saved models and baselines on them."""

    def __init__(self, sets: dict[str, RankingExamples], protocol: str, per_event: bool) -> None:
        super().__init__(sets, protocol)
        self._per_event = per_event
        self._models = ModelCache()
        self._user_tables: dict[Path, UserTable | None] = {}

    def add_user_table(self, model: Registered) -> None:
        """A registered model is scored with the rows that it serves, whatever tonight's are."""
        self._user_tables[model.folder] = UserTable.open(model.users())

    def model(self, folder: Path, device: torch.device) -> ListMaker:
        return SavedListMaker(self._models, ModelRef(folder, "scored", device))

    def rows(self, predictor: ListMaker, split: str, ids: Ints) -> pl.DataFrame:
        return self.rows_of_each({"only": predictor}, split, ids)["only"]

    def rows_of_each(
        self, predictors: Mapping[str, ListMaker], split: str, ids: Ints
    ) -> dict[str, pl.DataFrame]:
        """`rows` for several list makers. Those with the same network share its forward pass."""
        examples = self.sets[split].select(ids)
        sharing: dict[ModelRef, dict[str, Variant]] = defaultdict(dict)
        rows = {}
        for name, maker in predictors.items():
            if isinstance(maker, SavedListMaker) and maker.live is None:
                sharing[maker.ref][name] = maker.variant
            else:
                rows[name] = examples.rows(maker)
        for ref, variants in sharing.items():
            own = examples
            if ref.folder in self._user_tables:
                own = replace(examples, log=examples.log.with_table(self._user_tables[ref.folder]))
            frames = rows_of_variants(self._models.model(ref), list(variants.values()), own)
            rows.update(zip(variants, frames, strict=True))
        # One user's events are not independent of each other.
        clusters = [pl.Series(CLUSTER, examples.user_rows)] if self._per_event else []
        return {name: rows[name].with_columns(clusters) for name in predictors}

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        return metrics.summarize(rows)

    def for_keeping(self, predictor: ListMaker, split: str, rows: pl.DataFrame) -> pl.DataFrame:
        top = rows["top"].explode()
        items = predictor.catalogue.ids.gather(top.set(top < 0, None)).reshape((len(rows), -1))
        figures = rows.drop("top", "catalogue", CLUSTER, strict=False)
        examples = self.sets[split]
        return figures.select(
            examples.users.rename("user"),
            pl.all(),
            items=items.arr.to_list().list.drop_nulls(),
            as_of=pl.Series(examples.as_of),
        )


class NextItemEvaluation(NextItemScoring, BaseEvaluation[RankingExamples]):
    """A run's validation and test sets, with its baselines and what the gate and report need."""

    floors = POPULARITY

    def __init__(self, prepared: PreparedLog) -> None:
        self._prepared = prepared
        self._info = prepared.info
        self.splits = prepared.example_sets()
        sets = {name: prepared.examples(name) for name in self.splits}
        sets[NEW_VISITORS] = prepared.visitors("test")
        if self._info.context.kinds and sets["test"].has_context is None:
            sets[_WITH_CONTEXT] = sets["test"].with_context()
        super().__init__(sets, describe_protocol(self._info), self._info.protocol == "next_event")
        for name in self.splits:
            if total := prepared.drawn_from(name):
                label = "validation" if name == "valid" else name
                self.protocol += describe_sample(label, self.count(name), total)

    @cached_property
    def _replay(self) -> Replay:
        return self._prepared.replay()

    def variants(self, folder: Path, device: torch.device) -> dict[str, ListMaker]:
        fitted = Rankers.open(folder)
        ref = ModelRef(folder, "scored", device)
        makers: dict[str, ListMaker] = {}
        if fitted.without_network:
            parts: list[Variant] = ["network_alone", "blend_without_network"]
            makers |= {part: SavedListMaker(self._models, ref, part) for part in parts}
        if fitted.live:
            makers[LIVE_MODEL] = SavedListMaker(self._models, ref, live=self._replay)
        return makers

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

    def served(self, folder: Path) -> dict[str, ListMaker]:
        ref = ModelRef(folder, "served", _CPU)
        makers: dict[str, ListMaker] = {"model": SavedListMaker(self._models, ref)}
        if Rankers.open(folder).model:
            # The ranker's other features could hide a ruined network.
            makers["network_alone"] = SavedListMaker(self._models, ref, "network_alone")
        return makers

    def serving_fault(self, folder: Path) -> str | None:
        ref = ModelRef(folder, "served", _CPU)
        if fault := weights_fault(self._models.model(ref).network.parameters()):
            return fault
        # The client loads its own copy.
        self._models.clear()
        client = load(folder, self._prepared.users_folder)
        users = client.users().gather_every(max(1, len(client.users()) // _USERS_TRIED))
        if not any(answer.items for answer in client.answer([Ask(user) for user in users])):
            return "The served weights give every user an empty list."
        return None

    def baselines(self) -> dict[str, ListMaker]:
        prepared = self._prepared
        makers = baselines(prepared)
        if prepared.item_counts and prepared.half_lives and prepared.half_lives.live:
            trends = Trends(prepared.item_counts, self._info.trained_until, self._replay)
            makers[LIVE_COUNT] = live_count_maker(
                trends, prepared.catalogue, prepared.rules, prepared.half_lives.live
            )
        return makers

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

    def examples(self, predictor: ListMaker, split: str) -> list[Example]:
        examples = self.sets[split].spaced(_EXAMPLES_SHOWN)
        lists = predictor.top(examples.queries, _ITEMS_SHOWN).items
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


def _ids(sequences: Sequences) -> list[list[str]]:
    items = np.split(sequences.items, sequences.offsets[1:-1])
    return [sequences.vocabulary.gather(rows).to_list() for rows in items]
