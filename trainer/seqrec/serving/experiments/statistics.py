"""Rates of lists, and their intervals when users and not lists are what was randomised.

One user's lists rise and fall together, so the variance is the jackknife over users (MacKinnon,
Nielsen and Webb, 2023). The usual delta method is too sure of itself when a few users get most of
the lists: with Pareto-distributed visits it finds a difference between equal arms 9 to 17% of the
time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

ALPHA = 0.05
POWER = 0.8

Interval = tuple[float, float]


@dataclass(frozen=True)
class ClusteredRate:
    """The share of one arm's lists that had a hit, such as a click, and how well it is known."""

    value: float
    variance: float
    lists: float
    effective_users: float
    """How many equally active users would tell as much (Kish, 1965)."""

    @classmethod
    def of(cls, lists: NDArray[np.float64], hits: NDArray[np.float64]) -> Self:
        """From each user's number of lists, and of lists with a hit. Both have shape [users]."""
        total = float(lists.sum())
        value = float(hits.sum()) / total
        variance = 0.0
        if len(lists) > 1:
            # How far the rate moves when one user is left out.
            moves = (hits - value * lists) / (total - lists)
            variance = float(moves @ moves)
        return cls(value, variance, total, total**2 / float(lists @ lists))

    def interval(self) -> Interval:
        """Wilson's interval at the effective sample size (Korn and Graubard, 1998)."""
        spread = self.value * (1 - self.value)
        size = self.effective_users
        if spread > 0 and self.variance > 0:
            size = min(spread / self.variance, self.lists)
        t = float(stats.t.isf(ALPHA / 2, self.effective_users))
        centre = self.value + t**2 / (2 * size)
        reach = t * math.sqrt(spread / size + t**2 / (4 * size**2))
        scale = 1 + t**2 / size
        return max(0.0, (centre - reach) / scale), min(1.0, (centre + reach) / scale)

    def on_log_scale(self) -> tuple[float, float]:
        """The rate's logarithm and its variance. An arm with no hit is given half of one."""
        if self.value == 0:
            return math.log(0.5 / self.effective_users), 2.0
        # Where all users are alike, one more or one fewer hit is still chance.
        return math.log(self.value), max(self.variance / self.value**2, 1 / self.lists**2)


@dataclass(frozen=True)
class RateRatio:
    """Welch's comparison of an arm's rate with the control's, on the log scale."""

    log_ratio: float
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def of(cls, arm: ClusteredRate, control: ClusteredRate) -> Self:
        arm_log, arm_variance = arm.on_log_scale()
        control_log, control_variance = control.on_log_scale()
        variance = arm_variance + control_variance
        degrees = variance**2 / (
            arm_variance**2 / arm.effective_users + control_variance**2 / control.effective_users
        )
        return cls(arm_log - control_log, math.sqrt(variance), degrees)

    def lift_interval(self, alpha: float) -> Interval:
        """Of the relative change: 0.1 is a rate that is 1.1 times the control's."""
        reach = float(stats.t.isf(alpha / 2, self.degrees_of_freedom)) * self.standard_error
        return math.expm1(self.log_ratio - reach), math.expm1(self.log_ratio + reach)

    def p_value(self) -> float:
        t = abs(self.log_ratio) / self.standard_error
        return float(2 * stats.t.sf(t, self.degrees_of_freedom))

    def growth_to_detect(self, lift: float, alpha: float) -> float:
        """How many times as many users would show a true `lift` with the usual power."""
        z = float(stats.norm.isf(alpha / 2) + stats.norm.ppf(POWER))
        return (z * self.standard_error / math.log1p(lift)) ** 2


def sample_ratio_p_value(users: Sequence[int], shares: Sequence[float]) -> float:
    """The chance of arms at least this far from their shares of the users.

    It is the smallest of the arms' exact binomial tests, with Bonferroni's correction. Unlike the
    chi-square test, that holds for a small arm on the first day too.
    """
    p_values = [
        stats.binomtest(count, sum(users), share).pvalue
        for count, share in zip(users, shares, strict=True)
    ]
    # The two tests of two arms are the same test.
    tests = len(users) if len(users) > 2 else 1
    return min(1.0, tests * float(min(p_values)))
