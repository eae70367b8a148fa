import copy

import pytest
import torch

from regression import Regression, fit


class TwoRates(torch.nn.Linear):
    def rate_scales(self):
        return {"bias": 7.0}


@pytest.mark.parametrize("decay_vectors", [False, True])
def test_rates_and_decay_by_parameter_equal_torchs_groups(decay_vectors):
    task, model = Regression(), TwoRates(3, 1).double()
    task.build = lambda: copy.deepcopy(model)
    settings = {"batch_size": 50, "schedule": "constant", "validation": False}
    found = fit(task, weight_decay=0.5, decay_vectors=decay_vectors, **settings).model
    groups = [
        {"params": [model.weight]},
        {"params": [model.bias], "lr": 0.7, "weight_decay": 0.5 if decay_vectors else 0},
    ]
    optimizer = torch.optim.AdamW(groups, 0.1, (0.9, 0.98), weight_decay=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        (loss,) = task.losses(model, list(range(50)), 0)
        (loss.total / loss.weight).backward()
        optimizer.step()
    torch.testing.assert_close(found.state_dict(), model.state_dict())
