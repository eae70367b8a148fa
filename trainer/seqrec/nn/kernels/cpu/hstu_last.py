"""A whole HSTU encoder in one call, for its output at each sequence's last token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.nn.jagged import Jagged
from seqrec.nn.kernels.cpu.library import as_float32, call


class BlockWeights(NamedTuple):
    """One `HstuBlock`'s parameters, in the order of the kernel's `Parameters`."""

    uvqk: Tensor  # [D, 2·H·value width + 2·H·query width]
    output_weight: Tensor  # [D, H·value width]
    output_bias: Tensor  # [D]
    position_bias: Tensor  # [window]
    time_bias: Tensor | None  # [TIME_BUCKETS]


class FusedHstu:
    """HSTU blocks of one shape, as the kernel runs them: without dropout or gradients."""

    def __init__(
        self, blocks: Sequence[BlockWeights], heads: int, norm_eps: float, gate_eps: float
    ) -> None:
        first = blocks[0]
        self._window = len(first.position_bias)
        self._width, values = first.output_weight.shape
        queries = first.uvqk.shape[1] // 2 - values
        self._depth = len(blocks)
        self._constants = heads, queries // heads, values // heads, norm_eps, gate_eps
        self._weights = [
            None if each is None else as_float32(each) for block in blocks for each in block
        ]

    def last(
        self,
        x: NDArray[np.float32],
        lengths: NDArray[np.int64],
        times: NDArray[np.float64],
        next_times: NDArray[np.float64],
    ) -> Tensor:
        """[T, D] to [B, D], for sequences of these `lengths` [B] that lie end to end."""
        longest = int(lengths.max())
        if longest > self._window:
            raise IndexError("A sequence is longer than the model's window.")
        ends = lengths.cumsum(dtype=np.int64)
        assert lengths.min() > 0 and len(times) == len(next_times) == ends[-1]
        assert x.shape == (ends[-1], self._width)
        addresses = np.array([0 if each is None else each.data_ptr() for each in self._weights])
        outputs = np.empty((len(ends), self._width), np.float32)
        batch = x, times, next_times, ends, len(ends)
        sizes = self._depth, longest, self._width
        call("hstu_last", *batch, addresses, *sizes, *self._constants, outputs)
        return torch.from_numpy(outputs)


def last_outputs(
    x: Tensor,
    jagged: Jagged,
    times: Tensor,
    next_times: Tensor,
    blocks: Sequence[BlockWeights],
    heads: int,
    norm_eps: float,
    gate_eps: float,
) -> Tensor:
    """`FusedHstu.last` for tensors."""
    seconds = (each.double().contiguous().numpy() for each in (times, next_times))
    encoder = FusedHstu(blocks, heads, norm_eps, gate_eps)
    return encoder.last(as_float32(x.detach()).numpy(), jagged.lengths.numpy(), *seconds)
