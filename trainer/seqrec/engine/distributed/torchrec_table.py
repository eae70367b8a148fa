"""A table that TorchRec shards by row. Only a run with sharded tables imports this module."""

import logging
import warnings
from typing import Any, Self

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from torch import Tensor, nn
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedJaggedTensor
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, row_wise
from torchrec.distributed.types import ShardingEnv

from seqrec.engine.distributed.group import WorkerGroup, torchrun_number
from seqrec.nn.rows import ADAGRAD_EPS
from seqrec.nn.sharded_rows import ShardedParameter, shard_range, shard_size

_TABLE = "table"
_WEIGHT = f"embeddings.{_TABLE}.weight"

# A gradient is the whole update's mean already, and must not be divided by the number of workers.
set_gradient_division(False)
# TorchRec calls a function of torch's that logs advice for its callers.
logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)


class TorchRecTable(ShardedParameter):
    """A shard whose rows and Adagrad state are those of a row-wise `EmbeddingCollection`.

    TorchRec steps inside `backward`, before a gradient could be accumulated or clipped. So lookups
    leave no graph, and `step` makes one of its own for the update's final gradient.
    """

    workers: WorkerGroup
    _collection: Any

    @classmethod
    def zeros(cls, rows: int, width: int, workers: WorkerGroup, device: torch.device) -> Self:
        # Padded to equal shards, so that none is empty.
        padded = shard_size(rows, workers.size) * workers.size
        # The values that TorchRec draws and then zeroes must not advance the caller's generator.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            collection = _sharded_collection(padded, width, workers, device)
        count = len(shard_range(rows, workers))
        (weights,) = collection.state_dict()[_WEIGHT].local_shards()
        state = collection.fused_optimizer.state_dict()["state"][_WEIGHT]
        (squares,) = state[f"{_TABLE}.momentum1"].local_shards()
        table = cls(weights.tensor.detach()[:count])
        table.squares = squares.tensor[:count]
        table.total = rows
        table.workers = workers
        table._collection = collection
        return table

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = self.zeros(self.total, self.shape[1], self.workers, self.device)
        twin.data.copy_(self.data)
        memo[id(self)] = twin
        return twin

    @torch.no_grad()
    def read(self, rows: Tensor) -> Tensor:
        with self.workers.detect_lost_workers():
            return self._look_up(rows).to(self.device)

    @torch.enable_grad()
    def step(self, rows: Tensor, gradients: Tensor, rate: float) -> None:
        optimizer = self._collection.fused_optimizer
        for group in optimizer.param_groups:
            group["lr"] = rate
        # This only hands the rate to the kernel, which takes it in the forward pass.
        optimizer.step()
        with self.workers.detect_lost_workers():
            self._look_up(rows + self.own.start).backward(gradients)

    def _look_up(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.squares.device)
        ids = KeyedJaggedTensor([_TABLE], rows, lengths=rows.new_tensor([len(rows)]))
        with torch.autocast(rows.device.type, enabled=False):
            return self._collection(ids)[_TABLE].values()


def _sharded_collection(rows: int, width: int, workers: WorkerGroup, device: torch.device) -> Any:
    config = EmbeddingConfig(rows, width, _TABLE, feature_names=[_TABLE], init_fn=nn.init.zeros_)
    collection = EmbeddingCollection([config], torch.device("meta"))
    sharder = EmbeddingCollectionSharder(
        fused_params={
            "optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD,
            "eps": ADAGRAD_EPS,
            "stochastic_rounding": False,
            # By default a row outside the table would be read as row 0.
            "bounds_check_mode": BoundsCheckMode.FATAL,
        }
    )
    plan = construct_module_sharding_plan(
        collection,
        # On a CPU the default kernel corrupts the heap.
        {_TABLE: row_wise(compute_kernel="fused")},
        sharder,
        local_size=torchrun_number("LOCAL_WORLD_SIZE", workers.size),
        world_size=workers.size,
        device_type=device.type,
    )
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        environment = ShardingEnv.from_process_group(workers.process_group)
        return sharder.shard(collection, plan, environment, device)
