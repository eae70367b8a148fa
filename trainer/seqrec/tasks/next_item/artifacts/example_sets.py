"""A run's sets of examples: validation, test, further validation logs and new visitors."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.contracts import DAY_REPORT, USERS, Json
from seqrec.errors import InputError
from seqrec.partitions import partition_spans, scratch
from seqrec.tables.parsing.times import format_time
from seqrec.tasks.common.arrays import UNKNOWN, rows_in
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.artifacts.prepared import COUNTS, DRAWN_FROM, EXAMPLES, VISITORS
from seqrec.tasks.next_item.config import HOLDOUT, Recipe
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.partitioned import spill_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.data.splits import HeldOutPeriod, split_log
from seqrec.tasks.next_item.data.user_table import UserTable
from seqrec.tasks.next_item.ranking.examples import RankingExamples, sample_size
from seqrec.tasks.next_item.ranking.protocols import (
    PeriodCounts,
    PeriodExamples,
    examples_by_partition,
)

log = logging.getLogger(__name__)

_FEW_EXAMPLES = 100
# A sample is cut down when it has this many examples too many.
_SURPLUS = 2**19
# The other counts are shown by the evaluate stage.
_SUMMARY = {
    "events",
    "examples",
    "targets",
    "repeats_among_targets",
    "repeats_left_out",
    "users_without_history",
    "targets_not_in_vocabulary",
    "items_not_in_vocabulary",
}


@dataclass(frozen=True)
class SplitLog:
    """The main log with its held-out periods, and the rules by which examples are made of it."""

    users: UserHistories
    training: Sequences
    """The users' events before the validation period, in the log's vocabulary."""
    valid: HeldOutPeriod
    test: HeldOutPeriod
    info: DataInfo
    retired: pl.Series | None
    catalogue: pl.Series
    """The items that the scored weights know."""


def write_example_sets(
    main: SplitLog, recipe: Recipe, sides: Mapping[str, list[Path]], folder: Path
) -> Json:
    """Saves every set, and returns each one's counts by its name."""
    summary: Json = {}
    most = recipe.data.max_examples
    (folder / EXAMPLES).mkdir()

    def write_own(name: str, period: HeldOutPeriod) -> Json:
        parts = examples_by_partition(main.users, period, main.info, main.retired)
        drawn = _ExampleSet(main, main.users, parts, most)
        return drawn.save(folder / EXAMPLES / name, period)

    for index, source in enumerate(recipe.data.validation_sources()):
        # The validation set that decides is `valid`.
        name = "valid" if index == 0 else source
        if source == HOLDOUT:
            summary[name] = write_own(name, main.valid)
        else:
            summary[name] = _write_other_log(source, main, recipe, sides, folder / EXAMPLES / name)
    return summary | {"test": write_own("test", main.test)}


def longer_log_advice(info: DataInfo) -> str:
    if info.split == "time":
        return "Give a longer log, change data.holdout, or set data.split=leave_one_out."
    return "Give a longer log."


class _Sample:
    """What `RankingExamples.capped` would leave of all the examples that are added."""

    def __init__(self, size: int, per_event: bool) -> None:
        self._size = size
        self._per_event = per_event
        self._parts: list[RankingExamples] = []

    def add(self, examples: RankingExamples) -> None:
        if sum(map(len, self._parts)) > 2 * self._size + _SURPLUS:
            self._parts = [self._joined().drawn(self._size, self._per_event)]
        self._parts.append(examples)

    def examples(self) -> RankingExamples:
        return self._joined().capped(self._size, self._per_event)

    def _joined(self) -> RankingExamples:
        return RankingExamples.joined(self._parts, self._per_event)


