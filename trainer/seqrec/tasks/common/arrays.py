"""Array types, and helpers for ids and for jagged arrays (segments laid end to end)."""

import hashlib
import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Matrix = NDArray[np.float32]

# The row of an id that a vocabulary does not have.
UNKNOWN = -1
# Work on a whole log goes a block of this many rows at a time, which keeps it in the cache.
BLOCK_ROWS = 2**16
# Pages that are released have to be mapped again, so that waits for this many blocks.
BLOCKS_PER_RELEASE = 16


def rows_in(vocabulary: pl.Series, ids: pl.Series) -> Ints:
    """The row of each id in a vocabulary of distinct ids, or UNKNOWN."""
    known = vocabulary.rename("id").to_frame().with_row_index("row")
    found = ids.rename("id").to_frame().join(known, on="id", how="left", maintain_order="left")
    return found["row"].cast(pl.Int64).fill_null(UNKNOWN).to_numpy(writable=True)


def offsets_of(lengths: Ints) -> Ints:
    """[segments + 1] Where each segment starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def segment_positions(lengths: Ints) -> tuple[Ints, Ints]:
    """For each element of segments with these lengths, its segment's id and its position there."""
    segment_ids = np.repeat(np.arange(len(lengths)), lengths)
    return segment_ids, np.arange(len(segment_ids)) - offsets_of(lengths)[segment_ids]


def sums_by(ids: Ints, values: ArrayLike, count: int) -> Floats:
    """[count] The sum of the values that have each id."""
    return np.bincount(ids, np.asarray(values, np.float64), count).astype(np.float64, copy=False)


def stable_hashes(texts: Iterable[str], prefix: str = "") -> NDArray[np.uint64]:
    """A 64-bit hash of each text that is safe to store. Polars' own changes with its version."""
    digests = (hashlib.blake2b(f"{prefix}{t}".encode(), digest_size=8).digest() for t in texts)
    return np.frombuffer(b"".join(digests), "<u8").copy()


def release_pages(array: NDArray[np.generic] | None) -> None:
    """If this is a view of a file mapped for reading, drops the file's pages from this process.

    A page that has been read counts as the process's memory until then. The array stays valid.
    """
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly:
        owner.madvise(mmap.MADV_DONTNEED)


def in_blocks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Views of consecutive rows. If the array is a mapped file, few of its pages stay in memory."""
    for number, start in enumerate(range(0, len(array), BLOCK_ROWS), 1):
        yield array[start : start + BLOCK_ROWS]
        if number % BLOCKS_PER_RELEASE == 0:
            release_pages(array)
