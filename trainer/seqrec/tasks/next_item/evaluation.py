"""The task as the evaluate stage sees it."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import torch

from seqrec.contracts import Example, Metrics, Split
from seqrec.tasks.next_item import metrics
from seqrec.tasks.next_item.baselines import fit_baselines
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.prepared import Examples, Prepared
from seqrec.tasks.next_item.ranking import Ranker
from seqrec.tasks.next_item.saved import load_ranker
from seqrec.tasks.next_item.sequences import UNKNOWN, Ints, Sequences, rows_in

_PROTOCOLS = {
    "time": "The log is split by time. Each user's list is made once, at the start of the window, "
    "and is scored against everything that they had in it. New users are left out.",
    "leave_one_out": "Each user's last event is the test target, and the one before it the "
    "validation target. Each list is made at its target's time, which a live request knows and a "
    "nightly batch does not.",
}
_LENGTH_EDGES = (1, 3, 10, 30, 100, 300)
_POPULARITY = ("head", "middle", "tail", "not in the vocabulary")
_EXAMPLES_SHOWN = 5
_ITEMS_SHOWN = 10


class Evaluation:
    def __init__(self, prepared: Prepared, recipe: Recipe) -> None:
        self._prepared, self._repeats = prepared, recipe.data.repeats
        self._examples = {split: prepared.examples(split) for split in ("valid", "test")}

    @property
    def protocol(self) -> str:
        seen = "" if self._repeats else ", less the items that the user has had"
        return (
            f"{_PROTOCOLS[self._prepared.split]} Targets are ranked against the whole catalogue"
            f"{seen}. A target stands behind all that it ties with, and one outside the "
            "vocabulary is a miss. The model and the baselines learn from training events alone."
        )

    def model(self, folder: Path, device: torch.device) -> Ranker:
        return load_ranker(folder, "scored", device)

    def baselines(self) -> dict[str, Ranker]:
        return {
            name: Ranker(self._prepared.catalogue, scorer, self._repeats)
            for name, scorer in fit_baselines(self._prepared.scored).items()
        }

    def count(self, split: Split) -> int:
        examples = self._examples[split]
        return 0 if examples is None else len(examples.queries)

    def rows(self, predictor: Ranker, split: Split, ids: Ints) -> pl.DataFrame:
        examples = self._present(split)
        if len(ids) < len(examples.queries):
            examples = examples.select(ids)
        return predictor.rows(examples.queries, examples.targets)

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        return metrics.summarize(rows)

    def groups(self, split: Split) -> pl.DataFrame:
        examples = self._present(split)
        spans = pairwise(_LENGTH_EDGES)
        labels = [*(f"{low} to {high - 1}" for low, high in spans), f"{_LENGTH_EDGES[-1]} or more"]
        lengths = np.digitize(examples.queries.histories.lengths, _LENGTH_EDGES) - 1
        return pl.DataFrame(
            {
                "History length, in events": pl.Series(labels, dtype=pl.Enum(labels)).gather(
                    lengths
                ),
                "Item popularity, in thirds of the training events": pl.Series(
                    _POPULARITY, dtype=pl.Enum(_POPULARITY)
                ).gather(self._popularity(examples.targets)),
            }
        )

    def examples(self, predictor: Ranker, split: Split) -> list[Example]:
        examples = self._present(split)
        # Evenly spaced, and so not chosen by how well they went.
        shown = np.linspace(0, len(examples.queries) - 1, _EXAMPLES_SHOWN).astype(np.int64)
        examples = examples.select(np.unique(shown))
        lists = predictor.top(examples.queries, _ITEMS_SHOWN).items
        predicted = [predictor.catalogue.ids.gather(row[row != UNKNOWN]).to_list() for row in lists]
        given = _ids(examples.queries.histories.last(_ITEMS_SHOWN))
        return list(map(Example, given, predicted, _ids(examples.targets)))

    def _present(self, split: Split) -> Examples:
        examples = self._examples[split]
        assert examples is not None
        return examples

    def _popularity(self, targets: Sequences) -> Ints:
        """The group of each example's median target."""
        counts = self._prepared.catalogue.counts
        order = np.argsort(-counts, kind="stable")
        thirds = np.empty_like(counts)
        thirds[order] = np.minimum(
            2, 3 * (np.cumsum(counts[order]) - counts[order]) // counts.sum()
        )
        rows = rows_in(self._prepared.catalogue.ids, targets.vocabulary)[targets.items]
        groups = np.where(rows == UNKNOWN, 3, thirds[rows])
        groups = groups[np.lexsort((groups, targets.owners))]
        return groups[targets.offsets[:-1] + targets.lengths // 2]


def _ids(sequences: Sequences) -> list[list[str]]:
    items = np.split(sequences.items, sequences.offsets[1:-1])
    return [sequences.vocabulary.gather(rows).to_list() for rows in items]
