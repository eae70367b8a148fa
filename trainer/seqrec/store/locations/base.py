"""The interface of a location, and matching one against a glob."""

from __future__ import annotations

import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import ClassVar, Self

from seqrec.errors import InputError

PathOrUri = str | os.PathLike[str]


class Location(ABC):
    """A file, a folder or a glob, which need not exist. `str` gives its name for messages."""

    is_remote: ClassVar[bool]
    """Whether other machines can reach it too."""

    @property
    @abstractmethod
    def uri(self) -> str:
        """An absolute URI, with `file://` for a path."""

    @property
    def name(self) -> str:
        return PurePosixPath(str(self)).name

    @property
    @abstractmethod
    def parent(self) -> Self:
        """The folder that holds it. A root is its own parent."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def resolve(self) -> Self:
        """Its one true spelling: absolute, and with no link, `..` or spare slash."""

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def children(self) -> tuple[list[Self], list[Self]]:
        """The files and the folders directly inside it, sorted by name."""

    @abstractmethod
    def version(self) -> Hashable:
        """A cheap stamp that changes whenever the file does."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Path]:
        """A path in an empty scratch folder. If the block succeeds, its file appears here whole."""

    @abstractmethod
    def _local_copy(self, cached: bool) -> AbstractContextManager[Path]: ...

    @contextmanager
    def reading(self, cached: bool = True) -> Iterator[Path]:
        """The file on this machine. An InputError about it still calls it what the user did.

        A cached download outlasts the block. Any other is deleted at its end.
        """
        with self._local_copy(cached) as path:
            try:
                yield path
            except InputError as error:
                error.args = (str(error).replace(str(path), str(self)),)
                raise

    def lineage(self) -> dict[Self, tuple[str, ...]]:
        """Itself and each folder above it, with the names that lead from there down to it."""
        lineage: dict[Self, tuple[str, ...]] = {self: ()}
        location = self
        while location.parent != location:
            lineage[location.parent] = (location.name, *lineage[location])
            location = location.parent
        return lineage

    def split_glob(self) -> tuple[Self, tuple[str, ...]]:
        """The folder before the first wildcard, and the patterns for the levels below it."""
        lineage = self.lineage()
        base = next((each for each in lineage if not glob.has_magic(str(each))), self)
        return base, lineage[base]

    def covers(self, other: Location) -> bool:
        """Whether `other` is this location or lies inside it, however either is spelt.

        A glob covers all that it would match. A folder covers what the links in it lead to.
        """
        base, patterns = self.split_glob()
        names = other.resolve().lineage().get(base.resolve())
        return names is not None and leads_into(names, patterns)


class StandaloneLocation(Location):
    """A location that is only read, and lies in no folder, such as a database's table."""

    @property
    def uri(self) -> str:
        return str(self)

    @property
    def parent(self) -> Self:
        return self

    def __truediv__(self, name: str) -> Self:
        raise InputError(f"{self} is in no folder, so no {name} lies beside it. Give a full path.")

    def resolve(self) -> Self:
        return self

    def is_folder(self) -> bool:
        return False

    def children(self) -> tuple[list[Self], list[Self]]:
        return [], []

    def writing(self) -> AbstractContextManager[Path]:
        raise InputError(f"{self} cannot be written. Name a file.")


def name_matches(name: str, pattern: str) -> bool:
    """Whether a name fits one level of a glob. A name like `export [1]` also fits itself."""
    return name == pattern or fnmatchcase(name, pattern)


def leads_into(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether the path with these names is, or lies inside, a match of the patterns."""
    if not patterns:
        return True
    if patterns[0] == "**":
        return any(leads_into(names[start:], patterns[1:]) for start in range(len(names) + 1))
    if not names:
        return False
    return name_matches(names[0], patterns[0]) and leads_into(names[1:], patterns[1:])
