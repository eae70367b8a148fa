"""Fingerprints of files and of values."""

import hashlib
import json
from pathlib import Path


def checksum(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
