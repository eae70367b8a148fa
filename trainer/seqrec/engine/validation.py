"""Validation during training, early stopping, and choosing the weights that a phase ends on."""

import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from seqrec.contracts import Criteria, Dataset, Goal, Metrics, Trainable, Validation
from seqrec.engine.distributed import signals
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.engine.distributed.table_shards import is_sharded
from seqrec.engine.memory import is_out_of_memory
from seqrec.engine.plan.batching import Ids, RandomStream, Seeds, assign_to_workers, microbatches
from seqrec.engine.state import StateDict, prefixed, under
from seqrec.errors import InputError, Stopped
from seqrec.settings import TrainSettings, words

log = logging.getLogger(__name__)

_ORDER = "_microbatch"


@dataclass
class ValidationRecord:
    """What early stopping remembers. The field names are those of stored checkpoints."""

    count: int = 0
    since_best: int = 0
    best: Metrics | None = None
    best_epoch: int = 0
    best_step: int | None = None
    plateaus: int = 0
    # For `train.stop_on`: validations since any of its metrics improved, and each one's best.
    since_any_gain: int = 0
    bests: Metrics = field(default_factory=dict)


class Validator:
    """Scores the validation set, or a fixed sample of it, on all workers."""

    def __init__(
        self,
        task: Trainable,
        dataset: Dataset,
        settings: TrainSettings,
        seeds: Seeds,
        group: WorkerGroup,
    ) -> None:
        self._task = task
        self._dataset = dataset
        self._settings = settings
        self._seeds = seeds
        self._group = group
        shuffled = seeds.rng(RandomStream.VALIDATION).permutation(len(dataset.costs))
        size = settings.validation_sample or len(shuffled)
        self._sample = np.sort(shuffled[:size])
        self._rest = np.sort(shuffled[size:])

    def measure(self, model: nn.Module, in_full: bool = False) -> tuple[Metrics, Metrics | None]:
        """The metrics on the sample and, if they are asked for and differ, on all examples."""
        rows = self._score(model, self._sample)
        metrics = self._summarize(rows)
        if in_full and len(self._rest):
            return metrics, self._summarize(rows, self._score(model, self._rest))
        return metrics, None

    def _summarize(self, *frames: pl.DataFrame | None) -> Metrics:
        rows = [frame for frame in frames if frame is not None]
        return self._group.run_on_leader(lambda: self._task.summarize(pl.concat(rows)))

    @torch.no_grad()
    def _score(self, model: nn.Module, ids: Ids) -> pl.DataFrame | None:
        """On the leader, each example's row once, in an order that no worker count changes."""
        model.eval()
        costs = self._dataset.costs
        group = self._group
        batches = microbatches(ids, costs, self._settings.microbatch_tokens)
        if is_sharded(self._task):
            return self._score_together(model, batches)
        frames = [
            rows.with_columns(pl.lit(number).alias(_ORDER))
            for number in assign_to_workers(batches, costs, group.size)[group.rank]
            if not signals.pending()
            for rows in self._rows(model, batches[number], number)
        ]
        self._stop_if_told()
        rows = group.gather(pl.concat(frames) if frames else None)
        return None if rows is None else rows.sort(_ORDER, maintain_order=True).drop(_ORDER)

    def _score_together(self, model: nn.Module, batches: list[Ids]) -> pl.DataFrame | None:
        """The same with sharded tables: every worker scores each batch against its own rows."""
        frames = []
        for number, ids in enumerate(batches):
            self._stop_if_told()
            batch = self._dataset.collate(ids, self._seeds.rng(RandomStream.VALIDATION, number))
            frames.append(self._task.score(model, batch))
        return pl.concat(frames) if self._group.is_leader else None

    def _stop_if_told(self) -> None:
        if self._group.all_reduce_scalars({"stop": signals.pending()})["stop"]:
            raise Stopped("Training was told to stop.")

    def _rows(self, model: nn.Module, ids: Ids, number: int) -> Iterator[pl.DataFrame]:
        """One microbatch's scores. It is halved until it fits in memory."""
        try:
            batch = self._dataset.collate(ids, self._seeds.rng(RandomStream.VALIDATION, number))
            yield self._task.score(model, batch)
            return
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or len(ids) == 1:
                raise
        for half in np.array_split(ids, 2):
            yield from self._rows(model, half, number)


def _criteria(task: Trainable, names: list[str]) -> list[Goal]:
    offered = task.criteria if isinstance(task, Criteria) else ()
    goals = {goal.metric: goal for goal in (task.goal, *offered)}
    for name in names:
        if name not in goals:
            raise InputError(
                f"Validation has no metric '{name}' (train.stop_on). "
                f"Choose among: {', '.join(goals)}."
            )
    return [goals[name] for name in names]


