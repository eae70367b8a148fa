"""From parts to sequences, vocabularies and evaluation examples."""

import json
import logging
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.contracts import USERS, Json
from seqrec.errors import InputError
from seqrec.tables.times import format_time
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.config import DataSettings, Recipe
from seqrec.tasks.next_item.prepared import FACTS, SCORED, SERVED
from seqrec.tasks.next_item.sequences import UNKNOWN, Sequences, offsets_of, rows_in
from seqrec.tasks.next_item.splits import Window, by_time, leave_one_out
from seqrec.tasks.next_item.users import Users

log = logging.getLogger(__name__)

_MIN_TRAINING_TARGETS = 10
_FEW_EXAMPLES = 100
_MANY_REPEATS = 0.1


def preprocess(parts: list[Path], recipe: Recipe, folder: Path) -> Json:
    data, events = recipe.data, reader.events(parts, recipe)
    timed = _is_timed(events)
    split = _choose_split(data, timed)
    users = _gather(events)
    histories = users.histories
    valid, test = by_time(histories, data.holdout) if split == "time" else leave_one_out(histories)
    scored = _frequent(histories.cut(histories.offsets[:-1], valid.before), data)
    served = _frequent(histories, data)
    users.save(folder / USERS)
    scored.save(folder / SCORED)
    served.save(folder / SERVED)
    facts = {"split": split, "timed": timed, "newest_event": float(histories.times.max())}
    (folder / FACTS).write_text(json.dumps(facts))
    summary: Json = {"split": split, "train": _sizes(scored), "refit": _sizes(served)}
    for name, window in (("valid", valid), ("test", test)):
        summary[name] = _write_examples(histories, window, scored, data, folder, name)
    _check_enough(scored, summary)
    if split == "time":
        summary["valid"]["after"] = format_time(valid.as_of[0])
        summary["test"]["after"] = format_time(test.as_of[0])
    return summary


def _is_timed(events: pl.LazyFrame) -> bool:
    with_time, total = events.select(pl.col("time").count(), pl.len()).collect().row(0)
    if 0 < with_time < total:
        raise InputError(
            "Some of the files have a time column and some have none. Add it to the others, or "
            "set data.columns.time=none to take all events in file order."
        )
    return bool(with_time)


def _choose_split(data: DataSettings, timed: bool) -> str:
    if data.split == "time" and not timed:
        raise InputError(
            "data.split is time, but the log has no times. Name its time column with "
            "data.columns.time, or set data.split=leave_one_out."
        )
    if data.split is None and not timed:
        log.info("The log has no times, so events keep file order and the split is leave-one-out.")
    return data.split or ("time" if timed else "leave_one_out")


def _gather(events: pl.LazyFrame) -> Users:
    """Users and items in the order of their ids; events by time, and then in file order."""
    users, items = (
        events.select(pl.col(name).unique().sort()).collect().to_series()
        for name in ("user", "item")
    )
    coded = events.select(
        pl.col("user").cast(pl.Enum(users)).to_physical(),
        pl.col("item").cast(pl.Enum(items)).to_physical(),
        pl.col("time").fill_null(0),
    )
    ordered = coded.sort("user", "time", maintain_order=True).collect()
    offsets = offsets_of(np.bincount(ordered["user"].to_numpy()))
    rows = ordered["item"].to_numpy().astype(np.int64)
    return Users(users, Sequences(items, offsets, rows, ordered["time"].to_numpy()))


def _frequent(sequences: Sequences, data: DataSettings) -> Sequences:
    """Without the rare items, and then without the events of users who have too few left."""
    kept = sequences.item_counts() >= data.min_item_events
    rows = np.where(kept, np.cumsum(kept) - 1, UNKNOWN)
    sequences = sequences.translate(sequences.vocabulary.filter(kept), rows)
    enough = sequences.lengths >= data.min_user_events
    return sequences.where(enough[sequences.owners])


def _sizes(sequences: Sequences) -> Json:
    return {
        "events": len(sequences.items),
        "users": int(np.count_nonzero(sequences.lengths)),
        "items": len(sequences.vocabulary),
    }


def _write_examples(
    histories: Sequences,
    window: Window,
    scored: Sequences,
    data: DataSettings,
    folder: Path,
    name: str,
) -> Json:
    """An example for each user with an event before the window and a target in it."""
    starts = histories.offsets[:-1]
    inside = histories.cut(starts + window.before, window.inside)

    def pairs(sequences: Sequences) -> np.ndarray:
        return sequences.owners * len(histories.vocabulary) + sequences.items

    is_first = np.zeros(len(inside.items), bool)
    is_first[np.unique(pairs(inside), return_index=True)[1]] = True
    targets = inside.where(is_first & (window.before > 0)[inside.owners])
    repeated = np.isin(pairs(targets), pairs(histories.cut(starts, window.before)))
    if not data.repeats:
        if name == "valid" and repeated.sum() > _MANY_REPEATS * len(repeated):
            log.warning(
                "%.0f%% of the validation targets are items that the user had before. They are "
                "never recommended unless you set data.repeats=true.",
                100 * repeated.mean(),
            )
        targets = targets.where(~repeated)
    chosen = np.flatnonzero(targets.lengths)
    index = {"sequence": chosen, "history": window.before[chosen], "as_of": window.as_of[chosen]}
    pl.DataFrame(index).write_parquet(folder / f"{name}.parquet")
    targets.select(chosen).save(folder / f"{name}_targets")
    cold_items = rows_in(scored.vocabulary, histories.vocabulary)[targets.items] == UNKNOWN
    return {
        "events": len(inside.items),
        "examples": len(chosen),
        "targets": len(targets.items),
        "targets_not_in_vocabulary": int(cold_items.sum()),
        "repeats_left_out": 0 if data.repeats else int(repeated.sum()),
        "users_without_history": int(np.count_nonzero((window.before == 0) & (window.inside > 0))),
    }


def _check_enough(scored: Sequences, summary: Json) -> None:
    targets = int(np.maximum(scored.lengths - 1, 0).sum())
    valid = summary["valid"]
    other_split = ", change data.holdout, or set data.split=leave_one_out"
    fix = f"Give a longer log{other_split if summary['split'] == 'time' else ''}."
    if targets < _MIN_TRAINING_TARGETS or len(scored.vocabulary) < 2:
        raise InputError(
            f"Too little data: after the split and the minimum counts (data.min_item_events, "
            f"data.min_user_events), {targets} training events follow another by the same user, "
            f"over {len(scored.vocabulary)} items. At least {_MIN_TRAINING_TARGETS} events and 2 "
            f"items are needed. {fix}"
        )
    if not valid["examples"]:
        if valid["repeats_left_out"]:
            fix = "The held-out events are all repeats: set data.repeats=true."
        raise InputError(
            f"Too little data: no user has both a history and a validation target. {fix}"
        )
    if valid["examples"] < _FEW_EXAMPLES:
        log.warning("Only %d users can be validated, so the metrics are noisy.", valid["examples"])
