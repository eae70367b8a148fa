"""Erasing users from a store. Each step works from stored hashes, so a repeat finishes the job."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seqrec import tasks
from seqrec.contracts import Json
from seqrec.errors import Damaged, InputError, SeqrecError
from seqrec.serving.live.erasing import erase_everywhere, joined_sessions, live_users
from seqrec.stages.run.privacy import TABLE, users_in
from seqrec.store.artifacts import Artifact, find_artifact, make_artifact
from seqrec.store.backends.storage import Storage
from seqrec.store.housekeeping import removals
from seqrec.store.housekeeping.forgotten import (
    Forgotten,
    begin_forgetting,
    end_forgetting,
    read_forgotten,
)
from seqrec.store.housekeeping.inventory import (
    StoredArtifact,
    require_store,
    stored_artifacts,
    stored_runs,
)
from seqrec.store.housekeeping.lease import leased
from seqrec.store.registry import Index, Registry
from seqrec.store.status import DEAD_AFTER_SECONDS
from seqrec.tables.columns import clean_ids
from seqrec.tables.events.part_files import linked_ids
from seqrec.tables.files.opening import open_table
from seqrec.tables.side_tables.id_lists import read_users
from seqrec.tables.side_tables.matching import IdMatch, KnownIds
from seqrec.tables.streams import TextOptions

# Time for a pipeline to start its next step.
_BETWEEN_STAGES_SECONDS = 600


def read_ids(uri: str, text: TextOptions) -> list[str]:
    """The users that a file lists. No copy of the file stays in the cache."""
    with open_table(uri, cached=False) as path:
        return clean_ids(read_users(path, text)["user"])


def forget(
    storage: Storage,
    users: list[str],
    force: bool = False,
    allow_unmatched: bool = False,
    source: str = "The list",
) -> Json:
    """Erase users, and keep them out of later runs. `source` names their list in messages.

    `force` goes ahead although a run is between two stages, and `allow_unmatched` although the
    ids seem not to be the store's.
    """
    require_store(storage)
    with leased(storage) as confirm:
        _refuse_live_runs(storage, force)
        stored, parts = _survey(storage)
        live = live_users(storage)
        stored = list({*stored, *live["user"]})
        known = KnownIds(clean_ids(stored), "user", "the store")
        listed = set(known.spelt(users))
        # Those forgotten before match nobody, and a repeat must still go through.
        new = listed.difference(read_forgotten(storage).among(listed))
        if not allow_unmatched:
            _refuse_unmatched(known.match(new), len(listed), source)
        match = known.match(listed)
        known.check(source, new.union(match.near), "list")
        # An older store may spell the id 17 as 17.000.
        spellings = zip(stored, clean_ids(stored), strict=True)
        ids = [*users, *listed, *(as_stored for as_stored, clean in spellings if clean in listed)]
        linked = linked_ids(parts, list(listed)) + joined_sessions(live, listed)
        forgotten = begin_forgetting(storage, ids + linked)
        eraser = _Eraser(storage, forgotten, confirm)
        eraser.sweep("artifacts")
        registry = Registry(storage)
        versions = [f"{name}@{n}" for name in registry.names() for n in eraser.move_pointers(name)]
        eraser.sweep("models")
        missed = erase_everywhere(storage, forgotten)
        for removal in removals.of_scratch(storage):
            eraser.remove(removal)
        storage.drop_copies(keep=eraser.clean)
        confirm()
        end_forgetting(storage)
    if missed:
        raise SeqrecError(
            f"The users are erased from the store, but not everywhere. {' '.join(missed)} A server "
            "erases them as soon as it reaches that log. Repeat this command to check."
        )
    result = {"users": match.total, "found": match.exact, "versions": versions}
    return result | removals.summarize(eraser.removed)


def _refuse_live_runs(storage: Storage, force: bool) -> None:
    for run in stored_runs(storage):
        if run.running:
            raise InputError(
                f"The run '{run.id}' is running, and could store these users again. Nothing was "
                "forgotten. Repeat this when it has ended. A run that was killed counts as "
                f"running for {DEAD_AFTER_SECONDS} s."
            )
        if run.waiting and run.idle_seconds < _BETWEEN_STAGES_SECONDS and not force:
            raise InputError(
                f"The run '{run.id}' is between two stages. Nothing was forgotten. Repeat this "
                "when it has ended, or give the run up with --force."
            )


def _refuse_unmatched(new: IdMatch, listed: int, source: str) -> None:
    if new.near:
        cause = f"{len(new.near):,} differ from a stored user only in {new.cause()}"
    elif new.rounded:
        cause = f"{new.rounded:,} were rounded to a form like 1.23457E+11"
    elif not new.exact and new.total == listed:
        cause = "They may be another kind of id, or this may be another store"
    else:
        return
    raise InputError(
        f"{source}: {new.exact:,} of its {new.total:,} new ids ({new.exact / new.total:.0%}) are "
        f"users of the store. {cause}. Nothing was forgotten. Write the ids as the log does or, "
        "if they are right, give --allow-unmatched, which also keeps them out of later runs."
    )


def _survey(storage: Storage) -> tuple[list[str], list[Path]]:
    """Every user that the store holds, and the folders of the parsed files that hold any."""
    users: set[str] = set()
    parts = []
    for stored in stored_artifacts(storage):
        with suppress(Damaged):
            artifact = find_artifact(storage, stored.key)
            if artifact and (held := _users_of(artifact)):
                users.update(held)
                if stored.key.startswith("artifacts/part/"):
                    parts.append(artifact.folder)
    return list(users), parts


def _users_of(artifact: Artifact) -> list[str]:
    has_tables = any(name.endswith(TABLE) for name in artifact.manifest.checksums)
    return users_in(artifact.folder) if has_tables else []


class _Eraser:
    """Removes or replaces what holds a forgotten user. `confirm` checks that the lease holds."""

    def __init__(self, storage: Storage, forgotten: Forgotten, confirm: Callable[[], None]) -> None:
        self._storage = storage
        self._forgotten = forgotten
        self._confirm = confirm
        self.removed: list[removals.Removal] = []
        self.clean: set[str] = set()
        """The folders of the artifacts that stay."""

    def remove(self, removal: removals.Removal) -> None:
        self._confirm()
        removal.perform()
        self.removed.append(removal)

    def sweep(self, prefix: str) -> None:
        """Remove the artifacts under a prefix that hold such a user, and all lost attempts."""
        for stored in stored_artifacts(self._storage, prefix):
            if self._is_clean(stored):
                for removal in removals.of_lost_attempts(self._storage, stored):
                    self.remove(removal)
            else:
                self.remove(removals.of_artifact(self._storage, stored))

    def move_pointers(self, name: str) -> list[int]:
        """Point a model's versions to users artifacts without them, and list those that moved."""
        registry = Registry(self._storage)
        replacements = {}
        for key in sorted({version.users for version in registry.index(name).versions.values()}):
            old = find_artifact(self._storage, key)
            if old and (held := self._held_by(old)):
                replacements[key] = self._without(old, held).key

        def move(index: Index) -> list[int]:
            moved = [n for n, version in index.versions.items() if version.users in replacements]
            for number in moved:
                index.versions[number].users = replacements[index.versions[number].users]
            return moved

        self._confirm()
        return registry.change(name, move)

    def _is_clean(self, stored: StoredArtifact) -> bool:
        try:
            artifact = find_artifact(self._storage, stored.key)
            if artifact is None or self._held_by(artifact):
                return False
        except Damaged:
            # A model names no user. Of anything else there is no telling, and no more use.
            return stored.key.split("/")[-2] == "model"
        self.clean.add(f"{artifact.key}/{artifact.manifest.attempt}")
        return True

    def _held_by(self, artifact: Artifact) -> list[str]:
        return self._forgotten.among(_users_of(artifact))

    def _without(self, old: Artifact, users: list[str]) -> Artifact:
        config = old.manifest.config

        def write(folder: Path) -> Json:
            tasks.reader(config["task"]).copy_users(old.folder, users, folder)
            return {}

        inputs = {"users": old.key, "forgotten": len(self._forgotten.hashes)}
        return make_artifact(self._storage, old.key.rpartition("/")[0], inputs, config, write)
