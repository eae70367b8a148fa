"""The registry: each model's numbered versions, its aliases and the log of their moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

from pydantic import BaseModel

from seqrec.contracts import Day, DayReport, IdleNight, Json
from seqrec.errors import InputError, did_you_mean
from seqrec.store.artifacts import open_artifact
from seqrec.store.backends.storage import Storage
from seqrec.store.documents import Document, check_name, now

CHAMPION = "champion"
LATEST = "latest"
_DAYS_KEPT = 7
T = TypeVar("T")


class Version(BaseModel):
    """A registered version of a model: its artifacts and the gate's verdict."""

    run_id: str
    created: str
    model: str
    """The key of the model's artifact."""
    users: str
    """The key of the users artifact, which is apart so that it can be replaced."""
    promoted: bool
    """The verdict at registration. Later moves leave it as it is."""
    held: bool
    """Something kept it from promotion, other than being told not to promote."""
    data_passed: bool
    """Its histories are fit to make lists from, whatever became of its weights."""
    reason: str


class AliasMove(BaseModel):
    """An entry in the log of alias changes."""

    time: str
    alias: str
    before: int | None
    after: int
    reason: str
    rollback: bool = False


class PinChange(BaseModel):
    """An entry in the log of pins. No run replaces a pinned champion."""

    time: str
    version: int
    pinned: bool
    """False is the lifting of a pin."""
    reason: str


class Index(Document):
    """One model's versions, aliases and logs: all that can change, as one document."""

    last_version: int = 0
    versions: dict[int, Version] = {}
    aliases: dict[str, int] = {}
    moves: list[AliasMove] = []
    pins: list[PinChange] = []
    held_runs: list[str] = []
    """The runs that the gate has held back since the last that passed."""
    checks: dict[str, bool] = {}
    """Whether the last run passed each of the gate's checks."""
    publish_command: str | None = None
    """The command that repeats the last run's publishing."""
    days: list[Day] = []
    """The last run's newest days, and those that it left out, which are the quarantine."""
    accepted_days: dict[date, list[str]] = {}
    """The days that a person has taken out of quarantine, with the signals that they failed."""
    idle: IdleNight | None = None
    """If the last run found no new events."""
    empty_files: int | None = None
    """Its source files with no rows, if it counted them."""
    tracked: bool = False
    """Whether it has ever been mirrored in MLflow."""

    @property
    def pin(self) -> PinChange | None:
        """The pin that is in force, if any."""
        return self.pins[-1] if self.pins and self.pins[-1].pinned else None

    def add(self, version: Version) -> int:
        self.last_version += 1
        self.versions[self.last_version] = version
        return self.last_version

    def version_of_run(self, run_id: str) -> int | None:
        return next((n for n, version in self.versions.items() if version.run_id == run_id), None)

    def with_newest_histories(self, number: int) -> int:
        """The last version from this one on whose data passed, or else this one."""
        return max(
            n for n, v in self.versions.items() if n == number or (n > number and v.data_passed)
        )

    def artifacts(self) -> set[str]:
        return {key for version in self.versions.values() for key in (version.model, version.users)}

    def aliases_of(self, number: int) -> list[str]:
        return [alias for alias, target in self.aliases.items() if target == number]

    def point(self, alias: str, number: int, reason: str, rollback: bool = False) -> bool:
        """Move an alias to a version. False if it is there already."""
        before = self.aliases.get(alias)
        if before == number:
            return False
        self.aliases[alias] = number
        move = AliasMove(
            time=now(), alias=alias, before=before, after=number, reason=reason, rollback=rollback
        )
        self.moves.append(move)
        return True

    def set_pin(self, pinned: bool, reason: str) -> bool:
        """Pin the champion, or lift its pin. False if nothing changes."""
        if pinned == (self.pin is not None):
            return False
        change = PinChange(time=now(), version=self.aliases[CHAMPION], pinned=pinned, reason=reason)
        self.pins.append(change)
        return True

    def judge(self, run_id: str, checks: dict[str, bool], report: DayReport | None = None) -> None:
        """Record the gate's checks of a run, and its verdicts on the days."""
        days = report.days if report else []
        self.days = [day for day in days if day.left_out or day in days[-_DAYS_KEPT:]]
        self.idle = report.idle if report else None
        self.empty_files = report.empty_files if report else None
        self._release_accepted()  # A day may have been accepted while the run went on.
        self.checks = checks
        if all(checks.values()):
            self.held_runs = []
        elif run_id not in self.held_runs:
            self.held_runs.append(run_id)

    def accept(self, days: Sequence[Day]) -> None:
        self.accepted_days |= {each.day: list(each.faults) for each in days}
        self._release_accepted()

    def _release_accepted(self) -> None:
        self.days = [
            each.model_copy(update={"status": "accepted"})
            if each.day in self.accepted_days
            else each
            for each in self.days
        ]

    def earlier_champion(self) -> int | None:
        """The champion that a rollback would restore. Pruned versions are skipped.

        A rollback undoes a promotion, so two in a row go back two steps.
        """
        champions: list[int] = []
        for move in self.moves:
            if move.alias == CHAMPION and move.rollback:
                champions.pop()
                while champions[-1] != move.after:
                    champions.pop()
            elif move.alias == CHAMPION:
                champions.append(move.after)
        return next(
            (n for n in reversed(champions) if n != champions[-1] and n in self.versions), None
        )


@dataclass(frozen=True)
class ResolvedVersion:
    """The version that a reference like `shop@champion` stood for when the index was read."""

    name: str
    number: int
    index: Index

    @property
    def version(self) -> Version:
        return self.index.versions[self.number]


