"""Times in any usual spelling, as epoch seconds. A time without a zone is UTC."""

from datetime import UTC, datetime
from functools import partial

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import cell_text
from seqrec.tables.table import Table, column

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_SPELT = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?<a>\d{1,4}|[a-z]{3,9})[-/. ] ?(?<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?<c>\d{1,4})"
    r"(?:[T, ]+(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:[.,]\d+)?))?"
    r"\s?(?<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<zone_h>\d\d):?(?<zone_m>\d\d)?)?)?$"
)
# Only in a date like 03/04/2026 is it open which number is the day. With dots it is the first.
_OPEN_DATE = r"^(?:[A-Za-z]{3,9},? +)?(\d{1,2})[-/ ] ?(\d{1,2})[-/., ]+\d"
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:T?(\d\d)(\d\d)(\d\d)Z?)?$"
# Epoch seconds stay below this until the year 5138, and finer units pass it from 1973 on.
_LARGEST_SECONDS = 1e11
_EARLIEST_SECONDS = -1e10
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051


def time_column(table: Table, name: str, date_order: str | None = None) -> pl.Expr:
    """Null where a cell is empty or is no time. The whole column decides how it is read."""
    if table.rows.collect_schema()[name] in (pl.Datetime, pl.Date):
        return column(name).dt.epoch("us") / 1e6
    text = cell_text(table, name).str.strip_chars()
    survey = _survey(table.rows.select(text=text))
    if survey["serial"]:
        return ((_number(text) - _SERIAL_1970) * 86400).round()
    if survey["numbers"] and not survey["compact"]:
        return _from_epoch(text)
    if date_order is None and _is_ambiguous(survey):
        raise InputError(
            f"The dates of '{name}' in {table.path} could have the day or the month first. Write "
            "them as ISO dates or, for an event log, set data.date_order to day_first or "
            "month_first."
        )
    month_first = date_order == "month_first" if date_order else survey["month_first"]
    parse = partial(_parse, compact=survey["compact"], month_first=month_first)
    return text.map_batches(parse, pl.Float64, is_elementwise=True)


def parse_time(value: str | float | datetime) -> float:
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    cell = pl.Series("text", [str(value).strip()])
    survey = _survey(cell.to_frame().lazy())
    seconds = _parse(cell, survey["compact"], survey["month_first"]).item()
    if seconds is None or _is_ambiguous(survey):
        raise InputError(
            f"'{value}' is not a clear time. Give epoch seconds, or ISO like 2026-03-04T12:00:00Z."
        )
    return float(seconds)


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _survey(cells: pl.LazyFrame) -> dict[str, bool]:
    text, days, first, second = map(pl.col, ("text", "days", "first", "second"))
    cells = cells.drop_nulls().with_columns(
        days=_number(text),
        first=_number(text.str.extract(_OPEN_DATE, 1)),
        second=_number(text.str.extract(_OPEN_DATE, 2)),
    )
    facts = cells.select(
        numbers=days.is_not_null().all(),
        compact=text.str.contains(_COMPACT).mean().fill_null(0) > 0.9,
        # A spreadsheet's days since 1900. Whole numbers of this size could be a plain counter.
        serial=days.is_between(_SERIAL_1970, _SERIAL_2100).all() & (days != days.floor()).any(),
        day_first=(first > 12).any(),
        month_first=(second > 12).any(),
        order_matters=(first != second).any(),
    )
    return facts.collect().row(0, named=True)


def _is_ambiguous(survey: dict[str, bool]) -> bool:
    return survey["order_matters"] and survey["day_first"] == survey["month_first"]


def _number(text: pl.Expr) -> pl.Expr:
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _in_range(seconds: pl.Expr) -> pl.Expr:
    return pl.when(seconds.is_between(_EARLIEST_SECONDS, _LARGEST_SECONDS)).then(seconds.round(6))


def _from_epoch(text: pl.Expr) -> pl.Expr:
    """Seconds, milliseconds, microseconds or nanoseconds, by their size."""
    return pl.coalesce(_in_range(_number(text) / 10**digits) for digits in (0, 3, 6, 9))


def _parse(cells: pl.Series, compact: bool, month_first: bool) -> pl.Series:
    """Each distinct spelling is parsed once."""
    distinct = cells.unique().rename("text")
    text = pl.col("text")
    if compact:
        text = text.str.replace(_COMPACT, "${1}-${2}-${3} ${4}:${5}:${6}").str.strip_suffix(" ::")
    parts = distinct.to_frame().with_columns(
        parts=text.str.extract_groups(_SPELT),
        month_first=text.str.contains(_OPEN_DATE) & month_first,
    )
    seconds = parts.unnest("parts").with_columns(spelt=_day_start() + _clock())
    spelt = _in_range(pl.col("spelt"))
    seconds = seconds.select(spelt if compact else pl.coalesce(spelt, _from_epoch(text)))
    return cells.replace_strict(distinct, seconds.to_series(), return_dtype=pl.Float64)


def _day_start() -> pl.Expr:
    a, b, c = map(pl.col, "abc")
    year_first = a.str.contains(r"^\d{4}$")
    month_first = pl.col("month_first") | a.str.contains("^[A-Za-z]")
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


def _clock() -> pl.Expr:
    """Seconds since the date's midnight in UTC."""
    hour, minute, second, zone_hours, zone_minutes = (
        _number(pl.col(name)).fill_null(0)
        for name in ("hour", "minute", "second", "zone_h", "zone_m")
    )
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return (hour - sign * zone_hours) * 3600 + (minute - sign * zone_minutes) * 60 + second
