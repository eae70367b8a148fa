"""Cutting work into partitions, and running a function on each.

A command chooses where that happens, with `executing`. The code that does the work only calls
`map_partitions`, and has to give the same result for any number of partitions.
"""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

P = TypeVar("P")
R = TypeVar("R")

# Sorting and joining this many events takes a few hundred megabytes.
PARTITION_EVENTS = 2_000_000


class Cluster(Protocol):
    """Other machines, which run a function on each partition."""

    def map(self, function: Callable[[P], R], partitions: Iterable[P]) -> Iterator[R]:
        """The results, in the partitions' order."""


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="seqrec-") as folder:
        yield Path(folder)


@dataclass(frozen=True)
class Executor:
    """Where partitions run. Without a cluster, this process runs them in turn."""

    cluster: Cluster | None = None
    fewest_partitions: int | None = None
    scratch: Callable[[], AbstractContextManager[Path]] = _temporary_folder
    on_progress: Callable[[str, int, int], None] = lambda *_: None
    """Is given the work's name, the partitions that are done, and their total."""


_IN_PROCESS = Executor()
_CURRENT = ContextVar("executor", default=_IN_PROCESS)


def current_executor() -> Executor:
    return _CURRENT.get()


@contextmanager
def executing(executor: Executor) -> Iterator[None]:
    """Run the partitions of everything in this block, in this thread, on `executor`."""
    token = _CURRENT.set(executor)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def map_partitions(
    name: str, function: Callable[[P], R], partitions: Iterable[P], count: int
) -> Iterator[R]:
    """The function's result for each of `count` partitions, in their order.

    Only a few partitions are taken ahead of their results, so a generator keeps memory bounded.
    On a cluster, the function is pickled once for each process, and may keep what it loads.
    Partitions and results are pickled too, so a file travels as a `Portable`. A partition may
    run twice, so the function has no effect but its result. `name` shows in the progress.
    """
    executor = _CURRENT.get()
    run = executor.cluster.map if executor.cluster else map
    executor.on_progress(name, 0, count)
    for done, result in enumerate(run(function, partitions), 1):
        executor.on_progress(name, done, count)
        yield result


def partition_spans(offsets: NDArray[np.int64], most: int = PARTITION_EVENTS) -> list[slice]:
    """Cuts rows into runs of about equal weight, and at most about `most`.

    Row r weighs `offsets[r + 1] - offsets[r]`, such as a user's events. It is never divided,
    so a very heavy row is about a partition by itself. No span is empty, unless there is no row.
    """
    rows = len(offsets) - 1
    total = int(offsets[-1] - offsets[0])
    count = min(rows, max(_CURRENT.get().fewest_partitions or 1, math.ceil(total / most)))
    marks = offsets[0] + np.arange(1, count) * total // max(1, count)
    cuts = sorted({0, *np.searchsorted(offsets, marks).tolist(), rows})
    return [slice(first, end) for first, end in pairwise(cuts)] or [slice(0, 0)]


def scratch() -> AbstractContextManager[Path]:
    """A temporary folder for what does not fit in memory, which the store's housekeeping knows."""
    return _CURRENT.get().scratch()
