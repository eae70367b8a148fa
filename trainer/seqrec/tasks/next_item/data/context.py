"""Context: the columns of an event that a request knows too, such as its device or its hour.

The log's cells and a request's values become codes by the same functions.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product
from numbers import Number
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from seqrec.contracts import LiveEvent
from seqrec.errors import InputError, did_you_mean
from seqrec.tables.columns import as_ids, means_missing, named_column, plain_name
from seqrec.tables.events.part_files import EXTRA_PREFIX
from seqrec.tables.parsing.numbers import numbers
from seqrec.tables.partitioned import COUNT, PartitionedFrame
from seqrec.tables.side_tables.feature_kinds import kind_of
from seqrec.tables.side_tables.features import report_respellings
from seqrec.tables.table import column
from seqrec.tasks.common.arrays import UNKNOWN, Ints
from seqrec.tasks.next_item.data.segments import (
    FEWEST_USERS,
    category_codes,
    column_code,
    number_codes,
)

ContextKind = Literal["category", "number", "hour", "weekday"]
"""The last two come from the time itself."""

CONTEXT_PREFIX = "context:"
"""In a frame of events, the columns of codes have this and a number for their name."""
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# For each kind that comes from the time, a request's ways to write a value, and how to say those.
_SPELLINGS = {
    "hour": {text: str(hour) for hour in range(24) for text in (str(hour), f"{hour:02}")},
    "weekday": {text: day for day in _WEEKDAYS for text in (day, day[:3])},
}
_EXPECTED = {
    "hour": "a whole hour from 0 to 23",
    "weekday": "a day's name, like monday or mon",
    "number": "a plain number",
}
# Requests repeat their values, and Polars takes a millisecond to read one.
_CACHED = 2**14
_LONGEST_VALUE = 1000


class ContextColumns(BaseModel, frozen=True):
    """The columns of `data.context`, and how a model reads each."""

    kinds: dict[str, ContextKind] = {}
    timezone: str | None = None

    def in_log(self) -> list[str]:
        """The names that are columns of the log."""
        return [name for name, kind in self.kinds.items() if kind not in _SPELLINGS]

    def of_events(self, events: PartitionedFrame) -> list[pl.Expr]:
        """A column of codes for each, from events with the `in_log` ones under `EXTRA_PREFIX`."""
        columns = []
        for slot, (name, kind) in enumerate(self.kinds.items()):
            if kind in _SPELLINGS:
                cells = _from_time(kind, pl.col("time"), self.timezone)
                distinct = pl.Series(sorted(set(_SPELLINGS[kind].values())))
            else:
                cells = column(EXTRA_PREFIX + name)
                written = events.counts(f"reading {name}", EXTRA_PREFIX + name)
                distinct = written.select(cells.drop_nulls().sort()).to_series()
            if kind == "category":
                report_respellings("The log", distinct.rename(name))
            codes, unreadable = _codes(name, kind, distinct)
            if unreadable.any():
                shown = f"'{distinct.filter(unreadable)[0][:40]}'"
                raise InputError(
                    f"The column '{name}' holds {shown}, which is no clear number. Mend the data, "
                    f"or write {name}:category in data.context to take the column as text.",
                    quoted=shown,
                )
            coded = cells.replace_strict(distinct, codes, default=UNKNOWN, return_dtype=pl.Int64)
            columns.append(coded.alias(f"{CONTEXT_PREFIX}{slot}"))
        return columns

    def of_request(self, context: Mapping[str, object], time: float | None) -> list[int]:
        """Each column's code for a request. A wrong name, or an unreadable value, is refused.

        What comes from the time, and is not in the context, comes from `time` if that is known.
        """
        named: dict[str, object] = {}
        for key, value in context.items():
            name = named_column(self.kinds, key)
            if name is None:
                raise self._unknown(key)
            if name in named:
                raise InputError(f"The context '{name}' is given twice. Give one value.")
            named[name] = value
        return [self._code(name, named, time) for name in self.kinds]

    def of_live_events(self, events: Sequence[LiveEvent]) -> Ints:
        """[events, columns] An event is for any model, so what this one cannot read is UNKNOWN."""
        codes = np.full((len(events), len(self.kinds)), UNKNOWN)
        for (row, event), (slot, name) in product(enumerate(events), enumerate(self.kinds)):
            given = event.context or {}
            key = named_column(given, name)
            named = {} if key is None else {name: given[key]}
            with suppress(InputError):
                codes[row, slot] = self._code(name, named, event.time)
        return codes

    def _code(self, name: str, named: Mapping[str, object], time: float | None) -> int:
        kind = self.kinds[name]
        value = named.get(name)
        if name not in named and kind in _SPELLINGS and time is not None:
            # A replay makes a list half a millisecond before its event, which has to agree.
            minute = math.ceil(time * 1000) // 60_000
            value = _of_minute(kind, minute, self.timezone)
        if value is None:
            return UNKNOWN
        if not isinstance(value, str | Number | np.bool_):
            raise InputError(f"The context '{name}' should be one text, number or boolean.")
        return _request_code(name, kind, str(value))

    def _unknown(self, key: str) -> InputError:
        known = "It was trained without data.context."
        if self.kinds:
            known = f"Its data.context is {', '.join(self.kinds)}."
        hint = did_you_mean(key, self.kinds)
        return InputError(f"The model has no context '{key[:40]}'.{hint} {known}")


def context_kind(events: PartitionedFrame, name: str) -> ContextKind:
    """The kind of a log's column, where the recipe names none.

    Whole numbers are often codes, as a store's is. So they are categories, unless most events have
    one that too few users share.
    """
    stored = EXTRA_PREFIX + name
    written, counts = events.counts(f"reading {name}", stored).get_columns()
    texts = _clean(written.rename(name), keep_na=False)
    if kind_of(texts, ("number", "category"), wanted=True) != "number":
        return "category"
    values, unreadable = numbers(texts)
    if (values != values.floor()).any():
        return "number"
    if unreadable.any():
        return "category"
    by_user = events.select("user", value=column(stored)).shuffled("user")
    users = by_user.apply(f"reading {name}", pl.DataFrame.unique).counts(f"reading {name}", "value")
    rare = users.filter(pl.col(COUNT) < FEWEST_USERS)["value"]
    counts = counts * texts.is_not_null()
    is_rare = counts.filter(written.is_in(rare.implode())).sum() > counts.sum() / 2
    return "number" if is_rare else "category"


def _from_time(kind: str, seconds: pl.Expr, zone: str | None) -> pl.Expr:
    """The hour or the weekday, as text."""
    moment = (seconds * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
    local = moment.dt.convert_time_zone(zone or "UTC")
    if kind == "hour":
        return local.dt.hour().cast(pl.String)
    return local.dt.weekday().replace_strict(dict(enumerate(_WEEKDAYS, 1)), default=None)


@lru_cache(maxsize=_CACHED)
def _of_minute(kind: str, minute: int, zone: str | None) -> str:
    return pl.select(_from_time(kind, pl.lit(60.0 * minute), zone)).item()


@lru_cache(maxsize=_CACHED)
def _request_code(name: str, kind: ContextKind, text: str) -> int:
    if len(text) > _LONGEST_VALUE:
        raise InputError(f"The context '{name}' is longer than {_LONGEST_VALUE} characters.")
    codes, unreadable = _codes(name, kind, pl.Series([text]))
    if unreadable.any():
        shown = f"'{text[:40]}'"
        problem = f"The context '{name}' is {shown}, and should be {_EXPECTED[kind]}."
        raise InputError(problem, quoted=shown)
    return int(codes[0])


def _codes(name: str, kind: ContextKind, cells: pl.Series) -> tuple[Ints, pl.Series]:
    """Each cell's code, and which cells are not of the column's kind."""
    code = column_code("context", name)
    texts = _clean(cells, keep_na=kind == "category")
    if kind == "number":
        values, unreadable = numbers(texts)
        return number_codes(code, values), unreadable
    values = texts
    if kind in _SPELLINGS:
        lower = texts.str.to_lowercase()
        values = lower.replace_strict(_SPELLINGS[kind], default=None, return_dtype=pl.String)
    elif plain_name(name) == "hour":
        values = texts.replace(_SPELLINGS["hour"])
    return category_codes(code, values), texts.is_not_null() & values.is_null()


def _clean(cells: pl.Series, keep_na: bool) -> pl.Series:
    """Cells as they are compared, and null where they are empty. NA may well be a region."""
    text = pl.col("text").str.strip_chars().str.normalize("NFC")
    is_missing = (text == "") | means_missing(text)
    if keep_na:
        is_missing &= text != "NA"
    cleaned = pl.when(~is_missing).then(as_ids(text)).alias(cells.name)
    return cells.to_frame("text").select(cleaned).to_series()
