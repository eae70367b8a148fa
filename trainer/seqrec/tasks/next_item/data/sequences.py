"""Event sequences as jagged arrays, with the vocabulary that gives their items ids."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.tasks.common.arrays import (
    BLOCK_ROWS,
    BLOCKS_PER_RELEASE,
    UNKNOWN,
    Floats,
    Ints,
    in_blocks,
    offsets_of,
    release_pages,
)

TargetTypes = tuple[float, ...]
"""The hashes of `data.target_events`. With none, every event is a target."""

ARRAYS = ("offsets", "items", "times", "attributes", "sessions", "context", "user_codes")
VOCABULARY = "vocabulary.parquet"


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, concatenated."""
    positions = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    positions += np.arange(len(positions))
    return positions


def stable_order(rows: Ints) -> Ints:
    """A stable argsort. Sorting each number with its position is several times faster."""
    keys = np.multiply(rows, len(rows), dtype=np.int64)
    keys += np.arange(len(rows))
    keys.sort()
    keys %= max(1, len(rows))
    return keys


def is_first(keys: Ints) -> NDArray[np.bool_]:
    """Whether each key, which is not negative, is the first with its value."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) >> (63 - bits):
        keys = np.unique(keys, return_inverse=True)[1]
    # As in `stable_order`, each key is sorted with its position in the low bits.
    packed = np.left_shift(keys, bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    ordered = packed >> bits
    firsts = np.ones(len(keys), bool)
    firsts[packed[1:][ordered[1:] == ordered[:-1]] & (2**bits - 1)] = False
    return firsts


@dataclass(frozen=True)
class Sequences:
    """A batch of event sequences of different lengths, stored end to end.

    Sequence s is `items[offsets[s]:offsets[s + 1]]`, oldest first. An item is a row of the
    vocabulary, and times are epoch seconds.
    """

    vocabulary: pl.Series
    offsets: Ints
    items: Ints
    times: Floats
    attributes: NDArray[np.float32] | None = None
    """[events, 3] Each event's type, rating and weight, if the recipe reads any."""
    sessions: NDArray[np.int32] | None = None
    """[events] A hash of each event's session id, if the log has those beside its users."""
    target_types: TargetTypes = ()
    context: Ints | None = None
    """[events, columns] Each event's values in `data.context`, as the codes of `segments.py`."""
    user_codes: Ints | None = None
    """[sequences, slots] Likewise each user's row in `data.user_table`. `cut` and `of_events`,
    whose sequences are new ones, leave it out."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def segment_ids(self) -> Ints:
        """The index of each event's sequence."""
        return np.arange(len(self)).repeat(self.lengths)

    @property
    def ages(self) -> Ints:
        """How many events follow each one in its sequence."""
        return self.offsets[1:].repeat(self.lengths) - np.arange(1, len(self.items) + 1)

    def is_target(self) -> NDArray[np.bool_]:
        """Whether each event is of a type to predict. The others are only input."""
        if not self.target_types or self.attributes is None:
            return np.ones(len(self.items), bool)
        return np.isin(self.attributes[:, 0], self.target_types)

    def only_targets(self) -> "Sequences":
        return self.where(self.is_target()) if self.target_types else self

    def until_last_target(self) -> "Sequences":
        """Without the events after a sequence's last target, which have nothing left to predict."""
        if not self.target_types:
            return self
        targets = np.flatnonzero(self.is_target())
        last = np.append(-1, targets)[np.searchsorted(targets, self.offsets[1:])]
        return self.first(np.maximum(last + 1 - self.offsets[:-1], 0))

    def item_counts(self) -> Ints:
        counts = np.zeros(len(self.vocabulary), np.int64)
        for items in in_blocks(self.items):
            np.add.at(counts, items, 1)
        return counts

    def target_counts(self) -> Ints:
        """Each item's number of target events."""
        counts = np.zeros(len(self.vocabulary), np.int64)
        for block in self.blocks():
            np.add.at(counts, block.only_targets().items, 1)
        return counts

    def newest_time(self) -> float:
        """-inf if there is no event."""
        return max((float(times.max()) for times in in_blocks(self.times)), default=-np.inf)

    def pairs(self) -> Ints:
        """Each event's (sequence, item) pair as one number: `sequence * items + item`."""
        return (np.arange(len(self)) * len(self.vocabulary)).repeat(self.lengths) + self.items

    def among(self, others: "Sequences", timed: bool = False) -> NDArray[np.bool_]:
        """For each event, whether the others' same sequence has its item, and time if `timed`."""
        keys = ["pair", "time"] if timed else ["pair"]
        masks = [np.empty(0, bool)]
        for span in others.block_spans():
            ours, theirs = (
                pl.DataFrame({"pair": block.pairs(), "time": block.times}).with_row_index()
                for block in (self.span(span), others.span(span))
            )
            found = np.zeros(len(ours), bool)
            found[ours.join(theirs, on=keys, how="semi")["index"]] = True
            masks.append(found)
        return np.concatenate(masks)

    def gaps(self) -> Floats:
        """The seconds from each event to the next of its sequence."""
        return np.diff(self.times)[~self._opens_sequence()[1:]]

    def opens_basket(self) -> NDArray[np.bool_]:
        """Whether each event is its sequence's first with that time."""
        opens = self._opens_sequence()
        opens[1:] |= self.times[1:] != self.times[:-1]
        return opens

    def opens_session(self) -> NDArray[np.bool_]:
        """Whether each event is its sequence's first, or has another session than the last one."""
        opens = self._opens_sequence()
        if self.sessions is not None:
            opens[1:] |= self.sessions[1:] != self.sessions[:-1]
        return opens

    def once_per_basket(self) -> "Sequences":
        """Without repeats of an item at one timestamp. A target repeats only another target."""

        def firsts(block: Sequences) -> NDArray[np.bool_]:
            opens = block.opens_basket()
            if opens.all():
                return opens
            pairs = np.cumsum(opens) * len(block.vocabulary) + block.items
            return is_first(2 * pairs + block.is_target())

        return self._filtered(firsts)

    def first_of_each_item(self) -> "Sequences":
        return self._filtered(lambda block: is_first(block.pairs()))

    def last_of_each_item(self) -> "Sequences":
        return self._filtered(lambda block: is_first(block.pairs()[::-1])[::-1])

    def blocks(self) -> Iterator["Sequences"]:
        """Views of consecutive whole sequences, with about `BLOCK_ROWS` events each."""
        return map(self.span, self.block_spans())

    def block_spans(self) -> Iterator[slice]:
        """The sequences of each block. Saved ones are released as they are passed."""
        cuts = np.searchsorted(self.offsets, range(BLOCK_ROWS, len(self.items), BLOCK_ROWS))
        for number, ends in enumerate(pairwise(sorted({0, *cuts.tolist(), len(self)})), 1):
            yield slice(*ends)
            if number % BLOCKS_PER_RELEASE == 0:
                self.release()

    def span(self, rows: slice) -> "Sequences":
        """A view of these consecutive sequences."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        events = self.of_events(slice(offsets[0], offsets[-1]), offsets - offsets[0])
        return self._with_user_codes(events, rows)

    def release(self) -> None:
        """Gives back the memory of what has been read from saved sequences. They stay usable."""
        for name in ARRAYS:
            release_pages(getattr(self, name))

    def without_vocabulary(self) -> "Sequences":
        """To send to another process that has the vocabulary already."""
        return replace(self, vocabulary=self.vocabulary.clear())

    def of_events(self, events: Ints | slice, offsets: Ints) -> "Sequences":
        """New sequences that hold these events, divided at `offsets`."""
        return Sequences(
            self.vocabulary,
            offsets,
            self.items[events],
            self.times[events],
            None if self.attributes is None else self.attributes[events],
            None if self.sessions is None else self.sessions[events],
            self.target_types,
            None if self.context is None else self.context[events],
        )

    def _filtered(self, keep: Callable[["Sequences"], NDArray[np.bool_]]) -> "Sequences":
        return self.where(np.concatenate([np.empty(0, bool), *map(keep, self.blocks())]))

    def _opens_sequence(self) -> NDArray[np.bool_]:
        opens = np.zeros(len(self.items) + 1, bool)
        opens[self.offsets] = True
        return opens[:-1]

    def cut(self, starts: Ints, lengths: Ints) -> "Sequences":
        """New sequences: for each start, the `length` consecutive events from there."""
        return self.of_events(ranges(starts, lengths), offsets_of(lengths))

    def select(self, which: Ints) -> "Sequences":
        selected = self.cut(self.offsets[which], self.offsets[which + 1] - self.offsets[which])
        return self._with_user_codes(selected, which)

    def first(self, counts: Ints) -> "Sequences":
        """The oldest `counts[s]` events of each sequence s."""
        return self._with_user_codes(self.cut(self.offsets[:-1], counts))

    def last(self, count: int) -> "Sequences":
        """The newest `count` events of each sequence."""
        lengths = np.minimum(self.lengths, count)
        return self._with_user_codes(self.cut(self.offsets[1:] - lengths, lengths))

    def where(self, keep: NDArray[np.bool_]) -> "Sequences":
        """The same sequences with only these events."""
        (kept,) = keep.nonzero()
        return self._with_user_codes(self.of_events(kept, kept.searchsorted(self.offsets)))

    def _with_user_codes(self, part: "Sequences", which: Ints | slice | None = None) -> "Sequences":
        """`part` holds events of these sequences, or of those at `which`."""
        # Once divided at other offsets, the sequences are no longer the users'.
        if self.user_codes is None or len(self.user_codes) != len(self):
            return part
        codes = self.user_codes if which is None else self.user_codes[which]
        return replace(part, user_codes=codes)

    def translate(self, vocabulary: pl.Series, rows: Ints) -> "Sequences":
        """The same sequences in another vocabulary, without the events of unknown items.

        `rows` is each of this vocabulary's items' row in the other, or UNKNOWN.
        """
        items = rows[self.items]
        translated = replace(self, vocabulary=vocabulary, items=items)
        known = items != UNKNOWN
        return translated if known.all() else translated.where(known)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.vocabulary.rename("item").to_frame().write_parquet(folder / VOCABULARY)
        for name in ARRAYS:
            if (array := getattr(self, name)) is not None:
                np.save(folder / f"{name}.npy", array)

    @classmethod
    def open(cls, folder: Path, target_types: TargetTypes = ()) -> Self:
        """Opens saved sequences memory-mapped, so that only the events in use are read."""
        arrays = {
            name: np.asarray(np.load(path, mmap_mode="r"))
            for name in ARRAYS
            if (path := folder / f"{name}.npy").exists()
        }
        vocabulary = pl.read_parquet(folder / VOCABULARY, glob=False)["item"]
        return cls(vocabulary, **arrays, target_types=target_types)


def joined(batches: Sequence[Sequences]) -> Sequences:
    """The sequences of all these batches, in the last one's vocabulary, which includes the others'.

    Where only some batches have attributes, sessions or context, the others' are NaN, 0 or UNKNOWN.
    """

    def column(name: str, missing: float) -> Any:
        arrays = [getattr(batch, name) for batch in batches]
        given = next((array for array in arrays if array is not None), None)
        if given is None:
            return None
        for index, batch in enumerate(batches):
            if arrays[index] is None:
                arrays[index] = np.full((len(batch.items), *given.shape[1:]), missing, given.dtype)
        return np.concatenate(arrays)

    return replace(
        batches[-1],
        offsets=offsets_of(np.concatenate([batch.lengths for batch in batches])),
        items=np.concatenate([batch.items for batch in batches]),
        times=np.concatenate([batch.times for batch in batches]),
        attributes=column("attributes", np.nan),
        sessions=column("sessions", 0),
        context=_joined_context(batches),
        user_codes=None,
    )


def _joined_context(batches: Sequence[Sequences]) -> Ints | None:
    """A code names its own column, so the batches need not have the same ones."""
    widths = [batch.context.shape[1] for batch in batches if batch.context is not None]
    if not widths:
        return None
    starts = offsets_of(np.array([len(batch.items) for batch in batches]))
    context = np.full((starts[-1], max(widths)), UNKNOWN)
    for batch, (start, end) in zip(batches, pairwise(starts), strict=True):
        if batch.context is not None:
            context[start:end, : batch.context.shape[1]] = batch.context
    return context
