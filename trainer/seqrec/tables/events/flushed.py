"""Flushed live events as a source of an event log: their part, and those that an export has too.

A server writes these Parquet files with fixed columns, so the recipe's keys for reading a file do
not apply to them. The keys of an event's context stand for an export's further columns.
"""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from seqrec.tables.columns import CLEAR_ZERO_FRACTION, as_ids, cell_text
from seqrec.tables.events.part_files import COLUMNS, EVENTS, EXTRA_PREFIX, EventPart
from seqrec.tables.events.users import SESSION
from seqrec.tables.partitioned import ROW, PartitionedFrame, concat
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
_IS_COPY = "is copy"
_LIVE_TIME = "live time"
_MATCHING = "matching live events"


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
    rows = scan_parquet(source).with_row_index("line", offset=1).cast({"line": pl.Int64})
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


def beside_export(export: PartitionedFrame | None, live: PartitionedFrame) -> PartitionedFrame:
    """The export's rows and then the live events, in the export's columns and with IS_REPEAT.

    A live event is the export's if they have the same item and `event_id`, or the same item and
    second and either user or session. Each of the export's rows stands for one live event.
    """
    live = live.numbered()
    copies = chain(
        live.repeats(_MATCHING, POSITION, "user"),
        live.filter(pl.col(EVENT_ID).is_not_null()).repeats(_MATCHING, EVENT_ID),
    )
    live = live.marked(_IS_COPY, copies).cached()
    if export is None:
        return live.with_columns(pl.col(_IS_COPY).alias(IS_REPEAT)).drop(ROW, _IS_COPY)
    columns = export.schema
    empty = pl.LazyFrame(schema=columns)
    live = live.pipe(lambda rows: pl.concat([empty, rows], how="diagonal_relaxed"))
    firsts = live.filter(~pl.col(_IS_COPY))
    live = live.marked(IS_REPEAT, _in_export(firsts, export))
    if EVENT_ID in columns:
        export = _with_live_times(export, firsts)
    return concat(
        export, live.select(pl.selectors.by_name(columns), pl.col(IS_REPEAT) | pl.col(_IS_COPY))
    )


def _in_export(live: PartitionedFrame, export: PartitionedFrame) -> Iterator[pl.DataFrame]:
    """The ROWs of the live events that pair off with the export's rows."""
    if EVENT_ID in export.schema:
        yield from live.shared(_MATCHING, export, "item", EVENT_ID)
    second = pl.col("time").floor().alias(_SECOND)
    live = live.with_columns(second)
    first = live.select(pl.min(_SECOND)).collect().to_series().min()
    # Most of an export is older than any live event, and need not be shuffled.
    export = export.with_columns(second).filter(pl.col(_SECOND) >= pl.lit(first))
    for name in ("user", SESSION):
        if name in export.schema:
            yield from live.shared(_MATCHING, export, "item", name, _SECOND)


def _with_live_times(export: PartitionedFrame, live: PartitionedFrame) -> PartitionedFrame:
    """A server knows by their times which of its events a model has, so those have to stay."""
    export = export.numbered()
    times = live.select(EVENT_ID, "item", pl.col("time").alias(_LIVE_TIME))
    both = concat(export.select(ROW, EVENT_ID, "item", "time"), times)
    both = both.filter(pl.col(EVENT_ID).is_not_null()).shuffled(EVENT_ID)
    export = export.joined(both.map(_MATCHING, _other_times))
    return export.with_columns(time=pl.coalesce(_LIVE_TIME, "time")).drop(ROW, _LIVE_TIME)


def _other_times(both: pl.DataFrame) -> pl.DataFrame:
    """The export's ROWs whose live event has another second, with the time of that."""
    export = both.drop(_LIVE_TIME).drop_nulls(ROW)
    live = both.select(EVENT_ID, "item", _LIVE_TIME).drop_nulls()
    pairs = export.join(live, on=[EVENT_ID, "item"])
    return pairs.filter(pl.col(_LIVE_TIME).floor() != pl.col("time").floor()).select(
        ROW, _LIVE_TIME
    )


def _context_value(context: pl.Expr, key: str) -> pl.Expr:
    return context.str.json_path_match(f"$[{json.dumps(key, ensure_ascii=False)}]")
