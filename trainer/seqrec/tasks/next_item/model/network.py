"""The sequence network: an item table, an encoder such as HSTU or SASRec, and a head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqrec.nn.dropout import Dropout
from seqrec.nn.hstu import Hstu
from seqrec.nn.jagged import Jagged
from seqrec.nn.rows import RowParameter, ScaledRows, lookup, lookup_sum, new_table
from seqrec.nn.sharded_rows import MappedParameter, ShardedParameter, row_blocks
from seqrec.tasks.common.arrays import Floats
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.event_attributes import AttributeLevels
from seqrec.tasks.next_item.data.item_features import ItemFeatures
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.model.embeddings import (
    AttributeEmbedding,
    FeatureEmbedding,
    GapEmbedding,
)
from seqrec.tasks.next_item.model.encoders import new_encoder, new_head


@dataclass(frozen=True)
class EventInputs:
    """The network's input: B windows with T events in all.

    A window is the stretch of a history that the network reads at once.
    """

    jagged: Jagged
    items: Tensor  # [T]
    times: Tensor  # [T]
    next_times: Tensor  # [T] when the event to predict happens
    attributes: Tensor | None = None  # [T, 3]
    opens_session: Tensor | None = None  # [T]

    @classmethod
    def of(cls, windows: Sequences, as_of: Floats) -> Self:
        """From windows that are not empty. `as_of` [B] is the time of the event after each."""
        next_times = np.roll(windows.times, -1)
        next_times[windows.offsets[1:] - 1] = as_of
        items, times, later = map(torch.from_numpy, (windows.items, windows.times, next_times))
        jagged = Jagged(torch.from_numpy(windows.lengths))
        opens = torch.from_numpy(windows.opens_session())
        return cls(jagged, items, times, later, attributes_of(windows), opens)


def attributes_of(events: Sequences) -> Tensor | None:
    return None if events.attributes is None else torch.from_numpy(events.attributes)


@dataclass(frozen=True)
class SideInputs:
    """The side information that a network is built with, beside ids and times."""

    features: ItemFeatures | None = None
    trained: int = 0
    """The number of items that have training events. They come first in the catalogue."""
    attributes: AttributeLevels | None = None
    horizon: float = 1
    """`DataInfo.horizon`, the unit of time in a basket network's features."""
    sessions: bool = False
    """Whether histories are divided into sessions."""


NO_SIDE_INPUTS = SideInputs()


