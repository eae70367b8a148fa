"""The cache of texts' vectors, so that a night encodes only the texts that are new.

A *shard* is an artifact with some texts' digests and their vectors under one model. A run reserves
the shards that it uses, so `store gc` keeps those of recent runs and removes the others.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from seqrec.contracts import Json
from seqrec.errors import Damaged
from seqrec.stages.run.state import Run
from seqrec.store.artifacts import Artifact, find_artifact
from seqrec.store.checksums import checksum
from seqrec.store.files import usual_permissions

log = logging.getLogger(__name__)

_KIND = "artifacts/vectors"
_FILE = "vectors.safetensors"
# In the artifact of a stage that used the cache.
_USED_SHARDS = "vector_shards.json"
# Each shard is committed as soon as it is full, so a run that is killed loses little.
_SHARD_TEXTS = 2**14

Vectors = dict[bytes, NDArray[np.float16]]


class StoredVectors:
    """A run's `contracts.VectorCache`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._used: list[str] = []

    def vectors(
        self,
        model: str,
        texts: Sequence[str],
        encode: Callable[[Sequence[str]], NDArray[np.float32]],
    ) -> NDArray[np.float32]:
        digests = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]
        wanted = dict(zip(digests, texts, strict=True))
        found: Vectors = {}
        settled = set[bytes]()
        for key, stored in self._shards(model):
            useful = (stored.keys() & wanted.keys()) - settled
            found |= {digest: stored[digest] for digest in useful}
            # The rest move to new shards, so that neither small ones nor stale ones pile up.
            if len(useful) >= _SHARD_TEXTS / 2:
                settled |= useful
                self._used.append(key)
            if len(found) == len(wanted):
                break
        self._run.reserve(self._used)
        log.info("preprocess: texts: %d to encode, %d reused", len(wanted) - len(found), len(found))

        unsettled = sorted(wanted.keys() - settled)
        for start in range(0, len(unsettled), _SHARD_TEXTS):
            if start:
                log.info("preprocess: texts: %d left to encode", len(wanted) - len(found))
            shard = unsettled[start : start + _SHARD_TEXTS]
            if new := [digest for digest in shard if digest not in found]:
                # Rounded as they are stored, so that every night has the same values.
                encoded = encode([wanted[digest] for digest in new]).astype(np.float16)
                found.update(zip(new, encoded, strict=True))
            self._used.append(self._store(model, {digest: found[digest] for digest in shard}))
        return np.array([found[digest] for digest in digests], np.float32)

    def note_in(self, folder: Path) -> None:
        """Lists the shards that were used in an artifact's folder, for `reserve_noted`."""
        if self._used:
            (folder / _USED_SHARDS).write_text(json.dumps(self._used))

    def reserve_noted(self, artifact: Artifact) -> None:
        """Keeps the shards behind an artifact. A run that reuses it would otherwise hold none."""
        if _USED_SHARDS in artifact.manifest.checksums:
            key = f"{artifact.key}/{artifact.manifest.attempt}/{_USED_SHARDS}"
            self._run.reserve(json.loads(artifact.storage.read(key) or "[]"))

    def _shards(self, model: str) -> Iterator[tuple[str, Vectors]]:
        """The model's shards, newest first, whichever release made them.

        None is reserved before it is read, or all would stay for ever. One that is removed
        meanwhile, or is damaged, only costs the time to encode its texts again.
        """
        shards = []
        for name in self._run.storage.children(_KIND):
            with suppress(Damaged):
                shard = find_artifact(self._run.storage, f"{_KIND}/{name}")
                if shard and shard.manifest.inputs["model"] == model:
                    shards.append(shard)
        for shard in sorted(shards, key=lambda each: each.manifest.created, reverse=True):
            try:
                arrays = load_file(shard.folder / _FILE)
            except (Damaged, FileNotFoundError):
                continue
            digests = map(bytes, arrays["digests"])
            yield shard.key, dict(zip(digests, arrays["vectors"], strict=True))

    def _store(self, model: str, vectors: Vectors) -> str:
        digests = b"".join(vectors)

        def write(folder: Path) -> Json:
            arrays = {
                "digests": np.frombuffer(digests, np.uint8).reshape(len(vectors), -1),
                "vectors": np.array(list(vectors.values())),
            }
            with usual_permissions(folder / _FILE) as path:
                save_file(arrays, path)
            return {"texts": len(vectors)}

        return self._run.make(_KIND, {"model": model, "texts": checksum(digests)}, {}, write).key
