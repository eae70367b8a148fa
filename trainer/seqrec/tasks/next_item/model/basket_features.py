"""Hand-made features of the basket network: each user's repeats, and each item's recent popularity.

Times are measured in horizons. A horizon is how long a list has to last (`DataInfo.horizon`).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqrec.tasks.common.arrays import Floats, Ints, in_blocks
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.data.sequences import Sequences, ranges, stable_order
from seqrec.tasks.next_item.data.splits import ordered_times

REPEAT_FEATURES = 14
_REPEAT_HALF_LIVES = (3, 9)
_SHORTEST_AGE = 1 / 14

TREND_HALF_LIVES = (1 / 7, 1 / 2, 2, np.inf)
_TREND_STEP = 1 / 14
_MOST_TREND_CELLS = 2**22
_FEWEST_TREND_STEPS = 8
_PRIOR_COUNT = 0.3


@dataclass(frozen=True)
class RepeatFeatures:
    """How often and how lately users had items: a row for each query and each seen item."""

    queries: Ints  # [H]
    items: Ints  # [H]
    features: NDArray[np.float32]  # [H, REPEAT_FEATURES]; the last one matters most


def repeat_features(
    histories: Baskets, query_baskets: Ints, as_of: Floats, horizon: float
) -> RepeatFeatures:
    """The features of P queries, each of which sees its history up to and including one basket.

    `query_baskets` [P] are those baskets, sorted, and `as_of` [P] the queries' times.
    """
    contents = histories.contents
    # A run is one user's events of one item.
    owners = histories.segment_ids[contents.segment_ids]
    by_item = stable_order(contents.items)
    order = by_item[stable_order(owners[by_item])]
    items = contents.items[order]
    times = contents.times[order]
    baskets = contents.segment_ids[order]
    users = owners[order]
    opens_run = np.r_[True, (np.diff(items) != 0) | (np.diff(users) != 0)]
    run_starts = np.flatnonzero(opens_run)[np.cumsum(opens_run) - 1]
    # An event is the latest of its run for the queries from its basket up to the next event's.
    replaced = np.where(np.roll(opens_run, -1), histories.offsets[users + 1], np.roll(baskets, -1))
    first_query = np.searchsorted(query_baskets, baskets)
    query_counts = np.searchsorted(query_baskets, replaced) - first_query
    latest = np.repeat(np.arange(len(items)), query_counts)
    query = ranges(first_query, query_counts)
    earliest = run_starts[latest]
    now = as_of[query]
    current = query_baskets[query]

    # Logarithms are taken in float32, which has vector code, and of each event where possible.
    def age(then: Floats, now: Floats) -> NDArray[np.float32]:
        return _log(np.maximum(now - then, 0) / horizon + _SHORTEST_AGE)

    since = histories.times[current] - times[latest]

    def decayed_count(half_life: float) -> Floats:
        rate = np.log(2) / (half_life * horizon)
        return np.log(_decayed_sums(times, run_starts, rate))[latest] - rate * since

    def age_of_last(back: int) -> NDArray[np.float32]:
        return age(times[np.maximum(np.arange(len(times)) - back, run_starts)][latest], now)

    first_basket = histories.offsets[histories.segment_ids[query_baskets]]
    purchases = _log(1 + np.arange(len(times)) - run_starts)[latest]
    user_events = contents.offsets[query_baskets + 1] - contents.offsets[first_basket]
    # The constants bring the usual values near zero.
    features = [
        purchases,
        purchases == 0,  # only one
        *map(age_of_last, range(3)),
        age(times[earliest], now),  # time since the first
        _log(1 + current - baskets[latest]) - 1,  # baskets since the last
        _log(1 + current - baskets[earliest]) - 2,  # baskets since the first
        (_log(contents.lengths) - 3)[baskets][latest],  # the size of the last one's basket
        age(histories.times[query_baskets], as_of)[query],  # time since the user's last basket
        (_log(1 + query_baskets - first_basket) - 2)[query],  # the user's baskets
        (_log(user_events) - 4)[query],
        *map(decayed_count, _REPEAT_HALF_LIVES),
    ]
    table = np.array(features, np.float32)
    return RepeatFeatures(query, items[latest], table.clip(-20, 20, out=table).T)


def _log(x: Floats | Ints) -> NDArray[np.float32]:
    return np.log(x.astype(np.float32))


def _decayed_sums(times: Floats, run_starts: Ints, rate: float) -> Floats:
    """Σ e^(-rate · age) over each event's run so far, by a prefix scan in log(n) passes."""
    sums = np.ones(len(times))
    reach = 1
    while len(later := np.flatnonzero(np.arange(len(times)) - run_starts >= reach)):
        sums[later] += sums[later - reach] * np.exp(rate * (times[later - reach] - times[later]))
        reach *= 2
    return sums


class PopularityTrend:
    """Each item's decayed event counts at every moment of the training data.

    `table` is [steps, items, half-lives]. Row k has the counts' logarithms k steps before the
    newest event.
    """

    def __init__(self, events: Sequences, horizon: float) -> None:
        items = len(events.vocabulary)
        ordered = ordered_times(events)
        self.end = ordered.largest
        duration = self.end - ordered.smallest
        steps = max(_FEWEST_TREND_STEPS, _MOST_TREND_CELLS // items)
        self._step = max(_TREND_STEP * horizon, duration / steps)
        steps = int(duration // self._step) + 1
        counts = np.zeros(steps * items, np.int64)
        for rows, times in zip(in_blocks(events.items), in_blocks(events.times), strict=True):
            back = ((self.end - times) // self._step).astype(np.int64)
            np.add.at(counts, back * items + rows, 1)
        decay = 0.5 ** (self._step / horizon / np.array(TREND_HALF_LIVES))
        table = np.zeros((steps + 1, items, len(TREND_HALF_LIVES)), np.float32)
        for step in reversed(range(steps)):
            table[step] = table[step + 1] * decay + counts[step * items : (step + 1) * items, None]
        self.table: NDArray[np.float32] = np.log(table + _PRIOR_COUNT)

    def steps_at(self, as_of: Floats) -> Ints:
        """For each time, the newest row of the table that counts no later event."""
        back = np.ceil((self.end - as_of) / self._step)
        return np.clip(back, 0, len(self.table) - 1).astype(np.int64)
