"""Listings of files, and the permissions of new local ones."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileInfo:
    """What a listing tells of a file."""

    size: int
    modified: float
    """In epoch seconds."""
    etag: str = ""
    """Only in a bucket."""


Files = dict[str, FileInfo]


@dataclass(frozen=True)
class Listing:
    """The objects and the folders under a prefix."""

    files: Files
    folders: list[str]
    """Prefixes, each with its closing slash."""


def size_of(files: Files, under: str = "") -> int:
    """The bytes in all files whose names start with `under`."""
    return sum(file.size for name, file in files.items() if name.startswith(under))


def files_in(folder: Path, root: Path) -> Files:
    """The files in a local folder, by their paths from `root`. Others may be deleting some."""
    files = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                stat = path.stat()
                files[path.relative_to(root).as_posix()] = FileInfo(stat.st_size, stat.st_mtime)
    return files


@contextmanager
def usual_permissions(path: Path) -> Iterator[Path]:
    """Give the file that the block writes the permissions that the umask asks for.

    Safetensors' `save_file` would leave it readable by its owner alone.
    """
    path.touch()
    mode = path.stat().st_mode
    yield path
    path.chmod(mode)
