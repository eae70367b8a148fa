"""Learning-rate and dropout schedules: functions of the step, with no state to resume."""

import math

from torch import nn

from seqrec.engine.plan.planner import value_after
from seqrec.errors import InputError
from seqrec.nn.dropout import AttentionDropout, Dropout
from seqrec.settings import TrainSettings, changes


def peak_rate(settings: TrainSettings) -> float:
    """The learning rate at the end of the warm-up.

    Noam's d^-½ · min(t^-½, t·w^-1.5) (Vaswani et al. 2017) is `inverse_sqrt` with a peak of
    (d·w)^-½.
    """
    if settings.schedule not in ("noam", "noam_step"):
        return settings.learning_rate
    assert settings.noam_width is not None
    return settings.learning_rate / math.sqrt(settings.noam_width * max(1, settings.warmup_updates))


def learning_rate(settings: TrainSettings, done: int, total: int, plateaus: int = 0) -> float:
    """The learning rate of the next update, when `done` of `total` updates are made."""
    peak = peak_rate(settings)
    warmup = settings.warmup_updates
    number = done + 1
    if settings.schedule == "noam_step":
        peak *= _step_decay(settings, number)
    if done < warmup:
        return peak * number / warmup
    match settings.schedule:
        case "constant":
            return peak
        case "linear":
            return peak * (total - done) / (total - warmup)
        case "plateau":
            floor = min(settings.min_learning_rate, peak)
            return max(floor, peak * settings.plateau_factor**plateaus)
        case "inverse_sqrt" | "noam" | "noam_step":
            return peak * math.sqrt(max(1, warmup) / number)
        case "step":
            return peak * _step_decay(settings, number)


def _step_decay(settings: TrainSettings, number: int) -> float:
    steps = max(0, (number - settings.decay_start) // settings.decay_every + 1)
    return settings.decay_factor**steps


class DropoutSchedule:
    """Sets a model's dropout rates by step. Before a schedule's first entry, they stay as built."""

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        layers = [each for each in model.modules() if isinstance(each, Dropout | nn.Dropout)]
        self._layers: list[tuple[nn.Module, str, float, dict[int, float]]] = []
        for key, of_attention in (("dropout", False), ("attention_dropout", True)):
            if schedule := changes(getattr(settings, f"{key}_schedule")):
                own = [e for e in layers if isinstance(e, AttentionDropout) == of_attention]
                if not own:
                    raise InputError(
                        f"This model has no {key.replace('_', ' ')} to change. "
                        f"Leave train.{key}_schedule out."
                    )
                for layer in own:
                    name = "rate" if isinstance(layer, Dropout) else "p"
                    self._layers.append((layer, name, getattr(layer, name), schedule))

    def set(self, done: int) -> None:
        for layer, name, first, schedule in self._layers:
            setattr(layer, name, value_after(schedule, done, first))