class _ExampleSet:
    """Samples of a period's examples and of its visitors, with the counts of all of them."""

    def __init__(
        self,
        main: SplitLog,
        users: UserHistories,
        parts: Iterable[PeriodExamples],
        most: int | None,
    ) -> None:
        self._info = main.info
        vocabulary = users.histories.vocabulary
        per_event = main.info.protocol == "next_event"
        size = sample_size(most, per_event, len(vocabulary))
        self._examples = _Sample(size, per_event)
        self._visitors = _Sample(size, per_event)
        self._with_history = 0
        targets = np.zeros(len(vocabulary), np.int64)
        counts = []
        for part in parts:
            self._examples.add(part.examples)
            self._visitors.add(part.visitors)
            self._with_history += int(np.count_nonzero(part.examples.ends))
            np.add.at(targets, part.examples.targets.items, 1)
            counts.append(part.counts)
        cold = targets[rows_in(main.catalogue, vocabulary) == UNKNOWN]
        self.counts = PeriodCounts.total(counts)
        self.counts.targets_not_in_vocabulary = int(cold.sum())
        self.counts.items_not_in_vocabulary = int(np.count_nonzero(cold))

    def save(self, folder: Path, period: HeldOutPeriod) -> Json:
        """Returns the set's summary."""
        if folder.name == "valid":
            self._check_validation()
        sample = self._examples.examples()
        sample.save(folder)
        self._visitors.examples().save(folder / VISITORS)
        (folder / COUNTS).write_text(self.counts.model_dump_json())
        summary = self.counts.model_dump(include=_SUMMARY)
        if len(sample) < self.counts.examples:
            (folder / DRAWN_FROM).write_text(str(self.counts.examples))
            summary["examples_drawn"] = len(sample)
        if self._info.split == "time" and len(sample):
            summary["after"] = format_time(period.as_of[0])
        return summary

    def _check_validation(self) -> None:
        per_event = self._info.protocol == "next_event"
        if not self._with_history:
            fix = longer_log_advice(self._info)
            if self.counts.repeats_left_out:
                fix = "The held-out events are all repeats: set data.repeats=true."
            elif per_event and self.counts.target_events:
                fix = (
                    "An event's history is what its user had at an earlier time, and here they had "
                    "nothing. Give finer times, or set data.split=leave_one_out to go by file "
                    "order."
                )
            raise InputError(
                f"Too little data: no user has both a history and a validation target. {fix}"
            )
        if self._with_history < _FEW_EXAMPLES:
            message = "Only %d %s can be validated, so the metrics are noisy."
            log.warning(message, self._with_history, "events" if per_event else "users")


def _write_other_log(
    name: str, main: SplitLog, recipe: Recipe, sides: Mapping[str, list[Path]], folder: Path
) -> Json:
    """From that log's newest period. The main log's training and test events are no targets."""
    parts = sides[f"validation {name}"]
    day_report = sides[DAY_REPORT][0] if DAY_REPORT in sides else None
    folder.mkdir()
    with scratch() as temporary:
        whole = temporary / USERS
        written = reader.write_users(parts, recipe, whole, day_report, main.info.context)
        if written.timed != main.info.timed:
            raise InputError(
                f"Of the data and the validation set '{name}', only one has times. Give them to "
                "both."
            )
        if written.events:
            _save_untested(UserHistories.open(whole), main, folder / USERS)
    if (folder / USERS).exists():
        # Only the main log's folder holds the table, which is where forgotten users leave it.
        if main.users.table:
            add_user_codes(folder / USERS, main.users.table)
        users = UserHistories.open(folder / USERS, main.info.target_types)
        _, period = split_log(users.histories, main.info.split, recipe.data.holdout)
        trained = UserHistories(main.users.ids, main.training)
        made = examples_by_partition(users, period, main.info, main.retired)
        untrained = (_without_trained(part, trained) for part in made)
        drawn = _ExampleSet(main, users, untrained, recipe.data.max_examples)
        if drawn.counts.examples:
            return drawn.save(folder, period)
    raise InputError(
        f"The validation set '{name}' has no user with both a history and a target that is neither "
        "trained on nor tested. Give a log that holds its users' earlier events too."
    )


def add_user_codes(folder: Path, table: UserTable) -> None:
    """Gives the users who are saved in this folder their rows of the table."""
    np.save(folder / "user_codes.npy", table.codes_of(UserHistories.open(folder).ids))


def _save_untested(users: UserHistories, main: SplitLog, folder: Path) -> None:
    """Saves these histories without the main log's test events, unless nothing else is left."""
    tested = UserHistories(main.users.ids, main.test.events(main.users.histories))

    def untested() -> Iterator[Sequences]:
        for span in partition_spans(users.histories.offsets):
            histories = users.histories.span(span)
            yield histories.where(~UserHistories(users.ids[span], histories).among(tested))
            histories.release()

    left = spill_sequences(untested(), users.histories)
    if len(left.items):
        emptied = users.ids.filter(left.lengths == 0).to_list()
        UserHistories(users.ids, left).save_without(emptied, folder)


def _without_trained(part: PeriodExamples, trained: UserHistories) -> PeriodExamples:
    def untrained(examples: RankingExamples) -> RankingExamples:
        # One sequence for each user, who may have many examples.
        rows, firsts = np.unique(examples.user_rows, return_index=True)
        offsets = examples.targets.offsets[np.append(firsts, len(examples))]
        targets = UserHistories(examples.log.ids[rows], replace(examples.targets, offsets=offsets))
        is_trained = targets.among(trained)
        trained.histories.release()
        return examples.keeping(~is_trained)

    examples = untrained(part.examples)
    sizes = {"examples": len(examples), "targets": len(examples.targets.items)}
    return PeriodExamples(examples, untrained(part.visitors), part.counts.model_copy(update=sizes))
