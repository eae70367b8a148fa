"""Which weights a phase ends on: the best on validation, the mean of the last few, or the last."""

import logging
from collections import deque
from dataclasses import dataclass

from torch import Tensor, nn

from seqrec.contracts import Trainable, Validation
from seqrec.engine.plan import Seeds
from seqrec.engine.state import State, prefixed, under
from seqrec.engine.team import Team
from seqrec.engine.validation import Validator
from seqrec.settings import TrainSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kept:
    kept_epoch: int
    kept_update: int | None = None
    """None in the checkpoint of an older release."""
    averaged: int = 1
    """The weights are the mean of this many, of which the newest are from that update."""


class Selection:
    def __init__(self, task: Trainable, settings: TrainSettings, seeds: Seeds, team: Team) -> None:
        self._goal = task.goal
        dataset = task.validation_set() if settings.validation else None
        self._validator = (
            None if dataset is None else Validator(task, dataset, settings, seeds, team)
        )
        count = settings.average_last
        self._latest: deque[dict[str, Tensor]] = deque(maxlen=count if count > 1 else 0)

    @property
    def looks(self) -> bool:
        """Whether it has any use for weights before the last."""
        return bool(self._validator or self._latest.maxlen)

    @property
    def plateaus(self) -> int:
        return self._validator.record.plateaus if self._validator else 0

    @property
    def out_of_patience(self) -> bool:
        return self._validator is not None and self._validator.patience_left == 0

    def is_best(self, step: int) -> bool:
        return self._validator is not None and self._validator.record.best_step == step

    def review(self, model: nn.Module, epoch: int, step: int) -> Validation | None:
        validation = self._validator.validate(model, epoch, step) if self._validator else None
        if self._latest.maxlen:
            self._latest.append(State(model.state_dict()).frozen().tensors)
        return validation

    def choose(self, model: nn.Module, epoch: int, step: int) -> Kept:
        """Load the chosen weights into the model, which has the last ones."""
        if len(self._latest) > 1:
            model.load_state_dict(_mean(list(self._latest)))
            if self._is_no_worse(model):
                return Kept(epoch, step, len(self._latest))
        if self._validator is None:
            return Kept(epoch, step)
        model.load_state_dict(self._validator.best_weights)
        return Kept(self._validator.record.best_epoch, self._validator.record.best_step)

    def state(self) -> dict[str, State]:
        parts = {"validation": self._validator.state()} if self._validator else {}
        if self._latest:
            parts["latest"] = State(facts={"count": len(self._latest)})
            for number, weights in enumerate(self._latest):
                parts["latest"].tensors.update(prefixed(str(number), weights))
        return parts

    def restore(self, saved: State) -> None:
        if self._validator:
            self._validator.restore(saved.part("validation"))
        if "latest" in saved.facts:
            latest = saved.part("latest")
            self._latest.extend(under(str(n), latest.tensors) for n in range(latest.facts["count"]))

    def _is_no_worse(self, mean: nn.Module) -> bool:
        if self._validator is None:
            return True
        metrics, best = self._validator.measure(mean), self._validator.record.best
        assert best is not None
        name = self._goal.metric
        log.info(
            "train: validation %s is %.4f for the mean of the last %d weights, and %.4f at best",
            name,
            metrics[name],
            len(self._latest),
            best[name],
        )
        return self._goal.gain(metrics, over=best) >= 0


def _mean(weights: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """As an offset from the last, so that what is frozen keeps its bits."""
    return {
        name: last + sum(each[name] - last for each in weights) / len(weights)
        if last.is_floating_point()
        else last
        for name, last in weights[-1].items()
    }
