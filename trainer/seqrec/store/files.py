"""Files on this machine, and what a listing tells of files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileFacts:
    size: int
    modified: float


Files = dict[str, FileFacts]


def size_of(files: Files, under: str = "") -> int:
    return sum(file.size for name, file in files.items() if name.startswith(under))


def files_in(folder: Path, root: Path) -> Files:
    """By their paths from `root`. Other processes may be deleting some."""
    files = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                facts = path.stat()
                files[path.relative_to(root).as_posix()] = FileFacts(facts.st_size, facts.st_mtime)
    return files


@contextmanager
def usual_permissions(path: Path) -> Iterator[Path]:
    """Safetensors' `save_file` copies no tensor, but only its owner could read its file."""
    path.touch()
    mode = path.stat().st_mode
    yield path
    path.chmod(mode)
