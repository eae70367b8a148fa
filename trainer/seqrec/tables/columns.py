"""Finding a column by its usual names, and reading it as ids."""

import re
from collections.abc import Iterable

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.table import Table, column

# Best first. Letter case, spaces and punctuation do not count.
USUAL_NAMES = {
    "user": "user_id user customer_id customer uid visitor_id visitor member_id member client_id "
    "account_id reviewer_id user_id:token session_id",
    "item": "item_id item product_id sku stock_code product movie_id movie article_id asin "
    "track_id song_id video_id book_id content_id iid item_id:token",
    "time": "timestamp time event_time event_timestamp datetime ts invoice_date order_date "
    "purchase_date event_date created_at occurred_at unix_review_time timestamp:float date",
    "rating": "rating stars overall rating:float",
    "as_of": "as_of",
}

# A spreadsheet turns 17850 into 17850.0, but never 007 into 007.0.
_ADDED_ZERO = r"^(0|-?[1-9][0-9]*)\.0$"


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(names: Iterable[str], role: str, given: str | None = None) -> str | None:
    """The column that `given` names or, without it, the one with the role's most usual name."""
    names = list(names)
    if given in names:
        return given
    by_plain_name = {_plain(name): name for name in reversed(names)}
    wanted = USUAL_NAMES[role].split() if given is None else [given]
    return next((by_plain_name[w] for w in map(_plain, wanted) if w and w in by_plain_name), None)


def describe_columns(table: Table) -> str:
    shown = ", ".join(f"'{name[:40]}'" for name in table.columns[:30])
    return f"Its columns are {shown}{', ...' if len(table.columns) > 30 else ''}."


def cell_text(table: Table, name: str) -> pl.Expr:
    """A column of single values as text, null where it is empty."""
    cells, kind = column(name), table.rows.collect_schema()[name]
    if kind.is_nested() or kind == pl.Object:
        raise InputError(
            f"The column '{name}' of {table.path} holds {kind}, not single values. "
            "Choose another column, or write one event on each row."
        )
    if kind.is_float():
        # Large whole numbers would otherwise be spelt like 1e+16.
        whole = cells.cast(pl.Int128, strict=False).cast(pl.String)
        text = pl.when(cells == cells.floor()).then(whole).otherwise(cells.cast(pl.String))
    elif kind == pl.Binary:
        text = cells.map_elements(_binary_text, pl.String)
    elif kind == pl.Duration:
        text = cells.dt.total_seconds().cast(pl.String)
    else:
        text = cells.cast(pl.String)
    return pl.when(text != "").then(text)


def _binary_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def as_ids(text: pl.Expr) -> pl.Expr:
    return text.str.replace(_ADDED_ZERO, "${1}")


def clean_ids(ids: Iterable[object]) -> pl.Series:
    """Ids that were typed or passed, as a file's would be read."""
    return pl.select(
        as_ids(pl.lit(pl.Series([str(id_) for id_ in ids], dtype=pl.String)))
    ).to_series()
