"""The scorers that can be stored, by name: the baselines, and the ranker's sources.

To add one, write a `StoredScorer`, name it in `_CLASSES`, and fit it in `artifacts/baselines.py`.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors.numpy import save_file
from safetensors.torch import load_file

from seqrec.store.files import usual_permissions
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.lists import Scorer
from seqrec.tasks.next_item.scorers.content_knn import ContentKnn
from seqrec.tasks.next_item.scorers.ease import Ease
from seqrec.tasks.next_item.scorers.item_knn import (
    SEQUENTIAL_KNNS,
    ItemKnn,
    SequentialRules,
    WideItemKnn,
)
from seqrec.tasks.next_item.scorers.popularity import (
    Favourites,
    LastWeekPopular,
    RecentlySeen,
    TargetFavourites,
)
from seqrec.tasks.next_item.scorers.segments import SEGMENT_SCORERS
from seqrec.tasks.next_item.scorers.session_knn import SessionKnn

_CLASSES: dict[str, type] = {
    "recently_popular": LastWeekPopular,
    "item_to_item": ItemKnn,
    "wide_item_to_item": WideItemKnn,
    **SEQUENTIAL_KNNS,
    "sequential_rules": SequentialRules,
    "session_knn": SessionKnn,
    "content_knn": ContentKnn,
    "favourites": Favourites,
    "target_favourites": TargetFavourites,
    "last_seen": RecentlySeen,
    "recently_seen": RecentlySeen,
    **SEGMENT_SCORERS,
    "ease": Ease,
    "recent_ease": Ease,
}


class StoredScorer(Scorer, Protocol):
    """A scorer that is a dataclass of arrays and numbers, and so can be saved as safetensors."""

    def refitted(self, events: Sequences) -> "StoredScorer":
        """A scorer with the same settings, fitted on other events."""


def save_scorers(scorers: Mapping[str, StoredScorer], path: Path) -> None:
    arrays = {
        f"{name}.{field.name}": np.asarray(getattr(scorer, field.name), order="C")
        for name, scorer in scorers.items()
        for field in fields(_CLASSES[name])
    }
    with usual_permissions(path):
        save_file(arrays, path)


def load_scorers(path: Path) -> dict[str, StoredScorer]:
    """The arrays are mapped from the file, so only the rows in use are read."""
    stored: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, tensor in load_file(path).items():
        name, field = key.split(".")
        stored[name][field] = tensor.numpy() if tensor.ndim else tensor.item()
    return {name: kind(**stored[name]) for name, kind in _CLASSES.items() if name in stored}
