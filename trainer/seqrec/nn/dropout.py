"""Dropout that spends 16 random bits on an element."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Module):
    """On a CPU `torch.nn.Dropout` spends most of its time drawing a float for each element.

    The bits come from torch's default generator, and the rate is rounded to 1 / 65536.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped_levels = min(round(rate * _LEVELS), _LEVELS - 1)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.dropped_levels:
            return x
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        # An in-place comparison of floats is vectorised; one that returns booleans is not.
        kept = draws.float().ge_(self.dropped_levels - _LEVELS // 2).to(x.dtype)
        return x * kept.mul_(_LEVELS / (_LEVELS - self.dropped_levels))
