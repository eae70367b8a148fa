"""A task's training statistics over an interval of updates, as OpenNMT reports them."""

import math
from collections import defaultdict

from seqrec.contracts import Metrics, Update

# Keeps the perplexity finite, also in the 32 bits of a TensorBoard event.
_MOST_CROSS_ENTROPY = 50.0


class Interval:
    """Adds up the main learner's updates between two reports. It ends after each `every` updates.

    A statistic is a mean by the updates' weights. A count of tokens becomes a rate over the
    updates' own time, and a `cross_entropy` also gives its `perplexity`.
    """

    def __init__(self, every: int | None) -> None:
        self._every = every
        self._clear()

    def add(self, update: Update, last_step: int) -> Metrics | None:
        """The interval's figures, if this update ends it. The phase's last step does so too."""
        self._weight += update.weight
        self._seconds += update.seconds
        for name, mean in update.statistics.items():
            self._sums[name] += mean * update.weight
        for name, count in update.token_counts.items():
            self._tokens[name] += count
        if self._every and (update.step % self._every == 0 or update.step == last_step):
            return self.close()
        return None

    def close(self) -> Metrics:
        """End the interval, and return its figures. An empty one has none."""
        figures = {name: total / self._weight for name, total in self._sums.items()}
        if "cross_entropy" in figures:
            figures["perplexity"] = math.exp(min(figures["cross_entropy"], _MOST_CROSS_ENTROPY))
        for name, count in self._tokens.items():
            figures[f"{name}_per_second"] = count / self._seconds
        self._clear()
        return figures

    def _clear(self) -> None:
        self._weight = 0.0
        self._seconds = 0.0
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._tokens: defaultdict[str, int] = defaultdict(int)
