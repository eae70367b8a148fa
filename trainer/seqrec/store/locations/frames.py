"""`frame://NAME`: the location of a data frame that this process has written to a temporary file.

The name is the same in every run, so recipes, cache keys and messages never hold a temporary path.
"""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import ClassVar, Self

from seqrec.errors import InputError
from seqrec.store.locations.base import StandaloneLocation

_files: ContextVar[Mapping[str, Path]] = ContextVar("frame_files", default=MappingProxyType({}))


@contextmanager
def frame_uri(name: str, path: Path) -> Iterator[str]:
    """A URI that leads to this file until the block ends, in this thread alone."""
    uri = f"frame://{name}"
    token = _files.set({**_files.get(), uri: path})
    try:
        yield uri
    finally:
        _files.reset(token)


@dataclass(frozen=True)
class FrameFile(StandaloneLocation):
    """A data frame as a file with nothing beside or above it. It can only be read."""

    text: str
    path: Path | None
    """None if it was given to another process, or to a call that has returned."""
    is_remote: ClassVar[bool] = False

    @classmethod
    def of(cls, uri: str) -> Self:
        return cls(uri, _files.get().get(uri))

    def __str__(self) -> str:
        return self.text

    def is_file(self) -> bool:
        return True

    def version(self) -> Hashable:
        return self.path

    def _local_copy(self, cached: bool) -> AbstractContextManager[Path]:
        if self.path is None:
            raise InputError(
                f"{self} was a data frame that was given to seqrec.run, which keeps no copy. Give "
                "the frame again, or name a file in its place."
            )
        return nullcontext(self.path)
