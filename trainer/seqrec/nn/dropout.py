"""Dropout that spends 16 random bits on an element."""

import numpy as np
import torch
from torch import Tensor, nn

from seqrec.nn.cpu import library
from seqrec.nn.cpu.elements import Drop

_LEVELS = 2**16
# The kernels read whole vectors.
_SPARE_DRAWS = 16


class Dropout(nn.Module):
    """On a CPU `torch.nn.Dropout` spends most of its time drawing a float for each element.

    The bits follow from torch's default generator, and are the same with or without kernels. The
    rate is rounded to 1 / 65536. `train.dropout_schedule` changes it during training.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    @property
    def dropped_levels(self) -> int:
        return min(round(self.rate * _LEVELS), _LEVELS - 1)

    @property
    def least_draw(self) -> int:
        """That keeps its element."""
        return self.dropped_levels - _LEVELS // 2

    def draw(self, count: int, device: torch.device) -> Tensor | None:
        """At least this many int16, or None when nothing is dropped."""
        if not self.training or not self.dropped_levels:
            return None
        words = -(-(count + _SPARE_DRAWS) // 4)
        if device.type != "cpu":
            bits = torch.empty(words, dtype=torch.int64, device=device).random_(-(2**63), None)
            return bits.view(torch.int16)
        # Several times as fast as torch's own generator.
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        return torch.from_numpy(generator.random_raw(words).view(np.int16))

    def forward(self, x: Tensor) -> Tensor:
        draws = self.draw(x.numel(), x.device)
        if draws is None:
            return x
        if library.handles(x):
            return Drop.apply(x, draws, self.least_draw)
        # An in-place comparison of floats is vectorised; one that returns booleans is not.
        kept = draws[: x.numel()].view(x.shape).float().ge_(self.least_draw).to(x.dtype)
        return x * kept.mul_(_LEVELS / (_LEVELS - self.dropped_levels))


class AttentionDropout(Dropout):
    """Of attention weights, which `train.attention_dropout_schedule` changes instead."""
