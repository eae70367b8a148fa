"""Flushed live events as a source of an event log: their part, and those that an export has too.

A server writes these Parquet files with fixed columns, so the recipe's keys for reading a file do
not apply to them. The keys of an event's context stand for an export's further columns.
"""

import json
from pathlib import Path

import polars as pl

from seqrec.tables.columns import CLEAR_ZERO_FRACTION, as_ids, cell_text
from seqrec.tables.events.part_files import COLUMNS, EVENTS, EXTRA_PREFIX, EventPart
from seqrec.tables.events.users import SESSION
from seqrec.tables.reader import DROPPED, FileReport
from seqrec.tables.streams import first_bytes
from seqrec.tables.table import column, scan_parquet

POSITION = "seqrec_position"
"""The column by which such a file is known: each event's position in its live log."""
LAYOUT = "flushed live events"
EVENT_ID = "event_id"
IS_REPEAT = "is repeat"
"""Null in an export's rows. In a live event's, whether an earlier row is the same event."""

_LOGIN = "a login without an item"
_SECOND = "second"
_OCCURRENCE = "occurrence"


def is_flushed_file(source: Path) -> bool:
    if not first_bytes(source).startswith(b"PAR1"):
        return False
    try:
        return POSITION in scan_parquet(source).collect_schema()
    except (pl.exceptions.PolarsError, OSError):
        return False  # The usual reader explains what is wrong with it.


def is_flushed_part(part: EventPart) -> bool:
    return POSITION in part.stored


def write_flushed_part(source: Path, folder: Path) -> FileReport:
    rows = scan_parquet(source).with_columns(line=pl.int_range(1, pl.len() + 1))
    item = pl.col("item")
    others = ("type", SESSION, EVENT_ID, "context", POSITION)
    rows.filter(item.is_not_null()).select(
        "user",
        as_ids(item, CLEAR_ZERO_FRACTION).alias("item"),
        "time",
        _context_value(pl.col("context"), "rating").cast(pl.Float64, strict=False).alias("rating"),
        "line",
        *(pl.col(name).alias(EXTRA_PREFIX + name) for name in others),
    ).sink_parquet(folder / EVENTS, compression_level=1)
    dropped = rows.filter(item.is_null()).select(
        "line", reason=pl.lit(_LOGIN), sheet=pl.lit(None, pl.String)
    )
    dropped.sink_parquet(folder / DROPPED)
    read, logins, sessions = (
        rows.select(pl.len(), item.null_count(), pl.col(SESSION).count()).collect().row(0)
    )
    roles = {role: role for role in ("user", "item", "time", "rating")}
    if sessions:
        roles[SESSION] = SESSION
    (folder / COLUMNS).write_text(json.dumps(roles))
    return FileReport(LAYOUT, roles, read, {_LOGIN: logins} if logins else {}, None, [])


def flushed_cells(part: EventPart, name: str) -> pl.Expr:
    """As text, a column of a part of live events, or else the key of that name in the context."""
    in_context = _context_value(column(f"{EXTRA_PREFIX}context"), name)
    stored = part.find(name)
    return pl.coalesce(cell_text(part.table, stored), in_context) if stored else in_context


def beside_export(export: pl.LazyFrame | None, live: pl.LazyFrame) -> pl.LazyFrame:
    """The export's rows and then the live events, in the export's columns and with IS_REPEAT.

    A live event is the export's if they have the same item and `event_id`, or the same item and
    second and either user or session. Each of the export's rows stands for one live event.
    """
    has_id = pl.col(EVENT_ID).is_not_null()
    is_first = pl.struct(POSITION, "user").is_first_distinct()
    is_first &= ~has_id | pl.col(EVENT_ID).is_first_distinct()
    is_repeat = live.select(~is_first).collect().to_series()
    if export is not None:
        columns = export.collect_schema()
        live = pl.concat([export.clear(), live], how="diagonal_relaxed")
        firsts = live.with_row_index().filter(pl.lit(~is_repeat))
        for keys in ([EVENT_ID], ["user", _SECOND], [SESSION, _SECOND]):
            if keys[0] in columns:
                is_repeat.scatter(_shared_rows(firsts, export, ["item", *keys]), True)
        if EVENT_ID in columns:
            export = _with_live_times(export, firsts)
        live = live.select(columns.names())
    live = pl.concat([live, is_repeat.rename(IS_REPEAT).to_frame().lazy()], how="horizontal")
    return live if export is None else pl.concat([export, live], how="diagonal_relaxed")


def _shared_rows(live: pl.LazyFrame, export: pl.LazyFrame, keys: list[str]) -> pl.Series:
    """The `index` of the live events that pair off with the export's rows, by these columns."""
    second = pl.col("time").floor().alias(_SECOND)
    occurrence = pl.int_range(pl.len()).over(keys).alias(_OCCURRENCE)
    ours = live.with_columns(second).select("index", *keys).drop_nulls()
    theirs = export.with_columns(second).select(keys).join(ours, on=keys, how="semi")
    paired = ours.with_columns(occurrence).join(
        theirs.with_columns(occurrence), on=[*keys, _OCCURRENCE], how="semi"
    )
    return paired.select("index").collect().to_series()


def _with_live_times(export: pl.LazyFrame, live: pl.LazyFrame) -> pl.LazyFrame:
    """A server knows by their times which of its events a model has, so those have to stay."""
    times = live.select(EVENT_ID, "item", live_time="time").drop_nulls()
    rows = export.join(times, on=[EVENT_ID, "item"], how="left", maintain_order="left")
    differs = pl.col("live_time").floor() != pl.col("time").floor()
    time = pl.when(differs).then("live_time").otherwise("time")
    return rows.with_columns(time=time).drop("live_time")


def _context_value(context: pl.Expr, key: str) -> pl.Expr:
    return context.str.json_path_match(f"$[{json.dumps(key, ensure_ascii=False)}]")
