import numpy as np
import pytest
import torch
from torch.nn import functional as F

from regression import Regression, fit
from seqrec.contracts import Logits, Loss
from seqrec.engine.imbalance import last_epoch_losses
from seqrec.settings import TrainSettings


def measured(task, parts, teachers=0, **settings):
    settings["distill"] = {"imbalance_parts": parts, "teachers": teachers}
    result = fit(task, **settings)
    return result, last_epoch_losses(task, TrainSettings(**settings), "fit", result)


@pytest.mark.parametrize(
    "errors, every, kept", [([3, 1, 2], None, range(5, 10)), ([3, 1, 2, 2], 4, range(5, 8))]
)
def test_the_parts_are_those_that_the_kept_weights_saw_last(errors, every, kept):
    task, seen = Regression(errors), []
    task.costs = np.ones_like(task.costs)
    losses = task.losses
    task.losses = lambda model, ids, step: seen.append(ids) or losses(model, ids, step)
    result, found = measured(task, 2, epochs=3, batch_size=10, validate_every_updates=every)
    expected = []
    for part in np.array_split(kept, 2):
        (loss,) = losses(result.model, np.concatenate([seen[n] for n in part]), 0)
        expected.append(loss.total.item() / loss.weight)
    assert found == pytest.approx(expected)


def test_a_loss_that_follows_only_the_examples_lengths_is_level():
    task = Regression()
    result, _ = measured(task, 5, epochs=1, batch_size=5)
    task.losses = lambda model, ids, step: [Loss(torch.tensor(2.0 * task.costs[ids].sum()), 5)]
    settings = TrainSettings(epochs=1, batch_size=5, microbatches=1, distill={"imbalance_parts": 5})
    found = last_epoch_losses(task, settings, "fit", result)
    assert found == pytest.approx([2 * task.costs.mean()] * 5)


def test_a_short_epoch_has_fewer_parts():
    assert len(measured(Regression(), 10, epochs=1, batch_size=25)[1]) == 2


class Memorising(Regression):
    """Random labels, which a linear model can only partly hold, so later ones displace earlier."""

    def __init__(self):
        generator = torch.Generator().manual_seed(0)
        self.x = torch.randn(1000, 100, generator=generator)
        self.y = torch.randint(10, (1000,), generator=generator)
        self.costs = np.ones(1000, np.int64)

    def build(self):
        return torch.nn.Linear(100, 10)

    def validation_set(self):
        return None

    def losses(self, model, ids, step):
        logits = Logits(model(self.x[ids]), self.y[ids])
        total = F.cross_entropy(logits.values, logits.targets, reduction="sum")
        yield Loss(total, len(ids), logits=lambda: logits)


def test_plain_training_favours_the_end_of_an_epoch_and_a_teacher_lessens_that():
    settings = {"epochs": 5, "batch_size": 25, "learning_rate": 0.02, "schedule": "constant"}
    # Momentum would blur the order of so few updates.
    plain, taught = (measured(Memorising(), 4, n, beta1=0, **settings)[1] for n in (0, 1))
    assert plain == sorted(plain, reverse=True) and plain[0] - plain[-1] > 0.4
    assert abs(taught[0] - taught[-1]) < 0.2 and np.ptp(taught) < np.ptp(plain)
    # The teacher ends its epoch on the first half, and passes the end of that on.
    assert np.argmin(taught) == 1
