"""A sequence network's state after each history, from two kernels."""

from typing import Self, cast

import numpy as np
from torch import Tensor, nn

from seqrec.nn.hstu import NORM_EPS, Hstu, HstuBlock
from seqrec.nn.kernels.cpu import library, tables
from seqrec.nn.kernels.cpu.hstu_last import FusedHstu
from seqrec.nn.rows import RowParameter
from seqrec.tasks.common.arrays import Floats
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.model.network import SequenceNetwork


class FusedNetwork:
    """`SequenceNetwork.last` in evaluation mode, for an HSTU with no item features or attributes.

    That takes over a hundred operators, whose overhead would be a third of one list's time.
    """

    def __init__(self, network: SequenceNetwork) -> None:
        blocks = cast(list[HstuBlock], list(cast(Hstu, network.encoder).blocks))
        weights = [block.weights() for block in blocks]
        self._encoder = FusedHstu(weights, blocks[0].heads, NORM_EPS, blocks[0].gate_eps)
        self._window = network.window
        self._items, self._width = network.items.shape
        self._tables = _tables_of(network)

    @classmethod
    def of(cls, network: SequenceNetwork) -> Self | None:
        """None if the kernels cannot stand in for this network."""
        if network.features or network.attributes or not isinstance(network.encoder, Hstu):
            return None
        given = [table for table in _tables_of(network) if table is not None]
        # A subclass of `RowParameter` may hold only some of its rows.
        is_whole = all(type(table) in (nn.Parameter, RowParameter) for table in given)
        return cls(network) if is_whole and all(map(tables.handles, given)) else None

    def last(self, histories: Sequences, as_of: Floats) -> Tensor:
        """[B, D] The state after the newest window of each history, none of which is empty."""
        items = np.ascontiguousarray(histories.items, np.int64)
        if not 0 <= items.min() <= items.max() < self._items:
            raise IndexError(f"Rows have to be from 0 to {self._items - 1}.")
        assert len(as_of) == len(histories)
        offsets = np.ascontiguousarray(histories.offsets, np.int64)
        lengths = np.minimum(offsets[1:] - offsets[:-1], self._window)
        sessions = histories.sessions
        events = (
            items,
            np.ascontiguousarray(histories.times, np.float64),
            None if sessions is None else np.ascontiguousarray(sessions, np.int32),
            np.ascontiguousarray(as_of, np.float64),
        )
        addresses = np.array([0 if each is None else each.data_ptr() for each in self._tables])
        x = np.empty((lengths.sum(), self._width), np.float32)
        times, next_times = np.empty((2, len(x)))
        inputs = offsets, lengths, len(lengths), *events, addresses, self._width
        library.call("embed_events", *inputs, x, times, next_times)
        return self._encoder.last(x, lengths, times, next_times)


def _tables_of(network: SequenceNetwork) -> list[Tensor | None]:
    """In the order of the kernel's `Tables`."""
    gaps = [network.gaps.until, network.gaps.since] if network.gaps else [None, None]
    return [network.positions, network.items, network.as_input, *gaps, network.session_start]
