"""The network: an item table, an encoder and a head."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from seqrec.nn.dropout import Dropout
from seqrec.nn.heads import DotProduct
from seqrec.nn.hstu import Hstu, HstuBlock
from seqrec.nn.jagged import Jagged
from seqrec.nn.rows import RowParameter, lookup
from seqrec.nn.sasrec import Sasrec, SasrecBlock
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.sequences import Floats, Sequences


@dataclass(frozen=True)
class Events:
    """The network's input. Each tensor is [T]."""

    jagged: Jagged
    items: Tensor
    times: Tensor
    next_times: Tensor

    @classmethod
    def of(cls, windows: Sequences, as_of: Floats) -> Self:
        """No window is empty, and `as_of` is when the event after each one happens."""
        next_times = np.roll(windows.times, -1)
        next_times[windows.offsets[1:] - 1] = as_of
        arrays = (windows.items, windows.times, next_times)
        return cls(Jagged(torch.from_numpy(windows.lengths)), *map(torch.from_numpy, arrays))


class Network(nn.Module):
    def __init__(self, settings: ModelSettings, items: int) -> None:
        super().__init__()
        width = settings.width
        self.window = settings.window
        self.items = item_table(torch.randn(items, width).mul_(0.02), settings)
        self.positions = nn.Parameter(torch.randn(settings.window, width) / math.sqrt(width))
        self.dropout = Dropout(settings.dropout)
        self.encoder = _encoder(settings)
        self.head = DotProduct(settings.output_norm, settings.normalize_items, settings.temperature)

    @property
    def device(self) -> torch.device:
        """Where it computes. The item table may be in the host's memory instead."""
        return self.positions.device

    def forward(self, events: Events) -> Tensor:
        """[T, D] The user's state after each event."""
        return self.encoder(self._inputs(events), events.jagged, events.times, events.next_times)

    def last(self, events: Events) -> Tensor:
        """[B, D] The user's state after each sequence."""
        x = self._inputs(events)
        return self.encoder.last(x, events.jagged, events.times, events.next_times)

    def _inputs(self, events: Events) -> Tensor:
        x = lookup(self.positions, events.jagged.places).add(
            lookup(self.items, events.items), alpha=math.sqrt(self.items.shape[1])
        )
        return self.dropout(x)

    def keys(self, items: Tensor | None = None) -> Tensor:
        """The head's keys for these rows, in their shape, or for the whole catalogue."""
        if items is not None:
            return self.head.keys(lookup(self.items, items))
        if isinstance(self.items, RowParameter) and self.training:
            return self.keys(torch.arange(len(self.items), device=self.device))
        return self.head.keys(self.items)


def item_table(values: Tensor, settings: ModelSettings) -> nn.Parameter:
    return RowParameter(values) if settings.sparse_items else nn.Parameter(values)


def _encoder(settings: ModelSettings) -> Hstu | Sasrec:
    width, heads, dropout = settings.width, settings.heads, settings.dropout
    depth = range(settings.blocks)
    if settings.encoder == "sasrec":
        return Sasrec([SasrecBlock(width, heads, dropout) for _ in depth])
    return Hstu(
        [HstuBlock(width, heads, settings.window, dropout, settings.time_bias) for _ in depth]
    )
