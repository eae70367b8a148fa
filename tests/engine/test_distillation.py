import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import stars
from attending import Attending
from helpers import QUICK_FLAGS, baskets, prepare, recipe_of, save, walks
from regression import Recorder, Regression, fit
from seqrec.contracts import Logits, Loss
from seqrec.engine.distillation import distillation_loss, turns
from seqrec.errors import InputError
from seqrec.tasks.next_item.training.training import NextItemTraining
from seqrec.telemetry.prometheus import TrainingMetrics


def spelled(order):
    return " ".join(f"{'SAB'[learner]}{update}" for learner, update in order)


@pytest.mark.parametrize(
    "updates, teachers, order",
    [
        (3, 0, "S0 S1 S2"),
        (4, 1, "A2 A3 S0 S1   A0 A1 S2 S3"),
        # The chunks are 0 1, 2 3 and 4 5 6. Teacher i takes chunk i + t + 1, and the student t.
        (7, 2, "A2 A3 B4 B5 B6 S0 S1   A4 A5 A6 B0 B1 S2 S3   A0 A1 B2 B3 S4 S5 S6"),
        # The first chunk is empty.
        (1, 1, "A0   S0"),
        (2, 2, "A0 B1   A1 S0   B0 S1"),
    ],
)
def test_the_order_of_chunks(updates, teachers, order):
    assert spelled(turns(updates, teachers)).split() == order.split()


def test_the_loss_and_its_gradient_match_the_formula():
    values, *teachers = torch.randn(3, 3, 4, dtype=torch.float64)
    for logits in (values, *teachers):
        logits[0, 3] = -math.inf
    values.requires_grad_()
    rows, targets, weights = [0, 2, 2], [1, 0, 3], [1.0, 0.5, 2.0]
    expected = 0
    for row, target, weight in zip(rows, targets, weights, strict=True):
        columns = range(3 if row == 0 else 4)
        p, *qs = (each[row, columns].softmax(0) for each in (values, *teachers))
        soft = sum((qs[0][v] + qs[1][v]) / 2 * p[v].log() for v in columns)
        expected += weight * (0.2 * -p[target].log() - 0.8 * soft)
    logits = Logits(values, *map(torch.tensor, (targets, weights, rows)))
    found = distillation_loss(logits, teachers, 0.8)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, values) for each in (found, expected)))


class Windowed(Attending):
    """Two smoothed losses a batch, each with a part that is not about its logits."""

    def losses(self, model, ids, step):
        for half in np.array_split(ids, 2):
            logits, rest = self.logits(model, half), model.words.square().sum() / 10
            total = F.cross_entropy(
                logits.values, logits.targets, reduction="sum", label_smoothing=0.1
            )
            yield Loss(total + rest, len(logits.targets), logits=lambda x=logits: x, rest=rest)


def test_training_equals_the_definition_written_with_plain_torch():
    task, student = Windowed(), Windowed().build()
    task.build = lambda: copy.deepcopy(student)
    settings = {"epochs": 2, "batch_size": 8, "unshuffled_epochs": 2, "microbatches": 1}
    found = fit(task, validation=False, distill={"teachers": 2}, learning_rate=0.01, **settings)

    def update(model, optimizer, scheduler, chunk, teachers=()):
        ids, total = np.arange(8 * chunk, 8 * chunk + 8), 0
        lessons = [task.losses(teacher, ids, 0) for teacher, *_ in teachers]
        for loss, *theirs in zip(task.losses(model, ids, 0), *lessons, strict=True):
            if teachers:
                q = sum(each.logits().values.softmax(1) for each in theirs).detach() / 2
                p, y = loss.logits().values, loss.logits().targets
                hard, soft = (F.cross_entropy(p, each, reduction="sum") for each in (y, q))
                loss = replace(loss, total=0.05 * hard + 0.95 * soft + loss.rest)
            total += loss.total
        optimizer.zero_grad()
        (total / task.costs[ids].sum()).backward()
        optimizer.param_groups[0]["lr"] = 0.01 * scheduler.pop(0) / 6
        optimizer.step()

    learner = student, torch.optim.Adam(student.parameters(), 0, (0.9, 0.98)), [6, 5, 4, 3, 2, 1]
    for _ in range(2):
        teachers = [copy.deepcopy(learner) for _ in range(2)]
        for t in range(3):
            for i, teacher in enumerate(teachers):
                update(*teacher, (i + t + 1) % 3)
            update(*learner, t, teachers)
    torch.testing.assert_close(found.model.state_dict(), student.state_dict())


def test_a_student_that_ignores_its_teachers_trains_as_without_them():
    plain, seen = fit(Attending(dropout=0.3), batch_size=5), Recorder()
    taught = fit(Attending(dropout=0.3), [seen], batch_size=5, distill={"teachers": 2, "alpha": 0})
    torch.testing.assert_close(taught.model.state_dict(), plain.model.state_dict())
    assert (taught.position.step, taught.position.examples) == (15, 72)
    assert [update.teacher for update in seen.updates].count(2) == 15


