"""An HSTU block in one call each way, or only its middle, between the two projections."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seqrec.nn.dropout import DropoutMask
from seqrec.nn.hstu_attention import TIME_BUCKETS
from seqrec.nn.jagged import Jagged
from seqrec.nn.kernels.cpu.library import as_float32, call, padded

# As in `hstu_attention.h`.
_BUCKET_PADDING = 32


def time_buckets(jagged: Jagged, times: Tensor, next_times: Tensor) -> Tensor:
    """[T, L or more] For each key, the uint8 time bucket of each query from its own position on."""
    assert times.shape == next_times.shape == (jagged.tokens,)
    stride = -(-jagged.longest // _BUCKET_PADDING) * _BUCKET_PADDING
    buckets = torch.empty(jagged.tokens, stride, dtype=torch.uint8)
    seconds = (each.double().contiguous() for each in (times, next_times))
    call("time_buckets", *seconds, jagged.ends.long(), jagged.count, stride, buckets)
    return buckets


@dataclass(frozen=True)
class BlockConstants:
    """The inputs of `FusedBlock` that get no gradient. `inner` is I, the width of all heads."""

    jagged: Jagged
    heads: int
    inner: int
    buckets: Tensor | None
    norm_eps: float
    gate_eps: float
    mask: DropoutMask
    needs_gradient: bool

    @property
    def job_tokens(self) -> int:
        """Short jobs stay in the cache, but each has its own copy of the weights' gradients."""
        return 64 if self.inner <= 128 else 256

    @property
    def most_jobs(self) -> int:
        return self.jagged.tokens // self.job_tokens + 1

    def arguments(self, width: int) -> tuple[Tensor | int | float | None, ...]:
        jagged = self.jagged
        layout = jagged.ends.long(), jagged.count, jagged.longest, self.job_tokens
        sizes = width, self.heads, self.inner
        dropout = self.mask.draws, self.mask.threshold
        return *layout, *sizes, self.buckets, self.norm_eps, self.gate_eps, *dropout


class FusedBlock(torch.autograd.Function):
    """`HstuBlock`, from [T, D] to [T, D]. The backward pass computes the attention weights again.

    Without the projections' three parameters it is only the block's middle, from the first
    projection [T, 4·I] to the second one's input [T, I].
    """

    @staticmethod
    def forward(
        ctx: Any,
        constants: BlockConstants,
        x: Tensor,
        position_bias: Tensor,
        time_bias: Tensor | None,
        uvqk: Tensor | None = None,
        output_weight: Tensor | None = None,
        output_bias: Tensor | None = None,
    ) -> Tensor:
        if constants.jagged.longest > position_bias.shape[0]:
            raise IndexError("A sequence is longer than the model's window.")
        tokens = constants.jagged.tokens
        inner = constants.inner
        width = 0 if uvqk is None else uvqk.shape[0]
        assert x.shape == (tokens, width or 4 * inner)
        assert (time_bias is None) == (constants.buckets is None)
        given = x, position_bias, time_bias, uvqk, output_weight, output_bias
        inputs = [None if each is None else as_float32(each) for each in given]
        out = torch.empty(tokens, width or inner, dtype=torch.float32)
        saved = None
        if constants.needs_gradient:
            saved = out.new_empty(tokens + 16 * (constants.most_jobs + 1), 5 * inner)
        ctx.arguments = constants.arguments(width)
        call("hstu_block", *ctx.arguments, *inputs, saved, out, None, None, 0, 0)
        ctx.save_for_backward(*inputs, saved)
        ctx.constants = constants
        ctx.width = width
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, position_bias, time_bias, *_ = saved = ctx.saved_tensors
        constants = ctx.constants
        inner = constants.inner
        longest = constants.jagged.longest
        window = position_bias.shape[0]
        # The kernel's `GradientLayout`.
        stride = padded(ctx.width)
        time_at = (5 * inner + 1) * stride
        position_at = time_at + TIME_BUCKETS
        size = padded(position_at + window)
        sums = x.new_empty(constants.most_jobs, size) if longest else x.new_zeros(1, size)
        d_x = torch.empty_like(x)
        call("hstu_block", *ctx.arguments, *saved, d_x, as_float32(d_out), sums, stride, size)
        d_position = sums.as_strided([window], [1], position_at)
        if longest < window:
            d_position[longest:] = 0
        d_time = None if time_bias is None else sums.as_strided([TIME_BUCKETS], [1], time_at)
        if not ctx.width:
            return None, d_x, d_position, d_time
        d_uvqk = sums.as_strided([ctx.width, 4 * inner], [1, stride])
        d_weight = sums.as_strided([ctx.width, inner], [1, stride], 4 * inner * stride)
        d_bias = sums.as_strided([ctx.width], [1], 5 * inner * stride)
        return None, d_x, d_position, d_time, d_uvqk, d_weight, d_bias
