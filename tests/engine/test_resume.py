import os
import signal
import threading
import time
from dataclasses import replace

import pytest
import torch

from regression import Recorder, Regression, fit
from seqrec.engine import signals
from seqrec.engine.checkpoints import Checkpoints, Writer
from seqrec.engine.state import State
from seqrec.engine.team import Team
from seqrec.errors import Stopped
from seqrec.settings import TrainSettings
from seqrec.store.checkpoints import Claim, Label, read_index
from seqrec.store.storage import open_storage

SETTINGS = {
    "epochs": 12,
    "learning_rate": 0.3,
    "average_rate": 0.2,
    "microbatch_tokens": 20,
    "patience": 2,
    "schedule": "plateau",
    "plateau_patience": 1,
}


class Noisy(Regression):
    """Draws from both generators, and is best on validation long before the end."""

    def __init__(self, before_update=lambda step: None):
        super().__init__()
        self.before_update = before_update

    def losses(self, model, ids, step):
        self.before_update(step + 1)
        return super().losses(model, ids, step)

    def collate(self, ids, rng):
        return rng.permutation(ids)[1:] if len(ids) > 1 else ids

    def squares(self, model, ids):
        squares = super().squares(model, ids)
        return squares * torch.rand(len(ids)) if model.training else (squares - 5).abs()


def attempt(task, observer=None, **settings):
    claim = Claim(open_storage("store"), "r", {}, {}, "error")
    checkpoints = Checkpoints.open(Team(), claim, TrainSettings(), lambda seconds: None)
    with signals.handled():
        outcome = fit(task, [observer or Recorder()], checkpoints, **SETTINGS | settings)
    checkpoints.flush()
    return outcome, checkpoints.resumed_from


def send(number=signal.SIGTERM):
    os.kill(os.getpid(), number)


def assert_same(outcome, calm):
    torch.testing.assert_close(outcome.model.state_dict(), calm.model.state_dict(), rtol=0, atol=0)
    epochs = [[replace(e, seconds=0) for e in each.position.epochs] for each in (outcome, calm)]
    assert epochs[0] == epochs[1]
    assert outcome.kept_epoch == calm.kept_epoch
    assert outcome.position.examples == calm.position.examples


def test_a_run_stopped_after_every_update_ends_like_a_calm_one():
    calm, steps = fit(Noisy(), **SETTINGS), []
    assert calm.position.stopped_by == "patience" and calm.kept_epoch > 1
    for _ in range(100):
        observer = Recorder()
        try:
            outcome, resumed_from = attempt(Noisy(lambda step: send()), observer)
            break
        except Stopped:
            steps += [update.step for update in observer.updates]
    assert steps == list(range(1, calm.position.step + 1))
    assert resumed_from == calm.position.step
    assert_same(outcome, calm)
    assert_same(attempt(Noisy())[0], calm)


def test_a_validation_that_is_cut_short_is_done_again():
    class Interrupted(Noisy):
        def score(self, model, ids):
            send()
            return super().score(model, ids)

    task = Interrupted()
    with pytest.raises(Stopped):
        attempt(task)
    assert len(task.validated) == 1
    outcome, resumed_from = attempt(Noisy())
    assert resumed_from == 4
    assert_same(outcome, fit(Noisy(), **SETTINGS))


def test_ctrl_c_saves_and_is_still_a_keyboard_interrupt():
    with pytest.raises(KeyboardInterrupt):
        attempt(Noisy(lambda step: step == 6 and send(signal.SIGINT)), microbatch_tokens=999)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert attempt(Noisy())[1] == 6


def test_a_time_limit_counts_the_time_before_a_resume():
    with pytest.raises(Stopped):
        attempt(Noisy(lambda step: send()), Recorder(lambda _: time.sleep(1.3)), max_minutes=0.02)
    position = attempt(Noisy(), max_minutes=0.02)[0].position
    assert (position.stopped_by, position.step) == ("max_minutes", 2)


def test_the_best_epoch_and_the_snapshots_have_checkpoints():
    outcome, _ = attempt(Noisy(), snapshot_every=3, patience=None)
    entries = read_index(open_storage("store"), "r").checkpoints
    assert [entry.epoch for entry in entries if entry.snapshot] == [3, 6, 9, 12]
    assert [entry.epoch for entry in entries if entry.best] == [outcome.kept_epoch]


def test_a_slow_store_holds_nothing_up_and_loses_only_what_is_outdated():
    class Slow:
        def commit(self, label, files, keep):
            began.set()
            back.wait(30)
            committed.append(label.update)

    began, back, committed = threading.Event(), threading.Event(), []
    writer = Writer(Slow(), 2, lambda seconds: None)
    for update in range(1, 9):
        marks = {"best": update in (2, 5), "snapshot": update == 3}
        writer.add(Label(phase="fit", epoch=1, update=update, **marks), State())
        began.wait(30)
    assert committed == []
    back.set()
    writer.wait()
    assert committed == [1, 3, 5, 8]
