"""Segments: the users with one value in the user table, or the events with one in their context.

A value is kept as a *code*, a number that names both its column and the value. Codes follow from
the text alone, so they mean the same in the histories and the models of any night, in whatever
order the columns come. Which codes make a segment is each model's own, and is stored with it.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from seqrec.tables.columns import plain_name
from seqrec.tasks.common.arrays import UNKNOWN, Ints, stable_hashes
from seqrec.tasks.next_item.data.sequences import Sequences

SegmentSource = Literal["user table", "context"]

# A rarer value is an id in disguise, and a registered model must not hold a user's.
FEWEST_USERS = 10
# From the top, a code has 22 bits for its column, one that marks a number, and 40 for the value.
_COLUMN_BITS = 22
_VALUE_BITS = 40
_NUMBER = 1 << _VALUE_BITS
_MOST_IN_A_COLUMN = 2000
_USERS_IN_A_BIN = 25
_BINS = (4, 32)


def column_code(source: SegmentSource, name: str) -> int:
    """What all codes of this column start with."""
    digest = int(stable_hashes([plain_name(name) or name], f"{source}:")[0])
    return (digest % 2**_COLUMN_BITS) << (_VALUE_BITS + 1)


def column_of(codes: Ints) -> Ints:
    """The `column_code` of each. It is negative for UNKNOWN."""
    return codes >> (_VALUE_BITS + 1) << (_VALUE_BITS + 1)


def category_codes(column: int, texts: pl.Series) -> Ints:
    """The codes of texts. A null is UNKNOWN."""
    distinct = texts.drop_nulls().unique()
    # Each tool has its own way to write a boolean.
    spelt = (text.lower() if text.lower() in ("true", "false") else text for text in distinct)
    codes = column + (stable_hashes(spelt) % _NUMBER).astype(np.int64)
    if not len(codes):
        return np.full(len(texts), UNKNOWN)
    return texts.replace_strict(distinct, codes, default=UNKNOWN).to_numpy(writable=True)


def number_codes(column: int, numbers: pl.Series) -> Ints:
    """The codes of numbers, which sort as the numbers do, to eight digits. A null is UNKNOWN."""
    values = numbers.cast(pl.Float64).to_numpy()
    # The bits of floats that are not negative sort as those do.
    sizes = np.abs(values).view(np.int64) >> (64 - _VALUE_BITS)
    codes = column + _NUMBER + _NUMBER // 2 + np.where(values < 0, -sizes, sizes)
    return np.where(np.isnan(values), UNKNOWN, codes)


class CodeRanges(NamedTuple):
    """Segments as disjoint, ascending ranges of codes: a category's one, or a number's bin."""

    lows: Ints
    highs: Ints
    """Inclusive."""

    def rows_of(self, codes: Ints) -> Ints:
        """The segment of each code, or UNKNOWN."""
        rows = np.searchsorted(self.lows, codes, "right") - 1
        return np.where(codes <= np.append(self.highs, UNKNOWN)[rows], rows, UNKNOWN)


class SegmentedColumn(NamedTuple):
    """One column's segments, and the events that are in them."""

    column: int
    segments: CodeRanges
    events: Ints
    """[N] Positions in the sequences. With a list of values, an event is in several segments."""
    rows: Ints
    """[N] The segment of each."""


def segmented_columns(events: Sequences, source: SegmentSource) -> Iterator[SegmentedColumn]:
    """The columns that have a segment among these users' events, in the order of their codes."""
    codes = events.context if source == "context" else events.user_codes
    if codes is None:
        return
    columns = column_of(codes)
    users = events.segment_ids
    for column in pl.Series(columns.ravel()).unique().sort().to_list():
        if column < 0:
            continue
        in_column = columns == column
        slots = in_column.any(0)
        values = np.where(in_column[:, slots], codes[:, slots], UNKNOWN)
        if source == "user table":
            values = values[users]
        positions, _ = np.nonzero(values != UNKNOWN)
        values = values[values != UNKNOWN]
        segments = _find_segments(column, users[positions], values)
        rows = segments.rows_of(values)
        if (known := rows != UNKNOWN).any():
            yield SegmentedColumn(column, segments, positions[known], rows[known])


def _find_segments(column: int, users: Ints, codes: Ints) -> CodeRanges:
    held = pl.DataFrame({"user": users, "low": codes}).unique()
    is_number = bool(len(codes) and codes[0] & _NUMBER)
    if is_number:
        lows = np.append(column + _NUMBER, _bin_edges(held["low"].to_numpy()))
        highs = np.append(lows[1:], column + 2 * _NUMBER) - 1
        held = held.with_columns(low=lows[CodeRanges(lows, highs).rows_of(held["low"].to_numpy())])
    sizes = held.group_by("low").agg(users=pl.col("user").n_unique())
    sizes = sizes.filter(pl.col("users") >= FEWEST_USERS)
    largest = sizes.sort("users", "low", descending=True).head(_MOST_IN_A_COLUMN)
    kept = largest["low"].sort().to_numpy(writable=True)
    return CodeRanges(kept, highs[np.searchsorted(lows, kept)] if is_number else kept)


def _bin_edges(codes: Ints) -> Ints:
    """The quantiles that divide numbers into bins. They lie between the users' values."""
    bins = int(np.clip(len(codes) // _USERS_IN_A_BIN, *_BINS))
    values, counts = np.unique(codes, return_counts=True)
    middles = (np.cumsum(counts) - counts / 2) / len(codes)
    opens = np.flatnonzero(np.diff((middles * bins).astype(np.int64))) + 1
    return values[opens] - (values[opens] - values[opens - 1]) // 2
