"""The client for Google Cloud Storage and Azure's blob storage, on obstore."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import obstore
from obstore import exceptions

from seqrec.errors import InputError, SeqrecError
from seqrec.store.files import FileInfo, Listing

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

# Plain HTTP is used only if the user's own endpoint says so. A whole download may take long.
_CLIENT: "ClientConfig" = {"allow_http": True, "timeout": "6h", "read_timeout": "60s"}
_RETRIES: "RetryConfig" = {"max_retries": 6, "retry_timeout": timedelta(minutes=2)}
_SERVER_VARIABLES = ("GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_ACCOUNT_NAME")


class ObstoreBucket:
    """A `BucketClient` for `gs://` and `az://`. obstore takes its keys from the environment.

    `keys` names their variables in messages.
    """

    def __init__(self, root: str, keys: str) -> None:
        self._root = root
        self._keys = keys
        self.endpoint = " ".join(os.environ.get(name, "") for name in _SERVER_VARIABLES)
        try:
            self._store = obstore.store.from_url(
                root, client_options=_CLIENT, retry_config=_RETRIES
            )
        except (exceptions.BaseError, ValueError, OSError):
            # Its text may quote a key.
            raise InputError(f"The settings for {root} cannot be used. Check {keys}.") from None

    def has_object(self, key: str) -> bool:
        with self._explained(key):
            try:
                size = self._store.head(key)["size"]
            except FileNotFoundError:
                return False
        # Azure may show a folder as an empty blob.
        return size > 0 or not self.has_prefix(f"{key}/")

    def has_prefix(self, prefix: str) -> bool:
        with self._explained(prefix):
            return any(self._store.list(prefix, chunk_size=1))

    def listing(self, prefix: str) -> Listing:
        with self._explained(prefix):
            found = self._store.list_with_delimiter(prefix or None)
        folders = set(found["common_prefixes"])
        files = {
            each["path"]: FileInfo(
                each["size"], each["last_modified"].timestamp(), each["e_tag"] or ""
            )
            for each in found["objects"]
            # Some tools mark a folder with an empty object.
            if each["path"].startswith(prefix) and (each["size"] or each["path"] not in folders)
        }
        return Listing(files, [f"{folder}/" for folder in folders])

    def etag(self, key: str) -> str:
        with self._explained(key):
            head = self._store.head(key)
        return head["e_tag"] or f"{head['last_modified']} {head['size']}"

    def upload(self, key: str, source: Path) -> None:
        with self._explained(key):
            self._store.put(key, source)

    def download(self, key: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file, self._explained(key):
            file.writelines(self._store.get(key).stream())

    def storage_options(self) -> dict[str, str]:
        return {"allow_http": "true"}

    @contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        """obstore's own text is never shown: the addresses in it can hold signatures."""
        uri = f"{self._root}/{key}"
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
            found = re.search(r"status code: (\d{3})", str(error))
            status = found[1] if found else None
            if isinstance(error, FileNotFoundError) or status == "404":
                raise InputError(f"{uri} does not exist. Check the URI.") from None
            if isinstance(error, ValueError):
                raise InputError(f"{uri} cannot name an object. Check the URI.") from None
            if status in ("400", "401", "403") or "token request" in str(error):
                raise InputError(
                    f"{uri} cannot be used with these keys, or there are none. Check {self._keys}, "
                    "and that they may list and read it or, for an output, write it."
                ) from None
            cause = f"status {status}" if status else "no answer"
            raise SeqrecError(
                f"{uri} cannot be reached ({cause}). Check the network and any endpoint."
            ) from None
