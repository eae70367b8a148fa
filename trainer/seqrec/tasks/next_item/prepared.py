"""The preprocessed data, as training and evaluation read it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.contracts import USERS, Split
from seqrec.tasks.next_item.ranking import Catalogue, Queries
from seqrec.tasks.next_item.sequences import Ints, Sequences

SCORED = "scored"
SERVED = "served"
FACTS = "facts.json"


@dataclass(frozen=True)
class Examples:
    """Each is a history, an `as_of` and a set of targets."""

    queries: Queries
    targets: Sequences

    def select(self, which: Ints) -> "Examples":
        return Examples(self.queries.select(which), self.targets.select(which))


class Prepared:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        facts = json.loads((folder / FACTS).read_text())
        self.split: str = facts["split"]
        self.timed: bool = facts["timed"]
        self.newest_event: float = facts["newest_event"]
        # Each user's training events in the scored vocabulary, and all events in the served one.
        self.scored = Sequences.open(folder / SCORED)
        self.served = Sequences.open(folder / SERVED)
        self.catalogue = Catalogue.of(self.scored)

    def examples(self, split: Split) -> Examples | None:
        index = pl.read_parquet(self._folder / f"{split}.parquet", glob=False)
        if index.is_empty():
            return None
        histories = Sequences.open(self._folder / USERS)
        starts = histories.offsets[index["sequence"].to_numpy()]
        queries = Queries(
            histories.cut(starts, index["history"].to_numpy()), np.array(index["as_of"])
        )
        targets = Sequences.open(self._folder / f"{split}_targets")
        # The same object as the histories', so that a ranker translates it once.
        return Examples(queries, replace(targets, vocabulary=histories.vocabulary))
