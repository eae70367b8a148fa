"""The engine on a task of its own: a linear regression."""

import copy
import itertools

import numpy as np
import polars as pl
import pytest
import torch

from seqrec.contracts import Goal, Loss
from seqrec.engine import loop
from seqrec.engine.hardware import native_precision
from seqrec.engine.learner import Learner, learning_rate
from seqrec.engine.plan import plan_epoch
from seqrec.errors import SeqrecError
from seqrec.settings import TrainSettings


class Regression:
    goal = Goal("error", higher_is_better=False)

    def __init__(self, errors=None):
        generator = torch.Generator().manual_seed(0)
        self.x = torch.randn(50, 3, dtype=torch.float64, generator=generator)
        self.y = self.x @ torch.tensor([1.0, -2, 3], dtype=torch.float64)
        self.costs = np.arange(50) % 7 + 1
        self.errors, self.scored, self.validated = errors and iter(errors), [], []

    def build(self):
        return torch.nn.Linear(3, 1).double()

    def training_set(self, rng):
        return self

    def validation_set(self):
        return self

    def collate(self, ids, rng):
        return ids

    def losses(self, model, ids, step):
        weights = torch.from_numpy(self.costs[ids])
        yield Loss((self.squares(model, ids) * weights).sum(), float(weights.sum()))

    def squares(self, model, ids):
        return (model(self.x[ids])[:, 0] - self.y[ids]) ** 2

    def score(self, model, ids):
        assert not model.training
        self.validated.append(model.weight.clone())
        return pl.DataFrame({"id": ids, "error": self.squares(model, ids).numpy()})

    def summarize(self, rows):
        self.scored.append(sorted(rows["id"]))
        return {"error": next(self.errors) if self.errors else rows["error"].mean()}


def fit(task, **settings):
    defaults = {"epochs": 3, "batch_size": 16, "learning_rate": 0.1}
    return loop.train(task, TrainSettings(**defaults | settings), "fit")


def test_a_plan_holds_every_example_once_within_the_budget():
    costs = np.random.default_rng(0).integers(1, 60, 203)
    plan = plan_epoch(costs, 20, 50, np.random.default_rng(1))
    groups = list(itertools.chain(*plan))
    assert sorted(np.concatenate(groups)) == list(range(203))
    assert {sum(map(len, update)) for update in plan} == {18, 19}
    assert all(len(ids) == 1 or len(ids) * costs[ids].max() <= 50 for ids in groups)


def test_accumulated_microbatches_equal_one_large_batch():
    whole, pieces = (fit(Regression(), microbatch_tokens=n, clip_norm=2) for n in (1000, 8))
    torch.testing.assert_close(whole.model.state_dict(), pieces.model.state_dict())
    assert whole.epochs[-1].loss == pytest.approx(pieces.epochs[-1].loss)
    assert whole.epochs[-1].loss < whole.epochs[0].loss


def test_updates_equal_plain_torch_with_clipping_decay_and_an_average():
    task, ids = Regression(), np.arange(50)
    settings = TrainSettings(
        learning_rate=0.1, schedule="constant", clip_norm=1, weight_decay=0.3, average_rate=0.4
    )
    plain = task.build()
    learner = Learner(copy.deepcopy(plain), settings, 20)
    groups = [{"params": [plain.weight]}, {"params": [plain.bias], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, 0.1, (0.9, 0.98), weight_decay=0.3)
    average = plain.weight.detach().clone()
    for step in range(1, 21):
        learner.update(task.losses(learner.model, ids, step))
        optimizer.zero_grad()
        (loss,) = task.losses(plain, ids, step)
        (loss.total / loss.weight).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
        optimizer.step()
        share = max(0.4, 9 / (step + 10))
        average = (1 - share) * average + share * plain.weight.detach()
    torch.testing.assert_close(learner.model.state_dict(), plain.state_dict(), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(learner.result.weight, average, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "schedule, rates", [("constant", [2, 4, 4, 4, 4, 4]), ("linear", [2, 4, 4, 3, 2, 1])]
)
def test_the_rate_warms_up_and_follows_its_schedule(schedule, rates):
    settings = TrainSettings(learning_rate=4, warmup_updates=2, schedule=schedule)
    assert [learning_rate(settings, step, 6) for step in range(6)] == rates


def test_patience_stops_training_and_the_best_weights_are_kept():
    task = Regression(errors=[5, 6, 3, 3, 4, 1])
    outcome = fit(task, epochs=50, patience=2, validate_every=2)
    assert (outcome.stopped_by, len(outcome.epochs), outcome.kept_epoch) == ("patience", 10, 6)
    assert torch.equal(outcome.model.weight, task.validated[2])


def test_a_fixed_sample_decides_and_a_full_validation_comes_every_so_often():
    task = Regression(errors=[5, 4, 0, 3, 9, 0])
    outcome = fit(task, epochs=4, validation_sample=10, full_validation_every=2)
    assert [len(ids) for ids in task.scored] == [10, 10, 50, 10, 10, 50]
    assert len({tuple(ids) for ids in task.scored}) == 2
    assert [epoch.full_valid is not None for epoch in outcome.epochs] == [False, True, False, True]
    assert outcome.kept_epoch == 3


def test_a_time_limit_stops_inside_an_epoch_and_validates():
    outcome = fit(Regression(), epochs=1000, max_minutes=1e-9, validate_every=500)
    (epoch,) = outcome.epochs
    assert (outcome.stopped_by, epoch.step) == ("max_minutes", 1)
    assert epoch.valid is not None


def test_a_loss_that_is_not_finite_ends_training():
    task = Regression()
    task.y[7] = float("nan")
    with pytest.raises(SeqrecError, match="loss is not finite"):
        fit(task)


def test_the_callers_generator_is_left_alone():
    before = torch.get_rng_state()
    fit(Regression())
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "flags, precision",
    [({"avx2": True, "avx512_bf16": False}, "float32"), ({"avx512_bf16": True}, "bfloat16")],
)
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, flags, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert native_precision() == precision
