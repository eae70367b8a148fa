"""The optimisers of dense parameters, on torch's functions and with their state by name.

The classes in `torch.optim` would import the compiler, which adds seconds to every restart.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim._adafactor import adafactor
from torch.optim.adamw import adamw

from seqrec.contracts import RateScaled
from seqrec.engine.memory import find_blocks
from seqrec.settings import TrainSettings

Parameters = dict[str, nn.Parameter]

# The weight of the newest value in its mean squares.
_ADADELTA_RATE = 0.1
_MUON_MOMENTUM = 0.95
# The coefficients of a polynomial that pushes every singular value towards 1.
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_STEPS = 5
# The usual root mean square of AdamW's steps, so that one rate serves both (Liu et al. 2025).
_STEP_SIZE = 0.2


class Optimizer(ABC):
    """An update rule for dense parameters. By default, weight decay spares vectors."""

    def __init__(
        self, parameters: Parameters, settings: TrainSettings, rate_scales: Mapping[str, float]
    ) -> None:
        self._settings = settings
        # By their multiple of the rate, and their decay.
        self._groups: dict[tuple[float, float], Parameters] = {}
        for name, parameter in parameters.items():
            decay = settings.weight_decay if parameter.ndim > 1 or settings.decay_vectors else 0.0
            self._groups.setdefault((rate_scales.get(name, 1.0), decay), {})[name] = parameter
        self.state = {
            f"{name}/{key}": tensor
            for name, parameter in parameters.items()
            for key, tensor in self._initial_state(parameter).items()
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for (scale, decay), group in self._groups.items():
            gradients = [p.grad for p in group.values() if p.grad is not None]
            self._step(group, gradients, rate * scale, decay)

    def _states(self, group: Parameters, key: str) -> list[Tensor]:
        return [self.state[f"{name}/{key}"] for name in group]

    @abstractmethod
    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def _step(
        self, group: Parameters, gradients: list[Tensor], rate: float, decay: float
    ) -> None: ...


class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
            "step": parameter.new_zeros((), dtype=torch.float32),
        }

    def _step(self, group: Parameters, gradients: list[Tensor], rate: float, decay: float) -> None:
        adamw(
            list(group.values()),
            gradients,
            exp_avgs=self._states(group, "exp_avg"),
            exp_avg_sqs=self._states(group, "exp_avg_sq"),
            max_exp_avg_sqs=[],
            state_steps=self._states(group, "step"),
            fused=True,
            amsgrad=False,
            beta1=self._settings.beta1,
            beta2=self._settings.beta2,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


class Adafactor(Optimizer):
    """Adafactor (Shazeer and Stern 2018), whose state is one number a row and one a column."""

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        step = {"step": torch.zeros((), dtype=torch.float32)}
        if parameter.ndim < 2:
            return step | {"variance": torch.zeros_like(parameter)}
        *leading, rows, columns = parameter.shape
        return step | {
            "rows": parameter.new_zeros(*leading, rows, 1),
            "columns": parameter.new_zeros(*leading, 1, columns),
        }

    def _step(self, group: Parameters, gradients: list[Tensor], rate: float, decay: float) -> None:
        for (name, parameter), gradient in zip(group.items(), gradients, strict=True):
            if parameter.numel():
                adafactor(
                    [parameter],
                    [gradient],
                    row_vars=[self.state.get(f"{name}/rows")],
                    col_vars=[self.state.get(f"{name}/columns")],
                    variances=[self.state.get(f"{name}/variance")],
                    state_steps=[self.state[f"{name}/step"]],
                    d=1.0,
                    lr=rate,
                    beta2_decay=-0.8,
                    weight_decay=decay,
                    # Torch's default is larger than many a mean squared gradient, and distorts it.
                    eps1=1e-15,
                    eps2=1e-3,
                    maximize=False,
                )


class Sgd(Optimizer):
    """SGD with momentum: v ← β₁·v + g; θ ← (1 - rate·decay)·θ - rate·v."""

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"velocity": torch.zeros_like(parameter)} if self._settings.beta1 else {}

    def _step(self, group: Parameters, gradients: list[Tensor], rate: float, decay: float) -> None:
        for (name, parameter), direction in zip(group.items(), gradients, strict=True):
            if momentum := self._settings.beta1:
                direction = self.state[f"{name}/velocity"].mul_(momentum).add_(direction)
            if decay:
                parameter.mul_(1 - rate * decay)
            parameter.sub_(direction, alpha=rate)


class Adagrad(Optimizer):
    """Adagrad (Duchi et al. 2011): s ← s + g²; θ ← (1 - rate·decay)·θ - rate·g/√s."""

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"squares": torch.full_like(parameter, self._settings.adagrad_start)}

    def _step(self, group: Parameters, gradients: list[Tensor], rate: float, decay: float) -> None:
        for (name, parameter), gradient in zip(group.items(), gradients, strict=True):
            squares = self.state[f"{name}/squares"].addcmul_(gradient, gradient)
            parameter.mul_(1 - rate * decay)
            parameter.addcdiv_(gradient, squares.sqrt().add_(1e-10), value=-rate)


class Adadelta(Optimizer):
    """Adadelta (Zeiler 2012), which scales g by the RMS of past steps over that of gradients."""

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"gradients": torch.zeros_like(parameter), "steps": torch.zeros_like(parameter)}

    def _step(self, group: Parameters, gradients: list[Tensor], rate: float, decay: float) -> None:
        for (name, parameter), gradient in zip(group.items(), gradients, strict=True):
            of_gradients = self.state[f"{name}/gradients"].lerp_(gradient**2, _ADADELTA_RATE)
            of_steps = self.state[f"{name}/steps"]
            step = gradient * ((of_steps + 1e-6) / (of_gradients + 1e-6)).sqrt()
            of_steps.lerp_(step**2, _ADADELTA_RATE)
            parameter.mul_(1 - rate * decay).sub_(step, alpha=rate)


class Muon(Optimizer):
    """Muon (Jordan et al. 2024): Nesterov momentum, orthogonalised. Only for matrices.

    Torch's own computes in bfloat16, which is slow on a processor without it.
    """

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"momentum": torch.zeros_like(parameter)}

    def _step(self, group: Parameters, gradients: list[Tensor], rate: float, decay: float) -> None:
        for (name, matrix), gradient in zip(group.items(), gradients, strict=True):
            momentum = self.state[f"{name}/momentum"].lerp_(gradient, 1 - _MUON_MOMENTUM)
            direction = _orthogonalize(gradient.lerp(momentum, _MUON_MOMENTUM))
            size = _STEP_SIZE * max(matrix.shape) ** 0.5
            matrix.mul_(1 - rate * decay).sub_(direction, alpha=rate * size)


def _orthogonalize(x: Tensor) -> Tensor:
    """Nearly the closest semi-orthogonal matrix, by Newton-Schulz iteration."""
    if x.shape[0] > x.shape[1]:
        return _orthogonalize(x.T).T
    a, b, c = _NEWTON_SCHULZ
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


_BY_NAME: dict[str, type[Optimizer]] = {
    "adamw": AdamW,
    "adafactor": Adafactor,
    "sgd": Sgd,
    "adagrad": Adagrad,
    "adadelta": Adadelta,
}


def build_optimizers(
    model: nn.Module, dense: Parameters, settings: TrainSettings
) -> list[Optimizer]:
    """The recipe's optimiser. Muon takes the blocks' matrices, and leaves the rest to AdamW."""
    scales = model.rate_scales() if isinstance(model, RateScaled) else {}
    if settings.optimizer != "muon":
        return [_BY_NAME[settings.optimizer](dense, settings, scales)]
    in_blocks = {id(p) for block in find_blocks(model) for p in block.parameters() if p.ndim == 2}
    matrices = {name: p for name, p in dense.items() if id(p) in in_blocks}
    rest = {name: p for name, p in dense.items() if name not in matrices}
    return [Muon(matrices, settings, scales), AdamW(rest, settings, scales)]
