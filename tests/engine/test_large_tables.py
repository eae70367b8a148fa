"""Tables that are trained by row, beside the same formulas on whole tensors."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from helpers import baskets, prepare, recipe_of, walks
from seqrec.engine import checkpoints, loop
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.engine.learner import Learner
from seqrec.engine.state import StateDict
from seqrec.nn.devices import place_model
from seqrec.nn.rows import RowParameter, lookup
from seqrec.settings import TrainSettings
from seqrec.tasks.next_item.training.training import NextItemTraining

ROWS, WIDTH = 1000, 4
SETTINGS = TrainSettings(
    learning_rate=0.1, schedule="constant", clip_norm=2, average_rate=0.3, weight_decay=0.1
)


class Model(torch.nn.Module):
    def __init__(self, dtype=torch.float64):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.table = RowParameter(torch.randn(ROWS, WIDTH, dtype=dtype, generator=generator))
        self.scale = torch.nn.Parameter(torch.ones(WIDTH, dtype=dtype))


def microbatches(step):
    """RowGradients repeat within and between them, and some updates read none."""
    rng = np.random.default_rng(step)
    return [torch.from_numpy(rng.integers(40, size=5)) for _ in range(step % 4)]


def loss_of(rows, scale):
    return (rows * scale - 1).square().sum()


def update(learner):
    learner.gradients.zero_()
    for rows in microbatches(learner.step):
        learner.backward(loss_of(lookup(learner.model.table, rows), learner.model.scale))
    learner.gradients.all_reduce(WorkerGroup())
    return learner.update(1, 7, learner.gradient_norm())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_rows_follow_adagrad_with_accumulation_clipping_decay_and_an_average(dtype):
    learner, clipped = Learner(Model(dtype), SETTINGS, 40), set()
    table = Model(dtype).table.detach().clone()
    squares, average = torch.zeros(ROWS, dtype=dtype), table.clone()
    for step in range(1, 41):
        read = torch.cat([torch.arange(0), *microbatches(step - 1)])
        leaves = [table.clone().requires_grad_(), learner.model.scale.detach().requires_grad_()]
        gradients = torch.autograd.grad(loss_of(leaves[0][read], leaves[1]) / 7, leaves)
        norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
        gradient = gradients[0] * 2 / max(norm, 2)
        squares += gradient.square().mean(1)
        table[read.unique()] *= 1 - 0.1 * 0.1
        table -= 0.1 * SETTINGS.row_rate_scale * gradient / (squares.sqrt()[:, None] + 1e-8)
        average.lerp_(table, max(0.3, 9 / (step + 10)))
        done = update(learner)
        clipped.add(done.clipped)
        assert done.gradient_norm == pytest.approx(norm, rel=1e-4)
        if step % 17 == 0:
            torch.testing.assert_close(learner.result.table.data, average)
    torch.testing.assert_close(learner.model.table.data, table)
    assert clipped == {True, False} and learner.model.table.grad is None


def test_a_resumed_learner_ends_on_the_same_bits():
    calm, resumed = (Learner(Model(torch.float32), SETTINGS, 40) for _ in range(2))
    for step in range(20):
        if step == 10:
            resumed.restore(calm.state().cpu_copy())
        update(calm)
    for _ in range(10):
        update(resumed)
    torch.testing.assert_close(resumed.state().tensors, calm.state().tensors, rtol=0, atol=0)
    assert torch.equal(resumed.result.table, calm.result.table)


def test_no_update_makes_or_sweeps_a_tensor_as_long_as_the_table():
    by_row = ("index", "view", "detach", "as_strided")

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            result = operator(*args, **kwargs or {})
            if any(isinstance(x, torch.Tensor) and x.numel() >= ROWS for x in (*args, result)):
                whole.append(operator.__name__)
            return result

    learner, whole = Learner(Model(), SETTINGS, 40), []
    with Watch():
        for _ in range(4):
            update(learner)
    assert whole and all(name.startswith(by_row) for name in whole), whole


def test_a_table_may_stay_on_the_host():
    model = place_model(Model(), torch.device("meta"), tables_on_host=True)
    assert model.scale.is_meta and model.table.is_cpu and isinstance(model.table, RowParameter)


@pytest.mark.parametrize(
    "log, kind", [(walks, "sampled_softmax"), (walks, "full_softmax"), (baskets, "sampled_softmax")]
)
def test_the_recommender_has_the_same_gradient_by_row_and_learns(tmp_path, log, kind):
    prepared, _ = prepare(log(users=60), tmp_path)
    norms = []
    for sparse in (False, True):
        values = {"model.width": 16, "model.sparse_items": sparse, "loss.kind": kind}
        recipe = recipe_of(values | {"train": {"batch_size": 10, "learning_rate": 0.01}})
        task = NextItemTraining(prepared, recipe).fit(recipe)
        torch.manual_seed(0)
        learner, rng = Learner(task.build(), recipe.train, 1), np.random.default_rng(0)
        batch = task.training_set(rng).collate(np.arange(9), rng)
        learner.backward(next(task.losses(learner.model, batch, 0)).total)
        learner.gradients.all_reduce(WorkerGroup())
        norms.append(learner.gradient_norm())
        assert ("items" in learner.gradients.sparse) == sparse
    assert norms[1] == pytest.approx(norms[0], rel=1e-5)
    epochs = loop.train(task, recipe.train.model_copy(update={"epochs": 4}), "fit").position.epochs
    assert epochs[-1].loss < 0.95 * epochs[0].loss


@pytest.mark.parametrize("rows, seconds", [(10, 30), (1000, 30 * 4)])
def test_a_large_checkpoint_is_followed_by_a_longer_wait(monkeypatch, rows, seconds):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(checkpoints, "time", clock)
    monkeypatch.setattr(checkpoints, "USUAL_BYTES", 1000)
    saver = checkpoints.Checkpoints(writer=Mock(), seconds=30)
    saver.save("fit", StateDict({"table": torch.zeros(rows)}, {"position": {"step": 1}}), epoch=1)
    clock.monotonic = lambda: seconds - 1
    assert not saver.due()
    clock.monotonic = lambda: seconds
    assert saver.due()
