"""Bindings of the kernels for layer norm, the L2 norm and dropout."""

from typing import Any

import torch
from torch import Tensor

from seqrec.nn.kernels.cpu.library import as_float32, call, typed


class LayerNormKernel(torch.autograd.Function):
    """The layer norm of [T, D], without a gain or a bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float) -> Tensor:
        x = as_float32(x)
        out = torch.empty_like(x)
        call("layer_norm", x, out, *x.shape, eps)
        ctx.save_for_backward(x)
        ctx.eps = eps
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        d_x = torch.empty_like(x)
        call("layer_norm_backward", x, as_float32(d_out), d_x, *x.shape, ctx.eps)
        return d_x, None


class UnitRows(torch.autograd.Function):
    """x / max(‖x‖, eps) along the last axis."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float) -> Tensor:
        x = as_float32(x)
        out = torch.empty_like(x)
        ctx.arguments = x.shape[:-1].numel(), x.shape[-1], float(eps)
        call("unit_rows", x, None, out, *ctx.arguments)
        ctx.save_for_backward(x)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        d_x = torch.empty_like(x)
        call("unit_rows", x, as_float32(d_out), d_x, *ctx.arguments)
        return d_x, None


class DropoutKernel(torch.autograd.Function):
    """Dropout(x), Dropout(ReLU(x)) or a float32 base + Dropout(x), in one pass.

    An element is kept if its draw is at least `threshold`, or if there are no draws.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, draws: Tensor | None, threshold: int, base: Tensor | None, relu: bool
    ) -> Tensor:
        if base is not None:
            assert base.dtype == torch.float32 and base.shape == x.shape and not relu
            base = base.contiguous()
        ctx.mask = x.numel(), draws, threshold
        ctx.dtype = x.dtype
        out = x.new_empty(x.shape, dtype=x.dtype if base is None else base.dtype)
        gate = x.contiguous() if relu else None
        call("gated_dropout", *typed(x), *typed(out), base, gate, *ctx.mask)
        ctx.save_for_backward(out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (gate,) = ctx.saved_tensors
        d_x = d_out.new_empty(d_out.shape, dtype=ctx.dtype)
        call("gated_dropout", *typed(d_out), *typed(d_x), None, gate, *ctx.mask)
        return d_x, None, None, d_out if ctx.needs_input_grad[3] else None, None
