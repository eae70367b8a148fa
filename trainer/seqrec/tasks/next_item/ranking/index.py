"""An index for maximum inner product search over the items' keys, on faiss's inverted lists."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from torch import Tensor

from seqrec.contracts import Mask
from seqrec.errors import Damaged, Diverged
from seqrec.store.files import usual_permissions
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, Matrix, offsets_of

# An index finds at least this share of the exact top `RECALL_AT`.
LEAST_RECALL = 0.95
RECALL_AT = 100
# The margin is for queries that drift away from the sample.
_CHOSEN_RECALL = 0.97
_MOST_SAMPLE_QUERIES = 1000
# How many of a cell's standard deviations may be added to its mean score.
_OPTIMISMS = (0, 1, 2, 3)
# A long list is chosen from at least this many times as many items.
_LEAST_SCORED_PER_RESULT = 8
# Bounds the temporary tables: so many keys at once, or so many scores.
_BLOCK_KEYS = 2**16
_BLOCK_SCORES = 2**25
# Another processor rounds the keys differently.
_KEY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Partition:
    """The items divided into cells, and how many cells to search: an index without its keys."""

    cells: Ints  # [items] each one's cell
    centroids: Matrix  # [cells, width] the mean of each cell's keys
    bonuses: Matrix  # [cells] how far a cell's best score may exceed its mean, for a unit query
    probes: int
    recall: float

    def best_first(self, vector: Tensor) -> Ints:
        """[cells] The order in which to search them: the optimist router of Bruch et al. 2024."""
        bonuses = torch.from_numpy(self.bonuses) * vector.norm()
        return np.argsort(-bonuses.addmv_(torch.from_numpy(self.centroids), vector).numpy())


class ItemIndex:
    """Finds the items whose keys have the largest inner product with a query, by scoring few.

    It scores the items of the most promising cells. It shares `keys` [items, width] with the
    caller, and faiss holds one more copy, sorted by cell. Several threads may search at once.
    """

    def __init__(self, keys: Tensor, partition: Partition) -> None:
        self._keys = keys
        self.partition = partition
        self._sizes = np.bincount(partition.cells)
        self._lists = _inverted_lists(keys.numpy(), partition.cells)

    @property
    def recall(self) -> float:
        """The share of the exact top 100 that it found, for queries that did not choose it."""
        return self.partition.recall

    @property
    def probes(self) -> int:
        """The number of cells that a search without a mask reads."""
        return self.partition.probes

    @property
    def cell_count(self) -> int:
        return len(self._sizes)

    @classmethod
    def build(cls, keys: Tensor, sample: Tensor) -> Self:
        """An index for queries like `sample` [queries, width], which has at least two.

        Half of them choose the cells and the probes, and the other half measure the recall.
        """
        if not (keys.sum().isfinite() and sample.isfinite().all()):
            raise Diverged("The network's weights are not finite, so its items cannot be indexed.")
        order = np.random.default_rng(0).permutation(len(sample))[:_MOST_SAMPLE_QUERIES]
        choosing = sample[order[0::2]]
        confirming = sample[order[1::2]]
        index = cls(keys, _choose_partition(keys, choosing))
        exact, _ = _exact_top(keys, confirming)
        # By score and not by row, because items may share a key.
        lowest = (exact[:, -1:] - 1e-5 * exact[:, :1].abs()).numpy()
        while True:
            _, scores = index.search(confirming, exact.shape[1])
            recall = float(np.mean(scores >= lowest))
            index.partition = replace(index.partition, recall=recall)
            if recall >= LEAST_RECALL or index.probes >= index.cell_count:
                return index
            probes = min(2 * index.probes, index.cell_count)
            index.partition = replace(index.partition, probes=probes)

    def search(
        self, vectors: Tensor, k: int, allowed: Sequence[Mask | None] | None = None
    ) -> tuple[Ints, Floats]:
        """[queries, k] twice: the best items, with UNKNOWN where none is left, and their scores.

        Each of `vectors` [queries, width] may have a mask [items] of the items that it allows.
        """
        rows = np.full((len(vectors), k), UNKNOWN, np.int64)
        scores = np.full((len(vectors), k), -np.inf)
        # For one query faiss starts no threads, which would compete with torch's and LightGBM's.
        for query, vector in enumerate(vectors.float().contiguous()):
            found, values = self._search_one(vector, k, allowed[query] if allowed else None)
            is_found = np.flatnonzero((found != UNKNOWN) & np.isfinite(values))
            best_first = is_found[np.lexsort((found[is_found], -values[is_found]))]
            rows[query, : len(best_first)] = found[best_first]
            scores[query, : len(best_first)] = values[best_first]
        return rows, scores

    def _search_one(self, vector: Tensor, k: int, mask: Mask | None) -> tuple[Ints, Matrix]:
        """Under any mask it scores as many allowed items as it would score without one."""
        cells = self.partition.best_first(vector)
        wanted = max(self._sizes[cells[: self.probes]].sum(), _LEAST_SCORED_PER_RESULT * k)
        if mask is not None and np.count_nonzero(mask) <= wanted:
            rows = np.flatnonzero(mask)
            scores = self._keys.index_select(0, torch.from_numpy(rows)) @ vector
            top = scores.topk(min(k, len(rows)))
            return rows[top.indices.numpy()], top.values.numpy()
        probes = np.searchsorted(self._allowed_by_cell(mask)[cells].cumsum(), wanted) + 1
        return _scan(self._lists, vector.numpy(), k, cells[:probes], mask)

    def _allowed_by_cell(self, mask: Mask | None) -> Ints:
        if mask is None:
            return self._sizes
        cells = self.partition.cells
        # Counting the rarer kind is quicker.
        if 2 * np.count_nonzero(mask) < len(mask):
            return np.bincount(cells[np.flatnonzero(mask)], minlength=self.cell_count)
        return self._sizes - np.bincount(cells[np.flatnonzero(~mask)], minlength=self.cell_count)

    def save(self, path: Path) -> None:
        """Writes the partition. Faiss's own format would load a damaged file without a word."""
        arrays = {f.name: np.asarray(getattr(self.partition, f.name)) for f in fields(Partition)}
        arrays["cells"] = arrays["cells"].astype(np.int32)
        with usual_permissions(path):
            save_file({**arrays, "checksum": _checksum(arrays)}, path)

    @classmethod
    def open(cls, path: Path, keys: Tensor) -> Self:
        """The index that was saved for these keys. Any other file is refused."""
        try:
            arrays = load_file(path)
        except (FileNotFoundError, SafetensorError) as error:
            raise Damaged(f"The index {path.name} cannot be read: {error}") from error
        if not np.array_equal(arrays.pop("checksum", []), _checksum(arrays)):
            raise Damaged(f"The index {path.name} is not as it was written.")
        partition = Partition(
            arrays["cells"].astype(np.int64),
            arrays["centroids"],
            arrays["bonuses"],
            arrays["probes"].item(),
            arrays["recall"].item(),
        )
        if not _is_of_keys(partition, keys):
            raise Damaged(f"The index {path.name} was built for other weights.")
        return cls(keys, partition)


