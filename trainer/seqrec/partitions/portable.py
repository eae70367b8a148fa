"""Files that go with a partition to another machine, or come back with its result."""

import shutil
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqrec.partitions.executor import scratch

Contents = dict[str, NDArray[np.uint8] | None]
"""Each file's bytes by its relative path. A folder has None."""


class Portable:
    """A local file or folder whose bytes are pickled with it. In one process nothing is copied.

    So a cluster's machines need no shared disk, and no key to the store or to the data.
    A temporary or an unpickled one is deleted with the object: keep that while `path` is in use.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def temporary(cls) -> Self:
        """An empty folder, for a function to write its result in."""
        stack = ExitStack()
        portable = cls(stack.enter_context(scratch()) / "files")
        portable.path.mkdir()
        weakref.finalize(portable, stack.close)
        return portable

    def move_into(self, folder: Path) -> None:
        """Move what this folder holds into another."""
        for child in self.path.iterdir():
            shutil.move(child, folder / child.name)

    def __reduce__(self) -> tuple[Any, ...]:
        inside = sorted(self.path.rglob("*")) if self.path.is_dir() else []
        contents = {
            str(path.relative_to(self.path.parent)): _mapped(path) for path in [self.path, *inside]
        }
        return _unpacked, (self.path.name, contents)


def _mapped(path: Path) -> NDArray[np.uint8] | None:
    """An array, which Ray sends straight from the page cache."""
    if path.is_dir():
        return None
    if not path.stat().st_size:
        return np.empty(0, np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r"))


def _unpacked(name: str, contents: Contents) -> Portable:
    portable = Portable.temporary()
    for relative, data in contents.items():
        if data is None:
            (portable.path / relative).mkdir()
        else:
            data.tofile(portable.path / relative)
    portable.path /= name
    return portable
