"""Scoring served models and baselines on the period after a cutoff, for `seqrec backtest`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch

from seqrec.contracts import Json, PeriodRows
from seqrec.errors import InputError
from seqrec.settings import duration_seconds
from seqrec.tables.files.opening import open_table
from seqrec.tables.partitioned import PartitionedFrame
from seqrec.tables.side_tables.id_lists import read_items
from seqrec.tasks.common.arrays import UNKNOWN, Floats, rows_in
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.artifacts.baselines import LIVE_COUNT
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.rankers import Rankers
from seqrec.tasks.next_item.artifacts.saved_model import read_vocabulary
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.data.context import ContextColumns
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.splits import period_between
from seqrec.tasks.next_item.evaluation.explanations import LIVE_MODEL, measured
from seqrec.tasks.next_item.evaluation.joined_log import after_stored, histories_of
from seqrec.tasks.next_item.evaluation.predictors import (
    LiveModel,
    Predictor,
    SavedPredictor,
    all_baselines,
)
from seqrec.tasks.next_item.evaluation.scoring import NextItemScoring
from seqrec.tasks.next_item.ranking.lists import Catalogue
from seqrec.tasks.next_item.ranking.metrics import GOAL
from seqrec.tasks.next_item.ranking.protocols import make_examples
from seqrec.tasks.next_item.scorers.registry import StoredScorer
from seqrec.tasks.next_item.screening.quarantine import outside_quarantine
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import ReplayLog, later_events

_METRICS = (GOAL.metric, "hr@10", "mrr")
_PROTOCOLS = {
    "window": "Each known user's list is made once, at the cutoff, and is scored against "
    "everything that they had in the period (data.protocol=window).",
    "next_event": "Each event of the period is predicted from all that came before it, with the "
    "cutoff's weights (data.protocol=next_event). Item counts are the cutoff's too, as in a "
    "server, except for the predictors that are called live.",
}


class _RefittedLog(PreparedLog):
    """A preprocessed log whose baselines have learnt from all its events, as served weights have.

    They keep the settings that validation chose.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.scored = self.served
        self.catalogue = Catalogue.of(self.served)
        self.item_counts = ItemCounts.of(self.served)

    def baselines(self) -> dict[str, StoredScorer]:
        return {name: each.refitted(self.served) for name, each in super().baselines().items()}


class NextItemTimeline:
    """The task's `contracts.Timeline`."""

    live_model = LIVE_MODEL
    live_baseline = LIVE_COUNT

    def __init__(self, parts: list[Path], recipe: Recipe, day_report: Path | None) -> None:
        self._data = recipe.data
        if duration_seconds(recipe.data.since or ""):
            # Each cutoff counts it back from its own newest event.
            data = recipe.data.model_copy(update={"since": None})
            recipe = recipe.model_copy(update={"data": data})
        self._parts = parts
        self._recipe = recipe
        self._day_report = day_report

    def times(self) -> Floats:
        times = self._events().select("time").collect().to_series().sort()
        if times.has_nulls():
            raise InputError(
                "A backtest needs times, and the log has none. Name its time column with "
                "data.columns.time."
            )
        return times.to_numpy()

    def fixed_settings(self, prepared: Path) -> Json:
        info = PreparedLog(prepared).info
        # Both decide what an example is.
        return {"data.protocol": info.protocol, "data.repeats": info.repeats}

    def score(
        self,
        prepared: Path,
        models: Mapping[str, Path],
        start: float,
        end: float,
        device: torch.device,
    ) -> PeriodRows:
        fresh_folder = next(iter(models.values()))
        until = read_vocabulary(fresh_folder, "served")[1]["until"]
        night = PreparedLog(prepared)
        info = night.info
        # With no refit, the served weights have seen only the training events.
        if until > info.trained_until:
            night = _RefittedLog(prepared)
        users = self._with_period(night, start, end)
        retired = self._retired()
        made = make_examples(users, period_between(users.histories, start, end), info, retired)
        targets = made.examples.targets
        unknown = night.catalogue.rows_of(targets.vocabulary)[targets.items] == UNKNOWN
        counts = made.counts.model_copy(update={"targets_not_in_vocabulary": int(unknown.sum())})
        examples = made.examples.capped(self._data.max_examples, info.protocol == "next_event")
        tested = measured(counts, info)
        if len(examples) < len(made.examples):
            sample = f"{len(examples):,} of {len(made.examples):,} examples (data.max_examples)"
            tested = replace(tested, notes=[*tested.notes, f"The figures are for {sample}."])

        replay = None
        if night.item_counts and info.protocol == "next_event":
            events = later_events(users.histories, until)
            if retired is not None:
                events = events.filter(rows_in(retired, events["item"]) == UNKNOWN)
            replay = ReplayLog(night.item_counts, events.lazy())
        protocol = _PROTOCOLS[info.protocol]
        scoring = NextItemScoring({"test": examples}, protocol, per_event=False, replay=replay)
        served = {
            name: SavedPredictor(scoring.weights(folder, "served", device))
            for name, folder in models.items()
        }
        variants = {}
        if replay and Rankers.open(fresh_folder).live:
            variants[LIVE_MODEL] = LiveModel(scoring.weights(fresh_folder, "served", device))
        groups: list[Mapping[str, Predictor]] = [served, variants, all_baselines(night, until)]
        if not len(examples):
            return PeriodRows(examples.users, {}, {}, {}, tested, protocol)
        everyone = {name: each for group in groups for name, each in group.items()}
        rows = scoring.rows_of_each(everyone, {"test": np.arange(len(examples))})["test"]
        of_models, of_variants, of_baselines = (
            {name: rows[name].select(_METRICS) for name in group} for group in groups
        )
        return PeriodRows(examples.users, of_models, of_variants, of_baselines, tested, protocol)

    def _events(self, context: ContextColumns | None = None) -> PartitionedFrame:
        events = reader.events(self._parts, self._recipe, context)
        return outside_quarantine(events, self._day_report, self._data.timezone)

    def _with_period(self, night: PreparedLog, start: float, end: float) -> UserHistories:
        """The users as the cutoff's run stored them, with the period's events after their own."""
        stored = night.users
        in_period = pl.col("time").is_between(start, end, closed="right")
        period = self._events(night.info.context).filter(in_period)
        events = after_stored(stored, np.inf, period)
        return histories_of(events, stored.histories.target_types, stored.table)

    def _retired(self) -> pl.Series | None:
        data = self._data
        if data.retired is None:
            return None
        with open_table(data.retired) as path:
            return read_items(path, data.table_text_options, data.columns.item).ids
