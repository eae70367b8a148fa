"""What the report says about a model that retrieves candidates and then ranks them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

RankerKind = Literal["trees", "linear", "network"]


@dataclass(frozen=True)
class SourceRecall:
    """How well one source of candidates does."""

    candidates: float
    """Its mean number for a list."""
    recall: float
    """The mean share of an example's targets that are among them."""


@dataclass(frozen=True)
class RankerReport:
    """How the ranker was chosen and what it relies on. All figures are from validation."""

    chosen: RankerKind
    examples: int
    """Those that chose. Each was scored by a ranker that was not fitted on its user."""
    validation: dict[str, float]
    """The goal metric of each kind of ranker that was tried, on those examples."""
    cutoffs: int
    """The earlier cutoffs from which the trees had further examples."""
    retrieval: dict[str, SourceRecall]
    """By source, and for all together."""
    feature_groups: dict[str, float]
    """How far the goal metric falls when a group's features are shuffled among the candidates."""
    index_recall: float | None = None
    """If the network's candidates come from an index: its share of the exact top 100."""


@runtime_checkable
class TwoStage(Protocol):
    """An `Evaluation` of models that retrieve and then rank."""

    def ranker_report(self, folder: Path) -> RankerReport | None:
        """That of the model in this folder, if it has a ranker."""
