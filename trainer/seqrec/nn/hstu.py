"""The HSTU encoder (Zhai et al. 2024)."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrec.nn.devices import matmul_dtype
from seqrec.nn.dropout import Dropout
from seqrec.nn.functional import layer_norm
from seqrec.nn.hstu_attention import TIME_BUCKETS, Tile, hstu_attention, plan_tiles, time_buckets
from seqrec.nn.jagged import Jagged
from seqrec.nn.kernels.cpu import hstu as fused
from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.hstu_last import BlockWeights, last_outputs
from seqrec.nn.kernels.gpu.checks import usable

NORM_EPS = 1e-6
# The published model divides by its padded length: the window and 11 slots for its output.
_OUTPUT_SLOTS = 11
# Up to these widths the CPU kernel makes the projections too. Beyond them a BLAS is faster.
_FUSED_WIDTH = 256
_FUSED_WIDTH_UNDER_AUTOCAST = 64


@dataclass(frozen=True)
class AttentionContext:
    """What all blocks share for one batch: its layout and times, and what is derived from them."""

    jagged: Jagged
    times: Tensor
    """[T] Each event's time, in float64 seconds."""
    next_times: Tensor
    """[T] The time of the event that each token predicts."""
    timed: bool

    @cached_property
    def buckets(self) -> Tensor | None:
        """Each pair's time bucket, for the CPU kernel."""
        return fused.time_buckets(self.jagged, self.times, self.next_times) if self.timed else None

    @cached_property
    def _tiles(self) -> list[Tile]:
        return plan_tiles(self.jagged, self.times if self.timed else None, self.next_times)

    def attend(self, vqk: Tensor, position_bias: Tensor, time_bias: Tensor | None) -> Tensor:
        """[T, 3, H, d] to [T, H, d], by the Triton kernel or else by plain PyTorch."""
        if usable("hstu_attention", vqk.device, vqk.dtype, vqk.shape[-1]):
            from seqrec.nn.kernels.gpu import attention

            times = self.times, self.next_times
            return attention.hstu_attention(vqk, position_bias, time_bias, self.jagged, *times)
        return hstu_attention(vqk, position_bias, time_bias, self.jagged, self._tiles)


