import copy
import subprocess
import sys

import numpy as np
import pytest
import torch

from attending import Attending
from helpers import QUICK_FLAGS
from regression import Recorder, Regression, fit
from seqrec.engine import loop
from seqrec.engine.learner import Learner
from seqrec.engine.optim.schedules import DropoutSchedule, learning_rate
from seqrec.errors import InputError
from seqrec.recipes.loader import check_recipe
from seqrec.settings import TrainSettings


def rates(count, **settings):
    return [learning_rate(TrainSettings(**settings), done, count) for done in range(count)]


def test_the_rates_follow_their_formulas():
    t = np.arange(1, 31)
    noam = rates(30, schedule="noam", learning_rate=2, noam_width=64, warmup_updates=8)
    assert noam == pytest.approx(2 * 64**-0.5 * np.minimum(t**-0.5, t * 8**-1.5))
    root = rates(30, schedule="inverse_sqrt", learning_rate=3, warmup_updates=4)
    assert root == pytest.approx(3 * np.minimum(t / 4, (4 / t) ** 0.5))
    assert rates(30, schedule="inverse_sqrt", learning_rate=1) == pytest.approx(t**-0.5)
    steps = rates(8, schedule="step", learning_rate=8, decay_start=4, decay_every=2)
    assert steps == [8, 8, 8, 4, 4, 2, 2, 1]
    decay = {"decay_start": 4, "decay_every": 10}
    both = rates(
        30, schedule="noam_step", learning_rate=2, noam_width=64, warmup_updates=8, **decay
    )
    assert both == pytest.approx(np.array(noam) * 0.5 ** ((t + 6) // 10))


def test_a_floor_ends_training_but_not_in_the_warm_up():
    seen, steps = Recorder(), {"schedule": "step", "decay_start": 5, "decay_every": 1}
    outcome = fit(Regression(), [seen], warmup_updates=4, stop_learning_rate=0.04, **steps)
    assert [u.learning_rate for u in seen.updates] == pytest.approx([0.025, 0.05, 0.075, 0.1, 0.05])
    assert outcome.position.stopped_by == "stop_learning_rate"
    assert [each.step for each in seen.validations] == [4, 5]


def test_dropout_and_attention_dropout_follow_their_own_schedules():
    def note(model, step):
        block = model.blocks[0]
        seen.append((block.dropout.rate, block.hidden_dropout.rate, block.attention_dropout.rate))

    seen, schedules = [], {"dropout_schedule": "0.1@2", "attention_dropout_schedule": "0.2, 0@3"}
    fit(Attending(0.5, before_update=note), epochs=4, batch_size=24, **schedules)
    assert seen == [(0.5, 0.5, 0.2), (0.5, 0.5, 0.2), (0.1, 0.1, 0.2), (0.1, 0.1, 0)]


def test_a_dropout_schedule_equals_a_model_that_was_built_with_its_rate():
    schedules = dict.fromkeys(("dropout_schedule", "attention_dropout_schedule"), "0.25")
    built, scheduled = fit(Attending(0.25)), fit(Attending(0), **schedules)
    assert torch.equal(built.model.words, scheduled.model.words)
    DropoutSchedule(layer := torch.nn.Dropout(), TrainSettings(dropout_schedule="0.25")).set(0)
    assert layer.p == 0.25
    with pytest.raises(InputError, match=r"no attention dropout.*train\.attention_dropout_sch"):
        fit(Regression(), attention_dropout_schedule="0.1")


@pytest.mark.parametrize(
    "key, value",
    [
        *(("accumulation_schedule", v) for v in ("0", "1.5", "2@9 3@4", "2 3", "2@", "2@-1", " ")),
        *(("dropout_schedule", v) for v in ("1", "nan", "-0.1", "0.1:5", ["0.1"])),
        ("schedule", "noam"),
        ("stop_on", "mrr"),
    ],
)
def test_settings_that_make_no_sense_are_refused_by_name(key, value):
    with pytest.raises(InputError, match=f"train.{key}"):
        check_recipe({}, {f"train.{key}": value}, "a recipe")


@pytest.mark.parametrize(
    "name, plain",
    [
        ("adafactor", lambda groups: torch.optim.Adafactor(groups, 0.05, eps=(1e-15, 1e-3))),
        ("sgd", lambda groups: torch.optim.SGD(groups, 0.05, momentum=0.9)),
        (
            "adagrad",
            lambda groups: torch.optim.Adagrad(groups, 0.05, initial_accumulator_value=0.1),
        ),
        ("adadelta", lambda groups: torch.optim.Adadelta(groups, 0.05)),
    ],
)
def test_an_optimizer_equals_torchs_own_and_leaves_frozen_weights_alone(name, plain):
    task = Attending()
    settings = TrainSettings(optimizer=name, learning_rate=0.05, adagrad_start=0.1)
    model = task.build()
    # The keys' bias has no gradient but rounding noise, which Adafactor would make a step of.
    model.blocks[0].qkv.bias.requires_grad_(False)
    learner = Learner(copy.deepcopy(model), settings.model_copy(update={"schedule": "constant"}), 6)
    optimizer = plain(model.parameters())
    for step in range(6):
        ids = np.arange(4 * step, 4 * step + 4)
        (own,), (loss,) = (task.losses(each, ids, step) for each in (learner.model, model))
        learner.begin_update()
        learner.backward(own.total)
        learner.update(own.total.item(), own.weight, learner.gradient_norm())
        optimizer.zero_grad()
        (loss.total / loss.weight).backward()
        optimizer.step()
    torch.testing.assert_close(learner.model.state_dict(), model.state_dict())
    assert not any(name.startswith("optimizer/frozen") for name in learner.state().tensors)


def test_muon_moves_the_blocks_matrices_as_torchs_own_does_and_the_rest_as_adamw():
    task = Attending(dtype=torch.float32)
    start = task.build()
    settings = {"learning_rate": 0.05, "weight_decay": 0.5, "schedule": "constant"}
    muon, adamw = (
        Learner(copy.deepcopy(start), TrainSettings(optimizer=name, **settings), 4)
        for name in ("muon", "adamw")
    )
    plain = copy.deepcopy(start)
    matrices = {name: p for name, p in plain.named_parameters() if name.endswith("weight")}
    theirs = torch.optim.Muon(matrices.values(), 0.05, 0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for name, parameter in plain.named_parameters():
            if parameter.requires_grad:
                parameter.grad = torch.randn_like(parameter)
                for learner in (muon, adamw):
                    learner.model.get_parameter(name).grad.copy_(parameter.grad)
        theirs.step(), muon.update(1, 1, 1), adamw.update(1, 1, 1)
    for name, ours in muon.model.named_parameters():
        if name in matrices:
            # Torch's is in bfloat16.
            moved = matrices[name] - 0.975**4 * start.get_parameter(name)
            assert (ours - matrices[name]).norm() < 0.05 * moved.norm()
        else:
            assert torch.equal(ours, adamw.model.get_parameter(name))


def test_no_optimizer_imports_the_compiler():
    code = """if True:
        import sys, torch
        from seqrec.engine.loop import TrainSettings
        from seqrec.engine.learner import Learner
        for name in ("adamw", "muon", "adafactor", "sgd"):
            Learner(torch.nn.Linear(2, 2), TrainSettings(optimizer=name), 9).update(1, 1, 1)
        sys.exit(bool({"torch._dynamo", "torch.distributed.tensor"} & set(sys.modules)))"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_refit_sees_all_the_data_at_the_values_that_the_fit_has_reached(cli, log, monkeypatch):
    def train(task, settings, phase, *rest):
        phases[phase] = settings
        return real(task, settings, phase, *rest)

    real, phases = loop.train, {}
    monkeypatch.setattr(loop, "train", train)
    settings = """schedule=noam noam_width=16 warmup_updates=4 learning_rate=0.08 shards=2
        dropout_schedule=0.3,0.1@3,0@999 accumulation_schedule=2@999 validate_every_updates=4"""
    flags = [f"--set=train.{each}" for each in settings.split()]
    outcome = cli("run", "--data", log, *QUICK_FLAGS, *flags)
    assert outcome.code == 0 and "update 4/10  valid ndcg@10" in outcome.err, outcome.err
    refit = phases["refit"]
    assert (refit.shards, refit.dropout_schedule, refit.accumulation_schedule) == (1, "0.1", None)
    assert (refit.schedule, refit.learning_rate) == ("linear", 0.08 / 8 * refit.refit_rate_scale)
