"""Reading the event log of the next-item task. This module is a `tables.reader.Reader`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import plain_name
from seqrec.tables.events import settings as event_settings
from seqrec.tables.events.part_files import EXTRA_PREFIX, EventPart, drop_users
from seqrec.tables.events.parts import write_part
from seqrec.tables.events.selection import EventLog
from seqrec.tables.events.settings import READER_KEYS
from seqrec.tables.partitioned import PartitionedFrame
from seqrec.tables.reader import FileContext, FileReport, Tally
from seqrec.tasks.next_item.config import DataSettings, Recipe
from seqrec.tasks.next_item.data.context import ContextColumns, ContextKind, context_kind
from seqrec.tasks.next_item.data.event_attributes import require_types, with_attributes
from seqrec.tasks.next_item.data.histories import (
    SESSION,
    UserHistories,
    is_timed,
    save_histories,
    session_hashes,
)
from seqrec.tasks.next_item.demo import write_demo
from seqrec.tasks.next_item.screening.quarantine import outside_quarantine

__all__ = [
    "OWN_NAMES",
    "READER_KEYS",
    "SELECTION_KEYS",
    "copy_users",
    "count",
    "drop_users",
    "events",
    "read_file",
    "write_demo",
    "write_users",
]

OWN_NAMES = None
# The stored histories hold attributes and context, and are shared by all runs with one selection.
SELECTION_KEYS = (*event_settings.SELECTION_KEYS, "data.event_", "data.context", "data.quarantine")


def read_file(source: Path, recipe: Recipe, context: FileContext, folder: Path) -> FileReport:
    return write_part(source, recipe.data, context, folder)


def count(parts: list[Path], recipe: Recipe) -> Tally:
    return _event_log(parts, recipe.data, _logged_context(parts, recipe.data)).tally()


@dataclass(frozen=True)
class WrittenLog:
    """What `write_users` has found in a log."""

    timed: bool
    context: ContextColumns
    events: int


def write_users(
    parts: list[Path],
    recipe: Recipe,
    folder: Path,
    day_report: Path | None = None,
    context: ContextColumns | None = None,
) -> WrittenLog:
    """Writes the selected events into a new folder, as `UserHistories.open` reads them.

    `day_report` has the quarantine. A further log is read with the main log's `context`. If it has
    no event, nothing is written.
    """
    data = recipe.data
    logged = context.in_log() if context else _logged_context(parts, data)
    log = _event_log(parts, data, logged)
    if context is None:
        _check_targets(log, data)
        context = _context_columns(log, data, logged)
    rows = outside_quarantine(_events(log, data, context), day_report, data.timezone)
    (count,) = rows.totals(pl.len())
    written = WrittenLog(is_timed(rows), context, count)
    if count:
        save_histories(rows, folder)
    return written


def events(
    parts: list[Path], recipe: Recipe, context: ContextColumns | None = None
) -> PartitionedFrame:
    """The selected events in file order: user, item, time, any session, attributes and context."""
    context = context or ContextColumns()
    return _events(_event_log(parts, recipe.data, context.in_log()), recipe.data, context)


def _events(log: EventLog, data: DataSettings, context: ContextColumns) -> PartitionedFrame:
    sessions = [session_hashes(pl.col(SESSION))] if log.has_sessions else []
    extras = {EXTRA_PREFIX + name for name in (data.event_type, data.event_weight) if name}
    has_attributes = bool(extras or data.event_rating)
    extras |= {EXTRA_PREFIX + name for name in context.in_log()}
    rows = log.events(*sessions, "rating", *extras)
    rows = with_attributes(rows, data) if has_attributes else rows.drop("rating")
    return rows.with_columns(*context.of_events(rows)).drop(*extras).cached()


def _context_columns(log: EventLog, data: DataSettings, logged: list[str]) -> ContextColumns:
    """How this log's `data.context` is read."""
    if not data.context_names():
        return ContextColumns()
    rows = log.events(*(EXTRA_PREFIX + name for name in logged))
    kinds = {
        name: (kind or context_kind(rows, name)) if name in logged else plain_name(name)
        for name, kind in data.context_names().items()
    }
    return ContextColumns(kinds=cast(dict[str, ContextKind], kinds), timezone=data.timezone)


def _logged_context(parts: list[Path], data: DataSettings) -> list[str]:
    """The names in `data.context` that the log needs as columns. The time gives the others."""
    logged = []
    opened = [EventPart(part) for part in parts] if data.context_names() else []
    for name in data.context_names():
        roles = {part.role_of(name) for part in opened}
        if plain_name(name) in ("hour", "weekday") and roles <= {None, "time", "time_of_day"}:
            if not all("time" in part.roles for part in opened):
                raise InputError(
                    f"data.context names '{name}', and the log has neither that column nor times. "
                    "Name its time column with data.columns.time."
                )
        elif taken := roles - {None, "extra"}:
            raise InputError(
                f"data.context names '{name}', which is the log's {min(map(str, taken))} column. "
                "Name what a request knows beside its user, like a device, hour or weekday."
            )
        else:
            logged.append(name)
    return logged


def _check_targets(log: EventLog, data: DataSettings) -> None:
    """Refuses a `data.target_events` that names a type which no selected event has."""
    if data.event_type and data.target_events:
        typed = log.events(EXTRA_PREFIX + data.event_type)
        require_types(typed, data.event_type, data.target_names())


def _event_log(parts: list[Path], data: DataSettings, context: Iterable[str] = ()) -> EventLog:
    named = {"data.event_type": data.event_type, "data.event_weight": data.event_weight}
    extras = {name: key for key, name in named.items() if name}
    extras |= dict.fromkeys(context, "data.context")
    ratings_needed_by = "data.event_rating" if data.event_rating else None
    return EventLog(parts, data, extras, ratings_needed_by, drop_strays=data.quarantine)


def copy_users(source: Path, without: list[str], folder: Path) -> None:
    UserHistories.open(source).save_without(without, folder)
