"""Dropout that spends 16 random bits on an element, and that kernels can fuse with other steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.elements import DropoutKernel

_LEVELS = 2**16
# The kernels read whole vectors, and so a little past the last element.
_SPARE_DRAWS = 16


@dataclass(frozen=True)
class DropoutMask:
    """One call's randomness: an element is kept if its int16 draw is at least the threshold."""

    draws: Tensor | None
    """Flat, and longer than the input. None when nothing is dropped."""
    threshold: int

    def apply(self, x: Tensor) -> Tensor:
        if self.draws is None:
            return x
        # An in-place comparison of floats is vectorised; one that returns booleans is not.
        kept = self.draws[: x.numel()].view(x.shape).float().ge_(self.threshold).to(x.dtype)
        return x * kept.mul_(_LEVELS / (_LEVELS // 2 - self.threshold))


@dataclass(frozen=True)
class InputShard:
    """Under tensor parallelism, which of `count` equal pieces along an axis a worker holds."""

    axis: int
    index: int
    count: int


class Dropout(nn.Module):
    """Like `torch.nn.Dropout`, which on a CPU spends most of its time drawing random floats.

    The draws follow from torch's default generator, and are the same with or without kernels. The
    rate is rounded to 1 / 65536. `train.dropout_schedule` changes it during training.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.shard: InputShard | None = None

    def forward(self, x: Tensor) -> Tensor:
        mask = self.mask(x.shape, x.device)
        if mask.draws is None or not library.handles(x):
            return mask.apply(x)
        wide = x.float() if x.dtype == torch.float16 else x
        return DropoutKernel.apply(wide, mask.draws, mask.threshold, None, False).to(x.dtype)

    def after_relu(self, x: Tensor) -> Tensor:
        """Dropout(ReLU(x))."""
        mask = self.mask(x.shape, x.device)
        if library.handles_typed(x):
            return DropoutKernel.apply(x, mask.draws, mask.threshold, None, True)
        return mask.apply(x.relu())

    def residual(self, base: Tensor, x: Tensor) -> Tensor:
        """base + Dropout(x)."""
        mask = self.mask(x.shape, x.device)
        if library.handles_typed(x):
            return DropoutKernel.apply(x, mask.draws, mask.threshold, base, False)
        return base + mask.apply(x)

    def mask(self, shape: Sequence[int], device: torch.device) -> DropoutMask:
        """Draw the mask for an input of this shape."""
        dropped_levels = min(round(self.rate * _LEVELS), _LEVELS - 1)
        threshold = dropped_levels - _LEVELS // 2
        if not self.training or not dropped_levels:
            return DropoutMask(None, threshold)
        if self.shard is None:
            return DropoutMask(_draw(math.prod(shape), device), threshold)
        # A shard takes its piece of the whole input's draws, so it drops what one process would.
        whole = list(shape)
        whole[self.shard.axis] *= self.shard.count
        draws = _draw(math.prod(whole), device)
        pieces = draws[: math.prod(whole)].view(whole).chunk(self.shard.count, self.shard.axis)
        own = torch.cat([pieces[self.shard.index].flatten(), draws[-_SPARE_DRAWS:]])
        return DropoutMask(own, threshold)


class AttentionDropout(Dropout):
    """The dropout of attention weights, which follows `train.attention_dropout_schedule`."""


def _draw(count: int, device: torch.device) -> Tensor:
    """At least `count` random int16, and the spare ones."""
    words = math.ceil((count + _SPARE_DRAWS) / 4)
    if device.type != "cpu":
        bits = torch.empty(words, dtype=torch.int64, device=device).random_(-(2**63), None)
        return bits.view(torch.int16)
    # Several times as fast as torch's own generator.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    if not library.available():
        return torch.from_numpy(generator.random_raw(words).view(np.int16))
    draws = torch.empty(4 * words, dtype=torch.int16)
    library.call("sfc64_words", generator.state["state"]["state"], draws, words)
    return draws