@dataclass(frozen=True)
class KeptWeights:
    """Which weights a phase has ended on. The field names are stored."""

    kept_epoch: int
    kept_update: int | None = None
    """None in the checkpoint of an older release."""
    averaged: int = 1
    """The weights are the mean of this many, of which the newest are from that update."""


class ModelSelector:
    """Chooses a phase's weights: the mean of the last few, the best on validation, or the last."""

    def __init__(
        self, task: Trainable, settings: TrainSettings, seeds: Seeds, group: WorkerGroup
    ) -> None:
        self._goal = task.goal
        self._settings = settings
        dataset = task.validation_set() if settings.validation else None
        self._validator = None
        self._criteria: list[Goal] = []
        if dataset is not None:
            self._validator = Validator(task, dataset, settings, seeds, group)
            self._criteria = _criteria(task, words(settings.stop_on))
        self.record = ValidationRecord()
        self._best_weights: dict[str, Tensor] = {}
        count = settings.average_last
        self._recent: deque[dict[str, Tensor]] = deque(maxlen=count if count > 1 else 0)

    @property
    def is_active(self) -> bool:
        """Whether it validates or averages, and so needs to see weights during training."""
        return bool(self._validator or self._recent.maxlen)

    @property
    def patience_left(self) -> int | None:
        patience = self._settings.patience
        waited = self.record.since_any_gain if self._criteria else self.record.since_best
        return None if patience is None else patience - waited

    def consider(self, model: nn.Module, epoch: int, step: int) -> Validation | None:
        """Take the model's current weights as a candidate."""
        validation = None
        if self._validator:
            every = self._settings.full_validation_every
            in_full = bool(every and (self.record.count + 1) % every == 0)
            # Nothing changes before this returns, so one that is cut short can be done again.
            metrics, full = self._validator.measure(model, in_full)
            # Only the sample decides, because figures from different examples cannot be compared.
            self._remember(model, metrics, epoch, step)
            validation = Validation(epoch, step, metrics, full, self.patience_left)
        if self._recent.maxlen:
            self._recent.append(StateDict(model.state_dict()).cpu_copy().tensors)
        return validation

    def _remember(self, model: nn.Module, metrics: Metrics, epoch: int, step: int) -> None:
        record = self.record
        record.count += 1
        record.since_best += 1
        if record.best is None or self._goal.gain(metrics, over=record.best) > 0:
            record.best = metrics
            record.best_epoch = epoch
            record.best_step = step
            record.since_best = 0
            # The former best are freed before the new ones are copied.
            self._best_weights = {}
            self._best_weights = StateDict(model.state_dict()).cpu_copy().tensors
        elif record.since_best % self._settings.plateau_patience == 0:
            record.plateaus += 1
        record.since_any_gain += 1
        for goal in self._criteria:
            if goal.metric not in record.bests or goal.gain(metrics, over=record.bests) > 0:
                record.bests[goal.metric] = metrics[goal.metric]
                record.since_any_gain = 0

    def choose(self, model: nn.Module, epoch: int, step: int) -> KeptWeights:
        """Load the chosen weights into the model, which has the last ones."""
        if len(self._recent) > 1:
            model.load_state_dict(_mean(list(self._recent)))
            if self._is_no_worse(model):
                return KeptWeights(epoch, step, len(self._recent))
        if self._validator is None:
            return KeptWeights(epoch, step)
        model.load_state_dict(self._best_weights)
        return KeptWeights(self.record.best_epoch, self.record.best_step)

    def state(self) -> dict[str, StateDict]:
        sections = {}
        if self._validator:
            sections["validation"] = StateDict(self._best_weights, asdict(self.record))
        if self._recent:
            sections["latest"] = StateDict(metadata={"count": len(self._recent)})
            for number, weights in enumerate(self._recent):
                sections["latest"].tensors.update(prefixed(str(number), weights))
        return sections

    def restore(self, saved: StateDict) -> None:
        if self._validator:
            self._best_weights = saved.section("validation").tensors
            self.record = ValidationRecord(**saved.metadata["validation"])
        if "latest" in saved.metadata:
            latest = saved.section("latest")
            self._recent.extend(
                under(str(n), latest.tensors) for n in range(latest.metadata["count"])
            )

    def _is_no_worse(self, mean: nn.Module) -> bool:
        if self._validator is None:
            return True
        metrics, _ = self._validator.measure(mean)
        best = self.record.best
        assert best is not None
        name = self._goal.metric
        log.info(
            f"train: validation {name} is {metrics[name]:.4f} for the mean of the last "
            f"{len(self._recent)} weights, and {best[name]:.4f} at best"
        )
        return self._goal.gain(metrics, over=best) >= 0


def _mean(weights: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The mean, computed as an offset from the last, so that frozen weights keep their bits."""
    mean = dict(weights[-1])
    for name, last in weights[-1].items():
        if last.is_floating_point():
            mean[name] = last + sum(each[name] - last for each in weights) / len(weights)
    return mean
