"""Checksums of files, and fingerprints of values."""

import hashlib
import io
import json
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# File times advance in ticks, so a write in the tick of the last one would leave them the same.
_TICK_NANOSECONDS = 20_000_000
_READERS = 4
_WORTH_A_THREAD = 2**24  # bytes
_known: dict[tuple[int, ...], str] = {}


def checksum(source: Path | bytes, algorithm: str = "sha256") -> str:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()


def cached_checksum(path: Path) -> str:
    """A file's SHA-256, which this process computes again only if the file has been touched."""
    stat = path.stat()
    stamp = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if stamp in _known:
        return _known[stamp]
    sha256 = checksum(path)
    if time.time_ns() - stat.st_ctime_ns > _TICK_NANOSECONDS:
        _known[stamp] = sha256
    return sha256


def folder_checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The `cached_checksum` of each of these files that exists. Large ones are read in parallel."""
    paths = {name: folder / name for name in names if (folder / name).is_file()}
    with ThreadPoolExecutor(_READERS) as pool:
        large = {
            name: pool.submit(cached_checksum, path)
            for name, path in paths.items()
            if path.stat().st_size > _WORTH_A_THREAD
        }
        return {
            name: large[name].result() if name in large else cached_checksum(path)
            for name, path in paths.items()
        }


def fingerprint(value: object) -> str:
    """A short hash of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
