"""The registry: each model's numbered versions, its aliases and the log of their moves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel

from seqrec.contracts import Json
from seqrec.errors import InputError, did_you_mean
from seqrec.store.artifacts import open_artifact
from seqrec.store.documents import Document, check_name, now
from seqrec.store.storage import Storage

CHAMPION = "champion"
LATEST = "latest"
T = TypeVar("T")


class Version(BaseModel):
    run_id: str
    created: str
    model: str
    """The key of the model's artifact."""
    users: str
    """The key of the users artifact, which is apart so that it can be replaced."""
    promoted: bool
    """The verdict at registration. Later moves leave it as it is."""
    reason: str


class Move(BaseModel):
    time: str
    alias: str
    before: int | None
    after: int
    reason: str
    rollback: bool = False


class Index(Document):
    """All that can change about one model."""

    last_version: int = 0
    versions: dict[int, Version] = {}
    aliases: dict[str, int] = {}
    moves: list[Move] = []

    def add(self, version: Version) -> int:
        self.last_version += 1
        self.versions[self.last_version] = version
        return self.last_version

    def version_of_run(self, run_id: str) -> int | None:
        return next((n for n, version in self.versions.items() if version.run_id == run_id), None)

    def aliases_of(self, number: int) -> list[str]:
        return [alias for alias, target in self.aliases.items() if target == number]

    def crown(self, number: int, reason: str, rollback: bool = False) -> Move | None:
        """Make a version the champion. None if it is already."""
        before = self.aliases.get(CHAMPION)
        if before == number:
            return None
        self.aliases[CHAMPION] = number
        move = Move(
            time=now(),
            alias=CHAMPION,
            before=before,
            after=number,
            reason=reason,
            rollback=rollback,
        )
        self.moves.append(move)
        return move

    def earlier_champion(self) -> int | None:
        """A rollback undoes a promotion, so two in a row go back two steps."""
        line: list[int] = []
        for move in self.moves:
            if move.alias == CHAMPION:
                line = line[:-1] if move.rollback else [*line, move.after]
        return line[-2] if len(line) > 1 else None


@dataclass(frozen=True)
class Resolved:
    name: str
    number: int
    index: Index

    @property
    def version(self) -> Version:
        return self.index.versions[self.number]


class Registry:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def names(self) -> list[str]:
        return [name for name in self.storage.children("models") if self.storage.read(_key(name))]

    def find(self, name: str) -> Index | None:
        return Index.read(self.storage, _key(check_name(name, "model name")))

    def index(self, name: str) -> Index:
        if index := self.find(name):
            return index
        names = self.names()
        fix = (
            f"{did_you_mean(name, names)} It has: {', '.join(names)}."
            if names
            else " It has no models: train one with `seqrec run`, or name another --store."
        )
        raise InputError(f"There is no model '{name}' in the store {self.storage.uri()}.{fix}")

    def change(self, name: str, edit: Callable[[Index], T]) -> T:
        return Index.change(self.storage, _key(check_name(name, "model name")), Index(), edit)

    def resolve(self, reference: str) -> Resolved:
        """`name`, `name@alias` or `name@3`."""
        name, at, label = reference.partition("@")
        index = self.index(name)
        label = label if at else CHAMPION
        known = {str(n): n for n in index.versions} | index.aliases | {LATEST: max(index.versions)}
        if label not in known:
            raise InputError(
                f"The model '{name}' has no version or alias '{label}'.{did_you_mean(label, known)}"
                f" It has: {', '.join(known)}."
            )
        return Resolved(name, known[label], index)

    def versions(self, name: str) -> list[Resolved]:
        index = self.index(name)
        return [Resolved(name, number, index) for number in index.versions]

    def describe(self, found: Resolved) -> Json:
        artifact = open_artifact(self.storage, found.version.model)
        return {
            "model": found.name,
            "version": found.number,
            "aliases": found.index.aliases_of(found.number),
            "created": found.version.created,
            "run_id": found.version.run_id,
            "files": artifact.uri(),
            **artifact.summary,
            "moves": [move.model_dump() for move in found.index.moves],
        }

    def promote(self, reference: str) -> tuple[Resolved, Move | None]:
        found = self.resolve(reference)
        if "@" not in reference:
            raise InputError(f"Name the version to promote, as in {found.name}@{LATEST}.")
        return found, self.change(found.name, lambda i: i.crown(found.number, "promoted by hand"))

    def rollback(self, name: str) -> Move:
        def undo(index: Index) -> Move:
            earlier = index.earlier_champion()
            move = None if earlier is None else index.crown(earlier, "rolled back", rollback=True)
            if move is None:
                raise InputError(
                    f"The model '{name}' has no earlier champion. "
                    f"Choose a version with `seqrec models promote {name}@NUMBER`."
                )
            return move

        self.index(name)
        return self.change(name, undo)


def _key(name: str) -> str:
    return f"models/{name}/index.json"
