"""Finding a column by its usual names, and reading its cells as text or as ids."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.partitioned import PartitionedFrame
from seqrec.tables.table import Table, column

_PERSON = (
    "user_id user customer_id customer uid member_id member client_id account_id reviewer_id "
    "buyer_id shopper_id customer_user customer_number customer_no cust_id person_id person "
    "subscriber_id customer_email billing_email email_billing buyer_email user_email email "
    "username household_id household_key"
)
_ANONYMOUS = (
    "visitor_id visitor user_pseudo_id full_visitor_id domain_userid distinct_id anonymous_id "
    "anon_id cookie_id device_id"
)
_SESSION = "session_id session user_session session_key visit_id domain_sessionid"

# For each role, best first. Letter case, spaces and punctuation do not count.
USUAL_NAMES = {
    "user": f"{_PERSON} {_ANONYMOUS} {_SESSION}",
    "anonymous": _ANONYMOUS,
    "session": _SESSION,
    "item": "item_id item product_id sku stock_code product movie_id movie article_id asin "
    "parent_asin track_id song_id video_id book_id content_id business_id anime_id isbn iid "
    "product_sku item_sku lineitem_sku line_sku ti_sku variant_sku product_code item_code "
    "variant_id aid lineitem_name product_name item_name",
    "time": "timestamp time event_time event_timestamp datetime ts derived_tstamp collector_tstamp "
    "original_timestamp transaction_timestamp invoice_date order_date purchase_date "
    "transaction_date event_date created_at occurred_at order_created_at date_created processed_at "
    "purchased_at ordered_at order_time purchase_time transaction_time last_watch_dt "
    "unix_review_time unix_timestamp review_date sent_at received_at t_dat date dt",
    "time_of_day": "time_of_day time event_time order_time transaction_time clock hour",
    "date": "date event_date order_date invoice_date purchase_date transaction_date dt day",
    "rating": "rating stars overall star_rating book_rating",
    "as_of": "as_of",
}

# What a spreadsheet or a float column does to an id. Neither can safely be undone.
GROUPED_ID = r"^[1-9]\d{0,2}([,.' \xa0\u202f]\d{3})+([.,]0+)?$"
ROUNDED_ID = r"^-?(\d([.,]\d+[eE]\+?|[eE]\+)\d\d?|(9\d{15}|\d{17,})\.0)$"
# Those of them that have lost digits: a spreadsheet keeps six, and a float 16. R's 1e+05 is whole.
LOSSY_ID = r"^-?\d(([.,]\d{1,5})?E\+\d\d|([.,]\d+[eE]\+?|[eE]\+)(1[6-9]|[2-9]\d))$"

# RecBole's headers give each column's type.
_TYPE_SUFFIX = r":(token|float)(_seq)?$"
# A float or Decimal column turns 17850 into 17850.0 or 17850.000, but never 007 into 007.0.
ZERO_FRACTION = r"^(0|-?[1-9][0-9]*)\.0+$"
# 17.00 may also be a code like 17.01, and 17.000 may be seventeen thousand.
CLEAR_ZERO_FRACTION = r"^(0|-?[1-9][0-9]*)\.(0|0{4,})$"
_DOTTED_CODE = r"^-?[0-9]+\.[0-9]{2,3}$"
# From these on, neighbouring whole numbers share one float.
_EXACT_BELOW: dict[pl.DataType, int] = {
    pl.Float16(): 2**11,
    pl.Float32(): 2**24,
    pl.Float64(): 2**53,
}


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A column's name without case and punctuation, so that `User ID` equals `user_id`."""
    return re.sub(r"[\W_]", "", re.sub(_TYPE_SUFFIX, "", name.casefold()))


