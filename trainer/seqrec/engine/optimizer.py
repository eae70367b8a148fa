"""AdamW on torch's fused kernel, with its state by parameter name.

`torch.optim.AdamW` would import the compiler, which adds seconds to every restart.
"""

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from seqrec.settings import TrainSettings


class AdamW:
    def __init__(self, parameters: dict[str, nn.Parameter], settings: TrainSettings) -> None:
        self._parameters, self._settings = parameters, settings
        self.state: dict[str, Tensor] = {}
        for name, parameter in parameters.items():
            self.state[f"{name}/exp_avg"] = torch.zeros_like(parameter)
            self.state[f"{name}/exp_avg_sq"] = torch.zeros_like(parameter)
            self.state[f"{name}/step"] = parameter.new_zeros((), dtype=torch.float32)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for decays in (True, False):
            group = {name: p for name, p in self._parameters.items() if (p.ndim > 1) == decays}
            adamw(
                list(group.values()),
                [p.grad for p in group.values() if p.grad is not None],
                exp_avgs=[self.state[f"{name}/exp_avg"] for name in group],
                exp_avg_sqs=[self.state[f"{name}/exp_avg_sq"] for name in group],
                max_exp_avg_sqs=[],
                state_steps=[self.state[f"{name}/step"] for name in group],
                fused=True,
                amsgrad=False,
                beta1=self._settings.beta1,
                beta2=self._settings.beta2,
                lr=rate,
                weight_decay=self._settings.weight_decay if decays else 0.0,
                eps=1e-8,
                maximize=False,
            )
