"""The users that a store has forgotten, as keyed hashes of their ids."""

import hashlib
import secrets
from collections.abc import Iterable
from functools import cached_property

from pydantic import Field

from seqrec.store.backends.storage import Storage
from seqrec.store.documents import Document

FORGOTTEN = "housekeeping/forgotten.json"


class Forgotten(Document):
    """The list of forgotten users, which can recognise an id but not give one back."""

    key: str = Field(default_factory=lambda: secrets.token_hex(32))
    hashes: list[str] = []
    """It only grows."""
    erased: bool = True
    """False until no artifact holds any of them."""

    def hash_of(self, user: str) -> str:
        keyed = hashlib.blake2b(user.encode(), key=bytes.fromhex(self.key), digest_size=16)
        return keyed.hexdigest()

    def among(self, users: Iterable[str]) -> list[str]:
        """Those of these users who have been forgotten."""
        if not self.hashes:
            return []
        return [user for user in users if self.hash_of(user) in self._hashes]

    @cached_property
    def _hashes(self) -> frozenset[str]:
        return frozenset(self.hashes)


def read_forgotten(storage: Storage) -> Forgotten:
    return Forgotten.read(storage, FORGOTTEN) or Forgotten()


def begin_forgetting(storage: Storage, users: Iterable[str]) -> Forgotten:
    """Add users to the list, and mark it as not yet erased."""
    ids = list(users)

    def add(forgotten: Forgotten) -> Forgotten:
        forgotten.hashes = sorted({*forgotten.hashes, *map(forgotten.hash_of, ids)})
        forgotten.erased = False
        return forgotten

    return Forgotten.change(storage, FORGOTTEN, Forgotten(), add)


def end_forgetting(storage: Storage) -> None:
    def finish(forgotten: Forgotten) -> None:
        forgotten.erased = True

    Forgotten.change(storage, FORGOTTEN, Forgotten(), finish)