def _is_of_keys(partition: Partition, keys: Tensor) -> bool:
    centroids = partition.centroids
    if keys.shape != (len(partition.cells), centroids.shape[1]):
        return False
    errors = np.abs(_means(keys, partition.cells).numpy() - centroids)
    return bool((errors <= _KEY_TOLERANCE * np.abs(centroids).max(0)).all())


def _checksum(arrays: dict[str, Any]) -> Any:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def _choose_partition(keys: Tensor, queries: Tensor) -> Partition:
    """The partition that reaches the chosen recall for these queries with the fewest scores."""
    cells, spreads = _cluster(keys, queries)
    centroids = _means(keys, cells).numpy()
    sizes = np.bincount(cells)
    cells_of_best = cells[_exact_top(keys, queries)[1].numpy()]
    choices = []
    for optimism in _OPTIMISMS:
        partition = Partition(cells, centroids, optimism * spreads, probes=0, recall=0)
        orders = np.stack([partition.best_first(vector) for vector in queries])
        # [queries, RECALL_AT] How many cells are searched before the one with each best item.
        before = np.take_along_axis(orders.argsort(1), cells_of_best, 1)
        probes = int(np.quantile(before, _CHOSEN_RECALL, method="higher")) + 1
        choices.append((sizes[orders[:, :probes]].sum(), replace(partition, probes=probes)))
    return min(choices, key=lambda choice: choice[0])[1]


