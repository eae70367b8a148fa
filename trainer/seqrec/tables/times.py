"""Times in any usual spelling, as epoch seconds. A time without a zone is UTC."""

from datetime import UTC, datetime

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import cell_text
from seqrec.tables.table import Table, column

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_SPELT = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?<a>\d{1,4}|[a-z]{3,9})(?<mark>[-/. ]) ?(?<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?<c>\d{1,4})"
    r"(?:[T, ]+(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:[.,]\d+)?))?"
    r"\s?(?<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<zone_h>\d\d):?(?<zone_m>\d\d)?)?)?$"
)
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:T?(\d\d)(\d\d)(\d\d)Z?)?$"
# Epoch seconds stay below this until the year 5138, and finer units pass it from 1973 on.
_LARGEST_SECONDS = 1e11
_EARLIEST_SECONDS = -1e10
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051


def time_column(table: Table, name: str, date_order: str | None = None) -> pl.Expr:
    """Null where a cell is empty or is no time."""
    if table.rows.collect_schema()[name] in (pl.Datetime, pl.Date):
        return column(name).dt.epoch("us") / 1e6
    text = cell_text(table, name)
    days = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    # A spreadsheet's days since 1900. Whole numbers of this size could be a plain counter.
    serial = days.is_between(_SERIAL_1970, _SERIAL_2100).all() & (days != days.floor()).any()
    if table.rows.select(serial).collect().item():
        return ((days - _SERIAL_1970) * 86400).round()
    return _seconds(table.rows, text, date_order, f"'{name}' in {table.path}")


def parse_time(value: str | float | datetime) -> float:
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    frame = pl.LazyFrame({"time": [str(value)]})
    try:
        seconds = frame.select(_seconds(frame, pl.col("time"), None, "")).collect().item()
    except InputError:
        seconds = None
    if seconds is None:
        raise InputError(
            f"'{value}' is not a clear time. Give epoch seconds, or ISO like 2026-03-04T12:00:00Z."
        )
    return float(seconds)


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _seconds(rows: pl.LazyFrame, text: pl.Expr, date_order: str | None, where: str) -> pl.Expr:
    text = text.str.strip_chars()
    number = text.cast(pl.Float64, strict=False)
    compact, all_numbers = (
        rows.select(
            compact=text.str.contains(_COMPACT).mean().fill_null(0) > 0.9,
            numbers=(number.is_not_null() | text.is_null()).all(),
        )
        .collect()
        .row(0)
    )
    if compact:
        text = text.str.replace(_COMPACT, "${1}-${2}-${3} ${4}:${5}:${6}").str.strip_suffix(" ::")
    elif all_numbers:
        return _from_epoch(number)
    parts = text.str.extract_groups(_SPELT).struct
    spelt = _day_start(rows, parts, date_order, where) + _clock(parts)
    seconds = spelt if compact else pl.coalesce(_from_epoch(number), spelt)
    return pl.when(seconds.is_between(_EARLIEST_SECONDS, _LARGEST_SECONDS)).then(seconds.round(6))


def _from_epoch(number: pl.Expr) -> pl.Expr:
    """Seconds, milliseconds, microseconds or nanoseconds, by their size."""
    in_units = (number / 10**digits for digits in (0, 3, 6, 9))
    return pl.coalesce(
        pl.when(seconds.is_between(_EARLIEST_SECONDS, _LARGEST_SECONDS)).then(seconds.round(6))
        for seconds in in_units
    )


def _number(parts: pl.expr.struct.ExprStructNameSpace, name: str) -> pl.Expr:
    return parts.field(name).str.replace(",", ".").cast(pl.Float64, strict=False)


def _day_start(
    rows: pl.LazyFrame, parts: pl.expr.struct.ExprStructNameSpace, order: str | None, where: str
) -> pl.Expr:
    a, b, c = (parts.field(name) for name in "abc")
    first, second = _number(parts, "a"), _number(parts, "b")
    year_first = a.str.contains(r"^\d{4}$")
    # Only in a date like 03/04/2026 is it open which number is the day. With dots it is the first.
    is_open = (
        ~year_first & first.is_not_null() & second.is_not_null() & (parts.field("mark") != ".")
    )
    if order is None:
        order = _settle_order(rows.filter(is_open), first, second, where)
    month_first = first.is_null() | (is_open & (order == "month_first"))
    year = pl.when(year_first).then(a).otherwise(c)
    month = pl.when(month_first).then(a).otherwise(b)
    day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
    century = pl.when(year.str.len_bytes() != 2).then(pl.lit("")).when(year < "69")
    iso = pl.format(
        "{}{}-{}-{}",
        century.then(pl.lit("20")).otherwise(pl.lit("19")),
        year,
        month.str.to_lowercase().str.head(3).replace(_MONTHS, [str(n) for n in range(1, 13)]),
        day,
    )
    return iso.str.to_date("%Y-%m-%d", strict=False).dt.epoch("s")


def _settle_order(dates: pl.LazyFrame, first: pl.Expr, second: pl.Expr, where: str) -> str:
    day_first, month_first, matters = (
        dates.select(a=(first > 12).any(), b=(second > 12).any(), c=(first != second).any())
        .collect()
        .row(0)
    )
    if matters and day_first == month_first:
        raise InputError(
            f"The dates of {where} could have the day or the month first. Write them as ISO dates "
            "or, for an event log, set data.date_order to day_first or month_first."
        )
    return "month_first" if month_first else "day_first"


def _clock(parts: pl.expr.struct.ExprStructNameSpace) -> pl.Expr:
    """Seconds since the date's midnight in UTC."""
    hour, minute, second, zone_hours, zone_minutes = (
        _number(parts, name).fill_null(0)
        for name in ("hour", "minute", "second", "zone_h", "zone_m")
    )
    half = parts.field("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    sign = pl.when(parts.field("sign") == "-").then(-1).otherwise(1)
    return (hour - sign * zone_hours) * 3600 + (minute - sign * zone_minutes) * 60 + second
