"""Parsing one file of an event log into a part: its rows become events or counted drops."""

import json
import tempfile
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import (
    GROUPED_ID,
    LOSSY_ID,
    ROUNDED_ID,
    as_ids,
    cell_text,
    clear_ids,
    id_text,
    means_missing,
)
from seqrec.tables.events.flushed import is_flushed_file, write_flushed_part
from seqrec.tables.events.part_files import COLUMNS, EVENTS, EXTRA_PREFIX, EventPart, list_spellings
from seqrec.tables.events.roles import IDS, ROLES, choose_columns, has_ids, passed_over
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.events.users import STAND_INS, is_placeholder
from seqrec.tables.files.partitions import with_partition
from seqrec.tables.formats.detect import read_table
from seqrec.tables.parsing.numbers import number
from seqrec.tables.parsing.times import TimeColumn, TimeSettings, time_column
from seqrec.tables.reader import DROPPED, FileContext, FileReport
from seqrec.tables.table import (
    FAULT,
    LINE,
    NOTE,
    REPEATED_HEADER,
    SHEET,
    Table,
    column,
    scan_parquet,
)

NO_USER = "no user"
NO_ITEM = "no item"
_ROUNDED = {role: f"rounded {role} id" for role in IDS}

# Ordinary in a whole file: guests have no id, and exports get joined end to end.
_HARMLESS = (NO_USER, NO_ITEM, REPEATED_HEADER, NOTE)
# The role whose cell each of these reasons is about.
_ROLE_AT_FAULT = {"no time": "time", "unreadable time": "time", "unreadable rating": "rating"}
_TIME = "\0time"
_RATING = "\0rating"
_DAMAGED_IDS = {"thousands separators": GROUPED_ID, "an exponent": ROUNDED_ID}
# A last time is compared with the others only if there are so many, and so long.
_LEAST_TIMES = 20
_LEAST_TIME_CHARACTERS = 9


def write_part(
    source: Path,
    data: SourceSettings,
    context: FileContext,
    folder: Path,
    needs_ratings: bool = False,
) -> FileReport:
    """Parse `source` into `folder`, and say how it was read. Only the `READER_KEYS` count.

    With `needs_ratings`, a file has to have ratings, and may well have no times.
    """
    if is_flushed_file(source) and not needs_ratings:
        return write_flushed_part(source, folder)
    named = data.columns.model_dump()
    header = [name.strip() for name in data.header.split(",")] if data.header else []

    def is_header(names: list[str]) -> bool:
        return has_ids([*names, *context.partition], named)

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        text = data.text_options
        own = read_table(
            source, is_header, data.layout, Path(scratch), data.sheet, text=text, header=header
        )
        table = with_partition(own, context.partition)
        chosen = choose_columns(table, named, needs_order=not needs_ratings)
        if needs_ratings and "rating" not in chosen:
            raise InputError(
                f"No rating column was found in {source}. Name it with data.columns.rating."
            )
        times = TimeColumn(pl.lit(None, pl.Float64))
        if "time" in chosen:
            order = data.date_order or context.date_order
            how = TimeSettings(order, data.time_numbers, data.timezone)
            times = time_column(table, chosen["time"], how, chosen.get("time_of_day"))
        _write_events(_interpret(table, chosen, times.seconds), folder)
        dropped = scan_parquet(folder / DROPPED)
        reasons = dict(sorted(dropped.group_by("reason").len().collect().rows()))
        read = table.rows.select(pl.len()).collect().item()
        _check_last_line(own, chosen, dropped)
        _check_bad_share(source, dropped, reasons, read, data.max_bad_share, needs_ratings)
        list_spellings(table, chosen["user"], folder)
        warnings = [
            *table.warnings,
            *passed_over(table, named, chosen),
            *_suspect_ids(table, chosen),
        ]
    (folder / COLUMNS).write_text(json.dumps(chosen))
    EventPart(folder).list_stand_ins()
    return FileReport(table.layout, chosen, read, reasons, times.date_order, warnings)


