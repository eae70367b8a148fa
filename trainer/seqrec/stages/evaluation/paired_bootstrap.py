"""The paired bootstrap (Efron and Tibshirani 1993): confidence intervals, and the gate's test."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.contracts import CLUSTER, Goal, Metrics, Resampling, Scoring
from seqrec.stages.evaluation.results import Gain, Interval

CONFIDENCE = 0.95
# Past this many examples a resample is smaller than the data, and its spread is scaled to match:
# the m-out-of-n bootstrap (Bickel, Götze and van Zwet 1997).
_MAX_RESAMPLE = 20_000

# Each metric's value on each resample.
Draws = Mapping[str, NDArray[np.float64]]


class PairedBootstrap:
    """The metrics of several predictors on resamples of the same examples.

    `rows` has each predictor's results, with a row per example. Every predictor gets the same
    resamples, so the luck of the draw cancels when two are compared. Rows that share a `CLUSTER`
    are drawn together, since they are not independent. `summarize_resamples`, as in
    `Resampling`, only saves time.
    """

    def __init__(
        self,
        rows: Mapping[str, pl.DataFrame],
        summarize: Callable[[pl.DataFrame], Metrics],
        goal: Goal,
        resamples: int,
        summarize_resamples: Callable[[pl.DataFrame, NDArray[np.uint8]], Draws] | None = None,
    ) -> None:
        self.goal = goal
        self.metrics = {name: summarize(frame) for name, frame in rows.items()}
        first = next(iter(rows.values()))
        self.examples = len(first)
        clusters = _clusters(first)
        units = int(clusters.max()) + 1
        self.independent_examples = units
        size = min(units, math.ceil(units * _MAX_RESAMPLE / self.examples))
        self._scale = math.sqrt(size / units)
        rng = np.random.default_rng(0)
        picks = (rng.integers(units, size=size, dtype=np.uint32) for _ in range(resamples))
        if summarize_resamples is None:
            self._draws = _one_at_a_time(rows, summarize, clusters, picks)
        else:
            counts = [np.bincount(each, minlength=units).astype(np.uint8) for each in picks]
            times_drawn = np.stack(counts).take(clusters, axis=1)
            self._draws = {name: summarize_resamples(rows[name], times_drawn) for name in rows}

    @classmethod
    def of(
        cls, scoring: Scoring, rows: Mapping[str, pl.DataFrame], goal: Goal, resamples: int
    ) -> Self:
        """Of rows that this `scoring` has made."""
        at_once = scoring.summarize_resamples if isinstance(scoring, Resampling) else None
        return cls(rows, scoring.summarize, goal, resamples, at_once)

    def value(self, name: str) -> float:
        """A predictor's goal metric on all the examples."""
        return self.metrics[name][self.goal.metric]

    def intervals(self, name: str) -> dict[str, Interval]:
        return {
            metric: self._interval(value, self._draws[name][metric])
            for metric, value in self.metrics[name].items()
        }

    def gain(self, name: str, over: str) -> Gain:
        gain, draws = self._gains(name, over)
        return Gain(gain=gain, interval=self._interval(gain, draws))

    def is_better(self, name: str, than: str, confidence: float, by: float = 0) -> bool:
        """The one-sided paired test: whether `name` wins in at least this share of resamples."""
        gain, draws = self._gains(name, than)
        rescaled = self._scale * draws + (1 - self._scale) * gain
        return float(np.mean(rescaled > by)) >= confidence

    def falls_behind(self, name: str, other: str, margin: float, confidence: float) -> bool:
        """Whether all of its loss's `confidence` interval is over `margin` of the other's value.

        Two trainings never agree exactly, and the test is made every night. One that only asked
        whether there is any loss would hold one in ten equally good models.
        """
        return self.is_better(other, name, (1 + confidence) / 2, margin * abs(self.value(other)))

    def _gains(self, name: str, over: str) -> tuple[float, NDArray[np.float64]]:
        """The gain on all the examples, and that on each resample."""
        ours = self._draws[name][self.goal.metric]
        theirs = self._draws[over][self.goal.metric]
        draws = ours - theirs if self.goal.higher_is_better else theirs - ours
        return self.goal.gain(self.metrics[name], self.metrics[over]), draws

    def _interval(self, value: float, draws: NDArray[np.float64]) -> Interval:
        """The draws' percentiles, centred on the value.

        They need centring because a resample repeats examples, which biases a metric like coverage.
        """
        tail = (1 - CONFIDENCE) / 2
        spread = np.quantile(draws, [tail, 1 - tail]) - np.mean(draws)
        low, high = value + self._scale * spread
        if draws.min() >= 0 and draws.max() <= 1:
            low = max(low, 0)
            high = min(high, 1)
        return float(min(low, value)), float(max(high, value))


def _clusters(rows: pl.DataFrame) -> NDArray[np.int64]:
    """[rows] The number of each one's cluster, in the order in which the clusters first appear."""
    if CLUSTER not in rows.columns:
        return np.arange(len(rows))
    firsts = rows.select(CLUSTER).with_row_index().select(pl.col("index").first().over(CLUSTER))
    return np.unique(firsts.to_series().to_numpy(), return_inverse=True)[1]


def _one_at_a_time(
    rows: Mapping[str, pl.DataFrame],
    summarize: Callable[[pl.DataFrame], Metrics],
    clusters: NDArray[np.int64],
    picks: Iterable[NDArray[np.uint32]],
) -> dict[str, Draws]:
    """Each predictor's draws, from the clusters that each resample has picked."""
    numbered = pl.DataFrame({CLUSTER: clusters}).with_row_index()
    members = numbered.group_by(CLUSTER, maintain_order=True).agg("index")["index"]
    has_clusters = len(members) < len(clusters)
    found: dict[str, list[Metrics]] = {name: [] for name in rows}
    for each in picks:
        picked = members[each].explode() if has_clusters else pl.Series(each)
        for name, frame in rows.items():
            found[name].append(summarize(frame[picked]))
    return {
        name: {metric: np.array([draw[metric] for draw in draws]) for metric in draws[0]}
        for name, draws in found.items()
    }
