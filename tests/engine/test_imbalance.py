import numpy as np
import pytest

from regression import Regression, fit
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
    losses = task.losses
    task.losses = lambda model, ids, step: seen.append(ids) or losses(model, ids, step)
    result, found = measured(task, 2, epochs=3, batch_size=10, validate_every_updates=every)
    expected = []
    for part in np.array_split(kept, 2):
        (loss,) = losses(result.model, np.concatenate([seen[n] for n in part]), 0)
        expected.append(loss.total.item() / loss.weight)
    assert found == pytest.approx(expected)


def test_a_short_epoch_has_fewer_parts():
    assert len(measured(Regression(), 10, epochs=1, batch_size=25)[1]) == 2
