"""A dropout's random bits, for steps that fuse it with something else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from seqrec.nn.dropout import Dropout


@dataclass(frozen=True)
class Draws:
    bits: Tensor | None
    """None when nothing is dropped."""
    least: int

    @classmethod
    def of(cls, dropout: Dropout, shape: Sequence[int], device: torch.device) -> Self:
        return cls(dropout.draw_for(shape, device), dropout.least_draw)

    def apply(self, x: Tensor) -> Tensor:
        if self.bits is None:
            return x
        kept = self.bits[: x.numel()].view(x.shape).float().ge_(self.least).to(x.dtype)
        return x * kept.mul_(2**16 / (2**15 - self.least))