class HstuBlock(nn.Module):
    """One HSTU block over [T, D]: x + Linear(Dropout(U ⊙ LN(A·V))).

    U, V, Q, K = SiLU(LN(x)·W), and A is `hstu_attention`'s weights. `timed` and `placed` switch on
    its learnt biases for the time and for the number of positions between two events.
    """

    position_bias: Tensor

    def __init__(
        self,
        width: int,
        heads: int,
        window: int,
        dropout: float,
        timed: bool,
        placed: bool = True,
        query_width: int | None = None,
        value_width: int | None = None,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.inner = heads * (value_width or width // heads)
        query_size = heads * (query_width or width // heads)
        self.sizes = [self.inner, self.inner, query_size, query_size]
        # LN(a / N) is LN(a) with N² times the epsilon, which saves a pass.
        self.gate_eps = NORM_EPS * (window + _OUTPUT_SLOTS) ** 2
        self.uvqk = nn.Parameter(torch.randn(width, sum(self.sizes)) * 0.02)
        if placed:
            self.position_bias = nn.Parameter(torch.randn(window) * 0.02)
        else:
            self.register_buffer("position_bias", torch.zeros(window), persistent=False)
        self.time_bias = nn.Parameter(torch.randn(TIME_BUCKETS) * 0.02) if timed else None
        self.dropout = Dropout(dropout)
        self.output = nn.Linear(self.inner, width)
        nn.init.xavier_uniform_(self.output.weight)

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        if len(set(self.sizes)) > 1:
            return self._forward_uneven(x, context)
        if library.handles(x):
            return self._forward_fused(x, context)
        normed = layer_norm(x, NORM_EPS)
        # Two products, so that U and the rest are each contiguous.
        u = F.silu(normed @ self.uvqk[:, : self.inner])
        vqk = F.silu(normed @ self.uvqk[:, self.inner :]).unflatten(1, (3, self.heads, -1))
        return self._gate_and_project(x, u, context.attend(vqk, self.position_bias, self.time_bias))

    def _forward_uneven(self, x: Tensor, context: AttentionContext) -> Tensor:
        """Attention takes V, Q and K of one width, so the narrower are padded with zeros."""
        normed = layer_norm(x, NORM_EPS)
        u, *vqk = map(self._by_head, F.silu(normed @ self.uvqk).split(self.sizes, 1))
        widest = max(self.sizes) // self.heads
        padded = torch.stack([F.pad(each, (0, widest - each.shape[2])) for each in vqk], 1)
        attended = context.attend(padded, self.position_bias, self.time_bias)
        return self._gate_and_project(x, u.flatten(1), attended[..., : u.shape[2]])

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, -1))

    def _forward_fused(self, x: Tensor, context: AttentionContext) -> Tensor:
        tokens, width = x.shape
        constants = fused.BlockConstants(
            context.jagged,
            self.heads,
            self.inner,
            context.buckets,
            NORM_EPS,
            self.gate_eps,
            self.dropout.mask((tokens, self.inner), x.device),
            torch.is_grad_enabled(),
        )
        biases = self.position_bias, self.time_bias
        output = self.output
        is_float32 = matmul_dtype(x.device, torch.float32) == torch.float32
        if width <= (_FUSED_WIDTH if is_float32 else _FUSED_WIDTH_UNDER_AUTOCAST):
            projections = self.uvqk, output.weight, output.bias
            return fused.FusedBlock.apply(constants, x, *biases, *projections)
        projected = layer_norm(x, NORM_EPS) @ self.uvqk
        return x + output(fused.FusedBlock.apply(constants, projected, *biases))

    def last(self, x: Tensor, jagged: Jagged, buckets: Tensor | None) -> Tensor:
        """[B, D] The output at each sequence's last token, which needs one row of attention."""
        normed = layer_norm(x, NORM_EPS)
        ends = jagged.ends - 1
        u, _, q, _ = F.silu(normed.index_select(0, ends) @ self.uvqk).split(self.sizes, 1)
        v, k = (self._by_head(F.silu(normed @ w)) for w in self.uvqk.split(self.sizes, 1)[1::2])
        bias = self.position_bias[jagged.lengths[jagged.owners] - 1 - jagged.places]
        if self.time_bias is not None and buckets is not None:
            bias = bias + self.time_bias[buckets]
        queries = self._by_head(q).index_select(0, jagged.owners)
        weights = F.silu((queries * k).sum(-1) + bias[:, None])
        attended = jagged.pad(weights[..., None] * v).sum(1)
        return self._gate_and_project(x.index_select(0, ends), u, attended)

    def weights(self) -> BlockWeights:
        output = self.output
        return BlockWeights(
            self.uvqk, output.weight, output.bias, self.position_bias, self.time_bias
        )

    def _gate_and_project(self, x: Tensor, u: Tensor, attended: Tensor) -> Tensor:
        return x + self.output(self.dropout(u * layer_norm(attended.flatten(1), self.gate_eps)))


class Hstu(nn.Module):
    """A stack of HSTU blocks."""

    def __init__(self, blocks: list[HstuBlock]) -> None:
        super().__init__()
        self.timed = blocks[0].time_bias is not None
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x: Tensor, jagged: Jagged, times: Tensor, next_times: Tensor) -> Tensor:
        """[T, D] to [T, D]. `next_times` holds the time of the event that each token predicts."""
        context = AttentionContext(jagged, times, next_times, self.timed)
        for block in self.blocks:
            x = block(x, context)
        return x

    def last(self, x: Tensor, jagged: Jagged, times: Tensor, next_times: Tensor) -> Tensor:
        """[B, D] The output at each sequence's last token."""
        *earlier, final = cast(list[HstuBlock], list(self.blocks))
        if not (self.training or torch.is_grad_enabled()) and library.handles(x):
            weights = [block.weights() for block in (*earlier, final)]
            constants = final.heads, NORM_EPS, final.gate_eps
            return last_outputs(x, jagged, times, next_times, weights, *constants)
        context = AttentionContext(jagged, times, next_times, self.timed)
        for block in earlier:
            x = block(x, context)
        ages = next_times[jagged.ends - 1][jagged.owners] - times
        return final.last(x, jagged, time_buckets(ages) if self.timed else None)
