"""Row-wise Adagrad, the optimiser of large embedding tables."""

import torch
from torch import Tensor

from seqrec.engine.optim.gradients import RowGradients
from seqrec.nn.kernels.cpu import tables as fused
from seqrec.nn.rows import ADAGRAD_EPS, RowParameter
from seqrec.nn.sharded_rows import ShardedParameter
from seqrec.settings import TrainSettings


class RowwiseAdagrad:
    """Adagrad (Duchi et al. 2011) with one sum of squares a row. It touches only the rows read."""

    def __init__(self, tables: dict[str, RowParameter], settings: TrainSettings) -> None:
        self._tables = tables
        self._settings = settings
        self.state = {
            f"{name}/squares": t.squares if isinstance(t, ShardedParameter) else t.new_zeros(len(t))
            for name, t in tables.items()
        }

    @torch.no_grad()
    def step(self, gradients: dict[str, RowGradients], rate: float) -> None:
        row_rate = rate * self._settings.row_rate_scale
        for name, each in gradients.items():
            table = self._tables[name]
            rows = each.rows.to(table.device)
            values = each.gradients.to(table.device)
            kept = 1 - rate * self._settings.weight_decay if table.ndim > 1 else 1.0
            if not isinstance(table, ShardedParameter):
                step_rows(table, self.state[f"{name}/squares"], rows, values, kept, row_rate)
                continue
            if kept != 1:
                table[rows] *= kept
            table.step(rows, values, row_rate)


def step_rows(
    table: Tensor, squares: Tensor, rows: Tensor, gradients: Tensor, kept: float, rate: float
) -> None:
    """s += mean(g²); w = kept·w - rate·g / (√s + ε), for distinct rows [n] with g [n, ...]."""
    if fused.handles(table):
        fused.rowwise_adagrad(table, squares, rows, gradients, kept, rate, ADAGRAD_EPS)
        return
    table = table.view(len(table), -1)
    gradients = gradients.view(len(rows), table.shape[1])
    sums = squares[rows] + torch.linalg.vector_norm(gradients, dim=1).square() / table.shape[1]
    squares[rows] = sums
    steps = gradients * (rate / (sums.sqrt() + ADAGRAD_EPS))[:, None]
    table.index_copy_(0, rows, table.index_select(0, rows).mul_(kept).sub_(steps))
