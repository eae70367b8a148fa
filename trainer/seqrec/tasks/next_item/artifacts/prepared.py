"""The preprocess stage's artifact, as training and evaluation read it."""

import json
import math
from functools import cached_property
from pathlib import Path

import polars as pl

from seqrec.contracts import USERS
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.item_table import ItemTable
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListRules, Scorer
from seqrec.tasks.next_item.ranking.protocols import PeriodCounts
from seqrec.tasks.next_item.ranking.scores import GlobalScores
from seqrec.tasks.next_item.scorers.fading_count import FadingCount, HalfLives
from seqrec.tasks.next_item.scorers.registry import StoredScorer, load_scorers
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import Replay
from seqrec.tasks.next_item.strategy import strategy_for

SCORED = "scored"
SERVED = "served"
EXAMPLES = "examples"
DATA_INFO = "facts.json"
BASELINES = "baselines.safetensors"
ITEM_COUNTS = "counts.safetensors"
HALF_LIVES = "half_lives.json"
LATER_EVENTS = "later_events.parquet"
# In a set's folder.
DRAWN_FROM = "drawn_from.json"
COUNTS = "counts.json"
VISITORS = "visitors"


class PreparedLog:
    """A preprocessed log's folder: histories, example sets, baselines and the item table."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.info = DataInfo.model_validate_json((folder / DATA_INFO).read_text())
        self.strategy = strategy_for(self.info)
        self.rules = ListRules.of(self.info)

    @cached_property
    def scored(self) -> Sequences:
        """What the scored weights learn from: the training events."""
        return Sequences.open(self._folder / SCORED, self.info.target_types)

    @cached_property
    def served(self) -> Sequences:
        """What the served weights learn from: all events."""
        return Sequences.open(self._folder / SERVED, self.info.target_types)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(self.scored)

    @cached_property
    def users(self) -> UserHistories:
        return UserHistories.open(self.users_folder(), self.info.target_types)

    @cached_property
    def popularity(self) -> GlobalScores:
        """The order of the items by their target events in training."""
        return Catalogue(self.scored.vocabulary, self.scored.target_counts()).popularity

    @cached_property
    def item_counts(self) -> ItemCounts | None:
        """At the end of training. Leave-one-out has no such moment, and format 1 no counts."""
        path = self._folder / ITEM_COUNTS
        return ItemCounts.open(path, self.catalogue.ids) if path.exists() else None

    @cached_property
    def half_lives(self) -> HalfLives | None:
        path = self._folder / HALF_LIVES
        return HalfLives.model_validate_json(path.read_text()) if path.exists() else None

    @cached_property
    def for_visitors(self) -> Scorer | None:
        """What is popular at the end of training."""
        if self.item_counts is None or self.half_lives is None:
            return None
        return FadingCount(self.item_counts, self.half_lives.visitors, self.catalogue)

    def later_events(self) -> pl.LazyFrame:
        """Under `next_event`: the `item` and `time` of the held-out events that count, in order."""
        return pl.scan_parquet(self._folder / LATER_EVENTS, glob=False)

    def replay(self, until: float = math.inf) -> Replay:
        """Under `next_event`: the item counts through the held-out events up to this time."""
        assert self.item_counts is not None
        events = self.later_events().filter(pl.col("time") <= until)
        return Replay(self.item_counts, events.collect())

    @cached_property
    def item_table(self) -> ItemTable | None:
        return ItemTable.open(self._folder)

    def users_folder(self) -> Path:
        return self._folder / USERS

    def baselines(self) -> dict[str, StoredScorer]:
        """The baselines that preprocess has fitted, if it has."""
        path = self._folder / BASELINES
        return load_scorers(path) if path.exists() else {}

    def validation(self) -> RankingExamples:
        return self.examples("valid")

    def example_sets(self) -> list[str]:
        """`valid`, which decides, `test`, and any further validation sets."""
        names = sorted(path.name for path in (self._folder / EXAMPLES).iterdir())
        return sorted(names, key=lambda name: (name != "valid", name != "test"))

    def drawn_from(self, name: str) -> int | None:
        """The number of examples of which this set is a sample, if it is one."""
        path = self._folder / EXAMPLES / name / DRAWN_FROM
        return json.loads(path.read_text()) if path.exists() else None

    def counts(self, name: str) -> PeriodCounts | None:
        """How much of its period a set tests. Format 1 does not say."""
        path = self._folder / EXAMPLES / name / COUNTS
        return PeriodCounts.model_validate_json(path.read_text()) if path.exists() else None

    def examples(self, name: str) -> RankingExamples:
        return RankingExamples.open(self._folder / EXAMPLES / name, self._users_of(name))

    def visitors(self, name: str) -> RankingExamples:
        """The examples of a set's period that have no history."""
        folder = self._folder / EXAMPLES / name / VISITORS
        if not folder.exists():
            return self.examples(name).spaced(0)
        return RankingExamples.open(folder, self._users_of(name))

    def _users_of(self, name: str) -> UserHistories:
        """A further validation set has users of its own."""
        folder = self._folder / EXAMPLES / name / USERS
        return UserHistories.open(folder, self.info.target_types) if folder.exists() else self.users
