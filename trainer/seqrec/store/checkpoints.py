"""A run's checkpoints. One exists once the run's index lists it.

A trainer claims the next generation before it loads anything. Every commit is a compare-and-swap
that checks the generation, so a trainer that has been replaced can neither commit nor prune.
"""

import logging
import uuid
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from seqrec.contracts import Json, Metrics
from seqrec.errors import Damaged, SeqrecError
from seqrec.store.backends.storage import Storage, delete_own
from seqrec.store.checksums import checksum
from seqrec.store.documents import Document, now
from seqrec.store.layout import CHECKPOINT_NAME
from seqrec.store.runs import refuse_changes, run_prefix

log = logging.getLogger(__name__)


class Label(BaseModel):
    """Where in training a checkpoint was taken, and why it is kept."""

    phase: str
    epoch: int
    update: int
    """Counted over all phases."""
    valid: Metrics | None = None
    """The validation metrics, if it was validated."""
    best: bool = False
    snapshot: bool = False
    """Never pruned."""


class CheckpointEntry(Label):
    """A checkpoint in the index: its label, its folder's name and its files' checksums."""

    name: str
    created: str
    checksums: dict[str, str]


class CheckpointIndex(Document):
    """The list of a run's checkpoints, and the generation of the trainer that may add to it."""

    generation: int = 0
    config: Json = {}
    """The recipe's keys that went into the checkpoints."""
    choices: Json = {}
    """The values of the `auto` keys, which another machine or release might choose differently."""
    goal: str | None = None
    """The metric that makes a checkpoint the best."""
    checkpoints: list[CheckpointEntry] = []
    """The oldest first."""

    def snapshots(self) -> set[str]:
        return {entry.name for entry in self.checkpoints if entry.snapshot}


def checkpoint_prefix(run_id: str) -> str:
    return f"{run_prefix(run_id)}/checkpoints"


def read_index(storage: Storage, run_id: str) -> CheckpointIndex:
    return CheckpointIndex.read(storage, _key(run_id)) or CheckpointIndex()


def keep_only_snapshots(storage: Storage, run_id: str) -> None:
    """Unlist the other checkpoints, whose files can then go."""

    def unlist(index: CheckpointIndex) -> None:
        index.checkpoints = [entry for entry in index.checkpoints if entry.snapshot]

    CheckpointIndex.change(storage, _key(run_id), CheckpointIndex(), unlist)


class CheckpointFolder:
    """The files of one checkpoint. Any worker may add to them until the checkpoint is listed."""

    def __init__(self, storage: Storage, run_id: str, name: str) -> None:
        self._storage = storage
        self._prefix = f"{checkpoint_prefix(run_id)}/{name}"

    def put(self, write: Callable[[Path], None]) -> dict[str, str]:
        """Store the files that `write` makes in a local folder, and return their checksums."""
        with self._storage.scratch() as folder:
            write(folder)
            checksums = {path.name: checksum(path) for path in sorted(folder.iterdir())}
            for file in checksums:
                self._storage.put_file(folder / file, f"{self._prefix}/{file}")
        return checksums

    def read(self, file: str, sha256: str) -> bytes:
        """A file's bytes. Raises `Damaged` unless they have this checksum."""
        key = f"{self._prefix}/{file}"
        data = self._storage.read(key) or b""
        if checksum(data) != sha256:
            raise Damaged(f"{self._storage.uri(key)} is not as it was written.")
        return data


class Claim:
    """The right to write a run's checkpoints, until another trainer claims it."""

    def __init__(
        self, storage: Storage, run_id: str, config: Json, choices: Json, goal: str
    ) -> None:
        def claim(index: CheckpointIndex) -> CheckpointIndex:
            if not index.checkpoints:
                index.config = config
                index.choices = choices
                index.goal = goal
            refuse_changes(run_id, index.config, config)
            index.generation += 1
            return index

        self._storage = storage
        self._run_id = run_id
        self._prefix = checkpoint_prefix(run_id)
        index = CheckpointIndex.change(storage, _key(run_id), CheckpointIndex(), claim)
        self.generation = index.generation
        self.choices = choices | index.choices
        self.found = index.checkpoints
        """The checkpoints that the run had when it was claimed, the oldest first."""
        self._damaged: set[str] = set()

    def load(self) -> dict[str, bytes] | None:
        """The files of the newest checkpoint that is whole."""
        for entry in reversed(self.found):
            folder = CheckpointFolder(self._storage, self._run_id, entry.name)
            try:
                return {name: folder.read(name, sha256) for name, sha256 in entry.checksums.items()}
            except Damaged:
                self.reject(entry)
        return None

    def reject(self, entry: CheckpointEntry) -> None:
        """Say that one of the `found` checkpoints is damaged. The next commit unlists it."""
        self._damaged.add(entry.name)
        log.warning(
            "The checkpoint %s is torn or corrupt, so %s.",
            self._storage.uri(f"{self._prefix}/{entry.name}"),
            "training starts again" if entry is self.found[0] else "the one before is used",
        )

    def new_name(self, label: Label) -> str:
        """A name for the folder of a checkpoint that is about to be written."""
        return f"{label.update:08d}-g{self.generation}-{uuid.uuid4().hex[:8]}"

    def commit(self, label: Label, write: Callable[[Path], None], keep: int) -> None:
        """Add a checkpoint of the files that `write` makes in a folder, as `publish` does."""
        name = self.new_name(label)
        checksums = CheckpointFolder(self._storage, self._run_id, name).put(write)
        self.publish(label, name, checksums, keep)

    def publish(self, label: Label, name: str, checksums: dict[str, str], keep: int) -> None:
        """List a checkpoint whose files are all stored.

        Then prune all but the last `keep` checkpoints, the best and the snapshots.
        """
        entry = CheckpointEntry(**label.model_dump(), name=name, created=now(), checksums=checksums)

        def add(index: CheckpointIndex) -> set[str]:
            self._check(index)
            others = [e for e in index.checkpoints if e.name not in (name, *self._damaged)]
            for other in others:
                other.best = other.best and not entry.best
            entries = [*others, entry]
            index.checkpoints = [e for e in entries if e.best or e.snapshot or e in entries[-keep:]]
            return {kept.name for kept in index.checkpoints}

        kept = CheckpointIndex.change(self._storage, _key(self._run_id), CheckpointIndex(), add)
        for child in self._storage.children(self._prefix):
            # This also takes what killed trainers left, but nothing that a newer one is writing.
            found = CHECKPOINT_NAME.fullmatch(child)
            if found and int(found["generation"]) <= self.generation and child not in kept:
                delete_own(self._storage, f"{self._prefix}/{child}")

    def confirm(self) -> None:
        """Stop if a newer trainer has taken over."""
        self._check(read_index(self._storage, self._run_id))

    def _check(self, index: CheckpointIndex) -> None:
        if index.generation != self.generation:
            raise SeqrecError(
                f"A newer trainer has taken over the run '{self._run_id}', so this one stops and "
                "commits nothing more."
            )


def _key(run_id: str) -> str:
    return f"{checkpoint_prefix(run_id)}/index.json"