class Registry:
    """The models in a store, by name."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def names(self) -> list[str]:
        return [
            name for name in self.storage.children("models") if self.storage.read(index_key(name))
        ]

    def find(self, name: str) -> Index | None:
        return Index.read(self.storage, index_key(check_name(name, "model name")))

    def index(self, name: str) -> Index:
        if index := self.find(name):
            return index
        if names := self.names():
            fix = f"{did_you_mean(name, names)} It has: {', '.join(names)}."
        else:
            fix = " It has no models: train one with `seqrec run`, or name another --store."
        raise InputError(f"There is no model '{name}' in the store {self.storage.uri()}.{fix}")

    def change(self, name: str, edit: Callable[[Index], T]) -> T:
        return Index.change(self.storage, index_key(check_name(name, "model name")), Index(), edit)

    def resolve(self, reference: str) -> ResolvedVersion:
        """Look up `name` (its champion), `name@alias` or `name@3`."""
        name, at, label = reference.partition("@")
        index = self.index(name)
        label = label if at else CHAMPION
        known = {str(n): n for n in index.versions} | index.aliases | {LATEST: max(index.versions)}
        if label == CHAMPION and label not in known:
            raise InputError(
                f"The model '{name}' has no champion yet. `seqrec models show {name}@{LATEST}` "
                f"says why. Use {name}@{LATEST}, or run `seqrec models promote {name}@{LATEST}`."
            )
        if label not in known and label in map(str, range(1, index.last_version + 1)):
            raise InputError(f"{name}@{label} has been pruned. The model has: {', '.join(known)}.")
        if label not in known:
            raise InputError(
                f"The model '{name}' has no version or alias '{label}'.{did_you_mean(label, known)}"
                f" It has: {', '.join(known)}."
            )
        return ResolvedVersion(name, known[label], index)

    def versions(self, name: str) -> list[ResolvedVersion]:
        index = self.index(name)
        return [ResolvedVersion(name, number, index) for number in index.versions]

    def describe(self, found: ResolvedVersion) -> Json:
        """A version as `seqrec models show` gives it."""
        artifact = open_artifact(self.storage, found.version.model)
        return {
            "model": found.name,
            "version": found.number,
            "aliases": found.index.aliases_of(found.number),
            "created": found.version.created,
            "run_id": found.version.run_id,
            "promoted": found.version.promoted,
            "reason": found.version.reason,
            "pinned": found.index.pin is not None and found.index.aliases[CHAMPION] == found.number,
            "files": artifact.uri(),
            **artifact.summary,
            "moves": [move.model_dump() for move in found.index.moves],
            "pins": [pin.model_dump() for pin in found.index.pins],
            "quarantine": {str(day.day): day.reason for day in found.index.days if day.left_out},
        }

    def promote(
        self, reference: str, alias: str, reason: str
    ) -> tuple[ResolvedVersion, bool, bool]:
        """Point an alias at a version. Returns it, whether the alias moved, and if a pin went."""
        if check_name(alias, "name for an alias") == LATEST or alias.isdecimal():
            raise InputError(f"'{alias}' cannot be an alias, because it already names a version.")
        if "@" not in reference and alias == CHAMPION:
            self.index(reference)  # Refuses an unknown model.
            raise InputError(f"Name the version to promote, as in {reference}@{LATEST}.")
        found = self.resolve(reference)

        def move(index: Index) -> tuple[bool, bool]:
            if found.number not in index.versions:
                raise InputError(f"{reference} has just been pruned. Choose another version.")
            moved = index.point(alias, found.number, reason)
            if not moved or alias != CHAMPION:
                return moved, False
            # A person has now chosen a champion, which is all that the pin and the alert ask for.
            index.held_runs = []
            return moved, index.set_pin(False, reason)

        return found, *self.change(found.name, move)

    def rollback(self, name: str, reason: str) -> int:
        """Restore the champion before, pin it so that tonight's run leaves it, and return it."""

        def undo(index: Index) -> int:
            earlier = index.earlier_champion()
            if earlier is None or not index.point(CHAMPION, earlier, reason, rollback=True):
                raise InputError(
                    f"The model '{name}' has no earlier champion, or it has been pruned. "
                    f"Choose a version with `seqrec models promote {name}@NUMBER`."
                )
            index.set_pin(True, reason)
            return earlier

        self.index(name)  # Refuses an unknown model.
        return self.change(name, undo)

    def accept(self, name: str, days: Sequence[str]) -> list[Day]:
        """Take these days out of quarantine, or else all that are in it, and return them."""

        def release(index: Index) -> list[Day]:
            held = {str(each.day): each for each in index.days if each.left_out}
            for day in days:
                if day not in held and day not in map(str, index.accepted_days):
                    raise InputError(
                        f"'{day}' is not in the quarantine of '{name}', which holds "
                        f"{', '.join(held) or 'no day'}."
                    )
            chosen = [each for day, each in held.items() if day in days or not days]
            index.accept(chosen)
            return chosen

        self.index(name)  # Refuses an unknown model.
        return self.change(name, release)

    def set_pin(self, name: str, pinned: bool, reason: str) -> tuple[int, bool]:
        """Pin or unpin a model's champion. Returns it, and whether anything changed."""
        self.resolve(check_name(name, "model name"))  # Refuses a model with no champion.
        return self.change(name, lambda i: (i.aliases[CHAMPION], i.set_pin(pinned, reason)))


def index_key(name: str) -> str:
    return f"models/{name}/index.json"
