"""Objects and prefixes in a cloud's bucket."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import ClassVar, Protocol, Self

from seqrec.errors import InputError, require_extra
from seqrec.store.files import Listing
from seqrec.store.locations.base import Location
from seqrec.store.s3_client import cache as download_cache

_AZURE_KEYS = "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY"
KEY_VARIABLES = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT_KEY",
    "az": _AZURE_KEYS,
    "abfss": _AZURE_KEYS,
}
"""Where the keys go, for each scheme of a bucket's URI."""


class BucketClient(Protocol):
    """The requests that a `BucketPath` makes of its bucket."""

    endpoint: str
    """Tells apart buckets with one name on different servers."""

    def has_object(self, key: str) -> bool: ...

    def has_prefix(self, prefix: str) -> bool: ...

    def listing(self, prefix: str) -> Listing: ...

    def etag(self, key: str) -> str: ...

    def upload(self, key: str, source: Path) -> None: ...

    def download(self, key: str, path: Path) -> None: ...

    def storage_options(self) -> dict[str, str]:
        """The settings with which a library on Rust's `object_store` reaches the same bucket."""


@dataclass(frozen=True)
class BucketPath(Location):
    """An object or a prefix in S3, Google Cloud Storage or Azure. Nothing in a key is an escape."""

    root: str
    """The bucket's URI, like `s3://shop`."""
    key: str
    connect: Callable[[], BucketClient] = field(compare=False, repr=False)
    """Shared by all locations that derive from one, since making a client is slow."""
    listed_etag: str | None = field(default=None, compare=False)
    is_remote: ClassVar[bool] = True

    def __str__(self) -> str:
        return f"{self.root}/{self.key}"

    @property
    def uri(self) -> str:
        return str(self)

    @property
    def parent(self) -> Self:
        return self._at(self.key.rstrip("/").rpartition("/")[0])

    def __truediv__(self, name: str) -> Self:
        return self._at(self._prefix + name)

    def resolve(self) -> Self:
        return self._at(posixpath.normpath(f"/{self.key}").strip("/"))

    def is_file(self) -> bool:
        return self.key != self._prefix and self.connect().has_object(self.key)

    def is_folder(self) -> bool:
        return not self.key or self.connect().has_prefix(self._prefix)

    def children(self) -> tuple[list[Self], list[Self]]:
        listing = self.connect().listing(self._prefix)
        files = [self._at(key, info.etag) for key, info in sorted(listing.files.items())]
        return files, [self._at(prefix) for prefix in sorted(listing.folders)]

    def version(self) -> str:
        return self.connect().etag(self._object_key())

    @contextmanager
    def writing(self) -> Iterator[Path]:
        bucket = self.connect()
        with download_cache.scratch() as folder:
            yield folder / "draft"
            bucket.upload(self._object_key(), folder / "draft")

    @contextmanager
    def _local_copy(self, cached: bool) -> Iterator[Path]:
        if cached:
            yield self.path
        else:
            with download_cache.scratch() as folder:
                self._download(folder)
                yield folder / self._local_name

    @cached_property
    def path(self) -> Path:
        """The cached copy, which is downloaded again only when the object has changed."""
        version = self.listed_etag or self.version()
        identity = [self.connect().endpoint, str(self), version, self._local_name]
        return download_cache.cached(identity, self._download) / self._local_name

    def _download(self, folder: Path) -> None:
        self.connect().download(self._object_key(), folder / self._local_name)

    @property
    def _local_name(self) -> str:
        # The readers take hints from a name's end. A whole one may be too long for a disk.
        return self.name[-60:]

    @property
    def _prefix(self) -> str:
        return self.key if not self.key or self.key.endswith("/") else f"{self.key}/"

    def _object_key(self) -> str:
        if self.key == self._prefix:
            raise InputError(f"{self} is a folder. Name a file in it.")
        return self.key

    def _at(self, key: str, etag: str | None = None) -> Self:
        return replace(self, key=key, listed_etag=etag)


def bucket_path(uri: str) -> BucketPath:
    """Check the spelling of a URI whose scheme is in KEY_VARIABLES."""
    scheme, _, rest = uri.partition("://")
    bucket, _, key = rest.partition("/")
    # Azure's long form is container@account.dfs.core.windows.net.
    has_user = "@" in bucket and scheme != "abfss"
    if has_user or ":" in bucket or re.search(r"[?&]sig=", rest):
        # Not quoted, since it may hold a secret.
        raise InputError(
            f"A URI with {scheme}:// names only a bucket and a key. Put keys in "
            f"{KEY_VARIABLES[scheme]}, and a server's address in the environment too."
        )
    if not bucket:
        raise InputError(f"{uri} names no bucket. Write it like {scheme}://bucket/folder.")
    return BucketPath(f"{scheme}://{bucket}", key, cache(partial(_connect, scheme, bucket)))


def _connect(scheme: str, name: str) -> BucketClient:
    root = f"{scheme}://{name}"
    if scheme == "s3":
        require_extra("s3", root, "boto3")
        from seqrec.store.s3_client.bucket import Bucket

        return Bucket(name)
    require_extra("gcs" if scheme == "gs" else "azure", root, "obstore")
    from seqrec.store.locations.obstore_client import ObstoreBucket

    return ObstoreBucket(root, KEY_VARIABLES[scheme])
