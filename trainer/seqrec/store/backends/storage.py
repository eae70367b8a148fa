"""The interface of a storage backend, and opening the one that a URI names."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from seqrec.errors import InputError
from seqrec.store.backends.local import LocalStorage
from seqrec.store.backends.s3 import S3Storage
from seqrec.store.files import Files
from seqrec.store.layout import TOP_LEVEL, own_keys
from seqrec.store.locations import BucketPath, LocalPath, Location, PathOrUri, locate

if TYPE_CHECKING:
    from seqrec.store.s3_client.bucket import Bucket

DEFAULT_STORE = "seqrec-store"


class Storage(Protocol):
    """Bytes under keys like `runs/r/run.json`, in a local folder or in S3."""

    def uri(self, key: str = "") -> str:
        """The absolute URI of a key or, without one, of the store."""

    def read(self, key: str) -> bytes | None:
        """The key's bytes, or None if it is absent."""

    def write(self, key: str, data: bytes) -> None:
        """Write atomically, whatever the key holds."""

    def put_file(self, path: Path, key: str) -> None:
        """Like `write`, from a file in a scratch folder, which may be moved."""

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        """Compare and swap: write only if the key holds `expected`, where None means absent."""

    def children(self, prefix: str) -> list[str]:
        """The names directly under a prefix."""

    def files(self, prefix: str) -> Files:
        """Every key under a prefix."""

    def checksum(self, key: str) -> str | None:
        """The SHA-256 of what is stored, never of a cached copy. None if the key is absent."""

    def scratch(self) -> AbstractContextManager[Path]:
        """A temporary local folder, from which `put_folder` is cheap."""

    def put_folder(self, folder: Path, prefix: str) -> None:
        """Move a scratch folder to a prefix that is new."""

    def folder(self, prefix: str, fresh: bool = False) -> Path:
        """A local folder with the files under a prefix that no longer changes.

        `fresh` distrusts any cached copy.
        """

    def mirror(self, prefix: str) -> AbstractContextManager[Path]:
        """A local folder for new files that grow, such as logs. They soon show under the prefix."""

    def delete(self, prefix: str) -> None:
        """Delete everything under a prefix. Where a user's files may lie, use `delete_own`."""

    def remove(self, key: str) -> None:
        """Delete one key, if it is there."""

    def abandoned_scratch(self) -> dict[str, int]:
        """The scratch folders that killed processes left where this one can see, with sizes."""

    def discard_scratch(self, name: str) -> None:
        """Delete one of the `abandoned_scratch` folders."""

    def drop_copies(self, keep: Collection[str]) -> None:
        """Delete this machine's cached copies of all prefixes but these."""


def delete_own(storage: Storage, prefix: str, keep: Collection[str] = ()) -> None:
    """Delete what seqrec wrote under a prefix. Other files stay, and so do the keys in `keep`."""
    stored = storage.files(prefix)
    own = [key for key in own_keys(stored) if key not in keep]
    if len(own) == len(stored):
        storage.delete(prefix)
    else:
        for key in own:
            storage.remove(key)


def own_folders(storage: Storage) -> list[Location]:
    """The places where the store writes and deletes, and so where no output may go."""
    return [locate(storage.uri(name)) for name in TOP_LEVEL]


def open_storage(uri: PathOrUri | None) -> Storage:
    """The store at a path or a URI. None is $SEQREC_STORE, or else ./seqrec-store."""
    if uri is None:
        uri = os.environ.get("SEQREC_STORE") or DEFAULT_STORE
    root = locate(uri)
    if isinstance(root, LocalPath):
        return LocalStorage(root.path.absolute())
    require_s3(root)
    assert isinstance(root, BucketPath)
    return S3Storage(cast("Bucket", root.connect()), root.key)


def require_s3(store: Location) -> None:
    """Refuse a remote store elsewhere: commits rest on S3's conditional writes."""
    if not str(store).startswith("s3://"):
        raise InputError(
            f"The store cannot be at {store}. It lives in a folder, or under s3:// on a server "
            "with conditional writes. Only data and published lists can be under gs:// or az://."
        )
