"""Segments: the users with one value in the user table, or the events with one in their context.

A value is kept as a *code*, a number that names both its column and the value. Codes follow from
the text alone, so they mean the same in the histories and the models of any night, in whatever
order the columns come. Which codes make a segment is each model's own, and is stored with it.
"""

from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from seqrec.tables.columns import plain_name
from seqrec.tasks.common.arrays import UNKNOWN, Ints, stable_hashes
from seqrec.tasks.next_item.data.partitioned import map_sequences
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
    codes = _codes_of(events, source)
    if codes is None:
        return
    columns = column_of(codes)
    for column, segments in find_segments(events, source).items():
        in_column = columns == column
        slots = in_column.any(0)
        rows = segments.rows_of(np.where(in_column[:, slots], codes[:, slots], UNKNOWN))
        if source == "user table":
            rows = rows[events.segment_ids]
        positions, _ = np.nonzero(rows != UNKNOWN)
        yield SegmentedColumn(column, segments, positions, rows[rows != UNKNOWN])


def find_segments(events: Sequences, source: SegmentSource) -> dict[int, CodeRanges]:
    """The segments among these users' events, by their columns' codes in ascending order."""
    if _codes_of(events, source) is None:
        return {}
    bins = CodeRanges(np.empty(0, np.int64), np.empty(0, np.int64))
    sizes = _users_by_code(events, source, bins)
    if len(numbers := sizes.filter((pl.col("code") & _NUMBER) != 0)):
        by_column = [_bins(column, each) for column, each in _by_column(numbers)]
        bins = CodeRanges(*map(np.concatenate, zip(*by_column, strict=True)))
        sizes = _users_by_code(events, source, bins)
    segments = {}
    for column, each in _by_column(sizes.filter(pl.col("users") >= FEWEST_USERS)):
        largest = each.sort("users", "code", descending=True).head(_MOST_IN_A_COLUMN)
        lows = largest["code"].sort().to_numpy(writable=True)
        segments[column] = CodeRanges(lows, _binned(lows, bins, bins.highs))
    return segments


def _codes_of(events: Sequences, source: SegmentSource) -> Ints | None:
    return events.context if source == "context" else events.user_codes


def _users_by_code(events: Sequences, source: SegmentSource, bins: CodeRanges) -> pl.DataFrame:
    """Each `code`, ascending, with its number of `users`. A bin counts as its lowest code."""
    sizes = pl.DataFrame(schema={"code": pl.Int64, "users": pl.Int64})
    for counted in map_sequences("segments", partial(_count_users, source, bins), events):
        sizes = pl.concat([sizes, counted]).group_by("code").sum()
    return sizes.sort("code")


def _count_users(source: SegmentSource, bins: CodeRanges, events: Sequences) -> pl.DataFrame:
    codes = np.asarray(_codes_of(events, source))
    if source == "context":
        users = events.segment_ids
    else:
        users = np.flatnonzero(events.lengths)
        codes = codes[users]
    # A slot at a time, since most rows of one repeat another.
    held = pl.concat(
        pl.DataFrame({"user": users, "code": _binned(slot, bins, bins.lows)}).unique()
        for slot in codes.T
    )
    held = held.filter(pl.col("code") != UNKNOWN).unique()
    return held.group_by("code").agg(users=pl.len().cast(pl.Int64))


def _binned(codes: Ints, bins: CodeRanges, ends: Ints) -> Ints:
    """The codes, with each one that is in a bin replaced by that bin's entry in `ends`."""
    rows = bins.rows_of(codes)
    return np.where(rows == UNKNOWN, codes, np.append(ends, UNKNOWN)[rows])


def _by_column(sizes: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
    columns = column_of(sizes["code"].to_numpy())
    return ((column, sizes.filter(columns == column)) for column in np.unique(columns).tolist())


def _bins(column: int, sizes: pl.DataFrame) -> CodeRanges:
    """Divides a column of numbers at its quantiles, which lie between the users' values."""
    values = sizes["code"].to_numpy()
    counts = sizes["users"].to_numpy()
    bins = int(np.clip(counts.sum() // _USERS_IN_A_BIN, *_BINS))
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    opens = np.flatnonzero(np.diff((middles * bins).astype(np.int64))) + 1
    edges = values[opens] - (values[opens] - values[opens - 1]) // 2
    return CodeRanges(
        np.append(column + _NUMBER, edges), np.append(edges, column + 2 * _NUMBER) - 1
    )
