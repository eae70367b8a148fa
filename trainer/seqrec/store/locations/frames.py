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
from seqrec.store.locations.base import Location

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
class FrameFile(Location):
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

    @property
    def uri(self) -> str:
        return self.text

    @property
    def parent(self) -> Self:
        return self

    def __truediv__(self, name: str) -> Self:
        raise InputError(f"{self} is a data frame, so no {name} lies beside it. Give a full path.")

    def resolve(self) -> Self:
        return self

    def is_file(self) -> bool:
        return True

    def is_folder(self) -> bool:
        return False

    def children(self) -> tuple[list[Self], list[Self]]:
        return [], []

    def version(self) -> Hashable:
        return self.path

    def writing(self) -> AbstractContextManager[Path]:
        raise InputError(f"{self} cannot be written. Name a file.")

    def _local_copy(self, cached: bool) -> AbstractContextManager[Path]:
        if self.path is None:
            raise InputError(
                f"{self} was a data frame that was given to seqrec.run, which keeps no copy. Give "
                "the frame again, or name a file in its place."
            )
        return nullcontext(self.path)
