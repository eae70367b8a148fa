"""How far a phase has come."""

from dataclasses import asdict, dataclass, field, replace
from typing import Literal, Self

from seqrec.contracts import Epoch
from seqrec.engine.state import State

Stop = Literal["epochs", "patience", "max_minutes"]


@dataclass
class Position:
    """The next update is number `index` of the plan of `epoch`. Nothing has to be replayed."""

    epochs: list[Epoch] = field(default_factory=list)
    index: int = 0
    step: int = 0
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

    def close_epoch(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        self.index, self.epoch_loss, self.epoch_weight, self.epoch_seconds = 0, 0.0, 0.0, 0.0

    def state(self) -> State:
        return State(facts=asdict(self))

    @classmethod
    def restored(cls, state: State) -> Self:
        return replace(cls(**state.facts), epochs=[Epoch(**e) for e in state.facts["epochs"]])
