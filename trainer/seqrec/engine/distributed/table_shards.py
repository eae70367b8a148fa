"""Building a model whose tables are sharded by row, and putting it together again in files."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from seqrec.contracts import Shardable, Trainable
from seqrec.engine.distributed import fbgemm
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.errors import InputError
from seqrec.nn.rows import tables_from
from seqrec.nn.sharded_rows import MappedParameter, row_blocks, sharded_tables, with_tables


def is_sharded(task: Trainable) -> bool:
    return isinstance(task, Shardable) and task.shards_tables


class ModelBuilder:
    """Builds a task's model: as it is, or with this worker's shard of each large table.

    Every worker has to make one, at the same point.
    """

    def __init__(self, task: Trainable, world: WorkerGroup, tables_on_host: bool) -> None:
        self._task = task
        self._device = torch.device("cpu") if tables_on_host else world.device
        self._workers = None
        if is_sharded(task):
            # A group of their own, since tables are built while the world's sends heartbeats.
            self._workers = world.duplicate()

    def build(self) -> nn.Module:
        if self._workers is None:
            return self._task.build()
        with tables_from(self._new_shard):
            return self._task.build()

    def _new_shard(self, rows: int, width: int, std: float) -> nn.Parameter:
        from seqrec.engine.distributed.torchrec_table import TorchRecTable

        assert self._workers is not None
        shard = TorchRecTable.zeros(rows, width, self._workers, self._device)
        return shard.draw_(std) if std else shard


@contextmanager
def torchrec_ready(world: WorkerGroup) -> Iterator[None]:
    """Check that TorchRec can be used, and give a lone worker the process group that it needs."""
    if find_spec("torchrec") is None:
        raise InputError(
            "model.shard_items needs TorchRec. With CUDA, run `pip install 'seqrec[shards,"
            "fbgemm-cuda]' 'torchrec==1.8.*'`. On a CPU, run `pip install 'seqrec[shards,"
            "fbgemm-cpu]'` and `pip install --no-deps 'torchrec==1.8.*'`."
        )
    if obstacle := fbgemm.obstacle():
        raise InputError(f"model.shard_items needs fbgemm, but {obstacle}")
    if dist.is_initialized():
        yield
        return
    backend = "cpu:gloo,cuda:nccl" if world.device.type == "cuda" else "gloo"
    store = dist.HashStore()  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=store, rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def outline(model: nn.Module) -> nn.Module:
    """The model with the whole tables' shapes, for counting its parameters."""
    shapes = {
        name: nn.Parameter(torch.empty(table.total, table.shape[1], device="meta"))
        for name, table in sharded_tables(model).items()
    }
    return with_tables(model, shapes) if shapes else model


def assemble(model: nn.Module, world: WorkerGroup, folder: Path) -> nn.Module:
    """On the leader, the ordinary model, whose tables it writes into this folder and maps.

    The rows pass through it a block at a time. The others have to call this too, and get the
    `outline`.
    """
    whole = {}
    for name, table in sharded_tables(model).items():
        path = folder / f"{name}.rows"
        with path.open("wb") as file:
            for block in row_blocks(range(table.total)):
                rows = torch.arange(block.start, block.stop if world.is_leader else block.start)
                file.write(table.read(rows).cpu().numpy().tobytes())
        if world.is_leader:
            whole[name] = MappedParameter.of(path, (table.total, table.shape[1]))
    return with_tables(model, whole) if world.is_leader else outline(model)
