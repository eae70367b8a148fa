"""A model with its optimiser, its schedule and its weight average."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from seqrec.contracts import Loss
from seqrec.errors import SeqrecError
from seqrec.settings import TrainSettings


@dataclass(frozen=True)
class Step:
    loss: float
    weight: float
    learning_rate: float
    gradient_norm: float


def learning_rate(settings: TrainSettings, step: int, total: int) -> float:
    """The rate of update number `step`, counted from 0, of `total`."""
    if step < settings.warmup_updates:
        return settings.learning_rate * (step + 1) / settings.warmup_updates
    if settings.schedule == "constant":
        return settings.learning_rate
    return settings.learning_rate * (total - step) / (total - settings.warmup_updates)


class Learner:
    def __init__(self, model: nn.Module, settings: TrainSettings, total_updates: int) -> None:
        self.model = model
        self.settings = settings
        self.total_updates = total_updates
        self.step = 0
        self._parameters = list(model.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._parameters if p.ndim > 1]},
            {"params": [p for p in self._parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(
            groups,
            betas=(settings.beta1, settings.beta2),
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self._average = copy.deepcopy(model) if settings.average_rate else None

    @property
    def result(self) -> nn.Module:
        """The weights to validate and to keep."""
        return self.model if self._average is None else self._average

    def update(self, losses: Iterable[Loss]) -> Step:
        """One step on the weighted mean of the losses, each freed before the next is made."""
        self.model.train()
        self._optimizer.zero_grad()
        total, weight = 0.0, 0.0
        for loss in losses:
            loss.total.backward()
            total += loss.total.item()
            weight += loss.weight
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients).item() / weight
        if not math.isfinite(total + norm):
            raise self._diverged("gradient" if math.isfinite(total) else "loss")
        clip = self.settings.clip_norm
        shrink = clip / norm if clip is not None and norm > clip else 1.0
        for gradient in gradients:
            gradient.mul_(shrink / weight)
        rate = learning_rate(self.settings, self.step, self.total_updates)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._optimizer.step()
        self.step += 1
        self._update_average()
        return Step(total / weight, weight, rate, norm)

    def check_weights(self) -> None:
        """An overflow in the last update shows in no later loss."""
        if not all(parameter.square().sum().isfinite() for parameter in self._parameters):
            raise self._diverged("size of the weights")

    @torch.no_grad()
    def _update_average(self) -> None:
        if self._average is None:
            return
        # The second term lets the average forget the random first weights quickly.
        share = max(self.settings.average_rate, 9 / (self.step + 10))
        for average, parameter in zip(self._average.parameters(), self._parameters, strict=True):
            average.lerp_(parameter, share)

    def _diverged(self, what: str) -> SeqrecError:
        return SeqrecError(
            f"Training diverged: the {what} is not finite after {self.step} updates, so no model "
            f"was saved. Lower train.learning_rate (now {self.settings.learning_rate:g})."
        )
