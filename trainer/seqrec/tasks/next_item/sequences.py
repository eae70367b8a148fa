"""Event sequences as jagged arrays, with the vocabulary that gives their items ids."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

UNKNOWN = -1
_ARRAYS = ("offsets", "items", "times")


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def offsets_of(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def rows_in(vocabulary: pl.Series, ids: pl.Series) -> Ints:
    """The place of each id in the vocabulary, or UNKNOWN."""
    known = vocabulary.rename("id").to_frame().with_row_index("row")
    found = ids.rename("id").to_frame().join(known, on="id", how="left", maintain_order="left")
    return found["row"].cast(pl.Int64).fill_null(UNKNOWN).to_numpy(writable=True)


def _is_first(keys: Ints) -> NDArray[np.bool_]:
    return pl.Series(keys).is_first_distinct().to_numpy()


@dataclass(frozen=True)
class Sequences:
    """Sequence s is `items[offsets[s]:offsets[s + 1]]`, oldest first. Times are epoch seconds."""

    vocabulary: pl.Series
    offsets: Ints
    items: Ints
    times: Floats

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Ints:
        """The sequence of each event."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def item_counts(self) -> Ints:
        return np.bincount(self.items, minlength=len(self.vocabulary))

    def pairs(self) -> Ints:
        """A number for each event that is the same only for the same sequence and item."""
        return self.owners * len(self.vocabulary) + self.items

    def gaps(self) -> Floats:
        """The seconds from each event to the next of its sequence."""
        return np.diff(self.times)[np.diff(self.owners) == 0]

    def opens_basket(self) -> NDArray[np.bool_]:
        """Whether each event is its sequence's first with that time."""
        new_time = np.diff(self.times, prepend=np.nan) != 0
        return new_time | (np.diff(self.owners, prepend=-1) != 0)

    def once_per_basket(self) -> "Sequences":
        baskets = np.cumsum(self.opens_basket())
        return self.where(_is_first(baskets * len(self.vocabulary) + self.items))

    def first_of_each_item(self) -> "Sequences":
        return self.where(_is_first(self.pairs()))

    def last_of_each_item(self) -> "Sequences":
        return self.where(_is_first(self.pairs()[::-1])[::-1])

    def cut(self, starts: Ints, lengths: Ints) -> "Sequences":
        """New sequences, each a run of these events."""
        events = ranges(starts, lengths)
        return Sequences(
            self.vocabulary, offsets_of(lengths), self.items[events], self.times[events]
        )

    def select(self, which: Ints) -> "Sequences":
        return self.cut(self.offsets[which], self.offsets[which + 1] - self.offsets[which])

    def last(self, count: int) -> "Sequences":
        """The newest `count` events of each sequence."""
        lengths = np.minimum(self.lengths, count)
        return self.cut(self.offsets[1:] - lengths, lengths)

    def where(self, keep: NDArray[np.bool_]) -> "Sequences":
        """The same sequences with only these events."""
        offsets = offsets_of(keep.astype(np.int64))[self.offsets]
        return Sequences(self.vocabulary, offsets, self.items[keep], self.times[keep])

    def translate(self, vocabulary: pl.Series, rows: Ints) -> "Sequences":
        """In another vocabulary, given each item's row there. Events of unknown items go."""
        items = rows[self.items]
        return Sequences(vocabulary, self.offsets, items, self.times).where(items != UNKNOWN)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        self.vocabulary.rename("item").to_frame().write_parquet(folder / "vocabulary.parquet")
        for name in _ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Memory-mapped, so that only the events in use are read."""
        arrays = (np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in _ARRAYS)
        return cls(pl.read_parquet(folder / "vocabulary.parquet", glob=False)["item"], *arrays)
