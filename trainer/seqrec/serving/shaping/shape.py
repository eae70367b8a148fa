"""The standing and a request's own shaping, combined and put in a catalogue's terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from seqrec.contracts import Ask, ItemVectors
from seqrec.errors import InputError
from seqrec.serving.catalogue import PerItem, ServedItems
from seqrec.serving.item_table import ColumnValues, JoinedItemTable, require_table
from seqrec.serving.shaping.settings import Shaping


@dataclass(frozen=True)
class ListShape:
    """The caps, boosts, pins and diversity of one request."""

    items: ServedItems
    caps: dict[ColumnValues, int]
    boosts: list[tuple[PerItem, float]]
    """Whether each item meets the condition, and the factor."""
    pins: list[tuple[int, int]]
    """A row and its position from 0. Of two that cannot both hold, the earlier does."""
    diversity: float

    @classmethod
    def of(
        cls, layers: Sequence[Shaping], items: ServedItems, table: JoinedItemTable | None
    ) -> Self | None:
        """None if they change nothing. Later layers add to earlier ones, or set the diversity."""
        caps: dict[ColumnValues, int] = {}
        boosts = []
        diversity = 0.0
        for layer in layers:
            for name, cap in (layer.max_per or {}).items():
                column = require_table(table, "max_per").values(name)
                caps[column] = min(cap, caps.get(column, cap))
            for boost in layer.boosts or ():
                boosts.append((require_table(table, "A boost").meeting(boost.where), boost.factor))
            if layer.diversity is not None:
                diversity = layer.diversity
        if diversity and not isinstance(items.recommender, ItemVectors):
            raise InputError("diversity needs the items' vectors, which this model does not have.")
        pins = [pin for layer in layers if layer.pins for pin in _pins(layer.pins, items)]
        if not (caps or boosts or pins or diversity):
            return None
        return cls(items, caps, boosts, pins, diversity)


@dataclass(frozen=True)
class ShapedAsk(Ask):
    """A request whose list is to be shaped. The recommender knows nothing of that."""

    shape: ListShape | None = None


def _pins(pins: dict[str, int], items: ServedItems) -> Iterator[tuple[int, int]]:
    in_order = sorted(pins, key=pins.__getitem__)
    for item, row in zip(in_order, items.rows(in_order).tolist(), strict=True):
        if row >= 0:
            yield row, pins[item] - 1
