"""The kernel that sums a sparse matrix's rows, against a dense product."""

import numpy as np
import pytest

import kernel_builds
from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.sparse_rows import SquareCsr, sum_rows

WIDTH = 37


@pytest.fixture(params=kernel_builds.TARGETS, autouse=True)
def instructions(request, monkeypatch):
    loaded = kernel_builds.load(request.param)
    monkeypatch.setattr(library, "_library", lambda: loaded)


@pytest.fixture
def dense():
    rng = np.random.default_rng(0)
    is_set = rng.random((WIDTH, WIDTH)) < np.linspace(0, 1, WIDTH)[:, None]
    return rng.normal(size=is_set.shape).astype(np.float32) * is_set


def sparse(dense):
    rows, columns = dense.nonzero()
    starts = np.searchsorted(rows, np.arange(WIDTH + 1))
    return SquareCsr(starts, columns.astype(np.int32), dense[rows, columns])


def test_it_equals_the_dense_product_with_repeats_zeros_and_empty_bags(dense):
    offsets = np.array([0, 0, 4, 4, 6, 6])
    rows = np.array([0, 36, 5, 36, 20, 7])
    weights = np.array([1, 0.5, 0, -2, 3, 0.25])
    bags = np.zeros((5, WIDTH))
    np.add.at(bags, ([1, 1, 1, 1, 3, 3], rows), weights)
    found = sum_rows(sparse(dense), offsets, rows, weights)
    np.testing.assert_allclose(found, bags @ dense, atol=1e-12)


@pytest.mark.parametrize("row", [-1, WIDTH])
def test_a_row_outside_the_matrix_is_refused(dense, row):
    with pytest.raises(IndexError):
        sum_rows(sparse(dense), np.array([0, 1]), np.array([row]), np.ones(1))
