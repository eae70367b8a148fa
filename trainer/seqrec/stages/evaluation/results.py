"""The evaluate stage's result as types, which can be read without loading the code that made it.

To add a section, give `EvaluationResult` a field with a default, fill it in `stages/evaluate.py`,
and show it in `report.html`.
"""

from typing import Literal

from seqrec.contracts import Check, DayReport, Json, Measured, Plot, RankerReport
from seqrec.stages.results import Figure, Figures, Result

# The predictor that is being judged, among the variants and the baselines.
MODEL = "model"
REPORT = "report.html"
METRICS = "metrics.json"
# It names users, so it is no part of a registered model.
EXAMPLES = "examples.parquet"

Interval = tuple[Figure, Figure]


class Gain(Result):
    """How much better one predictor is than another in the goal metric, on the same examples."""

    gain: Figure
    interval: Interval


class GroupResult(Result):
    """Each predictor's goal metric on one group of the examples."""

    label: str
    examples: int
    values: Figures


class SplitResult(Result):
    """Every predictor's figures on one held-out set, by the predictor's name."""

    examples: int
    metrics: dict[str, Figures]
    intervals: dict[str, dict[str, Interval]]
    gains: dict[str, Gain]
    """The model's, over each of the others."""
    groups: dict[str, list[GroupResult]]
    """By the way of grouping, such as the length of the history."""


class SegmentResult(SplitResult):
    """The same on a part of the test period that is reported apart, such as new visitors."""

    description: str


class Verdict(Result):
    """How the model compares with the baselines, in words. It informs, and the gate decides."""

    outcome: Literal["better", "unclear", "worse"]
    headline: str
    detail: str


class GateResult(Result):
    """Whether the version may replace the champion, and the checks that decided it."""

    passed: bool
    data_passed: bool
    """Whether the run's data is sound enough to serve histories from, even if its model is held."""
    reasons: list[str]
    checks: list[Check]


class Champion(Result):
    """The version to beat, and the number of held-out examples that it cannot have trained on."""

    version: int
    examples: int


class ChampionComparison(Champion):
    """The champion's metrics on those examples, and the model's gain over it."""

    metrics: Figures
    gain: Figure
    interval: Interval


class EvaluationResult(Result):
    """All that the evaluate stage found: its artifact's summary, and `metrics.json`."""

    goal: str
    protocol: str
    baselines: list[str]
    variants: list[str]
    legend: str = ""
    decided_on: str
    """`test` or, if that has no examples, `valid`."""
    verdict: Verdict
    gate: GateResult
    champion: ChampionComparison | Champion | None
    valid: SplitResult | None
    test: SplitResult | None
    validation_sets: dict[str, SplitResult]
    plots: list[Plot] = []
    measured: Measured | None = None
    """How much of the deciding period was tested."""
    segments: dict[str, SegmentResult] = {}
    findings: list[str] = []
    days: DayReport | None = None
    ranker: RankerReport | None = None

    @property
    def deciding(self) -> SplitResult:
        return getattr(self, self.decided_on)

    def of_model(self, field: Literal["metrics", "intervals"]) -> Json:
        """The model's own metrics or intervals, on validation and on test."""
        splits = {"valid": self.valid, "test": self.test}
        return {name: split and split.as_json()[field][MODEL] for name, split in splits.items()}