def matching_columns(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """The names that are among the wanted ones, in the order of those.

    `items.item_id` also answers to `item_id`, after every name that fits whole.
    """
    ranks = {plain: rank for rank, plain in enumerate(map(plain_name, wanted)) if plain}

    def rank(name: str) -> int | None:
        if plain_name(name) in ranks:
            return ranks[plain_name(name)]
        inner = ranks.get(plain_name(name.rpartition(".")[2]))
        return None if inner is None else len(ranks) + inner

    ranked = {name: found for name in names if (found := rank(name)) is not None}
    return sorted(ranked, key=ranked.__getitem__)


def usual_columns(names: Iterable[str], role: str) -> list[str]:
    """The names that are usual for a role, best first."""
    return matching_columns(names, USUAL_NAMES[role].split())


def named_column(names: Iterable[str], given: str) -> str | None:
    """The column that the user means by `given`."""
    names = list(names)
    return given if given in names else next(iter(matching_columns(names, [given])), None)


def find_column(names: Iterable[str], role: str, given: str | None = None) -> str | None:
    """The column that `given` names or, without it, the one with the role's most usual name."""
    if given is not None:
        return named_column(names, given)
    return next(iter(usual_columns(names, role)), None)


def describe_columns(names: list[str]) -> str:
    """A sentence that lists them, for an error."""
    shown = ", ".join(f"'{name[:40]}'" for name in names[:30])
    return f"Its columns are {shown}{', ...' if len(names) > 30 else ''}."


def no_such_column(owner: object, wanted: str, names: list[str], key: str = "") -> InputError:
    """The error for a column that is not among a table's `names`. `key` is what asked for it."""
    spelt = {plain_name(name): name for name in names}
    near = get_close_matches(plain_name(wanted), spelt, n=1)
    hint = (f"Did you mean '{spelt[near[0]]}'? " if near else "") + describe_columns(names)
    asker = f", which {key} names" if key else ""
    # Without a header, these names are a user's first event.
    return InputError(f"{owner} has no column '{wanted}'{asker}. {hint}", quoted=hint)


def cell_text(table: Table, name: str) -> pl.Expr:
    """A column of single values as text, null where it is empty. Whole numbers have no fraction."""
    cells = column(name)
    kind = table.rows.collect_schema()[name]
    if kind.is_nested() or kind == pl.Object:
        raise InputError(
            f"The column '{name}' of {table.path} holds {kind}, not single values. "
            "Choose another column, or write one event on each row."
        )
    if kind.is_float():
        # Large whole numbers would otherwise be spelt like 1e+16.
        whole = cells.cast(pl.Int128, strict=False).cast(pl.String)
        text = pl.when(cells == cells.floor()).then(whole).otherwise(cells.cast(pl.String))
    elif kind.is_decimal():
        text = cells.cast(pl.String).str.replace(r"\.0+$|(\.\d*[1-9])0+$", "${1}")
    elif kind == pl.Binary:
        text = cells.map_elements(_binary_text, pl.String)
    elif kind == pl.Duration:
        text = cells.dt.total_seconds().cast(pl.String)
    else:
        text = cells.cast(pl.String)
    return pl.when(text != "").then(text)


def id_text(table: Table, name: str) -> pl.Expr:
    """`cell_text` for a column of ids. Floats that are too large to be exact are refused."""
    kind = table.rows.collect_schema()[name]
    if limit := _EXACT_BELOW.get(kind):
        inexact = column(name).is_finite() & (column(name).abs() >= limit)
        if table.rows.select(inexact.any()).collect().item():
            raise InputError(
                f"The ids in '{name}' of {table.path} are {kind} numbers, and some reach "
                f"{limit:,}, from where different ids become one number. Export the column from "
                "its source again, as text or as integers."
            )
    return cell_text(table, name)


def _binary_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def means_missing(text: pl.Expr) -> pl.Expr:
    """Whether a cell is one of the words that tools write for an empty one."""
    return text.str.contains(
        r"(?i)^(null|\\N|nan|nat|none|#?n/a|na|<na>|undefined|\(not set\)|-+)$"
    )


def as_ids(text: pl.Expr, zeros: str = ZERO_FRACTION) -> pl.Expr:
    """Cells as ids: as they are written, but for a whole number's zero fraction."""
    # The pattern is slow, and few cells need it.
    suspects = pl.when(text.str.contains(".0", literal=True)).then(text)
    return pl.coalesce(suspects.str.replace(zeros, "${1}"), text)


def clear_ids(table: Table, name: str) -> pl.Expr:
    """A column as ids, in which text like 17.000 stays as it is until more is known."""
    return as_ids(id_text(table, name), CLEAR_ZERO_FRACTION)


def settle_ids(rows: PartitionedFrame, name: str) -> PartitionedFrame:
    """Make 17 of 17.000 in a column of `clear_ids`, unless it also has ids like 17.850."""
    ids = column(name)
    dotted = rows.select(ids).filter(ids.str.contains(_DOTTED_CODE))
    zeros, total = dotted.totals(ids.str.contains(r"\.0+$").sum(), pl.len())
    return rows.with_columns(as_ids(ids)) if 0 < zeros == total else rows


def clean_ids(ids: Iterable[object]) -> list[str]:
    """`as_ids` for ids that were typed or passed."""
    return [re.sub(ZERO_FRACTION, r"\1", text) if ".0" in text else text for text in map(str, ids)]