def _interpret(table: Table, chosen: dict[str, str], time: pl.Expr) -> pl.LazyFrame:
    """The part's columns for every row, with its sheet and the first reason to drop it, or null."""
    user, item = (clear_ids(table, chosen[role]) for role in IDS)
    # Whether a stand-in is used depends on the other files too, so its row stays in the part.
    any_user = pl.coalesce(user, *_stand_ins(table, chosen, as_ids(user)))
    faults = {NO_USER: any_user.is_null(), NO_ITEM: item.is_null()}
    # Different ids round to the same text, so keeping it would merge them.
    for role, ids in zip(IDS, (any_user, item), strict=True):
        faults[_ROUNDED[role]] = ids.str.contains(LOSSY_ID)
    if "time" in chosen:
        written = cell_text(table, chosen["time"])
        first_line = table.rows.select(LINE).head(1).collect().to_series().max()
        # Units or descriptions, right under the header.
        is_words = ~means_missing(written) & written.str.contains(r"^\D+$|^[(\[]")
        faults[NOTE] = (pl.col(LINE) == pl.lit(first_line)) & is_words
        faults["no time"] = written.is_null() | means_missing(written)
        faults["unreadable time"] = pl.col(_TIME).is_null()
    rating = pl.lit(None, pl.Float64)
    if "rating" in chosen:
        written = cell_text(table, chosen["rating"]).str.strip_chars()
        rating = number(written)
        faults["unreadable rating"] = pl.col(_RATING).is_null() & ~means_missing(written)
    reasons = (pl.when(fault).then(pl.lit(reason)) for reason, fault in faults.items())
    used = {chosen.get(role) for role in ROLES}
    in_sheets = SHEET in table.rows.collect_schema()
    return table.rows.with_columns(time.alias(_TIME), rating.alias(_RATING)).select(
        user.alias("user"),
        item.alias("item"),
        pl.col(_TIME).alias("time"),
        pl.col(_RATING).alias("rating"),
        pl.col(LINE).alias("line"),
        pl.coalesce(FAULT, *reasons).alias("reason"),
        (pl.col(SHEET) if in_sheets else pl.lit(None, pl.String)).alias("sheet"),
        *(column(name).alias(EXTRA_PREFIX + name) for name in table.columns if name not in used),
    )


def _stand_ins(table: Table, chosen: dict[str, str], user: pl.Expr) -> list[pl.Expr]:
    """The stand-ins' columns, if a row lacks a user. Otherwise they need not be exact."""
    names = [
        chosen[kind] for kind in STAND_INS if chosen.get(kind, chosen["user"]) != chosen["user"]
    ]
    if names and table.rows.select(is_placeholder(user).fill_null(True).any()).collect().item():
        return [id_text(table, name) for name in names]
    return []


def _write_events(rows: pl.LazyFrame, folder: Path) -> None:
    """Write the rows that are events, and list the others. The file is interpreted once."""
    rows = rows.cache()
    events = rows.filter(pl.col("reason").is_null()).drop("reason", "sheet")
    writing = events.sink_parquet(folder / EVENTS, compression_level=1, lazy=True)
    dropped = rows.select("line", "reason", "sheet").drop_nulls("reason")
    pl.collect_all([writing, dropped.sink_parquet(folder / DROPPED, lazy=True)], engine="streaming")


def _suspect_ids(table: Table, chosen: dict[str, str]) -> list[str]:
    """Warnings about ids that are kept as written, but are seldom meant. None quotes an id."""
    checks = {}
    for role in IDS:
        for form, pattern in _DAMAGED_IDS.items():
            warning = (
                f"ids in '{chosen[role]}' have {form}, as if a spreadsheet took them for numbers. "
                "They are kept as written: export the column as text if they should match other "
                "ids."
            )
            ids = as_ids(cell_text(table, chosen[role]))
            checks[warning] = (ids.str.contains(pattern) & ~ids.str.contains(LOSSY_ID)).any()
    items = cell_text(table, chosen["item"])
    warning = (
        f"ids in '{chosen['item']}' are words like NULL, and each word counts as one item. If they "
        "stand for empty cells, leave them out with data.where."
    )
    checks[warning] = (means_missing(items) & (items != "NA")).any()
    found = table.rows.filter(pl.col(FAULT).is_null()).select(**checks).collect()
    return [warning for warning, applies in found.row(0, named=True).items() if applies]


