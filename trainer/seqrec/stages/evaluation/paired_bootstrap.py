"""The paired bootstrap (Efron and Tibshirani 1993): confidence intervals, and the gate's test."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from seqrec.contracts import CLUSTER, Goal, Metrics
from seqrec.stages.evaluation.results import Gain, Interval

CONFIDENCE = 0.95
# Past this many examples a resample is smaller than the data, and its spread is scaled to match:
# the m-out-of-n bootstrap (Bickel, Götze and van Zwet 1997).
_MAX_RESAMPLE = 20_000


class PairedBootstrap:
    """The metrics of several predictors on resamples of the same examples.

    `rows` has each predictor's results, with a row per example. Every predictor gets the same
    resamples, so the luck of the draw cancels when two are compared. Rows that share a `CLUSTER`
    are drawn together, since they are not independent.
    """

    def __init__(
        self,
        rows: Mapping[str, pl.DataFrame],
        summarize: Callable[[pl.DataFrame], Metrics],
        goal: Goal,
        resamples: int,
    ) -> None:
        self.goal = goal
        self.metrics = {name: summarize(frame) for name, frame in rows.items()}
        first = next(iter(rows.values()))
        self.examples = len(first)
        clusters = _clusters(first)
        units = self.examples if clusters is None else len(clusters)
        self.independent_examples = units
        size = min(units, math.ceil(units * _MAX_RESAMPLE / self.examples))
        self._scale = math.sqrt(size / units)
        self._draws: dict[str, list[Metrics]] = {name: [] for name in rows}
        rng = np.random.default_rng(0)
        for _ in range(resamples):
            picked = pl.Series(rng.integers(units, size=size, dtype=np.uint32))
            if clusters is not None:
                picked = clusters[picked].explode()
            for name, frame in rows.items():
                self._draws[name].append(summarize(frame[picked]))

    def value(self, name: str) -> float:
        """A predictor's goal metric on all the examples."""
        return self.metrics[name][self.goal.metric]

    def intervals(self, name: str) -> dict[str, Interval]:
        return {
            metric: self._interval(value, [draw[metric] for draw in self._draws[name]])
            for metric, value in self.metrics[name].items()
        }

    def gain(self, name: str, over: str) -> Gain:
        gain, draws = self._gains(name, over)
        return Gain(gain=gain, interval=self._interval(gain, draws))

    def is_better(self, name: str, than: str, confidence: float, by: float = 0) -> bool:
        """The one-sided paired test: whether `name` wins in at least this share of resamples."""
        gain, draws = self._gains(name, than)
        rescaled = self._scale * np.array(draws) + (1 - self._scale) * gain
        return float(np.mean(rescaled > by)) >= confidence

    def falls_behind(self, name: str, other: str, margin: float, confidence: float) -> bool:
        """Whether all of its loss's `confidence` interval is over `margin` of the other's value.

        Two trainings never agree exactly, and the test is made every night. One that only asked
        whether there is any loss would hold one in ten equally good models.
        """
        return self.is_better(other, name, (1 + confidence) / 2, margin * abs(self.value(other)))

    def _gains(self, name: str, over: str) -> tuple[float, list[float]]:
        """The gain on all the examples, and that on each resample."""
        draws = list(map(self.goal.gain, self._draws[name], self._draws[over]))
        return self.goal.gain(self.metrics[name], self.metrics[over]), draws

    def _interval(self, value: float, draws: list[float]) -> Interval:
        """The draws' percentiles, centred on the value.

        They need centring because a resample repeats examples, which biases a metric like coverage.
        """
        tail = (1 - CONFIDENCE) / 2
        spread = np.quantile(draws, [tail, 1 - tail]) - np.mean(draws)
        low, high = value + self._scale * spread
        if all(0 <= draw <= 1 for draw in draws):
            low = max(low, 0)
            high = min(high, 1)
        return float(min(low, value)), float(max(high, value))


def _clusters(rows: pl.DataFrame) -> pl.Series | None:
    """A list of row numbers for each cluster, if the rows have any."""
    if CLUSTER not in rows.columns:
        return None
    numbered = rows.select(CLUSTER).with_row_index()
    return numbered.group_by(CLUSTER, maintain_order=True).agg("index")["index"]
