"""Moving a batch to the model's device."""

import copy
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


def to_device(batch: T, device: torch.device) -> T:
    """A copy of an object, with the tensors in it and in its attributes on the device."""
    if isinstance(batch, Tensor):
        return batch.to(device)  # type: ignore[return-value]
    if device.type == "cpu" or not hasattr(batch, "__dict__"):
        return batch
    moved = copy.copy(batch)
    vars(moved).update({name: to_device(value, device) for name, value in vars(batch).items()})
    return moved
