"""The S3 client, on boto3."""

from __future__ import annotations

import hashlib
import io
import logging
import math
import os
import re
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from seqrec.errors import InputError, SeqrecError
from seqrec.store.checksums import checksum
from seqrec.store.files import FileInfo, Listing
from seqrec.store.s3_client import errors

log = logging.getLogger(__name__)
T = TypeVar("T")

_CLIENT = Config(
    connect_timeout=3, read_timeout=10, retries={"mode": "standard", "total_max_attempts": 2}
)
_TRANSFER = TransferConfig(preferred_transfer_client="classic")
_DEFAULT_WAIT_SECONDS = 600
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 5
_DOWNLOAD_TRIES = 3
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class S3Object:
    """A small object that has been read whole."""

    data: bytes
    etag: str
    metadata: dict[str, str]


class Bucket:
    """A client for one bucket, which verifies transfers and waits out outages."""

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            self._session = boto3.Session()
            self.client = self._session.client("s3", config=_CLIENT)
        except BotoCoreError as error:
            raise InputError(f"The AWS settings cannot be used: {error}") from None
        except ValueError:
            raise InputError(
                "AWS_ENDPOINT_URL is not an address. Write it like http://minio:9000."
            ) from None
        # Without any user and password.
        self.endpoint = re.sub(r"//.*@", "//", self.client.meta.endpoint_url)
        self._wait_seconds = _wait_seconds()
        self._has_answered = False
        self._in_outage = False
        self._honours_conditions = False

    def uri(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def storage_options(self) -> dict[str, str]:
        """The region, any endpoint and the keys that boto3 has found, for another library."""
        options = {"aws_region": self.client.meta.region_name.replace("aws-global", "us-east-1")}
        if ".amazonaws.com" not in self.endpoint:
            options |= {"aws_endpoint_url": self.endpoint, "allow_http": "true"}
        if credentials := self._session.get_credentials():
            keys = credentials.get_frozen_credentials()
            options["aws_access_key_id"] = keys.access_key or ""
            options["aws_secret_access_key"] = keys.secret_key or ""
            if keys.token:
                options["aws_session_token"] = keys.token
        return options

    def get(self, key: str) -> S3Object | None:
        def read(response: Any) -> S3Object:
            return S3Object(response["Body"].read(), response["ETag"], response["Metadata"])

        return self._get(key, read)

    def put_if(self, key: str, etag: str | None, data: bytes) -> bool:
        """Write only if the key has this ETag or, with None, is absent."""
        token = uuid.uuid4().hex

        def attempt(**condition: Any) -> bool:
            try:
                self.client.put_object(
                    Bucket=self.name, Key=key, Body=data, Metadata={"write": token}, **condition
                )
            except ClientError as error:
                if errors.code_of(error) not in ("PreconditionFailed", "NoSuchKey"):
                    raise
                return False
            return True

        put = partial(attempt, IfNoneMatch="*") if etag is None else partial(attempt, IfMatch=etag)
        if not self._call(key, put):
            # If only the answer to our own write was lost, its repeat was refused.
            stored = self.get(key)
            return stored is not None and stored.metadata.get("write") == token
        if etag is None and not self._honours_conditions:
            # The key exists now, so a sound server refuses the same write.
            if self._call(key, put):
                raise InputError(
                    f"The server at {self.endpoint} ignores conditional writes, so runs could "
                    "overwrite each other. Upgrade it, or use another store."
                )
            self._honours_conditions = True
        return True

    def upload(self, key: str, source: Path | bytes) -> None:
        """Write an object, which appears whole or not at all. A large one goes in parts."""

        def attempt() -> None:
            file: IO[bytes] = source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
            with file:
                self.client.upload_fileobj(file, self.name, key, extra, Config=_TRANSFER)

        extra = {"Metadata": {"sha256": checksum(source)}}
        self._call(key, attempt)

    def download(self, key: str, path: Path) -> None:
        """Copy an object to a local file, and check it against its checksum."""

        def attempt() -> bool:
            head = self._head(key)
            with path.open("wb") as file:
                self.client.download_fileobj(self.name, key, file, Config=_TRANSFER)
            return _is_intact(path, head)

        path.parent.mkdir(parents=True, exist_ok=True)
        if not any(self._call(key, attempt) for _ in range(_DOWNLOAD_TRIES)):
            raise SeqrecError(f"{self.uri(key)} does not match its checksum. Upload it again.")

    def checksum(self, key: str) -> str | None:
        """The SHA-256 of the object's bytes, or None if there is no such key."""

        def read(response: Any) -> str:
            digest = hashlib.sha256()
            for chunk in response["Body"].iter_chunks(_CHUNK_BYTES):
                digest.update(chunk)
            return digest.hexdigest()

        return self._get(key, read)

    def etag(self, key: str) -> str:
        return self._call(key, lambda: self._head(key))["ETag"]

    def has_object(self, key: str) -> bool:
        return self.first_key(key) == key

    def has_prefix(self, prefix: str) -> bool:
        return self.first_key(prefix) is not None

    def first_key(self, prefix: str) -> str | None:
        """The first key that starts with the prefix, in one small request."""
        request = partial(self.client.list_objects_v2, Bucket=self.name, Prefix=prefix, MaxKeys=1)
        return next((each["Key"] for each in self._call(prefix, request).get("Contents", [])), None)

    def listing(self, prefix: str, deep: bool = False) -> Listing:
        """What lies directly under a prefix or, if `deep`, at any depth."""

        def attempt() -> Listing:
            paginator = self.client.get_paginator("list_objects_v2")
            delimiter: dict[str, Any] = {} if deep else {"Delimiter": "/"}
            listing = Listing({}, [])
            for page in paginator.paginate(Bucket=self.name, Prefix=prefix, **delimiter):
                for each in page.get("Contents", []):
                    # Some tools mark a folder with an empty object.
                    if not each["Key"].endswith("/"):
                        modified = each["LastModified"].timestamp()
                        listing.files[each["Key"]] = FileInfo(each["Size"], modified, each["ETag"])
                listing.folders.extend(each["Prefix"] for each in page.get("CommonPrefixes", []))
            return listing

        return self._call(prefix, attempt)

    def delete(self, key: str) -> None:
        self._call(key, lambda: self.client.delete_object(Bucket=self.name, Key=key))

    def _get(self, key: str, read: Callable[[Any], T]) -> T | None:
        def attempt() -> T | None:
            try:
                return read(self.client.get_object(Bucket=self.name, Key=key))
            except self.client.exceptions.NoSuchKey:
                return None

        return self._call(key, attempt)

    def _head(self, key: str) -> dict[str, Any]:
        try:
            return dict(self.client.head_object(Bucket=self.name, Key=key))
        except ClientError:
            # The answer to a HEAD has no body, and so gives no cause.
            self.client.get_object(Bucket=self.name, Key=key)["Body"].close()
            return dict(self.client.head_object(Bucket=self.name, Key=key))

    def _call(self, key: str, attempt: Callable[[], T]) -> T:
        """Make a request, and repeat it through an outage.

        A server that has never answered is a mistake in the settings, and is not waited for.
        """
        began = time.monotonic()
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                result = attempt()
            except errors.FAILURES as error:
                if not errors.is_transient(error):
                    raise errors.refusal(error, self.uri(key), self.endpoint) from None
                if not self._has_answered:
                    raise errors.unreachable(error, self.endpoint) from None
                waited = time.monotonic() - began
                if waited >= self._wait_seconds:
                    # So that the requests of the clean-up do not each wait as long again.
                    self._has_answered = False
                    raise errors.outage(error, self.endpoint, waited) from None
                if not self._in_outage:
                    log.warning("S3 is not answering. Waiting for up to %g s.", self._wait_seconds)
                self._in_outage = True
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                if self._in_outage:
                    log.info("S3 is answering again")
                self._has_answered = True
                self._in_outage = False
                return result


def _wait_seconds() -> float:
    text = os.environ.get("SEQREC_S3_WAIT_SECONDS") or str(_DEFAULT_WAIT_SECONDS)
    try:
        if not math.isnan(seconds := float(text)):
            return seconds
    except ValueError:
        pass
    raise InputError(f"SEQREC_S3_WAIT_SECONDS cannot be '{text}'. Give a number.")


def _is_intact(path: Path, head: dict[str, Any]) -> bool:
    if sha256 := head["Metadata"].get("sha256"):
        return checksum(path) == sha256
    # An ETag is an MD5 unless the object came in parts or is encrypted with a customer's key.
    etag = head["ETag"].strip('"')
    if re.fullmatch("[0-9a-f]{32}", etag) and head.get("ServerSideEncryption") in (None, "AES256"):
        return checksum(path, "md5") == etag
    return path.stat().st_size == head["ContentLength"]
