"""A whole HSTU encoder in one call, for its output at each sequence's last token."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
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
    """[T, D] to [B, D], without dropout or gradients. The blocks are all of one shape."""
    first = blocks[0]
    if jagged.longest > len(first.position_bias):
        raise IndexError("A sequence is longer than the model's window.")
    assert len(x) == len(times) == len(next_times) == jagged.tokens and jagged.lengths.all()
    width, values = first.output_weight.shape
    queries = first.uvqk.shape[1] // 2 - values
    # The list keeps any converted copy alive while the kernel reads it.
    weights = [None if each is None else as_float32(each) for block in blocks for each in block]
    addresses = torch.tensor([0 if each is None else each.data_ptr() for each in weights])
    seconds = (each.double().contiguous() for each in (times, next_times))
    batch = as_float32(x), *seconds, jagged.ends.long(), jagged.count
    sizes = len(blocks), jagged.longest, width, heads, queries // heads, values // heads
    outputs = torch.empty(jagged.count, width, dtype=torch.float32)
    call("hstu_last", *batch, addresses, *sizes, norm_eps, gate_eps, outputs)
    return outputs
