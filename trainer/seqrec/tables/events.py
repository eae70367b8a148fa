"""An event log as parts: one Parquet file of clean events for each source file."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from seqrec.errors import InputError, did_you_mean
from seqrec.tables.columns import as_ids, cell_text, describe_columns, find_column
from seqrec.tables.delimited import REPEATED_HEADER
from seqrec.tables.reader import FileReport
from seqrec.tables.reading import read_table
from seqrec.tables.table import FAULT, LINE, Table, column, scan_parquet
from seqrec.tables.text import torn
from seqrec.tables.times import time_column

EVENTS = "events.parquet"
DROPPED = "dropped.parquet"
EXTRA_PREFIX = "extra:"

_ROLES = ("user", "item", "time", "rating")
_ABSENT = "none"
# Ordinary in a whole file: guests have no id, and exports get joined end to end.
_HARMLESS = ("no user", "no item", REPEATED_HEADER)


@dataclass(frozen=True)
class ReaderSettings:
    columns: Mapping[str, str | None]
    layout: str | None = None
    date_order: str | None = None
    max_bad_share: float = 0.05


def write_part(source: Path, settings: ReaderSettings, folder: Path) -> FileReport:
    """EVENTS gets user, item, time, rating, line and the extras; DROPPED, line and reason."""

    def is_header(names: list[str]) -> bool:
        return all(find_column(names, role, settings.columns.get(role)) for role in _ROLES[:2])

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        table = read_table(source, is_header, settings.layout, Path(scratch))
        chosen = _choose_columns(table, settings.columns)
        _interpret(table, chosen, settings).sink_parquet(Path(scratch, "all.parquet"))
        rows = scan_parquet(Path(scratch, "all.parquet"))
        dropped = rows.select("line", "reason").drop_nulls().collect()
        read = rows.select(pl.len()).collect().item()
        _check_whole(table, chosen, dropped)
        _check_share(source, dropped, read, settings.max_bad_share)
        rows.filter(pl.col("reason").is_null()).drop("reason").sink_parquet(folder / EVENTS)
    dropped.write_parquet(folder / DROPPED)
    return FileReport(
        table.layout, chosen, read, dict(sorted(dropped["reason"].value_counts().rows()))
    )


def scan_events(parts: list[Path]) -> pl.LazyFrame:
    """User, item and time, in the order of the files and their lines."""
    return pl.concat(scan_parquet(part / EVENTS).select("user", "item", "time") for part in parts)


def _choose_columns(table: Table, given: Mapping[str, str | None]) -> dict[str, str]:
    names = table.columns
    chosen: dict[str, str] = {}
    for role in _ROLES:
        wanted, optional = given.get(role), role in _ROLES[2:]
        if optional and wanted == _ABSENT:
            continue
        free = [name for name in names if name not in {*chosen.values(), *given.values()}]
        name = find_column(names if wanted else free, role, wanted)
        if name is None and wanted:
            columns = f"{did_you_mean(wanted, names)} {describe_columns(table)}".strip()
            raise InputError(
                f"{table.path} has no column '{wanted}', which data.columns.{role} names."
                f" {columns}",
                quoted=columns,
            )
        if name in chosen.values():
            raise InputError(
                f"The column '{name}' of {table.path} cannot be both the {role} and something "
                f"else. Change data.columns.{role}."
            )
        if name and any(other.startswith(f"{name} (column ") for other in names):
            raise InputError(f"{table.path} has two columns named '{name}'. Rename one of them.")
        if name:
            chosen[role] = name
    missing = [role for role in _ROLES[:2] if role not in chosen]
    # One of the other columns may well be the time, and file order would then be silently wrong.
    if "time" not in chosen and given.get("time") != _ABSENT and len(names) > len(chosen):
        missing.append("time")
    if missing:
        flags = " ".join(f"--set data.columns.{role}=NAME" for role in missing)
        untimed = f" For a log without times, use data.columns.time={_ABSENT}."
        raise InputError(
            f"No {' or '.join(missing)} column was found in {table.path}. "
            f"{describe_columns(table)} Give the file a header if it has none, and name the "
            f"columns with {flags}.{untimed if missing == ['time'] else ''}",
            # Without a header, these names are a user's first event.
            quoted=describe_columns(table),
        )
    return chosen


def _interpret(table: Table, chosen: dict[str, str], settings: ReaderSettings) -> pl.LazyFrame:
    user, item = (as_ids(cell_text(table, chosen[role])) for role in _ROLES[:2])
    time = rating = pl.lit(None, pl.Float64)
    faults = {"no user": user.is_null(), "no item": item.is_null()}
    if "time" in chosen:
        time = time_column(table, chosen["time"], settings.date_order)
        faults["no time"] = cell_text(table, chosen["time"]).is_null()
        faults["unreadable time"] = pl.col("\0time").is_null()
    if "rating" in chosen:
        rating = cell_text(table, chosen["rating"]).str.replace(",", ".")
    reasons = (pl.when(fault).then(pl.lit(reason)) for reason, fault in faults.items())
    extras = [name for name in table.columns if name not in chosen.values()]
    return table.rows.with_columns(time.alias("\0time")).select(
        user.alias("user"),
        item.alias("item"),
        pl.col("\0time").alias("time"),
        rating.cast(pl.Float64, strict=False).fill_nan(None).alias("rating"),
        pl.col(LINE).alias("line"),
        pl.coalesce(FAULT, *reasons).alias("reason"),
        *(column(name).alias(EXTRA_PREFIX + name) for name in extras),
    )


def _check_whole(table: Table, chosen: dict[str, str], dropped: pl.DataFrame) -> None:
    """A last row without a line break is whole only if it looks like the others."""
    line = table.open_line
    if line is None:
        return
    reasons = dropped.filter(pl.col("line") == line, ~pl.col("reason").is_in(_HARMLESS))["reason"]
    if len(reasons):
        raise torn(table.path, f"it ends inside line {line} ({reasons[0]})")
    if chosen.get("time") == table.columns[-1]:
        length = cell_text(table, chosen["time"]).str.len_bytes()
        is_last = pl.col(LINE) == line
        others = length.filter(~is_last)
        shorter = (length.filter(is_last).first() < others.min()) & (others.count() >= 20)
        if table.rows.select(shorter & (others.min() >= 9)).collect().item():
            raise torn(
                table.path, f"it ends inside line {line}, whose time is shorter than any other"
            )


def _check_share(source: Path, dropped: pl.DataFrame, read: int, limit: float) -> None:
    bad = dropped.filter(~pl.col("reason").is_in(_HARMLESS))
    if len(bad) > limit * read:
        line, reason = bad.row(0)
        raise InputError(
            f"{len(bad):,} of the {read:,} rows of {source} cannot be read, the first on line "
            f"{line} ({reason}). Mend the file or data.columns, or raise data.max_bad_share "
            f"(now {limit:g})."
        )
