"""The user's own favourites."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from seqrec.tasks.next_item.ranking import Queries
from seqrec.tasks.next_item.scores import Scores, summed
from seqrec.tasks.next_item.sequences import Floats, Sequences

# An item that the user has had stays above the ties of those that they have not.
_LEAST_WEIGHT = 1e-6


def fading(histories: Sequences, half_life: float) -> Floats:
    """Each event's weight, where its user's newest has 1."""
    newest = histories.times[histories.offsets[1:][histories.owners] - 1]
    return np.maximum(0.5 ** ((newest - histories.times) / half_life), _LEAST_WEIGHT)


@dataclass(frozen=True)
class Favourites:
    """Counts the user's baskets that held an item. An infinite half-life is no decay."""

    half_life: float
    timed: bool

    def refitted(self, events: Sequences) -> Self:
        return self

    def __call__(self, queries: Queries) -> Scores:
        histories = queries.histories.once_per_basket() if self.timed else queries.histories
        weights = fading(histories, self.half_life)
        return summed(len(histories), len(histories.vocabulary), histories.pairs(), weights)
