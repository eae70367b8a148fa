"""Row-wise Adagrad, the optimiser of large embedding tables."""

from functools import partial

import torch
from torch import Tensor

from seqrec.engine.optim.fbgemm_adagrad import RowUpdate, fused_step
from seqrec.engine.optim.gradients import RowGradients
from seqrec.nn.rows import ADAGRAD_EPS, RowParameter, add_rows
from seqrec.nn.sharded_rows import ShardedParameter
from seqrec.settings import TrainSettings


class RowwiseAdagrad:
    """Adagrad (Duchi et al. 2011) with one sum of squares a row. It touches only the rows read."""

    def __init__(self, tables: dict[str, RowParameter], settings: TrainSettings) -> None:
        self._tables = tables
        self._settings = settings
        self.state: dict[str, Tensor] = {}
        self._steps: dict[str, RowUpdate] = {}
        for name, table in tables.items():
            self.state[f"{name}/squares"], self._steps[name] = _state_and_step(table)

    @torch.no_grad()
    def step(self, gradients: dict[str, RowGradients], rate: float) -> None:
        for name, each in gradients.items():
            table = self._tables[name]
            rows = each.rows.to(table.device)
            values = each.gradients.to(table.device)
            if self._settings.weight_decay and table.ndim > 1:
                table[rows] *= 1 - rate * self._settings.weight_decay
            self._steps[name](rows, values, rate * self._settings.row_rate_scale)


def _state_and_step(table: RowParameter) -> tuple[Tensor, RowUpdate]:
    if isinstance(table, ShardedParameter):
        return table.squares, table.step
    squares = table.new_zeros(len(table))
    fused = fused_step(table.data, squares, ADAGRAD_EPS)
    return squares, fused or partial(plain_step, table.data, squares)


def plain_step(
    table: Tensor, squares: Tensor, rows: Tensor, gradients: Tensor, rate: float
) -> None:
    """s += mean(g²); w -= rate·g / (√s + ε), for distinct rows [n] with gradients [n, D]."""
    table = table.view(len(table), -1)
    gradients = gradients.view(len(rows), table.shape[1])
    sums = squares[rows] + torch.linalg.vector_norm(gradients, dim=1).square() / table.shape[1]
    squares[rows] = sums
    add_rows(table, rows, gradients * (-rate / (sums.sqrt() + ADAGRAD_EPS))[:, None])
