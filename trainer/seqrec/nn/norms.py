"""Norms without parameters."""

from torch import Tensor
from torch.nn import functional as F

from seqrec.nn.cpu import library
from seqrec.nn.cpu.elements import LayerNorm


def layer_norm(x: Tensor, eps: float) -> Tensor:
    """Of each row of [T, D]."""
    return LayerNorm.apply(x, eps) if library.handles(x) else F.layer_norm(x, x.shape[1:], eps=eps)
