"""What a Ray worker runs, and the form in which values travel to it and back."""

import pickle
import shutil
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqrec.errors import InputError
from seqrec.partitions.executor import Executor, executing
from seqrec.store.artifacts import source_hash
from seqrec.store.scratch import abandoned_in, discard, scratch_in


@dataclass(frozen=True)
class Pickled:
    """A value's pickle, with its large buffers apart, which Ray sends without copying them.

    Ray would unpickle an argument before the task can choose where its files go, and would make
    every array read-only.
    """

    data: bytes
    buffers: list[NDArray[np.uint8]]
    writable: list[bool]

    @classmethod
    def of(cls, value: object) -> Self:
        found: list[pickle.PickleBuffer] = []
        data = pickle.dumps(value, 5, buffer_callback=found.append)
        buffers = [np.frombuffer(each.raw(), np.uint8) for each in found]
        return cls(data, buffers, [each.flags.writeable for each in buffers])

    def load(self) -> Any:
        pairs = zip(self.buffers, self.writable, strict=True)
        buffers = [each.copy() if writable else each for each, writable in pairs]
        return pickle.loads(self.data, buffers=buffers)


@dataclass(frozen=True)
class Failure:
    """A partition's error, as a result. Ray would write a raised one, with any id, to its logs."""

    error: Exception


@dataclass(frozen=True)
class Job:
    """One call of `map_partitions`."""

    id: str
    session: str
    """The connection, after which the node's files are deleted."""
    source: str
    """The caller's `source_hash`."""


_functions: dict[str, Callable[[Any], Any]] = {}
"""The last job's function, with whatever it has loaded."""


def run_partition(job: Job, function: list[Any], partition: Pickled) -> Pickled:
    """The function's result, or a `Failure`. `function` holds the reference to its pickle."""
    with executing(Executor(scratch=partial(scratch_in, _folder(job.session)))):
        try:
            if job.source != source_hash():
                raise InputError(
                    "A node of the Ray cluster has another version of seqrec, or of a plugin, than "
                    "this machine. Install the same ones everywhere, or use one image."
                )
            if job.id not in _functions:
                import ray

                _functions.clear()
                _functions[job.id] = ray.get(function[0]).load()
            return Pickled.of(_functions[job.id](partition.load()))
        except Exception as error:
            error.add_note(f"On a Ray node:\n{traceback.format_exc()}")
            return Pickled.of(Failure(error))


def clean(session: str) -> None:
    """Delete a connection's files on this node, and those of processes that have been killed."""
    shutil.rmtree(_folder(session), ignore_errors=True)
    for other in Path(tempfile.gettempdir()).glob(_folder("*").name):
        # It may be another user's.
        with suppress(OSError):
            for folder in abandoned_in(other):
                discard(folder)


def _folder(session: str) -> Path:
    return Path(tempfile.gettempdir(), f"seqrec-ray-{session}")
