"""One update: each worker accumulates its microbatches' gradients, then all reduce and step."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from seqrec.contracts import Dataset, Shardable, Update
from seqrec.engine.distributed.hardware import seed_torch
from seqrec.engine.distributed.tensor_parallel import ParallelGroups
from seqrec.engine.learner import Learner
from seqrec.engine.memory import is_out_of_memory
from seqrec.engine.plan.batching import Ids, SeedKey, Seeds, assign_to_workers, padded_tokens
from seqrec.engine.plan.planner import Operation
from seqrec.engine.plan.prefetch import BatchLoader
from seqrec.engine.strategy import Strategy
from seqrec.errors import Diverged, InputError

log = logging.getLogger(__name__)


@dataclass
class LossSums:
    """One worker's sums over an update. They stay on the device, so the host does not wait."""

    statistics: dict[str, Tensor | float]
    splits: int
    """How many more microbatches there were than planned, for lack of memory."""
    total: Tensor | float = 0.0
    weight: float = 0.0
    data_seconds: float = 0.0


@dataclass(frozen=True)
class UpdateResult:
    """What an update did, over all workers. Every worker gets the same."""

    update: Update
    total: float
    weight: float
    flags: set[str]
    """Those that any worker has raised."""


class Updater:
    """Runs a plan's operations, with one gradient reduction and one optimiser step for each."""

    def __init__(self, strategy: Strategy, seeds: Seeds, groups: ParallelGroups) -> None:
        self._strategy = strategy
        self._groups = groups
        self._loader = BatchLoader(seeds, groups.world.device)
        # A microbatch of this many padded tokens has run out of memory.
        self._too_large = math.inf

    def prefetch(self, dataset: Dataset, operation: Operation) -> None:
        """Start making the batches of an operation that comes soon."""
        for ids, key in self._own_microbatches(dataset, operation):
            self._loader.prefetch(dataset, ids, key)

    def update(
        self,
        dataset: Dataset,
        operation: Operation,
        plateaus: int,
        read_flags: Callable[[], Mapping[str, bool]],
    ) -> UpdateResult:
        """Run one operation on all workers.

        Each worker's flags are read after its backward passes, and share the all-reduce of the
        losses, so that agreeing to stop or to save costs no further collective.
        """
        began = time.monotonic()
        learner = self._strategy.learners[operation.learner]
        accumulate = self._accumulate_sharded if learner.shards else self.accumulate
        own = accumulate(dataset, operation)
        learner.gradients.all_reduce(self._groups.data)
        counts = {"loss": own.total, "weight": own.weight, "splits": own.splits}
        counts |= {f"task {name}": value for name, value in own.statistics.items()}
        if not self._groups.tensor.is_leader:
            # The shards of one model have all computed the same loss.
            counts = dict.fromkeys(counts, 0.0)
        # The one place in an update where the host waits for a GPU.
        counts["squared norm"] = self._squared_norm(learner)
        flags = read_flags()
        sums = self._groups.world.all_reduce_scalars({**counts, **flags})
        examples = sum(map(len, operation.microbatches))
        divisor = examples if learner.settings.normalize_by == "examples" else sums["weight"]
        step = learner.update(sums["loss"], divisor, math.sqrt(sums["squared norm"]), plateaus)
        totals = {name: sums[f"task {name}"] for name in own.statistics}
        token_counts = {n: round(totals.pop(n)) for n in own.statistics if n.endswith("_tokens")}
        update = Update(
            **vars(step),
            epoch=operation.key[0],
            step=self._strategy.main.step,
            loss=sums["loss"] / sums["weight"],
            statistics={name: total / sums["weight"] for name, total in totals.items()},
            weight=sums["weight"],
            token_counts=token_counts,
            loss_scale=learner.loss_scale,
            examples=examples,
            tokens=sum(int(dataset.costs[ids].sum()) for ids in operation.microbatches),
            splits=int(sums["splits"]),
            seconds=time.monotonic() - began,
            data_seconds=own.data_seconds,
            teacher=None if operation.is_main else operation.learner,
        )
        raised = {name for name in flags if sums[name]}
        return UpdateResult(update, sums["loss"], sums["weight"], raised)

    def accumulate(self, dataset: Dataset, operation: Operation) -> LossSums:
        """Leave the gradients of this worker's microbatches in the operation's learner.

        If one runs out of memory, those of its size are halved and the update starts again: a
        backward pass that failed has left part of its gradient behind.
        """
        learner = self._strategy.learners[operation.learner]
        planned = len(self._own_indices(dataset, operation))
        while True:
            learner.begin_update()
            microbatches = list(self._own_microbatches(dataset, operation))
            names = self._strategy.statistics(learner)
            sums = LossSums(dict.fromkeys(names, 0.0), splits=len(microbatches) - planned)
            for ids, key in microbatches:
                try:
                    self._forward_backward(learner, self._load(dataset, ids, key, sums), sums)
                except (MemoryError, RuntimeError) as error:
                    # The other shards of a split model would not know to start again.
                    if not is_out_of_memory(error) or len(ids) == 1 or self._groups.is_split:
                        raise
                    self._too_large = padded_tokens(ids, dataset.costs)
                    log.warning(
                        "A microbatch of %d tokens ran out of memory. All that large are now "
                        "split, so another run may end on other weights. To avoid it, lower "
                        "train.microbatch_tokens.",
                        self._too_large,
                    )
                    break
            else:
                self._loader.discard(operation.key)
                return sums

    def _accumulate_sharded(self, dataset: Dataset, operation: Operation) -> LossSums:
        """`accumulate` with sharded tables, which all workers look up together, once."""
        strategy = self._strategy
        learner = strategy.learners[operation.learner]
        learner.begin_update()
        sums = LossSums(dict.fromkeys(strategy.statistics(learner), 0.0), splits=0)
        began = time.monotonic()
        microbatches = self._own_microbatches(dataset, operation)
        batches = [self._loader.take(dataset, ids, key) for ids, key in microbatches]
        sums.data_seconds = time.monotonic() - began
        read = [cast(Shardable, strategy.task).table_rows(batch) for _, batch in batches]
        # A worker may have no microbatch.
        rows = torch.cat([torch.empty(0, dtype=torch.int64), *read]).unique()
        # The main learner's loss may also run the others' models.
        readers = strategy.learners if operation.is_main else [learner]
        tables = [table for each in readers for table in each.shards.values()]
        for table in tables:
            table.prefetch(rows)
        for seed, batch in batches:
            seed_torch(seed, self._groups.world.device)
            self._forward_backward(learner, batch, sums)
        for table in tables:
            table.release()
        return sums

    def _own_indices(self, dataset: Dataset, operation: Operation) -> list[int]:
        data = self._groups.data
        return assign_to_workers(operation.microbatches, dataset.costs, data.size)[data.rank]

    def _own_microbatches(
        self, dataset: Dataset, operation: Operation
    ) -> Iterator[tuple[Ids, SeedKey]]:
        for index in self._own_indices(dataset, operation):
            ids = operation.microbatches[index]
            yield from self._split_to_fit(ids, dataset.costs, (*operation.key, index))

    def _split_to_fit(self, ids: Ids, costs: Ids, key: SeedKey) -> Iterator[tuple[Ids, SeedKey]]:
        if len(ids) == 1 or padded_tokens(ids, costs) < self._too_large:
            yield ids, key
        else:
            for index, half in enumerate(np.array_split(ids, 2)):
                yield from self._split_to_fit(half, costs, (*key, index))

    def _load(self, dataset: Dataset, ids: Ids, key: SeedKey, sums: LossSums) -> Any:
        """The batch. It also seeds torch for that batch's dropout."""
        began = time.monotonic()
        seed, batch = self._loader.take(dataset, ids, key)
        sums.data_seconds += time.monotonic() - began
        seed_torch(seed, self._groups.world.device)
        return batch

    def _forward_backward(self, learner: Learner, batch: Any, sums: LossSums) -> None:
        world = self._groups.world
        precision = learner.settings.precision
        dtype = None if precision == "float32" else getattr(torch, precision)
        anomalies = _detect_anomalies(learner) if learner.settings.detect_anomaly else nullcontext()
        autocast = torch.autocast(world.device.type, dtype) if dtype else nullcontext()
        losses = self._strategy.losses(learner, batch)
        with world.detect_lost_workers(), anomalies:
            while True:
                # The forward pass runs inside `next`. Autocast must not cover the backward pass.
                with autocast:
                    computed = next(losses, None)
                if computed is None:
                    return
                loss, objective = computed
                learner.backward(objective)
                sums.total += loss.total.detach().double()
                sums.weight += loss.weight
                for name, value in loss.statistics.items():
                    sums.statistics[name] += value.detach().double()

    def _squared_norm(self, learner: Learner) -> float:
        """This worker's share of the gradient's squared norm.

        Rounding could differ between machines, so only the first replica counts. Of that replica's
        shards, the first counts the unsplit parameters. Each worker counts its own rows of a
        sharded table.
        """
        groups = self._groups
        if groups.data.is_leader:
            norm = learner.gradient_norm(None if groups.tensor.is_leader else groups.shard_axes)
        else:
            norm = learner.gradient_norm(learner.shards) if learner.shards else 0.0
        return norm * norm


@contextmanager
def _detect_anomalies(learner: Learner) -> Iterator[None]:
    """Raise `Diverged` at the first NaN of a backward pass. Torch logs where it came from."""
    if learner.settings.precision == "float16":
        raise InputError(
            "float16 overflows by design, which train.detect_anomaly would take for a fault. "
            "Use another train.precision."
        )
    try:
        with torch.autograd.set_detect_anomaly(True):
            yield
    except RuntimeError as error:
        if "returned nan" not in str(error):
            raise
        raise Diverged(
            f"Update {learner.step + 1} has an anomaly, so no model was saved: {error}"
        ) from error
