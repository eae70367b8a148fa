"""How far a phase has come."""

from dataclasses import asdict, dataclass, field, replace
from typing import Literal, Self

from seqrec.contracts import Epoch, Metrics, Update, Validation
from seqrec.engine.state import State

# Each is the key under `train` that has ended the phase.
Stop = Literal["epochs", "max_updates", "max_minutes", "patience", "stop_learning_rate"]


@dataclass
class Position:
    """The next operation is number `index` of the plan of `epoch`. Nothing has to be replayed.

    Steps, examples and losses are the student's.
    """

    epochs: list[Epoch] = field(default_factory=list)
    validations: list[Validation] = field(default_factory=list)
    index: int = 0
    step: int = 0
    reviewed: int = 0
    """The last step whose weights were validated or noted."""
    examples: int = 0
    seconds: float = 0.0
    out_of_time: bool = False
    stopped_by: Stop | None = None
    epoch_loss: float = 0.0
    epoch_weight: float = 0.0
    epoch_seconds: float = 0.0

    @property
    def epoch(self) -> int:
        return len(self.epochs) + 1

    @property
    def valid_now(self) -> Metrics | None:
        return next((each.valid for each in self.validations[-1:] if each.step == self.step), None)

    def passes(self, every: int | None) -> bool:
        return every is not None and self.step % every == 0

    def advance(self, update: Update, total: float, weight: float) -> None:
        self.index += 1
        if update.teacher is None:
            self.step = update.step
            self.examples += update.examples
            self.epoch_loss += total
            self.epoch_weight += weight

    def close_epoch(self) -> Epoch:
        loss = self.epoch_loss / self.epoch_weight
        epoch = Epoch(self.epoch, self.step, loss, self.epoch_seconds)
        if self.validations and (last := self.validations[-1]).epoch == epoch.epoch:
            left = last.patience_left
            epoch = replace(epoch, valid=last.valid, full_valid=last.full_valid, patience_left=left)
        self.epochs.append(epoch)
        self.index, self.epoch_loss, self.epoch_weight, self.epoch_seconds = 0, 0.0, 0.0, 0.0
        return epoch

    def state(self) -> State:
        return State(facts=asdict(self))

    @classmethod
    def restored(cls, state: State) -> Self:
        return replace(
            cls(**state.facts),
            epochs=[Epoch(**each) for each in state.facts["epochs"]],
            validations=[Validation(**each) for each in state.facts.get("validations", [])],
        )
