"""What `seqrec experiments report` finds, which is also its JSON."""

from typing import Literal

from pydantic import BaseModel

Metric = Literal["click", "target"]
METRICS: tuple[Metric, ...] = ("click", "target")

ArmOutcome = Literal["better", "worse", "no_difference", "too_early"]
ExperimentOutcome = Literal[
    "difference", "no_difference", "too_early", "ratio_mismatch", "no_split"
]


class Lift(BaseModel):
    """An arm's rate relative to the control's: 0.1 is 1.1 times as high."""

    value: float
    interval: tuple[float, float]
    p_value: float
    outcome: ArmOutcome
    users_needed: int
    """In all arms together, to detect the report's `min_lift` four times in five."""

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:+.1%} ({low:+.1%} to {high:+.1%})"


class ArmRate(BaseModel):
    """The share of an arm's lists that led to a click, or to a target event."""

    lists: int
    """How many did."""
    rate: float
    interval: tuple[float, float]
    lift: Lift | None = None
    """None for the control, and while there is too little to compare."""


class ArmResult(BaseModel):
    """One arm's traffic and rates. The rates are None while it has had no user."""

    arm: str
    versions: list[int]
    planned_share: float | None
    users: int
    lists: int
    click: ArmRate | None = None
    target: ArmRate | None = None

    def rate_of(self, metric: Metric) -> ArmRate | None:
        return self.click if metric == "click" else self.target


class RatioCheck(BaseModel):
    """Whether the arms got their planned shares of the users: the test of sample ratio mismatch."""

    p_value: float
    passed: bool


class ExperimentReport(BaseModel):
    """The arms of one experiment, the control first, and the verdict on them."""

    experiment: str | None
    split: str | None
    start: str
    end: str
    metric: Metric
    """The one that the verdict goes by."""
    min_lift: float
    arms: list[ArmResult]
    capped_users: int
    """Users with so many lists that they were given less weight."""
    ratio_check: RatioCheck | None
    outcome: ExperimentOutcome
    verdict: str
