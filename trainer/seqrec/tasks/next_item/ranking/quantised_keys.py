"""The items' keys in compressed form: an inverted file with product quantisation (IVF-PQ).

A key is its cell's centroid plus a residual, and each two numbers of the residual are four bits
(Jégou et al. 2011). Cells spare work where keys form clusters, and the codes where they do not.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from seqrec.contracts import Mask
from seqrec.tasks.common.arrays import UNKNOWN, Ints, Matrix, offsets_of

_BITS = 4
_KEYS_PER_CENTROID = 40
_CODEBOOK_KEYS = 4096
# Bounds the temporary tables.
_BLOCK_KEYS = 2**16


@dataclass(frozen=True)
class QuantisedKeys:
    """Keys [items, width] as cells and codes, from which faiss estimates scores."""

    cells: NDArray[np.int32]  # [items] each one's cell
    centroids: Matrix  # [cells, width] the mean of each cell's keys
    spreads: Matrix  # [cells] the standard deviation of a cell's scores, for a unit query
    to_codes: Matrix  # [width, coded width] takes a query into the space of the codes
    codebook: Matrix  # [coded width * 16]
    codes: NDArray[np.uint8]  # [items, coded width / 4]

    @classmethod
    def fit(cls, keys: Tensor, queries: Tensor) -> Self:
        """Compresses the keys so as to keep their scores for queries like these."""
        faiss = _faiss()
        # Faiss has its own OpenMP runtime, which would take every core of the host.
        faiss.omp_set_num_threads(torch.get_num_threads())
        metric = _metric(queries)
        cells, spreads = _cluster(keys, metric)
        centroids = cell_means(keys, cells)

        def residuals(rows: Ints) -> Matrix:
            return ((keys[rows] - centroids[cells[rows]]) @ metric).numpy()

        quantiser = faiss.ProductQuantizer(metric.shape[1], metric.shape[1] // 2, _BITS)
        quantiser.train(residuals(np.random.default_rng(0).choice(len(keys), _CODEBOOK_KEYS)))
        blocks = np.split(np.arange(len(keys)), range(_BLOCK_KEYS, len(keys), _BLOCK_KEYS))
        return cls(
            cells,
            centroids.numpy(),
            spreads,
            torch.linalg.pinv(metric.double()).T.float().contiguous().numpy(),
            faiss.vector_to_array(quantiser.centroids),
            np.concatenate([quantiser.compute_codes(residuals(rows)) for rows in blocks]),
        )

    @cached_property
    def sizes(self) -> Ints:
        """[cells] The number of items in each."""
        return np.bincount(self.cells)

    def best_cells(self, vector: Tensor, optimism: float) -> Ints:
        """The cells by their mean score plus `optimism` standard deviations (Bruch et al. 2024)."""
        scores = torch.from_numpy(self.spreads) * (optimism * vector.norm())
        return np.argsort(-scores.addmv_(torch.from_numpy(self.centroids), vector).numpy())

    def best_items(self, vector: Tensor, count: int, cells: Ints, mask: Mask | None) -> Ints:
        """Up to `count` allowed items of these cells, those with the highest estimated scores.

        For one query faiss starts no threads, which would compete with torch's and LightGBM's.
        """
        faiss = _faiss()
        # Faiss keeps bare pointers, so each of these needs a name until the search is over.
        settings = faiss.SearchParametersIVF(nprobe=len(cells))
        if mask is not None:
            bitmap = np.packbits(mask, bitorder="little")
            selector = faiss.IDSelectorBitmap(bitmap)
            settings.sel = selector
        coded = (vector @ torch.from_numpy(self.to_codes)).numpy()
        cell_scores = (torch.from_numpy(self.centroids) @ vector).numpy()[cells]
        scores = np.empty(count, np.float32)
        rows = np.empty(count, np.int64)
        pointers = map(faiss.swig_ptr, (cells, cell_scores, scores, rows))
        self._lists.search_preassigned_c(
            1, faiss.swig_ptr(coded), count, *pointers, False, settings
        )
        return rows[rows != UNKNOWN]

    @cached_property
    def _lists(self) -> Any:
        """The codes as a faiss index. It is never asked for the cells, so it has no centroids."""
        faiss = _faiss()
        width = self.to_codes.shape[1]
        no_centroids = faiss.IndexFlatIP(width)
        sizes = (width, len(self.sizes), width // 2, _BITS)
        plain = faiss.IndexIVFPQ(no_centroids, *sizes, faiss.METRIC_INNER_PRODUCT)
        faiss.copy_array_to_vector(self.codebook, plain.pq.centroids)
        by_cell = np.split(np.argsort(self.cells, kind="stable"), offsets_of(self.sizes)[1:-1])
        for cell, rows in enumerate(by_cell):
            codes = self.codes[rows]
            plain.invlists.add_entries(cell, len(rows), faiss.swig_ptr(rows), faiss.swig_ptr(codes))
        plain.ntotal = len(self.cells)
        plain.is_trained = True
        index = faiss.IndexIVFPQFastScan(plain)
        index.referenced_objects = [plain]
        return index


def cell_means(keys: Tensor, cells: NDArray[np.int32]) -> Tensor:
    """[cells, width] The mean of each cell's keys."""
    sizes = torch.from_numpy(np.bincount(cells))
    sums = torch.zeros(len(sizes), keys.shape[1]).index_add_(0, torch.tensor(cells), keys)
    return sums / sizes[:, None]


def _metric(queries: Tensor) -> Tensor:
    """[width, coded width] A map after which two keys are near if these queries score them alike.

    It is a root of the queries' second moments (Guo et al. 2016). Plain distances would be misled
    by biases, and by directions that no query takes. A rotation spreads the variance over the
    codes, and pads the width to whole bytes.
    """
    width = queries.shape[1]
    units = F.normalize(queries.double())
    # The ridge stands for the directions that a small sample has missed.
    moments = (units.T @ units + torch.eye(width) / width) / len(units)
    padded = width + -width % 4
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(padded, padded)))
    return (torch.linalg.cholesky(moments) @ torch.from_numpy(rotation[:width])).float()


def _cluster(keys: Tensor, metric: Tensor) -> tuple[NDArray[np.int32], Matrix]:
    """By k-means: each item's cell, and each cell's spread."""
    count = int(len(keys) ** 0.5)
    sample = np.random.default_rng(0).permutation(len(keys))[: _KEYS_PER_CENTROID * count]
    kmeans = _faiss().Kmeans(metric.shape[1], count, niter=8, seed=0, min_points_per_centroid=1)
    kmeans.train((keys[sample] @ metric).numpy())
    nearest = [kmeans.assign((block @ metric).numpy()) for block in keys.split(_BLOCK_KEYS)]
    squares, cells = map(np.concatenate, zip(*nearest, strict=True))
    # Numbers the cells again, without the empty ones.
    cells = np.unique(cells, return_inverse=True)[1].astype(np.int32)
    variances = np.bincount(cells, squares.clip(0)) / np.bincount(cells)
    return cells, np.sqrt(variances).astype(np.float32)


def _faiss() -> Any:
    """The module, whose type stubs leave out what its Python wrappers add."""
    import faiss

    return faiss