def _cluster(keys: Tensor, queries: Tensor) -> tuple[Ints, Matrix]:
    """Each item's cell, and the standard deviation of each cell's scores for a unit query.

    It is k-means in the metric of the queries' second moments (Guo et al. 2016), in which two keys
    are near if they score alike. Plain k-means would be misled by uneven norms and by biases.
    """
    import faiss

    units = torch.nn.functional.normalize(queries.double())
    moments = units.T @ units / len(units)
    ridge = 1e-3 * torch.eye(len(moments)) / len(moments)
    metric = torch.linalg.cholesky(moments + ridge).float()
    count = min(len(keys), int(2 * len(keys) ** 0.5))
    sample = np.random.default_rng(0).permutation(len(keys))[: 40 * count]
    # Faiss has its own OpenMP runtime, which would take every core of the host.
    faiss.omp_set_num_threads(torch.get_num_threads())
    kmeans = faiss.Kmeans(len(metric), count, niter=8, seed=0, min_points_per_centroid=1)
    kmeans.train((keys[sample] @ metric).numpy())
    nearest = [kmeans.assign((block @ metric).numpy()) for block in keys.split(_BLOCK_KEYS)]
    squares, cells = map(np.concatenate, zip(*nearest, strict=True))
    # Numbers the cells again, without the empty ones.
    cells = np.unique(cells, return_inverse=True)[1]
    variances = np.bincount(cells, squares.clip(0)) / np.bincount(cells)
    return cells, np.sqrt(variances).astype(np.float32)


def _means(keys: Tensor, cells: Ints) -> Tensor:
    """[cells, width] The mean of each cell's keys."""
    sizes = torch.from_numpy(np.bincount(cells))
    sums = torch.zeros(len(sizes), keys.shape[1]).index_add_(0, torch.from_numpy(cells), keys)
    return sums / sizes[:, None]


def _exact_top(keys: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """[queries, RECALL_AT] twice: the highest scores and their items."""
    blocks = queries.split(max(1, _BLOCK_SCORES // len(keys)))
    tops = [(block @ keys.T).topk(min(RECALL_AT, len(keys))) for block in blocks]
    return torch.cat([top.values for top in tops]), torch.cat([top.indices for top in tops])


def _inverted_lists(keys: Matrix, cells: Ints) -> Any:
    """A faiss index with these cells. Its own quantiser stays empty: `Partition` does that job."""
    import faiss

    width = keys.shape[1]
    offsets = offsets_of(np.bincount(cells))
    quantiser = faiss.IndexFlatIP(width)
    index = faiss.IndexIVFFlat(quantiser, width, len(offsets) - 1, faiss.METRIC_INNER_PRODUCT)
    # A whole cell at a time, so that no list grows beyond its size.
    for cell, rows in enumerate(np.split(np.argsort(cells, kind="stable"), offsets[1:-1])):
        codes = keys[rows].view(np.uint8)
        index.invlists.add_entries(cell, len(rows), faiss.swig_ptr(rows), faiss.swig_ptr(codes))
    index.ntotal = len(keys)
    index.is_trained = True
    return index


def _scan(
    index: Any, vector: Matrix, k: int, cells: Ints, mask: Mask | None
) -> tuple[Ints, Matrix]:
    """The best k allowed items of these cells, and their scores."""
    import faiss

    # Faiss keeps bare pointers, so each of these needs a name until the search is over.
    settings = faiss.SearchParametersIVF(nprobe=len(cells))
    if mask is not None:
        bitmap = np.packbits(mask, bitorder="little")
        selector = faiss.IDSelectorBitmap(bitmap)
        settings.sel = selector
    cell_scores = np.zeros(len(cells), np.float32)
    scores = np.empty(k, np.float32)
    rows = np.empty(k, np.int64)
    pointers = [faiss.swig_ptr(each) for each in (cells, cell_scores, scores, rows)]
    index.search_preassigned_c(1, faiss.swig_ptr(vector), k, *pointers, False, settings)
    return rows, scores
