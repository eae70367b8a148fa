"""Which arm of an experiment a user belongs to."""

import math
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

from seqrec.errors import InputError
from seqrec.store.documents import check_name
from seqrec.store.registry import CHAMPION
from seqrec.tables.columns import clean_ids

_EXAMPLE = "Write it like --split champion=90,staging=10."
_HASH_BITS = 48


@dataclass(frozen=True)
class TrafficSplit:
    """The arms of an experiment, and the weight by which each gets its share of the users."""

    weights: dict[str, float]
    """By alias, version or baseline. The first is the control."""
    experiment: str | None = None
    """A name that salts the hash, so that a new experiment deals the users anew."""

    @classmethod
    def parse(cls, text: str, experiment: str | None = None) -> Self:
        """Read `champion=90,staging=10`. The control is the champion, or else the first arm."""
        weights: dict[str, float] = {}
        for entry in text.split(","):
            name, _, weight = entry.partition("=")
            arm = name.strip()
            if arm in weights:
                raise InputError(f"--split names '{arm}' twice. {_EXAMPLE}")
            weights[arm] = _read_weight(arm, weight)
            check_name(arm, "name of an arm")
        if len(weights) < 2:
            raise InputError(f"--split needs at least two arms. {_EXAMPLE}")
        if experiment is not None:
            check_name(experiment, "name of an experiment")
        control = CHAMPION if CHAMPION in weights else next(iter(weights))
        order = [control, *sorted(weights.keys() - {control})]
        return cls({arm: weights[arm] for arm in order}, experiment)

    def __str__(self) -> str:
        return ",".join(f"{arm}={weight:g}" for arm, weight in self.weights.items())

    @property
    def control(self) -> str:
        return next(iter(self.weights))

    def share(self, arm: str) -> float:
        return self.weights[arm] / sum(self.weights.values())

    def arm_of(self, user: str | None, session: str | None) -> str:
        """A user's arm, or else a session's. With neither it is the control.

        This is weighted rendezvous hashing (Schindelhauer and Schomaker, 2005): every server agrees
        without talking, and raising one arm's weight only moves users into that arm.
        """
        if not user and not session:
            return self.control
        visitor = f"user/{clean_ids([user])[0]}" if user else f"session/{session}"

        def distance(arm: str) -> float:
            draw = _uniform(f"{self.experiment or ''}/{arm}/{visitor}")
            return -math.log(draw) / self.weights[arm]

        return min(self.weights, key=distance)


def _read_weight(arm: str, text: str) -> float:
    try:
        weight = float(text.strip().removesuffix("%"))
    except ValueError:
        weight = math.nan
    if not 0 < weight < math.inf:
        raise InputError(f"--split needs a weight above 0 for '{arm}'. {_EXAMPLE}")
    return weight


def _uniform(key: str) -> float:
    """A number strictly between 0 and 1 that depends on the key alone."""
    digest = blake2b(key.encode(), digest_size=_HASH_BITS // 8).digest()
    return (int.from_bytes(digest) + 0.5) / 2**_HASH_BITS
