"""The kernel that sums a sparse matrix's rows, against a dense product."""

import numpy as np
import pytest

import kernel_builds
from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.sparse_rows import SquareCsr, sum_distinct_rows, sum_last_rows

WIDTH = 37
OFFSETS = np.array([0, 0, 4, 4, 6, 6])
ROWS = np.array([0, 36, 5, 36, 20, 36])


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


def assert_sums(found, dense, weights):
    bags = np.zeros((5, WIDTH))
    np.add.at(bags, ([1, 1, 1, 1, 3, 3], ROWS), weights)
    np.testing.assert_allclose(found, bags @ dense, atol=1e-12)


def test_a_repeated_row_counts_once_in_each_bag(dense):
    found = sum_distinct_rows(sparse(dense), OFFSETS, ROWS, np.array([1, 0.5, 7, -2, 3, 0.25]))
    assert_sums(found, dense, [1, 0, 7, -2, 3, 0.25])


def test_the_last_rows_count_by_their_place(dense):
    found = sum_last_rows(sparse(dense), OFFSETS, ROWS, np.array([4, 2, 1.0]))
    assert_sums(found, dense, [0, 1, 2, 4, 2, 4])


@pytest.mark.parametrize("row", [-1, WIDTH])
def test_a_row_outside_the_matrix_is_refused(dense, row):
    with pytest.raises(IndexError):
        sum_last_rows(sparse(dense), np.array([0, 1]), np.array([row]), np.ones(1))
