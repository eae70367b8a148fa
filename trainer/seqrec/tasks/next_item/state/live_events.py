"""A live event's type and session in their stored forms, as ingest would make them."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.tables.columns import clean_ids, means_missing
from seqrec.tasks.next_item.data.event_attributes import (
    ATTRIBUTE_NAMES,
    AttributeLevels,
    Attributes,
    type_hash,
)
from seqrec.tasks.next_item.data.histories import session_hashes
from seqrec.tasks.next_item.data.sequences import TargetTypes

_TYPE = ATTRIBUTE_NAMES.index("type")


def is_target(event_type: str | None, target_types: TargetTypes) -> bool:
    """Whether an event of this type is one to predict. The others are only input."""
    return not target_types or _stored_type(event_type) in target_types


def live_attributes(types: Sequence[str | None], levels: AttributeLevels) -> Attributes:
    """[events, 3] Their own types, if the model reads any, and the usual rating and weight."""
    attributes = levels.defaults(len(types))
    if levels.values[_TYPE]:
        attributes[:, _TYPE] = list(map(_stored_type, types))
    return attributes


def live_sessions(ids: Sequence[str | None]) -> NDArray[np.int32]:
    """[events] `Sequences.sessions` for these session ids."""
    return pl.select(session_hashes(pl.lit(pl.Series(ids, dtype=pl.String)))).to_series().to_numpy()


# The cache spares each event a call into Polars.
@lru_cache(maxsize=4096)
def _stored_type(name: str | None) -> float:
    if not name or pl.select(means_missing(pl.lit(name))).item():
        return np.nan
    return type_hash(clean_ids([unicodedata.normalize("NFC", name)])[0])
