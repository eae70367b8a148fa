"""Keys and bytes: the few operations that the store needs from a place."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from seqrec.errors import InputError

DEFAULT_STORE = "seqrec-store"
STORE_FOLDERS = ("artifacts", "models", "runs")


class Storage(Protocol):
    def uri(self, key: str = "") -> str: ...

    def read(self, key: str) -> bytes | None: ...

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        """Write atomically, and only if the key holds `expected`. None means absent."""

    def children(self, prefix: str) -> list[str]:
        """The names directly under a prefix."""

    def scratch(self) -> AbstractContextManager[Path]:
        """A temporary local folder, from which `put_folder` is cheap."""

    def put_folder(self, folder: Path, prefix: str) -> None:
        """Move a scratch folder to a prefix that is new."""

    def folder(self, prefix: str) -> Path:
        """A local folder with the files under a prefix."""

    def delete(self, prefix: str) -> None: ...


def local_path(uri: str | os.PathLike[str]) -> Path:
    """The path that a `file://` URI or a plain path names."""
    text = os.fspath(uri)
    if not text:
        raise InputError("A path is empty. If it comes from a variable, check that it is set.")
    if text.startswith("file://"):
        return Path(unquote(urlsplit(text).path))
    if "://" in text:
        scheme = text.partition("://")[0]
        raise InputError(f"{scheme}:// locations cannot be opened. Give a path or a file:// URI.")
    return Path(text).expanduser()


def open_storage(uri: str | os.PathLike[str] | None) -> Storage:
    if uri is None:
        uri = os.environ.get("SEQREC_STORE") or DEFAULT_STORE
    root = local_path(uri).absolute()
    nearest = next(path for path in (root, *root.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"The store cannot be at {root}: {nearest} is a file. Name a folder.")
    return LocalStorage(root)


class LocalStorage:
    def __init__(self, root: Path) -> None:
        self._root = root

    def uri(self, key: str = "") -> str:
        return (self._root / key).as_uri()

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            return None

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        path = self._root / key
        with self.scratch() as scratch, FileLock(self._root / ".lock"):
            if self.read(key) != expected:
                return False
            draft = scratch / path.name
            draft.write_bytes(data)
            self._move(draft, path)
        return True

    def children(self, prefix: str) -> list[str]:
        return sorted(path.name for path in (self._root / prefix).glob("*"))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        # Inside the store, so that a rename is atomic.
        parent = self._root / ".scratch"
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            yield Path(folder)

    def put_folder(self, folder: Path, prefix: str) -> None:
        self._move(folder, self._root / prefix)

    def folder(self, prefix: str) -> Path:
        return self._root / prefix

    def delete(self, prefix: str) -> None:
        shutil.rmtree(self._root / prefix)

    @staticmethod
    def _move(source: Path, target: Path) -> None:
        """Durably: after a power cut, no manifest may name files that missed the disk."""
        for path in (*source.rglob("*"), source):
            _sync(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
        _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
