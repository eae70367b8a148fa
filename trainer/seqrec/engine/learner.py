"""A model in training, and its optimiser step."""

import math
from collections.abc import Container
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seqrec.engine.optim.adagrad import RowwiseAdagrad
from seqrec.engine.optim.ema import ExponentialAverage
from seqrec.engine.optim.gradients import Gradients
from seqrec.engine.optim.optimizers import build_optimizers
from seqrec.engine.optim.schedules import DropoutSchedule, learning_rate
from seqrec.engine.state import StateDict, prefixed, under
from seqrec.errors import Diverged
from seqrec.nn.rows import RowParameter, table_gradients_in_place
from seqrec.nn.sharded_rows import sharded_tables
from seqrec.settings import TrainSettings

# A loss here is a sum, so its gradient starts thousands of times as large as a mean's.
_INITIAL_SCALE = 2.0**4
_MIN_SCALE = 2.0**-14
_SCALE_GROWTH_INTERVAL = 1000


@dataclass(frozen=True)
class OptimizerStep:
    """What one step did. It is skipped when the gradient has overflowed float16."""

    learning_rate: float
    gradient_norm: float
    clipped: bool = False
    skipped: bool = False


class Learner:
    """A model with its gradients, optimisers, schedules and moving average.

    In float16 it also scales the loss dynamically (Micikevicius et al. 2018).
    """

    def __init__(self, model: nn.Module, settings: TrainSettings, total_updates: int) -> None:
        self.model = model
        self.settings = settings
        self.total_updates = total_updates
        self.step = 0
        self._scales_loss = settings.precision == "float16"
        self.loss_scale = _INITIAL_SCALE if self._scales_loss else 1.0
        self._finite_updates = 0
        self._dropout = DropoutSchedule(model, settings)
        self._average = (
            ExponentialAverage(model, settings.average_rate) if settings.average_rate else None
        )
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        tables = {name: p for name, p in self._parameters.items() if isinstance(p, RowParameter)}
        dense = {name: p for name, p in self._parameters.items() if name not in tables}
        self.shards = sharded_tables(model)
        self.gradients = Gradients(dense, tables)
        self._optimizers = build_optimizers(model, dense, settings)
        self._adagrad = RowwiseAdagrad(tables, settings)

    @property
    def result(self) -> nn.Module:
        """The model to validate and to keep: the moving average, if there is one."""
        return self.model if self._average is None else self._average.model()

    def is_below_stop_rate(self, plateaus: int) -> bool:
        """Whether, after the warm-up, the next rate is below `train.stop_learning_rate`."""
        floor = self.settings.stop_learning_rate
        if floor is None or self.step <= self.settings.warmup_updates:
            return False
        return learning_rate(self.settings, self.step, self.total_updates, plateaus) < floor

    def begin_update(self) -> None:
        self.model.train()
        self._dropout.set(self.step)
        self.gradients.zero_()

    def backward(self, loss: Tensor) -> None:
        with table_gradients_in_place():
            (loss * self.loss_scale if self._scales_loss else loss).backward()

    def gradient_norm(self, only: Container[str] | None = None) -> float:
        return self.gradients.norm(only).item() / self.loss_scale

    def update(self, total: float, weight: float, norm: float, plateaus: int = 0) -> OptimizerStep:
        """Step on the mean loss, `total / weight`. The gradients and their `norm` are the sum's."""
        rate = learning_rate(self.settings, self.step, self.total_updates, plateaus)
        norm /= weight
        if not math.isfinite(total):
            raise self._diverged("loss")
        if not math.isfinite(norm):
            if not self._scales_loss or self.loss_scale <= _MIN_SCALE:
                raise self._diverged("gradient")
            self.loss_scale /= 2
            self._finite_updates = 0
            self.step += 1
            return OptimizerStep(rate, norm, skipped=True)
        clip = self.settings.clip_norm
        shrink = clip / norm if clip is not None and norm > clip else 1.0
        self.gradients.mul_(shrink / weight / self.loss_scale)
        self._apply(rate)
        self._finite_updates += 1
        if self._scales_loss and self._finite_updates % _SCALE_GROWTH_INTERVAL == 0:
            self.loss_scale *= 2
        return OptimizerStep(rate, norm, clipped=shrink < 1)

    def check_weights(self) -> None:
        """Raise if a weight is not finite. No later loss shows an overflow in the last update."""
        norms = {name: torch.linalg.vector_norm(p.data) for name, p in self._parameters.items()}
        for name, shard in self.shards.items():
            # So that all workers fail together.
            shard.workers.all_reduce(norms[name])
        if not all(norm.isfinite() for norm in norms.values()):
            raise self._diverged("size of the weights")

    def state(self) -> StateDict:
        tensors = prefixed("weights", self.model.state_dict())
        if self._average is not None:
            tensors |= self._average.state()
        tensors |= prefixed("optimizer", self._optimizer_state())
        metadata = {"step": self.step, "loss_scale": self.loss_scale, "calm": self._finite_updates}
        return StateDict(tensors, metadata)

    def restore(self, state: StateDict) -> None:
        self.model.load_state_dict(under("weights", state.tensors))
        if self._average is not None:
            self._average.restore(state.tensors)
        for name, tensor in self._optimizer_state().items():
            tensor.copy_(state.tensors[f"optimizer/{name}"])
        self.step = state.metadata["step"]
        self.loss_scale = state.metadata["loss_scale"]
        self._finite_updates = state.metadata["calm"]

    def _optimizer_state(self) -> dict[str, Tensor]:
        states = [*(each.state for each in self._optimizers), self._adagrad.state]
        return {name: tensor for state in states for name, tensor in state.items()}

    def _apply(self, rate: float) -> None:
        if self._average is not None:
            self._average.before_step(self.gradients.sparse)
        for optimizer in self._optimizers:
            optimizer.step(rate)
        self._adagrad.step(self.gradients.sparse, rate)
        self.step += 1
        if self._average is not None and self.step % self.settings.average_every == 0:
            self._average.after_step(self.step)

    def _diverged(self, what: str) -> Diverged:
        other = ", or use another train.precision" if self._scales_loss else ""
        return Diverged(
            f"Training diverged: the {what} is not finite after {self.step} updates, so no model "
            f"was saved. Lower train.learning_rate (now {self.settings.learning_rate:g}){other}."
        )
