import numpy as np
import pytest

from seqrec.tasks.common.order_statistics import OrderStatistics

_RNG = np.random.default_rng(0)
NUMBERS = {
    "one": np.array([3.0]),
    "two": np.array([4.0, -1.0]),
    "all equal": np.zeros(10),
    "ties": _RNG.integers(-3, 4, 200).astype(float),
    "milliseconds and an outlier": np.append(1.7e9 + _RNG.integers(90, size=200) / 1000, -1e12),
    "many scales": np.exp2(_RNG.uniform(-300, 300, 200)),
    "single precision": _RNG.random(201, np.float32),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_order_statistics_are_those_of_the_sorted_numbers(name):
    numbers = NUMBERS[name]
    statistics = OrderStatistics(lambda: np.array_split(numbers, 7))
    ordered = sorted(numbers.tolist())
    for rank, value in enumerate(ordered):
        smaller = [each for each in ordered if each < value]
        assert statistics.at(rank) == (value, len(smaller), max(smaller, default=-np.inf))
        assert statistics.count_until(value) == len(smaller) + ordered.count(value)
    assert statistics.median() == np.median(ordered)
    assert (statistics.smallest, statistics.largest) == (ordered[0], ordered[-1])
