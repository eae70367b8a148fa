"""An update's gradients: dense ones in one buffer, and of large tables the rows that were read."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from seqrec.engine.distributed.group import WorkerGroup
from seqrec.nn.rows import RowParameter, add_rows, distinct_rows, large_zeros
from seqrec.nn.sharded_rows import ShardedParameter, shard_size


@dataclass(frozen=True)
class RowGradients:
    """A table's sparse gradient: distinct rows [n] in ascending order, and their [n, ...]."""

    rows: Tensor
    gradients: Tensor


class Gradients:
    """A model's gradients. After `all_reduce`, `sparse` holds those of the large tables.

    Of a sharded table it holds this worker's rows, counted from the shard's first.
    """

    def __init__(self, dense: dict[str, nn.Parameter], tables: dict[str, RowParameter]) -> None:
        self._dense = dense
        self._tables = tables
        # One buffer, so that one all-reduce covers every dense parameter.
        sizes = [parameter.numel() for parameter in dense.values()]
        self._flat = next(iter(dense.values())).new_zeros(sum(sizes))
        for parameter, piece in zip(dense.values(), self._flat.split(sizes), strict=True):
            parameter.grad = piece.view_as(parameter)
        self.sparse: dict[str, RowGradients] = {}
        # Kept between updates, because new memory of this size would be faulted in each time.
        self._room = {name: self._flat.new_empty(0, *t.shape[1:]) for name, t in tables.items()}

    def zero_(self) -> None:
        self._flat.zero_()
        self.sparse = {}
        for table in self._tables.values():
            table.row_gradients.clear()

    def all_reduce(self, group: WorkerGroup) -> None:
        """Sum over the microbatches and the workers. Of a table, only the rows read are sent."""
        group.all_reduce(self._flat)
        for name, table in self._tables.items():
            # A worker may have read no rows.
            no_rows = self._flat.new_empty(0, dtype=torch.int64)
            no_gradients = self._flat.new_empty(0, *table.shape[1:])
            zeros = partial(self._zeros, name)
            summed = _coalesced(table, [(no_rows, no_gradients), *table.row_gradients], zeros)
            table.row_gradients.clear()
            if isinstance(table, ShardedParameter):
                summed = _sent_to_owners(table, summed)
            elif group.size > 1:
                rows = group.all_gather(summed.rows)
                gradients = group.all_gather(summed.gradients)
                # These are copies, so their sum may overwrite this worker's own.
                summed = _coalesced(table, list(zip(rows, gradients, strict=True)), zeros)
            self.sparse[name] = summed

    def _zeros(self, name: str, rows: int) -> Tensor:
        """[rows, ...] Room for a table's gradient, which lasts until the next update."""
        room = self._room[name]
        if len(room) >= rows:
            return room[:rows].zero_()
        self._room[name] = large_zeros((rows + rows // 8, *room.shape[1:]), like=room)
        return self._room[name][:rows]

    def norm(self, only: Container[str] | None = None) -> Tensor:
        """The L2 norm over all parameters, or over those with these names."""
        named = {name: p.grad for name, p in self._dense.items() if p.grad is not None}
        named |= {name: each.gradients for name, each in self.sparse.items()}
        return nn.utils.get_total_norm([g for n, g in named.items() if only is None or n in only])

    def mul_(self, factor: float) -> None:
        self._flat.mul_(factor)
        for each in self.sparse.values():
            each.gradients.mul_(factor)


def _sent_to_owners(table: ShardedParameter, own: RowGradients) -> RowGradients:
    """Send each row's gradient to the worker that holds it, and sum those of this shard."""
    workers = table.workers
    owners = own.rows // shard_size(table.total, workers.size)
    counts = owners.bincount(minlength=workers.size).tolist()
    rows = workers.all_to_all(list(own.rows.split(counts)))
    gradients = workers.all_to_all(list(own.gradients.split(counts)))
    summed = _coalesced(table, list(zip(rows, gradients, strict=True)))
    return RowGradients(summed.rows - table.own.start, summed.gradients)


def _coalesced(
    table: RowParameter,
    pieces: list[tuple[Tensor, Tensor]],
    zeros: Callable[[int], Tensor] | None = None,
) -> RowGradients:
    """Sum the gradients of repeated rows, over pairs of rows and their gradients.

    `zeros` gives the room for so many sums.
    """
    height = table.total if isinstance(table, ShardedParameter) else len(table)
    rows, slots = distinct_rows(torch.cat([rows for rows, _ in pieces]), height)
    sums = zeros(len(rows)) if zeros else pieces[0][1].new_zeros(len(rows), *table.shape[1:])
    for (_, gradients), own in zip(pieces, slots.split([len(r) for r, _ in pieces]), strict=True):
        add_rows(sums, own, gradients)
    return RowGradients(rows, sums)
