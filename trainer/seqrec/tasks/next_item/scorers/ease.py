"""EASE, the linear item-to-item autoencoder (Steck 2019)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.sparse_rows import SquareCsr, sum_distinct_rows
from seqrec.tasks.common.arrays import Ints, Matrix
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.scorers.newest import MOST_PAIRED_EVENTS, newest_events
from seqrec.tasks.next_item.scorers.popularity import recency_weights

# EASE inverts a matrix with a row and a column for each item.
MOST_EASE_ITEMS = 8192
_WEIGHTS_PER_ITEM = 200
_CHUNK_USERS = 2048
_CHUNK_ITEMS = 256
# For a user who has had more than this share of the items, a dense product is the quicker.
_DENSE_SHARE = 0.04
_LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class Ease:
    """Scores a history x as xB, where B = -P / diag(P) off the diagonal and P = (XᵀX + λI)⁻¹.

    X is 1 where a user has had an item, and decays with the event's age by `half_life`. Each item
    keeps only the largest weights of its row of B, which serves as well in a fraction of the space.
    Where only some events Y are targets, B is PXᵀY, moved along P's columns to a zero diagonal.
    """

    starts: Ints  # [items + 1] where each item's row starts in the next two
    items: NDArray[np.int32]
    weights: NDArray[np.float32]
    half_life: float

    @classmethod
    def fit(cls, training: Sequences, half_life: float) -> Self:
        items = len(training.vocabulary)
        # In one process: another machine's BLAS would round differently.
        training = newest_events(training, MOST_PAIRED_EVENTS)
        end = training.newest_time()
        x = _interactions(training, end, half_life)
        # The other items' weights are 0, and the cost grows with the cube of the number.
        active = np.flatnonzero(np.bincount(x.indices))
        x = x[:, active]
        gram = _gram(x, x)
        # The best λ grows about as the root of an item's users.
        gram[np.diag_indices_from(gram)] += 50 * (gram.trace() / items) ** 0.45
        inverse = _inverse(gram)
        if training.target_types:
            y = _interactions(training.only_targets(), end, half_life)[:, active]
            weights = inverse @ _gram(x, y)
            inverse *= weights.diagonal() / inverse.diagonal()
            weights -= inverse
        else:
            weights = np.divide(inverse, -inverse.diagonal(), out=inverse)
        np.fill_diagonal(weights, 0)
        return cls(*_pruned(weights, active, items), half_life)

    def refitted(self, events: Sequences) -> Self:
        return self.fit(events, self.half_life)

    def __call__(self, queries: Queries) -> Tensor:
        histories = queries.histories
        # A user's taste outlasts what sells together.
        half_life = 3 * self.half_life
        if library.available():
            matrix = SquareCsr(self.starts, self.items, self.weights)
            recency = recency_weights(histories, half_life)
            sums = sum_distinct_rows(matrix, histories.offsets, histories.items, recency)
            return torch.from_numpy(sums)
        histories = histories.last_of_each_item()
        recency = recency_weights(histories, half_life)
        width = len(self.starts) - 1
        items = self.items.reshape(width, -1)
        weights = self.weights.reshape(width, -1)
        table = np.empty((len(histories), width))
        # A user at a time, since each event brings hundreds of neighbours.
        for row, (start, end) in zip(table, pairwise(histories.offsets), strict=True):
            seen = histories.items[start:end]
            terms = recency[start:end, None] * weights[seen]
            row[:] = np.bincount(items[seen].ravel(), terms.ravel(), width)
        return torch.from_numpy(table)


def _interactions(events: Sequences, end: float, half_life: float) -> Any:
    """[users, items] X, as a CSR array of SciPy, which a server need not import."""
    from scipy.sparse import csr_array, vstack

    blocks = []
    for block in events.blocks():
        block = block.last_of_each_item()
        weights = 0.5 ** ((end - block.times) / half_life)
        is_recent = weights >= _LEAST_WEIGHT
        block = block.where(is_recent)
        indices = block.items.astype(np.int32), block.offsets.astype(np.int32)
        shape = len(block), len(block.vocabulary)
        blocks.append(csr_array((weights[is_recent], *indices), shape, dtype=np.float32))
    return vstack(blocks, format="csr")


def _gram(x: Any, y: Any) -> Matrix:
    """[items, items] XᵀY, for two CSR arrays of the same users."""
    items = x.shape[1]
    gram = np.empty((items, items), np.float32)
    is_dense = np.diff(x.indptr) > _DENSE_SHARE * items
    left = x[~is_dense].T.tocsr()
    right = y[~is_dense]
    for start in range(0, items, _CHUNK_ITEMS):
        rows = slice(start, start + _CHUNK_ITEMS)
        (left[rows] @ right).toarray(out=gram[rows])
    users = np.flatnonzero(is_dense)
    for start in range(0, len(users), _CHUNK_USERS):
        chunk = users[start : start + _CHUNK_USERS]
        dense = x[chunk].toarray()
        gram += dense.T @ (dense if y is x else y[chunk].toarray())
    return gram


def _inverse(matrix: Matrix) -> Matrix:
    """The inverse of a positive definite matrix, in that matrix's own memory."""
    from scipy.linalg import cholesky, lapack

    # LAPACK reads by columns, and fills in one triangle.
    factor = cholesky(matrix.T, overwrite_a=True, check_finite=False)
    inverse: Matrix = lapack.spotri(factor, overwrite_c=True)[0].T
    for start in range(0, len(inverse), _CHUNK_ITEMS):
        rows = slice(start, start + _CHUNK_ITEMS)
        inverse[rows, start:] += np.tril(inverse[start:, rows], -1).T
    return inverse


def _pruned(weights: Matrix, active: Ints, items: int) -> tuple[Ints, NDArray[np.int32], Matrix]:
    """The three arrays of an `Ease` for all `items`, from the weights among the `active` ones."""
    width = min(_WEIGHTS_PER_ITEM, len(active))
    columns = np.zeros((items, width), np.int32)
    values = np.zeros((items, width), np.float32)
    for start in range(0, len(active), _CHUNK_ITEMS):
        rows = slice(start, start + _CHUNK_ITEMS)
        largest = np.argpartition(np.abs(weights[rows]), -width)[:, -width:]
        columns[active[rows]] = active[largest]
        values[active[rows]] = np.take_along_axis(weights[rows], largest, 1)
    return np.arange(items + 1) * width, columns.ravel(), values.ravel()