def _check_last_line(table: Table, chosen: dict[str, str], dropped: pl.LazyFrame) -> None:
    """A last row without a line break is refused only if it shows a sign of being cut."""
    if table.open_line is None:
        return
    last_column = table.columns[-1]
    at_fault = dropped.filter(pl.col("line") == table.open_line, ~pl.col("reason").is_in(_HARMLESS))
    sign = next(iter(at_fault.collect()["reason"]), None)
    # A cell that another follows is whole, whatever it holds.
    if sign in _ROLE_AT_FAULT and last_column not in (
        chosen[_ROLE_AT_FAULT[sign]],
        chosen.get("time_of_day"),
    ):
        return
    if sign is None and chosen.get("time") == last_column and _last_time_is_cut(table):
        sign = "its time is only the start of one like the others"
    if sign:
        raise InputError(
            f"{table.path} is cut off or damaged: it ends inside line {table.open_line} ({sign}). "
            "Export or copy the file again or, if that line is whole, end it with a line break."
        )


def _last_time_is_cut(table: Table) -> bool:
    """Whether the last time's shape is that of no other, and only the start of another's."""
    text = cell_text(table, table.columns[-1]).str.replace(r"(:\d\d|\d{9})[.,]\d+", "${1}")
    # An epoch's digits all count. In a date, 1/1 is as whole as 12/31, and May as June.
    shape = (
        pl.when(text.str.contains(r"^\d+$"))
        .then(text.str.replace_all(r"\d", "0"))
        .otherwise(text.str.replace_all(r"\d\d?", "0").str.replace_all(r"\p{L}+", "a"))
    )
    is_last = pl.col(LINE) == table.open_line
    rows = table.rows.filter(pl.col(FAULT).is_null())
    last = next(iter(rows.filter(is_last).select(shape).collect().to_series()), None)
    if last is None:
        return False
    others = rows.filter(~is_last)
    shapes = others.filter(text.str.contains(r"\d")).select(shape=shape)
    # The first rows usually settle it, and the rest are then not read.
    if len(shapes.filter(shape=last).head(1).collect()):
        return False
    is_long = text.str.len_bytes() >= _LEAST_TIME_CHARACTERS
    if others.select(is_long.sum()).collect().item() < _LEAST_TIMES:
        return False
    return shapes.select(pl.col("shape").str.starts_with(last).any()).collect().item()


def _check_bad_share(
    source: Path,
    dropped: pl.LazyFrame,
    reasons: dict[str, int],
    read: int,
    limit: float,
    needs_ratings: bool,
) -> None:
    count = sum(rows for reason, rows in reasons.items() if reason not in _HARMLESS)
    if count <= limit * read:
        return
    bad = dropped.filter(~pl.col("reason").is_in(_HARMLESS))
    line, reason, sheet = bad.head(1).collect().row(0)
    place = f"line {line}" if sheet is None else f"row {line} of the sheet '{sheet}'"
    fix = "Mend the file or data.columns"
    if reason in _ROUNDED.values():
        fix = "Ids like 1.23457E+11 have lost their last digits. Export the column as text"
    elif reason == "unreadable time":
        fix = "Mend the file or data.columns.time"
    elif reason == "unreadable rating" and needs_ratings:
        fix = "A rating has to be a number. Mend the file or data.columns.rating"
    elif reason == "unreadable rating":
        fix = "Mend the file, set data.columns.rating=none if these are no ratings"
    raise InputError(
        f"{count:,} of the {read:,} rows of {source} cannot be read, the first on {place} "
        f"({reason}). {fix}, or raise data.max_bad_share (now {limit:g})."
    )
