"""The student and its teachers, and how all the workers make one update of one of them."""

import copy
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import nn

from seqrec.contracts import Dataset, Trainable, Update
from seqrec.engine.accumulation import Accumulator
from seqrec.engine.distillation import STUDENT
from seqrec.engine.layout import Layout
from seqrec.engine.learner import Learner
from seqrec.engine.plan import Seeds
from seqrec.engine.planner import Operation
from seqrec.engine.state import State
from seqrec.nn.devices import place_model
from seqrec.settings import TrainSettings


@dataclass(frozen=True)
class Done:
    """The same on every worker."""

    update: Update
    total: float
    weight: float
    votes: set[str]
    """Those that any worker has cast."""


class Learners:
    def __init__(
        self, task: Trainable, settings: TrainSettings, updates: int, seeds: Seeds, layout: Layout
    ) -> None:
        self._settings, self._layout = settings, layout
        model = place_model(layout.split(task.build()), layout.team.device, settings.tables_on_host)
        unaveraged = settings.model_copy(update={"average_rate": 0.0})
        self._teachers = [
            Learner(copy.deepcopy(model), unaveraged, updates)
            for _ in range(settings.distill.teachers)
        ]
        self.student = Learner(model, settings, updates)
        self._all = [self.student, *self._teachers]
        self.accumulator = Accumulator(task, seeds, layout)

    @property
    def models(self) -> list[nn.Module]:
        return [learner.model for learner in self._all]

    def result(self) -> nn.Module:
        """The student's whole weights, to validate and to keep."""
        return self._layout.whole(self.student.result)

    def renew_teachers(self) -> None:
        """Each becomes the student, with its optimiser's state and its place in the schedules."""
        for teacher in self._teachers:
            teacher.restore(self.student.state())

    def update(
        self,
        dataset: Dataset,
        operation: Operation,
        plateaus: int,
        vote: Callable[[], Mapping[str, bool]],
    ) -> Done:
        """The votes are taken last, and travel with the sums, so that they cost no further call."""
        began, layout, learner = time.monotonic(), self._layout, self._all[operation.learner]
        groups = operation.microbatches
        teachers = [each.model for each in self._teachers] if learner is self.student else []
        own = self.accumulator.run(learner, dataset, groups, operation.place, teachers)
        learner.gradients.add_up(layout.copies)
        counted = {"loss": own.total, "weight": own.weight, "splits": own.splits}
        counted |= {f"task {name}": value for name, value in own.statistics.items()}
        if not layout.slices.leads:
            counted = dict.fromkeys(counted, 0.0)
        # The one place in an update where the host waits for a GPU.
        squares, votes = self._squares(learner), vote()
        sums = layout.team.totals({**counted, **votes, "squares": squares})
        examples = sum(map(len, groups))
        divisor = examples if self._settings.normalize_by == "examples" else sums["weight"]
        step = learner.update(sums["loss"], divisor, math.sqrt(sums["squares"]), plateaus)
        update = Update(
            **vars(step),
            epoch=operation.place[0],
            step=self.student.step,
            loss=sums["loss"] / sums["weight"],
            statistics={name: sums[f"task {name}"] / sums["weight"] for name in own.statistics},
            loss_scale=learner.loss_scale,
            examples=examples,
            tokens=sum(int(dataset.costs[ids].sum()) for ids in groups),
            splits=int(sums["splits"]),
            seconds=time.monotonic() - began,
            data_seconds=own.data_seconds,
            teacher=None if operation.learner == STUDENT else operation.learner,
        )
        return Done(update, sums["loss"], sums["weight"], {name for name in votes if sums[name]})

    def state(self, with_teachers: bool) -> dict[str, State]:
        """In whole tensors, which every worker has to ask for if the model is split."""
        states = {name: each.state() for name, each in self._named(with_teachers).items()}
        return {name: State(self._layout.joined(s.tensors), s.facts) for name, s in states.items()}

    def restore(self, saved: State, with_teachers: bool) -> None:
        for name, learner in self._named(with_teachers).items():
            state = saved.part(name)
            learner.restore(State(self._layout.sliced(state.tensors), state.facts))

    def _named(self, with_teachers: bool) -> dict[str, Learner]:
        teachers = enumerate(self._teachers if with_teachers else [], 1)
        return {"learner": self.student} | {f"teacher{number}": each for number, each in teachers}

    def _squares(self, learner: Learner) -> float:
        """This worker's share of the squared norm.

        It could differ between machines, so the first copy's counts for all.
        """
        layout = self._layout
        if not layout.copies.leads:
            return 0.0
        norm = learner.gradient_norm(None if layout.slices.leads else layout.axes)
        return norm * norm
