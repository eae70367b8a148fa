"""A run's sets of examples: validation, test, further validation logs and new visitors."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.contracts import DAY_REPORT, USERS, Json
from seqrec.errors import InputError
from seqrec.tables.parsing.times import format_time
from seqrec.tasks.common.arrays import UNKNOWN, rows_in
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.artifacts.prepared import COUNTS, DRAWN_FROM, EXAMPLES, VISITORS
from seqrec.tasks.next_item.config import HOLDOUT, Recipe
from seqrec.tasks.next_item.data.histories import EVENT_COLUMNS, UserHistories, is_timed
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.splits import HeldOutPeriod, split_log
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.protocols import PeriodExamples, make_examples
from seqrec.tasks.next_item.screening.quarantine import outside_quarantine

log = logging.getLogger(__name__)

_FEW_EXAMPLES = 100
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
    per_event = main.info.protocol == "next_event"
    (folder / EXAMPLES).mkdir()
    for name, period, made in _example_sets(main, recipe, sides):
        destination = folder / EXAMPLES / name
        examples = made.examples
        sample = examples.capped(recipe.data.max_examples, per_event)
        sample.save(destination)
        made.visitors.capped(recipe.data.max_examples, per_event).save(destination / VISITORS)
        if examples.log is not main.users:
            examples.log.save(destination / USERS)
        counts = made.counts.model_copy(update=_unknown_targets(examples, main.catalogue))
        (destination / COUNTS).write_text(counts.model_dump_json())
        summary[name] = counts.model_dump(include=_SUMMARY)
        if len(sample) < len(examples):
            (destination / DRAWN_FROM).write_text(str(len(examples)))
            summary[name]["examples_drawn"] = len(sample)
        if main.info.split == "time" and len(examples):
            summary[name]["after"] = format_time(period.as_of[0])
        if name == "valid":
            _check_validation(made, main.info)
    return summary


def longer_log_advice(info: DataInfo) -> str:
    if info.split == "time":
        return "Give a longer log, change data.holdout, or set data.split=leave_one_out."
    return "Give a longer log."


def _example_sets(
    main: SplitLog, recipe: Recipe, sides: Mapping[str, list[Path]]
) -> Iterator[tuple[str, HeldOutPeriod, PeriodExamples]]:
    """Each set with its name. The validation set that decides is `valid`."""
    for index, source in enumerate(recipe.data.validation_sources()):
        name = "valid" if index == 0 else source
        if source == HOLDOUT:
            yield name, main.valid, make_examples(main.users, main.valid, main.info, main.retired)
        else:
            events = reader.events(sides[f"validation {source}"], recipe, main.info.context)
            if DAY_REPORT in sides:
                events = outside_quarantine(events, sides[DAY_REPORT][0], recipe.data.timezone)
            yield name, *_examples_of_other_log(source, events, main, recipe.data.holdout)
    yield "test", main.test, make_examples(main.users, main.test, main.info, main.retired)


def _examples_of_other_log(
    name: str, events: pl.LazyFrame, main: SplitLog, holdout: float | str
) -> tuple[HeldOutPeriod, PeriodExamples]:
    """From that log's newest period. The main log's training and test events are no targets."""
    if is_timed(events) != main.info.timed:
        raise InputError(
            f"Of the data and the validation set '{name}', only one has times. Give them to both."
        )
    histories = main.users.histories
    tested = UserHistories(main.users.ids, main.test.events(histories)).events()
    trained = UserHistories(main.users.ids, histories.first(main.valid.before))

    def untrained(examples: RankingExamples) -> RankingExamples:
        return examples.keeping(~UserHistories(examples.users, examples.targets).among(trained))

    events = events.with_columns(pl.col("time").fill_null(0))
    events = events.join(tested.lazy(), on=EVENT_COLUMNS, how="anti", maintain_order="left")
    if not events.limit(1).collect().is_empty():
        users = UserHistories.from_events(events, main.info.target_types)
        # Only the main log's folder holds the table, which is where forgotten users leave it.
        users = replace(users.with_table(main.users.table), table=None)
        _, period = split_log(users.histories, main.info.split, holdout)
        made = make_examples(users, period, main.info, main.retired)
        if len(examples := untrained(made.examples)):
            sizes = {"examples": len(examples), "targets": len(examples.targets.items)}
            counts = made.counts.model_copy(update=sizes)
            return period, PeriodExamples(examples, untrained(made.visitors), counts)
    raise InputError(
        f"The validation set '{name}' has no user with both a history and a target that is neither "
        "trained on nor tested. Give a log that holds its users' earlier events too."
    )


def _unknown_targets(examples: RankingExamples, catalogue: pl.Series) -> Json:
    targets = examples.targets
    cold = targets.items[rows_in(catalogue, targets.vocabulary)[targets.items] == UNKNOWN]
    return {"targets_not_in_vocabulary": len(cold), "items_not_in_vocabulary": len(np.unique(cold))}


def _check_validation(valid: PeriodExamples, info: DataInfo) -> None:
    with_history = np.count_nonzero(valid.examples.ends)
    if not with_history:
        fix = longer_log_advice(info)
        if valid.counts.repeats_left_out:
            fix = "The held-out events are all repeats: set data.repeats=true."
        elif info.protocol == "next_event" and valid.counts.target_events:
            fix = (
                "An event's history is what its user had at an earlier time, and here they had "
                "nothing. Give finer times, or set data.split=leave_one_out to go by file order."
            )
        raise InputError(
            f"Too little data: no user has both a history and a validation target. {fix}"
        )
    if with_history < _FEW_EXAMPLES:
        unit = "events" if info.protocol == "next_event" else "users"
        log.warning("Only %d %s can be validated, so the metrics are noisy.", with_history, unit)
