"""Reading and writing sequences a partition at a time, so that no process holds them all.

A partition is a run of consecutive whole sequences.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Generic, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.partitions import map_partitions, partition_spans, scratch
from seqrec.partitions.executor import PARTITION_EVENTS
from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.data.sequences import ARRAYS, VOCABULARY, Sequences

R = TypeVar("R")


def map_sequences(
    name: str,
    function: Callable[..., R],
    sequences: Sequences,
    *per_sequence: Any,
    most: int = PARTITION_EVENTS,
) -> Iterator[R]:
    """`function(partition, *rows)` for each partition of about `most` events at most, in order.

    `rows` are the partition's slices of `per_sequence`, which are arrays, series or ranges with an
    entry for each sequence. There is always a partition, even if it is empty. The rules of
    `map_partitions` hold for the function.
    """
    spans = partition_spans(sequences.offsets, most)

    def partitions() -> Iterator[tuple[Any, ...]]:
        for span in spans:
            yield sequences.span(span).without_vocabulary(), *(each[span] for each in per_sequence)
            sequences.release()

    work = _InVocabulary(function, sequences.vocabulary)
    return map_partitions(name, work, partitions(), len(spans))


def transform_sequences(
    name: str, function: Callable[..., Sequences], sequences: Sequences, *per_sequence: Any
) -> Sequences:
    """`map_sequences` with the results end to end, in the same vocabulary.

    They are on disk, unless there is only one partition.
    """
    if len(partition_spans(sequences.offsets)) == 1:
        return function(sequences, *per_sequence)
    work = partial(_without_vocabulary, function)
    return spill_sequences(map_sequences(name, work, sequences, *per_sequence), sequences)


def _without_vocabulary(function: Callable[..., Sequences], *arguments: Any) -> Sequences:
    return function(*arguments).without_vocabulary()


def spill_sequences(partitions: Iterable[Sequences], like: Sequences) -> Sequences:
    """The partitions end to end, with the vocabulary and the target types of `like`.

    They are in temporary files, which last as long as they are mapped.
    """
    with scratch() as folder:
        with SequencesWriter(folder, like.vocabulary.clear()) as writer:
            for partition in partitions:
                writer.append(partition)
        return replace(Sequences.open(folder, like.target_types), vocabulary=like.vocabulary)


def spill_integers(blocks: Iterable[Ints]) -> Ints:
    """The same for one array."""
    with scratch() as folder:
        with (folder / "array.npy").open("wb") as file:
            writer = _ArrayWriter(file, np.empty(0, np.int64))
            for block in blocks:
                writer.append(block)
            writer.write_header()
        return np.asarray(np.load(folder / "array.npy", mmap_mode="r"))


@dataclass(frozen=True)
class _InVocabulary(Generic[R]):
    """Gives each partition its vocabulary back, which so reaches each process only once."""

    function: Callable[..., R]
    vocabulary: pl.Series

    def __call__(self, partition: tuple[Any, ...]) -> R:
        sequences, *rows = partition
        return self.function(replace(sequences, vocabulary=self.vocabulary), *rows)


class SequencesWriter:
    """Saves sequences a partition at a time, for `Sequences.open`. Use it in a `with` block.

    Append at least one partition. All have the same arrays, and their own vocabularies are ignored.
    """

    def __init__(self, folder: Path, vocabulary: pl.Series) -> None:
        folder.mkdir(exist_ok=True)
        vocabulary.rename("item").to_frame().write_parquet(folder / VOCABULARY)
        self._folder = folder
        self._files = ExitStack()
        self._arrays: dict[str, _ArrayWriter] = {}
        self._events = 0

    def __enter__(self) -> Self:
        self._append("offsets", np.zeros(1, np.int64))
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def append(self, partition: Sequences) -> None:
        partition = replace(partition, offsets=partition.offsets[1:] + self._events)
        for name in ARRAYS:
            if (array := getattr(partition, name)) is not None:
                self._append(name, array)
        self._events += len(partition.items)

    def _append(self, name: str, rows: NDArray[Any]) -> None:
        if name not in self._arrays:
            file = self._files.enter_context((self._folder / f"{name}.npy").open("wb"))
            self._arrays[name] = _ArrayWriter(file, rows)
            self._files.callback(self._arrays[name].write_header)
        self._arrays[name].append(rows)


class _ArrayWriter:
    """An .npy file that grows by rows. NumPy pads a header so that the row count can grow in it."""

    def __init__(self, file: BinaryIO, like: NDArray[Any]) -> None:
        self._file = file
        self._dtype = like.dtype
        self._row_shape = like.shape[1:]
        self._rows = 0
        self.write_header()

    def append(self, rows: NDArray[Any]) -> None:
        assert (rows.dtype, rows.shape[1:]) == (self._dtype, self._row_shape)
        self._file.write(np.ascontiguousarray(rows).data)
        self._rows += len(rows)

    def write_header(self) -> None:
        header = {
            "descr": np.lib.format.dtype_to_descr(self._dtype),
            "fortran_order": False,
            "shape": (self._rows, *self._row_shape),
        }
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)
