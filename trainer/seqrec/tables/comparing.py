"""What a comparison of `data.where` means for the cells of a column."""

import operator
import re

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import as_ids
from seqrec.tables.conditions import Comparison
from seqrec.tables.times import last_moment, parse_time

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)"


def compares_times(comparison: Comparison) -> bool:
    return comparison.operator in ORDERS and not re.fullmatch(_NUMBER, comparison.values[0].text)


def check_comparison(comparison: Comparison) -> None:
    if compares_times(comparison):
        try:
            parse_time(comparison.values[0].text)
        except InputError:
            raise ValueError(
                f"`{comparison.text}` needs a number like 2.5 or a time like 2026-03-04"
            ) from None


def compare_text(comparison: Comparison, text: pl.Expr, is_id: bool) -> pl.Expr:
    """Null where a number is needed and the cell holds something else."""

    def each_value_once(cells: pl.Series) -> pl.Series:
        distinct = cells.unique().rename("text")
        holds = distinct.to_frame().select(_holds(comparison, pl.col("text"), is_id)).to_series()
        return cells.replace_strict(distinct, holds, return_dtype=pl.Boolean)

    # Not marked as elementwise, or Polars would call it for each of hundreds of small parts.
    return text.fill_null("").map_batches(each_value_once, pl.Boolean)


def _holds(comparison: Comparison, text: pl.Expr, is_id: bool) -> pl.Expr:
    values = [value.text for value in comparison.values]
    match comparison.operator:
        case "empty":
            holds = text == ""
        case "starts with":
            holds = text.str.starts_with(values[0])
        case "ends with":
            holds = text.str.ends_with(values[0])
        case "contains":
            holds = text.str.contains(values[0], literal=True)
        case "in" if is_id:
            holds = text.is_in(pl.select(as_ids(pl.lit(pl.Series(values)))).to_series().to_list())
        case "in":
            holds = _is_one_of(comparison, text)
        case sign:
            low, high = (ORDERS[sign](each, float(values[0])) for each in _readings(text))
            holds = pl.when(text == "").then(False).when(low == high).then(low)
    return ~holds if comparison.negated else holds


def compare_times(comparison: Comparison, seconds: pl.Expr, zone: str | None) -> pl.Expr:
    """A bare date stands for its whole day."""
    if comparison.operator not in (*ORDERS, "in"):
        raise InputError(
            f"data.where cannot apply `{comparison.text}` to times. Compare them with =, < or >."
        )
    spans = [(parse_time(v.text, zone), last_moment(v.text, zone)) for v in comparison.values]
    if comparison.operator == "in":
        holds = pl.any_horizontal(seconds.is_between(*span) for span in spans)
        return ~holds if comparison.negated else holds
    first, last = spans[0]
    return ORDERS[comparison.operator](
        seconds, last if comparison.operator in ("<=", ">") else first
    )


def _is_one_of(comparison: Comparison, text: pl.Expr) -> pl.Expr:
    """Unquoted, 1 also matches 1.0, and true matches TRUE: that depends only on the writer."""
    bare = [value.text.lower() for value in comparison.values if not value.quoted]
    holds = text.is_in([value.text for value in comparison.values])
    if truths := [word for word in bare if word in ("true", "false")]:
        holds |= text.str.to_lowercase().is_in(truths)
    # A longer number, or one with leading zeros, is a code.
    for word in bare:
        if re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", word):
            low, high = (each.eq_missing(float(word)) for each in _readings(text))
            holds |= low & high & ~text.str.contains(r"^0\d|[eE]")
    return holds


def _readings(text: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """A cell's number twice. The two differ for 1,200, which may be 1.2 or 1200."""

    def number(cells: pl.Expr) -> pl.Expr:
        return cells.cast(pl.Float64, strict=False).fill_nan(None)

    bare = text.str.replace_all(r"[\p{Sc}\s']", "")
    english = pl.when(bare.str.contains(r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")).then(
        number(bare.str.replace_all(",", ""))
    )
    continental = pl.when(bare.str.contains(r"^-?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?$")).then(
        number(bare.str.replace_all(".", "", literal=True).str.replace(",", "."))
    )
    plain = number(bare)
    return pl.coalesce(plain, continental, english), pl.coalesce(plain, english, continental)
