"""Files and folders on this machine."""

import os
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import unquote

from seqrec.errors import InputError
from seqrec.store.locations.base import Location, PathOrUri, leads_into, name_matches


@dataclass(frozen=True)
class LocalPath(Location):
    """A location on this machine."""

    path: Path
    is_remote: ClassVar[bool] = False

    def __str__(self) -> str:
        return str(self.path)

    @property
    def uri(self) -> str:
        return self.path.absolute().as_uri()

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.parent)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def resolve(self) -> Self:
        # Path.resolve raises on a loop of links.
        return replace(self, path=Path(os.path.realpath(self.path)))

    def is_file(self) -> bool:
        return self.path.exists() and not self.path.is_dir()

    def is_folder(self) -> bool:
        return self.path.is_dir()

    def children(self) -> tuple[list[Self], list[Self]]:
        files: list[Self] = []
        folders: list[Self] = []
        with self._explained("read"):
            for path in sorted(self.path.iterdir()):
                (folders if path.is_dir() else files).append(self / path.name)
        return files, folders

    def version(self) -> Hashable:
        with self._explained("read"):
            stat = self.path.stat()
        return stat.st_ino, stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with self._explained("written"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Beside the target, so that the rename is atomic.
            scratch = tempfile.TemporaryDirectory(dir=self.path.parent, prefix=".")
        with scratch as folder:
            yield Path(folder, "draft")
            Path(folder, "draft").replace(self.path)

    def _local_copy(self, cached: bool) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def covers(self, other: Location) -> bool:
        if not isinstance(other, LocalPath):
            return False
        # If `other` is a link, a write replaces the link, so where it lies counts as well.
        spellings = [other.resolve()]
        if other.name != "..":
            spellings.append(other.parent.resolve() / other.name)
        lineages = [
            {folder._identity(): names for folder, names in each.lineage().items()}
            for each in spellings
        ]
        base, patterns = (self, ()) if self.path.exists() else self.split_glob()
        return any(
            identity in lineage and leads_into(lineage[identity], rest)
            for identity, rest in base._reachable(patterns, set())
            for lineage in lineages
        )

    def _reachable(
        self, patterns: tuple[str, ...], seen: set[Hashable]
    ) -> Iterator[tuple[Hashable, tuple[str, ...]]]:
        """Each file and folder that matching `patterns` visits, with the patterns left there."""
        state = (self._identity(), patterns)
        if state in seen:
            return
        seen.add(state)
        yield state
        recursive = not patterns or patterns[0] == "**"
        if patterns and recursive:
            yield from self._reachable(patterns[1:], seen)
        with suppress(OSError):
            for path in self.path.iterdir():
                if recursive:
                    yield from (self / path.name)._reachable(patterns, seen)
                elif name_matches(path.name, patterns[0]):
                    yield from (self / path.name)._reachable(patterns[1:], seen)

    def _identity(self) -> Hashable:
        """Equal for all names of one file: hard links, bind mounts, another letter case."""
        try:
            stat = self.path.stat()
        except OSError:
            return self.resolve()
        return stat.st_dev, stat.st_ino

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self} cannot be {verb}: {error.strerror}. Check the path."
            ) from error


def local_path(uri: PathOrUri) -> Path:
    """The path that a `file://` URI or a plain path names."""
    text = os.fspath(uri)
    if not text:
        raise InputError("A path is empty. If it comes from a variable, check that it is set.")
    if text.startswith("file://"):
        # Not by urlsplit, which would cut a glob at its `?` and drop the `data` of file://data/x.
        path = text.removeprefix("file://").removeprefix("localhost")
        if not path.startswith("/"):
            raise InputError(f"{text} is not absolute. Write it like file:///data/log.csv.")
        return Path(unquote(path, errors="surrogateescape"))
    if "://" in text:
        scheme = text.partition("://")[0]
        raise InputError(
            f"{scheme}:// locations cannot be opened. Give a path, or a URI that starts with "
            "file://, s3://, gs:// or az://. Data may also be at iceberg:// or a database's URL."
        )
    return Path(text).expanduser()
