"""Recognising returns and cancellations, which shops export as rows with a negative quantity."""

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import cell_text, matching_columns
from seqrec.tables.events.part_files import EventPart
from seqrec.tables.partitioned import PartitionedFrame

IS_RETURN = "is return"
"""Whether a row's quantity is negative. Null where it has none, or zero."""
REASON = "a return (negative quantity)"

_QUANTITY_NAMES = (
    "quantity qty lineitem_quantity line_quantity item_quantity item_qty product_quantity "
    "product_qty order_quantity order_qty quantity_ordered qty_ordered quantity_sold qty_sold "
    "net_quantity units_sold"
)
# Accounting programs write (2), and ERP systems 2-.
_NEGATIVE = r"^\s*([-\u2212\u2013].*|\([\d.,]+\)|[\d.,]+-)\s*$"


def quantity_column(part: EventPart) -> str | None:
    """The file's name for its column of quantities, if it has one."""
    names = matching_columns(part.stored, _QUANTITY_NAMES.split())
    return names[0] if names else None


def is_return(part: EventPart) -> pl.Expr:
    name = quantity_column(part)
    if name is None:
        return pl.lit(None, pl.Boolean)
    quantity = cell_text(part.table, part.stored[name])
    return pl.when(quantity.str.contains("[1-9]")).then(quantity.str.contains(_NEGATIVE))


def refuse_mostly_returns(rows: PartitionedFrame, name: str) -> None:
    """A stock ledger books each sale as negative, so there the sign may mean the opposite."""
    returns, total = rows.totals(pl.col(IS_RETURN).sum(), pl.col(IS_RETURN).count())
    if returns > total / 2:
        raise InputError(
            f"'{name}' is negative in {returns:,} of the {total:,} rows that have one, which is "
            "too many for returns. If those rows are the sales, set data.keep_returns=true, and "
            f"data.where to `{name} < 0`. If they are returns, set data.where to `{name} > 0`."
        )
