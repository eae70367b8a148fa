"""Starting from an earlier model's weights: whether they fit, and copying them by id."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import polars as pl
import torch
from torch import Tensor

from seqrec.nn.sharded_rows import ShardedParameter, StoredParameter
from seqrec.tasks.common.arrays import UNKNOWN, rows_in

_LEAST_KNOWN_SHARE = 0.5


def changed_settings(
    before: Mapping[str, Any], now: Mapping[str, Any], ignored: Container[str] = ()
) -> list[str]:
    """A phrase for each key of the recipe's `model` section whose value is not the parent's."""
    return [
        f"model.{key} was {before.get(key)} and is {value}"
        for key, value in now.items()
        if key not in ignored and value != before.get(key)
    ]


def architecture_obstacle(changes: Sequence[str]) -> str | None:
    """The reason for `Training.start_from` to give, if there are any changes."""
    return f"the architecture has changed ({'; '.join(changes)})" if changes else None


def unknown_items_obstacle(known: int, total: int, unit: str) -> str | None:
    """The same if under half of the training events (the `unit`) are of the parent's items."""
    if known < _LEAST_KNOWN_SHARE * total:
        return f"most {unit} are of items that the champion does not know"
    return None


@torch.no_grad()
def copy_weights(
    target: Mapping[str, Tensor],
    target_ids: Mapping[str, pl.Series],
    source: Mapping[str, Tensor],
    source_ids: Mapping[str, pl.Series],
) -> None:
    """Copy a parent's tensors into a new network's, by name.

    The `ids` have, for each embedding table, the id of each row. Those tables are copied by id,
    since a vocabulary changes from night to night. A new id keeps its freshly initialised row.
    """
    for name, tensor in target.items():
        if isinstance(tensor, ShardedParameter):
            own_ids = target_ids[name].slice(tensor.own.start, len(tensor))
            table = source[name]
            assert isinstance(table, ShardedParameter | StoredParameter)
            tensor.copy_rows_(table, torch.from_numpy(rows_in(source_ids[name], own_ids)))
        elif name in target_ids:
            rows = torch.from_numpy(rows_in(source_ids[name], target_ids[name]))
            known = rows != UNKNOWN
            tensor[known] = source[name][rows[known]]
        else:
            tensor.copy_(source[name])