class SequenceNetwork(nn.Module):
    """Encodes a history as a query, which the head scores against each item's key.

    An event's input is its item's embedding times √D plus a learnt position, as in SASRec (Kang and
    McAuley 2018).
    """

    def __init__(
        self, settings: ModelSettings, items: int, side_inputs: SideInputs = NO_SIDE_INPUTS
    ) -> None:
        super().__init__()
        width = settings.width
        self.window = settings.window
        self.items = new_table(items, width, std=0.02, sparse=settings.sparse_items)
        self.positions = nn.Parameter(torch.randn(settings.window, width) / math.sqrt(width))
        self.dropout = Dropout(settings.dropout)
        self.encoder = new_encoder(settings)
        self.head = new_head(settings)
        self.features: FeatureEmbedding | None = None
        if side_inputs.features:
            self.features = FeatureEmbedding(
                side_inputs.features, side_inputs.trained, width, settings.id_dropout
            )
        levels = side_inputs.attributes
        self.attributes = AttributeEmbedding(levels, width) if levels else None
        self.gaps = GapEmbedding(width) if settings.time_gaps else None
        # With one table, "b follows a" and "a follows b" pull on the same two rows.
        self.as_input: nn.Parameter | None = None
        if settings.input_table:
            self.as_input = new_table(items, width, std=0, sparse=settings.sparse_items)
        # Added to the first event of each session.
        self.session_start = nn.Parameter(torch.zeros(width)) if side_inputs.sessions else None

    @property
    def device(self) -> torch.device:
        """The device that it computes on. The item table may be in the host's memory instead."""
        return self.positions.device

    def forward(self, events: EventInputs) -> Tensor:
        """[T, D] The user's state after each event."""
        return self.encoder(self._inputs(events), events.jagged, events.times, events.next_times)

    def last(self, events: EventInputs) -> Tensor:
        """[B, D] The user's state after each sequence."""
        if not isinstance(self.encoder, Hstu):
            return self(events)[events.jagged.ends - 1]
        x = self._inputs(events)
        return self.encoder.last(x, events.jagged, events.times, events.next_times)

    def _inputs(self, events: EventInputs) -> Tensor:
        scale = math.sqrt(self.items.shape[1])
        places = events.jagged.places
        terms = [ScaledRows(self.positions, places)]
        if self.gaps:
            terms += self.gaps.terms(events.next_times - events.times, is_first=places == 0)
        if not self.features:
            terms.append(ScaledRows(self.items, events.items, scale))
        if self.as_input is not None:
            terms.append(ScaledRows(self.as_input, events.items, scale))
        x = lookup_sum(terms)
        if self.features:
            x = x.add(self.embeddings(events.items), alpha=scale)
        if self.attributes:
            x = x.add(self.attributes(events.attributes), alpha=scale)
        if self.session_start is not None and events.opens_session is not None:
            x = x.add(events.opens_session[:, None] * self.session_start, alpha=scale)
        return self.dropout(x)

    def embeddings(self, items: Tensor | None = None) -> Tensor:
        """[..., D] The embeddings of these items, or [items, D] of the whole catalogue."""
        if items is None:
            needs_lookup = self.training and isinstance(self.items, RowParameter)
            if not self.features and not needs_lookup:
                return self.items
            items = torch.arange(len(self.items), device=self.device)
        id_embeddings = lookup(self.items, items)
        return self.features(id_embeddings, items) if self.features else id_embeddings

    def keys(self, items: Tensor | None = None) -> Tensor:
        """The same embeddings, as the head scores them. The catalogue is that of `own_items`."""
        if items is None and isinstance(self.items, ShardedParameter | MappedParameter):
            return self._keys_by_block()
        return self.head.keys(self.embeddings(items))

    @property
    def own_items(self) -> range:
        """The items whose rows this process holds: all, unless the table is sharded."""
        table = self.items
        return table.own if isinstance(table, ShardedParameter) else range(len(table))

    @torch.no_grad()
    def _keys_by_block(self) -> Tensor:
        """The keys of a table so large that no temporary may have its size."""
        table = self.items
        own = self.own_items
        width = self.head.keys(self.positions[:1]).shape[1]
        if isinstance(table, MappedParameter):
            keys = table.new_mapped(width)
        else:
            keys = table.new_empty(len(own), width)
        for block in row_blocks(range(len(own))):
            embeddings = table[block.start : block.stop].to(self.device)
            if self.features:
                rows = torch.arange(block.start, block.stop, device=self.device) + own.start
                embeddings = self.features(embeddings, rows)
            keys[block.start : block.stop] = self.head.keys(embeddings)
        return keys

    def trained_keys(self) -> Tensor:
        """The keys without the cold items'. As negatives, those would teach it to shun features."""
        return self.keys()[: self.features.trained] if self.features else self.keys()


class Ensemble(nn.Module):
    """Networks that train side by side, each on its own loss, and score by their mean.

    It is no `ModuleList`, because the engine takes the children of those for an encoder's blocks.
    """

    def __init__(self, members: Sequence[SequenceNetwork]) -> None:
        super().__init__()
        for number, member in enumerate(members, 1):
            self.add_module(f"member{number}", member)


Networks = SequenceNetwork | Ensemble


def members_of(networks: Networks) -> list[Any]:
    """The members of an ensemble, or the one network. All are of one class."""
    return list(networks.children()) if isinstance(networks, Ensemble) else [networks]
