"""Artifacts, which are immutable folders of results, and the protocol that commits one.

An attempt writes its files under a prefix of its own. It then commits by creating the manifest,
only if there is none. What has no manifest does not exist, so a crash leaves nothing half done.
"""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from seqrec import plugins
from seqrec.contracts import Json
from seqrec.errors import Damaged
from seqrec.store.backends.storage import Storage, delete_own
from seqrec.store.checksums import checksum, fingerprint, folder_checksums
from seqrec.store.documents import Document, now
from seqrec.store.files import files_in
from seqrec.store.layout import MANIFEST, TOMBSTONE
from seqrec.version import __version__


class Manifest(Document):
    """An artifact's record: what it was made from, its summary and its files' checksums."""

    created: str
    seqrec: str
    """The release that made it."""
    source: str
    """The `source_hash` of that release."""
    inputs: Json
    config: Json
    summary: Json
    attempt: str
    """The subfolder that holds the files."""
    checksums: dict[str, str]


@dataclass(frozen=True)
class Artifact:
    """A committed artifact in a store."""

    storage: Storage
    key: str
    manifest: Manifest
    reused: bool = True
    """False if this call made it."""

    @property
    def summary(self) -> Json:
        return self.manifest.summary

    def uri(self, name: str = "") -> str:
        return self.storage.uri(f"{self.key}/{self.manifest.attempt}/{name}")

    def read(self, name: str) -> bytes | None:
        """One file, without fetching the others. None if the artifact has no such file."""
        return self.storage.read(f"{self.key}/{self.manifest.attempt}/{name}")

    @cached_property
    def folder(self) -> Path:
        """A local folder with the files, which have been checked against the manifest."""
        # The second round downloads again, in case only the cached copy is damaged.
        for fresh in (False, True):
            folder = self.storage.folder(f"{self.key}/{self.manifest.attempt}", fresh)
            expected = self.manifest.checksums
            found = folder_checksums(folder, expected)
            damaged = [name for name in expected if found.get(name) != expected[name]]
            if not damaged:
                return folder
        if self.storage.read(f"{self.key}/{MANIFEST}") is None:
            raise Damaged(
                f"{self.storage.uri(self.key)} was removed while it was being read, by a prune, gc "
                "or forget. Try again."
            )
        raise Damaged(
            f"{self.uri(damaged[0])} is missing or damaged. Restore it from a copy, or delete "
            f"{self.storage.uri(self.key)} and start a new run."
        )


@cache
def source_hash() -> str:
    """A hash of the package's and its plugins' code, so that no cached result outlives its code."""
    root = Path(__file__).parents[1]
    kinds = "py", "html", "cpp", "h"
    own = (path for kind in kinds for path in root.rglob(f"*.{kind}"))
    files = {path.relative_to(root).as_posix(): path for path in own} | plugins.source_files()
    return fingerprint([(name, checksum(path)) for name, path in sorted(files.items())])


def artifact_key(kind: str, inputs: Json, config: Json) -> str:
    """The cache key: equal inputs, config and code give the same artifact."""
    return f"{kind}/{fingerprint([inputs, config, source_hash()])}"


def find_artifact(storage: Storage, key: str) -> Artifact | None:
    manifest = Manifest.read(storage, f"{key}/{MANIFEST}")
    return None if manifest is None else Artifact(storage, key, manifest)


def open_artifact(storage: Storage, key: str) -> Artifact:
    artifact = find_artifact(storage, key)
    if artifact is None:
        raise Damaged(f"{storage.uri(key)} is gone. Restore it, or start a new run.")
    return artifact


def delete_artifact(storage: Storage, key: str) -> None:
    """Delete an artifact and all its attempts, but no file that a user has put among them."""
    artifact = None
    with suppress(Damaged):
        artifact = find_artifact(storage, key)
    # The manifest goes first, so that nobody finds an artifact with half of its files.
    storage.remove(f"{key}/{MANIFEST}")
    if artifact is None:
        delete_own(storage, key)
        return
    folder = f"{key}/{artifact.manifest.attempt}"
    added = storage.files(folder).keys() - {f"{folder}/{n}" for n in artifact.manifest.checksums}
    delete_own(storage, key, keep=added)
    if added:
        storage.write(f"{folder}/{TOMBSTONE}", b"")


def make_artifact(
    storage: Storage, kind: str, inputs: Json, config: Json, write: Callable[[Path], Json]
) -> Artifact:
    """The artifact for these inputs and this config. If there is none, `write` makes it.

    `write` fills a folder and returns a summary.
    """
    key = artifact_key(kind, inputs, config)
    if existing := find_artifact(storage, key):
        return existing
    with storage.scratch() as scratch:
        folder = scratch / "files"
        folder.mkdir()
        summary = write(folder)
        names = sorted(files_in(folder, folder))
        manifest = Manifest(
            created=now(),
            seqrec=__version__,
            source=source_hash(),
            inputs=inputs,
            config=config,
            summary=summary,
            attempt=uuid.uuid4().hex[:12],
            checksums=folder_checksums(folder, names),
        )
        storage.put_folder(folder, f"{key}/{manifest.attempt}")
    return _commit(storage, key, manifest)


def _commit(storage: Storage, key: str, manifest: Manifest) -> Artifact:
    """Make an attempt the artifact. Of two attempts at once, the first to commit wins."""
    if not storage.swap(f"{key}/{MANIFEST}", None, manifest.encode()):
        storage.delete(f"{key}/{manifest.attempt}")
    return Artifact(storage, key, open_artifact(storage, key).manifest, reused=False)
