"""The largest cells of a table's rows, against a sort."""

import numpy as np
import pytest
import torch

from seqrec.nn.kernels.cpu.selection import largest_in_rows


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("least", [0, -np.inf])
@pytest.mark.parametrize(("width", "count"), [(1, 30), (31, 30), (700, 1), (701, 30), (9000, 5)])
def test_the_cells_are_those_above_the_runner_up(monkeypatch, kernels, dtype, least, width, count):
    monkeypatch.setenv("SEQREC_KERNELS", kernels)
    rng = np.random.default_rng(0)
    table = rng.normal(size=(40, width)).astype(dtype)
    table[0] = table[0].round()
    table[1] *= rng.random(width) < 0.02
    table[2].sort()
    table[3, ::32] += 9
    table[4, ::2] = np.nan
    table[5] = -np.inf
    is_open = rng.random((40, width + 3)) < np.linspace(1, 0, 40)[:, None]
    expected = []
    for row, values in enumerate(table):
        columns = np.flatnonzero(is_open[row, :width] & (values > least))
        limit = max(sorted(values[columns], reverse=True)[count:], default=least)
        expected += (row * (width + 3) + columns[values[columns] > limit]).tolist()
    found = largest_in_rows(torch.from_numpy(table), torch.from_numpy(is_open), count, least)
    assert found.tolist() == expected
