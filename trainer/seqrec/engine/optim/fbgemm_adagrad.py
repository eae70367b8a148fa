"""Row-wise Adagrad by fbgemm's table-batched embedding module, in the table's own storage."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from seqrec.nn.kernels import fbgemm

log = logging.getLogger(__name__)

# Takes distinct sorted rows [n], their gradients [n, D] and the rate.
RowUpdate = Callable[[Tensor, Tensor, float], None]

_MAX_WIDTH = 1024
# The CPU kernel counts bytes in 32 bits: past 4 GiB it silently updates other rows.
# A module also allocates a table of its own for a moment, which this keeps small.
_SLICE_BYTES = 2**28


def fused_step(table: Tensor, squares: Tensor, eps: float) -> RowUpdate | None:
    """The update of `table` [N, D] and `squares` [N], or None where fbgemm cannot make it."""
    if not _is_supported(table) or fbgemm.operators() is None:
        return None
    if not _passes_self_check(table.device, table.shape[1]):
        return None
    return _FusedStep(table, squares, eps)


def _is_supported(table: Tensor) -> bool:
    if table.ndim != 2 or not table.numel() or table.shape[1] > _MAX_WIDTH:
        return False
    if table.dtype != torch.float32 or not table.is_contiguous():
        return False
    # The kernels load four numbers at a time.
    return table.shape[1] % 4 == 0 and (table.is_cpu or (table.is_cuda and _is_aligned(table)))


def _is_aligned(tensor: Tensor) -> bool:
    return tensor.data_ptr() % 16 == 0


class _FusedStep:
    """A `RowUpdate` with a module for each slice of the table, made when it is first needed."""

    def __init__(self, table: Tensor, squares: Tensor, eps: float) -> None:
        self._table = table.detach()
        self._squares = squares
        self._eps = eps
        # A multiple of 4, so that each slice of the squares is aligned too.
        self._slice_rows = _SLICE_BYTES // (table.shape[1] * table.element_size()) // 4 * 4
        self._modules: dict[int, Any] = {}

    @torch.enable_grad()
    def __call__(self, rows: Tensor, gradients: Tensor, rate: float) -> None:
        total, width = self._table.shape
        if gradients.shape != (len(rows), width):
            raise ValueError(f"{len(rows)} rows cannot have gradients of {list(gradients.shape)}.")
        size = self._slice_rows
        firsts = range(0, total, size)
        cuts = torch.searchsorted(rows.contiguous(), rows.new_tensor([*firsts, total])).tolist()
        if cuts[0] != 0 or cuts[-1] != len(rows):
            raise IndexError(f"A row is outside the table, which has {total}.")
        for first, start, stop in zip(firsts, cuts, cuts[1:], strict=False):
            if start == stop:
                continue
            if first not in self._modules:
                piece = slice(first, first + size)
                self._modules[first] = _module(self._table[piece], self._squares[piece], self._eps)
            module = self._modules[first]
            module.set_learning_rate(rate)
            # Each row is a bag by itself: only the kernel for pooled bags has vector code.
            offsets = torch.arange(stop - start + 1, device=rows.device)
            bags = module(rows[start:stop] - first, offsets)
            # The module steps inside `backward`.
            bags.backward(gradients[start:stop].contiguous())


def _module(table: Tensor, squares: Tensor, eps: float) -> Any:
    """fbgemm's module, with these tensors as its weights and its optimiser's state."""
    from fbgemm_gpu.split_embedding_configs import EmbOptimType
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
        ComputeDevice,
        SplitTableBatchedEmbeddingBagsCodegen,
    )

    if table.is_cuda:
        place = EmbeddingLocation.DEVICE, ComputeDevice.CUDA
    else:
        place = EmbeddingLocation.HOST, ComputeDevice.CPU
    # It draws weights of its own, which must not advance the caller's generator.
    with torch.random.fork_rng([table.device] if table.is_cuda else []):
        module = SplitTableBatchedEmbeddingBagsCodegen(
            [(*table.shape, *place)],
            optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
            eps=eps,
            stochastic_rounding=False,
            device=table.device,
        )
    memory = "dev" if table.is_cuda else "host"
    ours = {f"weights_{memory}": table.view(-1), f"momentum1_{memory}": squares}
    module.load_state_dict(module.state_dict() | ours, assign=True)
    return module


@cache
def _passes_self_check(device: torch.device, width: int) -> bool:
    """Try one step, since fbgemm's kernels vary by device and width."""
    numbers = torch.arange(11 * width, dtype=torch.float32, device=device).sin().view(11, width)
    table = numbers[:7].clone()
    gradients = numbers[7:].clone()
    squares = table[:, 0].abs()
    rows = torch.tensor([0, 2, 3, 6], device=device)
    eps = 0.1
    rate = 0.5
    new_squares = squares.index_add(0, rows, gradients.square().mean(1))
    moves = rate * gradients / (new_squares[rows].sqrt() + eps)[:, None]
    new_table = table.index_add(0, rows, -moves)
    try:
        _FusedStep(table, squares, eps)(rows, gradients, rate)
        if table.allclose(new_table, atol=1e-5) and squares.allclose(new_squares, atol=1e-5):
            return True
        fault = "differs from the formula"
    except (RuntimeError, AssertionError, AttributeError, ImportError) as error:
        fault = f"fails ({str(error).strip().splitlines()[0]})"
    log.warning("fbgemm's Adagrad %s on %s, so plain PyTorch takes over.", fault, device)
    return False
