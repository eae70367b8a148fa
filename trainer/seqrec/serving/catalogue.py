"""A recommender's items by id, in a catalogue that live events may add to.

Whatever is worked out for each item is kept, and later only extended by the new items.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqrec.contracts import Mask, Recommender
from seqrec.tables.columns import clean_ids
from seqrec.tables.side_tables.matching import KnownIds, loose

Rows = NDArray[np.int64]


class PerItem:
    """An array with a value for each item. `values_of` gives those of a slice of the catalogue."""

    def __init__(self, size: int, values_of: Callable[[slice], NDArray[Any]]) -> None:
        self._values_of = values_of
        self._values = values_of(slice(0, size))

    def first(self, size: int) -> NDArray[Any]:
        """[size] The values of the catalogue's first items. Do not change them."""
        values = self._values
        if len(values) < size:
            values = np.concatenate([values, self._values_of(slice(len(values), size))])
            self._values = values
        return values[:size]

    def __getitem__(self, part: slice) -> NDArray[Any]:
        return self.first(part.stop)[part]


class ServedItems:
    """The items that a recommender can list: those it was loaded with, and then live ones."""

    def __init__(self, recommender: Recommender, before: "ServedItems | None" = None) -> None:
        """`before` is of a recommender whose items this one's begin with. The rest are live."""
        self.recommender = recommender
        items = recommender.items
        self.known: KnownIds = before.known if before else KnownIds(items, "item", "the model")
        """The items that the model was loaded with."""
        self._loaded: int = before._loaded if before else len(items)
        self._live_rows: dict[str, list[int]] = {}
        self._indexed = self._loaded

    def __len__(self) -> int:
        return len(self.recommender.items)

    def rows(self, ids: Iterable[object]) -> Rows:
        """Each id's row. An unknown one's is negative."""
        return self.recommender.rows(self.known.spelt(ids))

    def unknown(self, ids: Iterable[object]) -> list[str]:
        spelt = self.known.spelt(ids)
        rows = self.recommender.rows(spelt) if spelt else ()
        return [id_ for id_, row in zip(spelt, rows, strict=True) if row < 0]

    def without_live(self, ids: Iterable[object]) -> list[str]:
        """The ids that `known` can judge. To it, a live item would look like a misspelt one."""
        spelt = self.known.spelt(ids)
        rows = self.recommender.rows(spelt)
        return [id_ for id_, row in zip(spelt, rows, strict=True) if row < self._loaded]

    def among(self, ids: Iterable[str], size: int) -> Mask:
        """[size] Which items have one of these ids."""
        return mask_of(self.recommender.rows(self.known.every_spelling(ids)), size)

    def live_items_like(self, ids: Iterable[str], size: int) -> Mask:
        """[size] The live items that an unknown one of these ids nearly names, as by its case."""
        start = self._indexed
        if start < size:
            for row, item in enumerate(self.recommender.items[start:size], start):
                self._live_rows.setdefault(loose(item), []).append(row)
            self._indexed = size
        unknown = self.unknown(ids) if self._live_rows else []
        rows = [row for id_ in unknown for row in self._live_rows.get(loose(id_), ())]
        return mask_of(np.array(rows, np.int64), size)

    def positions_in(self, ids: Sequence[str], key: Callable[[str], str] = str) -> PerItem:
        """Each item's position among distinct ids from `known.spelt`, or else their number.

        A live item is matched to an id by the `key` of both.
        """
        absent = len(ids)
        positions = {id_: position for position, id_ in enumerate(ids)}
        others = self.known.every_spelling(ids)[len(ids) :]
        for other, clean in zip(others, clean_ids(others), strict=True):
            positions.setdefault(other, positions[clean])
        rows = self.recommender.rows(list(positions))
        is_loaded = (rows >= 0) & (rows < self._loaded)
        loaded = np.full(self._loaded, absent, np.int32)
        loaded[rows[is_loaded]] = np.array(list(positions.values()), np.int32)[is_loaded]
        awaited = {key(ids[at]): at for at in np.flatnonzero(~is_loaded[:absent]).tolist()}

        def positions_of(part: slice) -> NDArray[np.int32]:
            live = self.recommender.items[max(part.start, len(loaded)) : part.stop]
            found = np.array([awaited.get(key(item), absent) for item in live], np.int32)
            return np.concatenate([loaded[part], found])

        return PerItem(len(self), positions_of)


def mask_of(rows: Rows, size: int) -> Mask:
    """[size] True at these rows. Those of unknown items, and those past the end, are left out."""
    mask = np.zeros(size, bool)
    mask[rows[(rows >= 0) & (rows < size)]] = True
    return mask
