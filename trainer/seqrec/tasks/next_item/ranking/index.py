"""An index for maximum inner product search over the items' keys, tuned by measured recall."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.errors import Damaged, Diverged
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints
from seqrec.tasks.next_item.ranking.quantised_keys import QuantisedKeys, cell_means

# An index finds at least this share of the exact top `RECALL_AT`.
LEAST_RECALL = 0.95
RECALL_AT = 100
# What is aimed at, with a margin for queries that drift away from the sample: first by the probed
# cells, and then in all.
_RECALL_OF_CELLS = 0.985
_CHOSEN_RECALL = 0.97
_MOST_SAMPLE_QUERIES = 1000
_OPTIMISMS = (0, 1, 2, 3)
_LEAST_RESCORED_PER_RESULT = 2
# Among no more than this many times the items to rescore, scoring all is as quick as a search.
_EXACT_PER_RESCORED = 4
# The exact search scores a block of keys that stays in the cache, and keeps each group's maximum.
_BLOCK_KEYS = 2048
_GROUP = 32
# Another processor rounds the keys differently.
_KEY_TOLERANCE = 1e-3
_SETTINGS = ("optimism", "probes", "rescored", "recall")


@dataclass(frozen=True)
class ItemIndex:
    """Finds the items whose keys have the largest inner product with a query, by scoring few.

    It estimates the scores in the most promising cells, and scores the best of those exactly.
    Several threads may search at once.
    """

    keys: Tensor
    """[items, width] Shared with the caller. The index adds about a quarter of their size."""
    quantised: QuantisedKeys
    optimism: float
    probes: int
    """The number of cells that a search without a mask reads."""
    rescored: int
    """The number of items that a search for the top 100 scores exactly."""
    recall: float = 0
    """The share of the exact top 100 that it found, for queries that did not choose it."""

    @property
    def cell_count(self) -> int:
        return len(self.quantised.sizes)

    @classmethod
    def build(cls, keys: Tensor, sample: Tensor) -> Self:
        """An index for queries like `sample` [queries, width], which is not empty.

        Half of the distinct ones choose its settings, and the other half measure its recall.
        """
        if not (keys.sum().isfinite() and sample.isfinite().all()):
            raise Diverged("The network's weights are not finite, so its items cannot be indexed.")
        sample = sample.unique(dim=0)
        if len(sample) < 2:
            # With nothing to confirm a choice, every item is scored.
            return cls(keys, QuantisedKeys.fit(keys, sample), 0, 1, len(keys), recall=1)
        order = np.random.default_rng(0).permutation(len(sample))[:_MOST_SAMPLE_QUERIES]
        choosing = _ExactTop.of(keys, sample[order[0::2]])
        confirming = _ExactTop.of(keys, sample[order[1::2]])
        quantised = QuantisedKeys.fit(keys, choosing.queries)
        optimism, probes = _choose_probes(quantised, choosing)
        index = cls(keys, quantised, optimism, probes, _LEAST_RESCORED_PER_RESULT * RECALL_AT)
        # Both loops end at the latest when every item is scored exactly.
        while choosing.recall(index) < _CHOSEN_RECALL and index.rescored < len(keys):
            index = replace(index, rescored=index.rescored * 5 // 4)
        while (recall := confirming.recall(index)) < LEAST_RECALL and index.rescored < len(keys):
            probes = min(2 * index.probes, index.cell_count)
            index = replace(index, probes=probes, rescored=2 * index.rescored)
        return replace(index, recall=recall)

    def search(
        self, vectors: Tensor, k: int, allowed: Sequence[Mask | None] | None = None
    ) -> tuple[Ints, Floats]:
        """[queries, k] twice: the best items, with UNKNOWN where none is left, and their scores.

        Each of `vectors` [queries, width] may have a mask [items] of the items that it allows.
        """
        rows = np.full((len(vectors), k), UNKNOWN, np.int64)
        scores = np.full((len(vectors), k), -np.inf)
        for query, vector in enumerate(vectors.float()):
            if not vector.isfinite().all():
                continue
            found = self._shortlist(vector, k, allowed[query] if allowed else None)
            exact = self.keys.index_select(0, torch.from_numpy(found)) @ vector
            best = exact.topk(min(k, len(found)))
            rows[query, : len(best.indices)] = found[best.indices.numpy()]
            scores[query, : len(best.values)] = best.values.numpy()
        return rows, scores

    def _shortlist(self, vector: Tensor, k: int, mask: Mask | None) -> Ints:
        """The items to score exactly. A mask leaves as many to choose from as there are without."""
        count = self.rescored + _LEAST_RESCORED_PER_RESULT * max(0, k - RECALL_AT)
        allowed = len(self.keys) if mask is None else np.count_nonzero(mask)
        if allowed > _EXACT_PER_RESCORED * count:
            cells = self.quantised.best_cells(vector, self.optimism)
            wanted = max(self.quantised.sizes[cells[: self.probes]].sum(), count)
            probes = np.searchsorted(self._allowed_by_cell(mask)[cells].cumsum(), wanted) + 1
            found = self.quantised.best_items(vector, count, cells[:probes], mask)
            # Faiss passes over the items whose estimate is the lowest that it can hold.
            if len(found) >= k:
                return np.sort(found)
        return np.arange(len(self.keys)) if mask is None else np.flatnonzero(mask)

    def _allowed_by_cell(self, mask: Mask | None) -> Ints:
        sizes = self.quantised.sizes
        if mask is None:
            return sizes
        cells = self.quantised.cells
        # Counting the rarer kind is quicker.
        if 2 * np.count_nonzero(mask) < len(mask):
            return np.bincount(cells[np.flatnonzero(mask)], minlength=len(sizes))
        return sizes - np.bincount(cells[np.flatnonzero(~mask)], minlength=len(sizes))

    def to_bytes(self) -> bytes:
        """Safetensors, without the keys. Faiss would load a damaged file of its own format."""
        arrays = {f.name: getattr(self.quantised, f.name) for f in fields(QuantisedKeys)}
        arrays |= {name: np.array(getattr(self, name)) for name in _SETTINGS}
        return safetensors.numpy.save({**arrays, "checksum": _checksum(arrays)})

    @classmethod
    def from_bytes(cls, stored: bytes, keys: Tensor, name: str) -> Self:
        """The index that was stored for these keys. Anything else is refused, by this `name`."""
        try:
            arrays = safetensors.numpy.load(stored)
        except safetensors.SafetensorError as error:
            raise Damaged(f"The index {name} cannot be read: {error}") from error
        if not np.array_equal(arrays.pop("checksum", []), _checksum(arrays)):
            raise Damaged(f"The index {name} is not as it was written.")
        settings = {each: arrays.pop(each).item() for each in _SETTINGS}
        quantised = QuantisedKeys(**arrays)
        if not _is_of_keys(quantised, keys):
            raise Damaged(f"The index {name} was built for other weights.")
        return cls(keys, quantised, **settings)

    def save(self, path: Path) -> None:
        path.write_bytes(self.to_bytes())

    @classmethod
    def open(cls, path: Path, keys: Tensor) -> Self:
        if not path.is_file():
            raise Damaged(f"The index {path.name} is missing.")
        return cls.from_bytes(path.read_bytes(), keys, path.name)


@dataclass(frozen=True)
class _ExactTop:
    """Queries, and the answers that an index should give."""

    queries: Tensor
    items: Ints  # [queries, RECALL_AT]
    scores: Tensor  # [queries, RECALL_AT]

    @classmethod
    def of(cls, keys: Tensor, queries: Tensor) -> Self:
        """The best items lie in the groups with the largest maxima, which are scored again."""
        grouped = len(keys) - len(keys) % _GROUP
        maxima = torch.empty(grouped // _GROUP, len(queries))
        blocks = keys[:grouped].split(_BLOCK_KEYS)
        for block, own in zip(blocks, maxima.split(_BLOCK_KEYS // _GROUP), strict=True):
            torch.amax((block @ queries.T).unflatten(0, (-1, _GROUP)), 1, out=own)
        best_groups = maxima.T.topk(min(RECALL_AT, len(maxima))).indices
        rest = torch.arange(grouped, len(keys))
        items = []
        scores = []
        for query, groups in zip(queries, best_groups, strict=True):
            rows = torch.cat([(groups[:, None] * _GROUP + torch.arange(_GROUP)).flatten(), rest])
            top = (keys.index_select(0, rows) @ query).topk(min(RECALL_AT, len(keys)))
            items.append(rows[top.indices])
            scores.append(top.values)
        return cls(queries, torch.stack(items).numpy(), torch.stack(scores))

    def recall(self, index: ItemIndex) -> float:
        """By score and not by row, because items may share a key."""
        lowest = self.scores[:, -1:] - 1e-6 * self.scores.abs().amax(1, keepdim=True)
        _, found = index.search(self.queries, self.items.shape[1])
        return float(np.mean(found >= lowest.numpy()))


def _choose_probes(quantised: QuantisedKeys, top: _ExactTop) -> tuple[float, int]:
    """The optimism and the number of cells that reach nearly all the best items most cheaply."""
    choices = []
    for optimism in _OPTIMISMS:
        orders = np.stack([quantised.best_cells(vector, optimism) for vector in top.queries])
        # [queries, RECALL_AT] How many cells are searched before the one with each best item.
        before = np.take_along_axis(orders.argsort(1), quantised.cells[top.items], 1)
        probes = int(np.quantile(before, _RECALL_OF_CELLS, method="higher")) + 1
        choices.append((quantised.sizes[orders[:, :probes]].sum(), optimism, probes))
    _, optimism, probes = min(choices)
    return optimism, probes


def _is_of_keys(quantised: QuantisedKeys, keys: Tensor) -> bool:
    centroids = quantised.centroids
    if keys.shape != (len(quantised.cells), centroids.shape[1]):
        return False
    errors = np.abs(cell_means(keys, quantised.cells).numpy() - centroids)
    return bool((errors <= _KEY_TOLERANCE * np.abs(centroids).max(0)).all())


def _checksum(arrays: dict[str, Any]) -> Any:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
