"""The preprocess stage: from parsed files to histories, vocabularies, examples and baselines."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.contracts import DAY_REPORT, USERS, Json, VectorCache
from seqrec.errors import InputError
from seqrec.tables.side_tables.features import LEFT_OUT
from seqrec.tables.side_tables.id_lists import read_items
from seqrec.tables.side_tables.matching import KnownIds
from seqrec.tasks.common.arrays import UNKNOWN
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.artifacts.baselines import choose_half_lives, fit_baselines
from seqrec.tasks.next_item.artifacts.example_sets import (
    SplitLog,
    add_user_codes,
    longer_log_advice,
    write_example_sets,
)
from seqrec.tasks.next_item.artifacts.later_events import write_later_events
from seqrec.tasks.next_item.artifacts.prepared import (
    BASELINES,
    DATA_INFO,
    HALF_LIVES,
    ITEM_COUNTS,
    LATER_EVENTS,
    SCORED,
    SERVED,
    PreparedLog,
)
from seqrec.tasks.next_item.config import DataSettings, Recipe
from seqrec.tasks.next_item.data.decisions import choose_split, decide
from seqrec.tasks.next_item.data.event_attributes import target_types
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.item_table import ItemTable
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.segments import (
    FEWEST_USERS,
    SegmentSource,
    column_code,
    find_segments,
)
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.data.splits import split_log
from seqrec.tasks.next_item.data.text_model import TextModel
from seqrec.tasks.next_item.data.user_table import UserTable
from seqrec.tasks.next_item.data.vocabulary import write_recommendable
from seqrec.tasks.next_item.ranking.protocols import retired_mask
from seqrec.tasks.next_item.scorers.registry import save_scorers
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.strategy import strategy_for

log = logging.getLogger(__name__)

_MIN_TRAINING_TARGETS = 10


def preprocess(
    parts: list[Path],
    recipe: Recipe,
    folder: Path,
    sides: Mapping[str, list[Path]],
    cache: VectorCache | None = None,
) -> Json:
    """Writes what `PreparedLog` reads, and returns a summary for the report."""
    summary = _write_log(parts, recipe, folder, sides, cache)
    if summary["split"] == "time":
        half_lives = choose_half_lives(PreparedLog(folder))
        (folder / HALF_LIVES).write_text(half_lives.model_dump_json())
        summary["half-lives"] = half_lives.model_dump(exclude_none=True)
    save_scorers(fit_baselines(PreparedLog(folder)), folder / BASELINES)
    return summary


def _write_log(
    parts: list[Path],
    recipe: Recipe,
    folder: Path,
    sides: Mapping[str, list[Path]],
    cache: VectorCache | None,
) -> Json:
    data = recipe.data
    day_report = sides[DAY_REPORT][0] if DAY_REPORT in sides else None
    written = reader.write_users(parts, recipe, folder / USERS, day_report)
    context = written.context
    split = choose_split(data, written.timed)
    user_kinds: dict[str, str] = {}
    if "user table" in sides:
        user_kinds = _add_user_table(sides["user table"][0], data, folder / USERS)
    users = UserHistories.open(folder / USERS, target_types(data))
    valid, test = split_log(users.histories, split, data.holdout)
    training = valid.earlier_events(users.histories)

    table = None
    table_summary = None
    if "item table" in sides:
        path = sides["item table"][0]
        text_model = TextModel.of(data.text_model, sides, cache)
        table, table_summary = ItemTable.read(path, data, users.histories.vocabulary, text_model)
        table.save(folder)
    retired = None
    if "retired" in sides:
        retired = _read_retired(sides["retired"][0], data, users.histories.vocabulary, table)
    cold = table.described() if table and data.cold_items else None
    scored = write_recommendable(training, data, retired, cold, folder / SCORED)
    served = write_recommendable(users.histories, data, retired, cold, folder / SERVED)

    info, reasons = decide(data, users.histories, training, written.timed, split, (valid, test))
    info.item_features = bool(table and table.features)
    info.context = context
    info.retired = [] if retired is None else retired.to_list()
    _check_training(scored, info)
    (folder / DATA_INFO).write_text(info.model_dump_json())
    if split == "time":
        ItemCounts.of(scored).save(folder / ITEM_COUNTS)
    if info.protocol == "next_event":
        is_retired = retired_mask(users.histories.vocabulary, retired)
        write_later_events(users.histories, info.trained_until, is_retired, folder / LATER_EVENTS)

    summary: Json = {"split": split, **reasons, "train": _sizes(scored), "refit": _sizes(served)}
    if table_summary:
        summary["item table"] = table_summary
    if users.table:
        described = int(np.count_nonzero(users.table.rows_of(users.ids) != UNKNOWN))
        columns = _describe_segments(scored, "user table", user_kinds)
        summary["user table"] = {f"of {len(users.ids):,} users described": described, **columns}
    if context.kinds:
        summary["context"] = _describe_segments(scored, "context", context.kinds)
    main = SplitLog(users, training, valid, test, info, retired, scored.vocabulary)
    return summary | write_example_sets(main, recipe, sides, folder)


def _add_user_table(path: Path, data: DataSettings, users: Path) -> dict[str, str]:
    """Reads the table into the folder of the users, and returns each column's kind."""
    table, kinds = UserTable.read(path, data, UserHistories.open(users).ids)
    add_user_codes(users, table)
    table.save(users)
    return kinds


def _read_retired(
    path: Path, data: DataSettings, logged: pl.Series, table: ItemTable | None
) -> pl.Series:
    """The ids in `data.retired`, checked against those of the log and the item table."""
    listed = read_items(path, data.table_text_options, data.columns.item)
    known = KnownIds([*logged, *(table.ids if table else ())])
    known.check(str(path), known.spelt(listed.ids), "ban", listed.cells)
    return pl.Series(known.every_spelling(listed.ids), dtype=pl.String).unique(maintain_order=True)


def _describe_segments(events: Sequences, source: SegmentSource, kinds: Mapping[str, str]) -> Json:
    """Each column's kind and its number of segments. One that has fewer than two is warned of."""
    found = {column: len(each.lows) for column, each in find_segments(events, source).items()}
    summary: Json = {}
    for name, kind in kinds.items():
        count = found.get(column_code(source, name), 0)
        summary[f"column {name}"] = kind if kind == LEFT_OUT else f"{kind} in {count:,} segments"
        if kind != LEFT_OUT and count < 2:
            log.warning(
                "The column '%s' of the %s changes no list: it needs two values that at least %d "
                "users share in the training events.",
                name,
                source,
                FEWEST_USERS,
            )
    return summary


def _sizes(sequences: Sequences) -> Json:
    return {
        "events": len(sequences.items),
        "users": int(np.count_nonzero(sequences.lengths)),
        "items": len(sequences.vocabulary),
    }


def _check_training(scored: Sequences, info: DataInfo) -> None:
    strategy = strategy_for(info)
    items = np.count_nonzero(scored.item_counts())
    targets = sum(strategy.count_targets(block.until_last_target()) for block in scored.blocks())
    if targets < _MIN_TRAINING_TARGETS or items < 2:
        raise InputError(
            f"Too little data: after the split and the minimum counts (data.min_item_events, "
            f"data.min_user_events), {targets} training {strategy.tokens} "
            f"follow another by the same user, over {items} items. At least "
            f"{_MIN_TRAINING_TARGETS} and 2 items are needed. {longer_log_advice(info)}"
        )
