"""Event attributes: a type, a rating and a weight, as three floats that are NaN where missing.

A type is a hash of its text, so that stored histories and models of any night agree on it.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Self
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from seqrec.errors import InputError, did_you_mean
from seqrec.tables.columns import as_ids, means_missing
from seqrec.tables.events.part_files import EXTRA_PREFIX
from seqrec.tables.parsing.numbers import numbers
from seqrec.tables.partitioned import PartitionedFrame
from seqrec.tables.table import column
from seqrec.tasks.common.arrays import in_blocks
from seqrec.tasks.common.order_statistics import OrderStatistics
from seqrec.tasks.next_item.config import DataSettings

Attributes = NDArray[np.float32]

ATTRIBUTE_NAMES = ("type", "rating", "weight")
_MOST_TYPES = 1000
_MOST_LEVELS = 12
# Float32 holds every whole number up to this.
_HASHES = 2**24
# So that no update's weight is 0.
_LEAST_WEIGHT = 1e-6
_MOST_WEIGHT = 1e15


class AttributeLevels(BaseModel):
    """The discrete values of each attribute that a model has an embedding for."""

    values: list[list[float]]
    """For each attribute, sorted: all types, or quantiles to which ratings and weights round."""
    usual: list[float | None]
    """For each attribute, the mode or the median. None if most events lack it."""

    @classmethod
    def of(cls, attributes: Attributes) -> Self:
        columns = zip(ATTRIBUTE_NAMES, attributes.T, strict=True)
        values, usual = zip(*(_levels(name, cells) for name, cells in columns), strict=True)
        return cls(values=list(values), usual=list(usual))

    def defaults(self, count: int) -> Attributes:
        """[count, 3] The attributes of events of which only the item is known."""
        return np.tile(np.array(self.usual, np.float32), (count, 1))


def _levels(name: str, cells: Attributes) -> tuple[list[float], float | None]:
    """One attribute's levels and its usual value. The cells are read a block at a time."""

    def given() -> Iterator[Attributes]:
        return (block[~np.isnan(block)] for block in in_blocks(cells))

    counts: Counter[float] = Counter()
    for block in given():
        levels, sizes = np.unique(block, return_counts=True)
        counts.update(dict(zip(levels.tolist(), sizes.tolist(), strict=True)))
        if name != "type" and len(counts) > _MOST_LEVELS:
            ordered = OrderStatistics(given)
            ranks = np.around(np.linspace(0, 1, _MOST_LEVELS) * (ordered.count - 1))
            quantiles = sorted({ordered.at(int(rank)).value for rank in ranks})
            is_usual = ordered.count > len(cells) / 2
            return quantiles, float(np.float32(ordered.median())) if is_usual else None
    values = sorted(counts)
    return values, max(values, key=counts.__getitem__) if counts.total() > len(cells) / 2 else None


def target_weights(attributes: Attributes | None, count: int) -> NDArray[np.float32]:
    """How much each of these events counts in the loss."""
    if attributes is None:
        return np.ones(count, np.float32)
    return np.nan_to_num(attributes[:, ATTRIBUTE_NAMES.index("weight")], nan=1).clip(
        min=_LEAST_WEIGHT
    )


def with_attributes(events: PartitionedFrame, data: DataSettings) -> PartitionedFrame:
    """The events with three attribute columns, made from those that the recipe names."""
    columns = dict.fromkeys(ATTRIBUTE_NAMES, pl.lit(None))
    if data.event_type:
        columns["type"] = _types(events, data.event_type)
    if data.event_rating:
        columns["rating"] = pl.col("rating").clip(-_MOST_WEIGHT, _MOST_WEIGHT)
    if data.event_weight:
        columns["weight"] = _weights(events, data.event_weight)
    floats = {name: values.cast(pl.Float32) for name, values in columns.items()}
    return events.with_columns(**floats)


def type_hash(name: str) -> float:
    """An event type as it is stored."""
    return float(crc32(name.encode()) % _HASHES)


def target_types(data: DataSettings) -> tuple[float, ...]:
    return tuple(map(type_hash, data.target_names()))


def require_types(events: PartitionedFrame, column_name: str, names: list[str]) -> None:
    types = _distinct(events, column_name)[1].to_list()
    for name in names:
        if name not in types:
            listed = f"{did_you_mean(name, types)} Its types are {', '.join(types[:20])}."
            raise InputError(
                f"data.target_events names '{name}', and no event has that in the column "
                f"'{column_name}'.{listed}",
                quoted=listed,
            )


def _distinct(events: PartitionedFrame, name: str) -> tuple[pl.Expr, pl.Series]:
    cells = column(EXTRA_PREFIX + name)
    text = pl.when(~means_missing(cells)).then(as_ids(cells.str.normalize("NFC"))).alias(name)
    written = events.counts(f"reading {name}", EXTRA_PREFIX + name)
    return text, written.select(text.drop_nulls().unique().sort()).to_series()


def _types(events: PartitionedFrame, name: str) -> pl.Expr:
    text, types = _distinct(events, name)
    if len(types) > _MOST_TYPES:
        raise InputError(
            f"The column '{name}' has {len(types):,} values, and data.event_type takes up to "
            f"{_MOST_TYPES:,}. Name one with kinds of event, like view and purchase."
        )
    hashes = pl.Series(list(map(type_hash, types)), dtype=pl.Float32)
    return text.replace_strict(types, hashes, default=None)


def _weights(events: PartitionedFrame, name: str) -> pl.Expr:
    text, written = _distinct(events, name)
    values, bad = numbers(written)
    bad |= ~values.is_between(0, _MOST_WEIGHT)
    if bad.any():
        shown = f"'{written.filter(bad)[0][:40]}'"
        raise InputError(
            f"The column '{name}' holds {shown}, and data.event_weight takes plain numbers from 0 "
            "up. Mend the data, or leave such rows out with data.where.",
            quoted=shown,
        )
    return text.replace_strict(written, values, default=None)
