"""A model's folder: `model.json` and safetensors files, with nothing to unpickle."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self, TypeVar

import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from seqrec.contracts import WeightsName
from seqrec.nn.rows import large_zeros, tables_from
from seqrec.nn.sharded_rows import StoredParameter
from seqrec.store.files import usual_permissions

NetworkT = TypeVar("NetworkT", bound=nn.Module)

_CONFIG = "model.json"


class ModelConfig(BaseModel):
    """The base of a task's `model.json`, whose fields are what it takes to build the network."""

    def save(self, folder: Path) -> None:
        (folder / _CONFIG).write_text(self.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _CONFIG).read_bytes())


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """Write a safetensors file that others may read, as the umask allows."""
    with usual_permissions(path):
        save_file(tensors, path)


def save_weights(state: dict[str, Tensor], folder: Path, name: WeightsName) -> None:
    """Write a network's `state_dict` as a model's scored or served weights."""
    save_tensors(state, folder / f"{name}.safetensors")


def load_weights(folder: Path, name: WeightsName) -> dict[str, Tensor]:
    """The `state_dict` that `save_weights` wrote, on the CPU."""
    return load_file(folder / f"{name}.safetensors")


def load_network(
    build: Callable[[], NetworkT],
    folder: Path,
    name: WeightsName,
    device: torch.device | str = "cpu",
) -> NetworkT:
    """The network that `build` makes, with the saved weights, in evaluation mode."""

    def undrawn(rows: int, width: int, std: float) -> nn.Parameter:
        return nn.Parameter(large_zeros((rows, width), like=torch.empty(0)))

    # Initialising its weights must not advance the caller's generator.
    with torch.random.fork_rng(devices=[]), tables_from(undrawn):
        network = build()
    network.load_state_dict(load_weights(folder, name))
    return network.to(device).eval()


def load_without_tables(build: Callable[[], NetworkT], folder: Path, name: WeightsName) -> NetworkT:
    """The same network with its large tables left in their file, for shards to copy rows from."""

    def shape_only(rows: int, width: int, std: float) -> nn.Parameter:
        return nn.Parameter(torch.empty(rows, width, device="meta"))

    with torch.random.fork_rng(devices=[]), tables_from(shape_only):
        network = build()
    # The file is memory-mapped, so a tensor that is not used is not read.
    weights = load_weights(folder, name)
    for key, table in network.named_parameters():
        if table.is_meta:
            weights[key] = StoredParameter.of(folder / f"{name}.safetensors", key, table.shape)
    network.load_state_dict(weights, assign=True)
    return network.eval()


def weights_fault(tensors: Iterable[Tensor]) -> str | None:
    """The fault to report if any of the served weights is NaN or infinite."""
    # A large table's temporaries would be larger than itself.
    blocks = (block for tensor in tensors for block in tensor.flatten().split(2**16))
    if all(block.isfinite().all() for block in blocks):
        return None
    return "Some of the served weights are not finite."