def test_accumulated_microbatches_equal_one_large_batch():
    whole, pieces = (
        fit(Attending(), batch_size=8, microbatch_tokens=n, distill={"teachers": 1})
        for n in (99, 6)
    )
    torch.testing.assert_close(whole.model.state_dict(), pieces.model.state_dict())


def test_frozen_teachers_drop_nothing_and_get_no_gradient():
    class Watched(Attending):
        def logits(self, model, ids):
            modes.append((model.training, torch.is_grad_enabled()))
            return super().logits(model, ids)

    modes = []
    fit(Watched(), epochs=1, batch_size=12, distill={"teachers": 1})
    assert modes == 2 * [(True, True), (True, True), (False, False)]


def test_an_epoch_of_one_update_still_trains_and_says_what_to_change(caplog):
    outcome = fit(Attending(), epochs=5, batch_size=24, learning_rate=0.01, distill={"teachers": 3})
    losses = [epoch.loss for epoch in outcome.position.epochs]
    assert outcome.position.step == 5 and losses[-1] < losses[0]
    assert "1 update(s) for 4 chunks" in caplog.text


def test_a_time_limit_does_not_wait_for_the_teachers():
    seen = Recorder()
    outcome = fit(Attending(), [seen], batch_size=2, max_minutes=1e-9, distill={"teachers": 2})
    assert [update.teacher for update in seen.updates] == [1, None]
    assert outcome.position.stopped_by == "max_minutes" and seen.validations


def test_a_loss_without_logits_is_refused_before_any_update():
    seen = Recorder()
    with pytest.raises(InputError, match=r"no logits.*train\.distill\.teachers=0"):
        fit(Regression(), [seen], distill={"teachers": 1})
    assert not seen.updates


def test_prometheus_gets_each_teachers_loss_and_counts_the_student_alone():
    metrics, seen = TrainingMetrics("m"), Recorder()
    fit(Attending(), [metrics, seen], batch_size=8, distill={"teachers": 2})
    last = {update.teacher: update.loss for update in seen.updates}

    def value(name, /, **labels):
        return metrics._registry.get_sample_value(f"seqrec_train_{name}", {"model": "m"} | labels)

    assert [value("teacher_loss", teacher=n) for n in "12"] == [last[1], last[2]]
    assert (value("loss"), value("updates_total"), value("examples_total")) == (last[None], 9, 72)
    assert value("statistic", name="distillation_loss") > 0


@pytest.mark.parametrize(
    "log, values",
    [
        (walks, {"loss.kind": "sampled_softmax", "loss.negatives_from": "mixed"}),
        (walks, {"loss.kind": "full_softmax"}),
        (walks, {"loss.kind": "bce"}),
        (baskets, {}),
    ],
)
def test_the_recommenders_logits_give_its_own_loss(tmp_path, log, values):
    prepared, _ = prepare(log(users=30), tmp_path)
    recipe, rng = (
        recipe_of({"model.width": 8, "loss.skip_seen": False} | values),
        np.random.default_rng(0),
    )
    task = NextItemTraining(prepared, recipe).fit(recipe)
    model, batch = task.build(), task.training_set(rng).collate(np.arange(9), rng)
    (loss,) = task.losses(model, batch, 0)
    with torch.no_grad():
        theirs = next(task.losses(task.build().eval(), batch, 0)).logits().values
    logits = loss.logits()
    assert torch.equal(theirs.isfinite(), logits.values.isfinite())
    total = distillation_loss(logits, [theirs], alpha=0)
    torch.testing.assert_close(total, loss.total, rtol=1e-5, atol=0)
    gradients = [
        torch.autograd.grad(t, model.items, retain_graph=True) for t in (total, loss.total)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("recipe", ["hstu", "gcmc"])
def test_a_run_with_teachers_registers_a_model_of_the_usual_size(cli, tmp_path, recipe):
    data, flags = walks(), [*QUICK_FLAGS, "--set=model.sparse_items=true"]
    # A ranker would find every next step of these walks, whatever the network had learnt.
    flags.append("--set=model.blend=false")
    if recipe == "gcmc":
        settings = stars.SETTINGS | {"train.epochs": 2, "train.batch_size": 400}
        data, flags = stars.ratings(), [f"--set={key}={value}" for key, value in settings.items()]
    flags += ["--data", save(data, tmp_path / "data.csv"), "--json", "--set=train.warm_start=false"]
    plain, taught = (
        cli("run", recipe, *flags, f"--set=train.distill.teachers={n}").json for n in (0, 2)
    )
    assert taught["version"] == 2 and taught["metrics"] != plain["metrics"]
    for key in ("parameters", "updates", "examples"):
        assert taught["train"][key] == plain["train"][key]
