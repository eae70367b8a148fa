"""Features from a user's own history: how often and how lately they had a candidate."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from seqrec.tasks.common.arrays import Floats, Ints, sums_by
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.sequences import Sequences, is_first
from seqrec.tasks.next_item.ranking.lists import Queries
from seqrec.tasks.next_item.retrieval.candidates import Candidates
from seqrec.tasks.next_item.state.counts import DAY

# A step is a basket or, where times are not read, one event.
_STEP_HALF_LIVES = (2, 8, 32)
_DAY_HALF_LIVES = {"1d": 1, "7d": 7, "30d": 30, "120d": 120}
_MOST_TYPES = 12
_COMPARED_EVENTS = 5


class _Events:
    """A batch's events, each with its age, and matched with the candidates."""

    def __init__(
        self, histories: Sequences, as_of: Floats, candidates: Candidates, reads_times: bool
    ) -> None:
        if reads_times:
            histories = histories.once_per_basket()
        self.histories = histories
        self.segment_ids = histories.segment_ids
        self.opens_step = np.ones(len(histories.items), bool)
        self.days: Floats | None = None
        if reads_times:
            self.opens_step = histories.opens_basket()
            self.days = np.maximum(as_of[self.segment_ids] - histories.times, 0) / DAY
        steps = np.cumsum(self.opens_step)
        self.steps = (steps[histories.offsets[1:][self.segment_ids] - 1] - steps).astype(float)
        self._candidates = candidates
        self._is_candidate, self._positions = candidates.find(histories.pairs())

    def of_item(self, values: Floats, half_life: float) -> Floats:
        """[candidates] The user's events of the item, each faded by its age in `values`."""
        weights = np.exp2(-values[self._is_candidate] / half_life)
        return sums_by(self._positions, weights, len(self._candidates))

    def extreme(self, reduction: np.ufunc, values: Floats) -> Floats:
        """[candidates] The least or greatest value among those events. NaN if there is none."""
        result = np.full(len(self._candidates), np.nan)
        reduction.at(result, self._positions, values[self._is_candidate])
        return result

    def of_user(self, weights: np.ndarray) -> Floats:
        """[candidates] The sum over all the events of each candidate's user."""
        sums = sums_by(self.segment_ids, weights, len(self.histories))
        return sums[self._candidates.segment_ids]


def history_features(queries: Queries, candidates: Candidates, info: DataInfo) -> dict[str, Floats]:
    """[candidates] each. They read a query's own history and time, and nothing else."""
    histories = queries.histories
    reads_times = info.reads_times
    kinds = {"events": histories}
    if info.target_types:
        kinds["targets"] = histories.only_targets()
    features: dict[str, Floats] = {}
    for kind, chosen in kinds.items():
        events = _Events(chosen, queries.as_of, candidates, reads_times)
        features |= {f"own/{kind} {name}": each for name, each in _own(events).items()}
        features |= {f"user/{kind} {name}": each for name, each in _user(events).items()}
    types = info.attributes.values[0] if info.attributes else []
    if histories.attributes is not None and 1 < len(types) <= _MOST_TYPES:
        for level in types:
            of_type = histories.where(histories.attributes[:, 0] == level)
            events = _Events(of_type, queries.as_of, candidates, reads_times)
            ages = events.steps if events.days is None else events.days
            features[f"own/type {level:.0f} count"] = events.of_item(ages, 14)
    return features


def likeness_features(
    keys_of: Callable[[Ints], Tensor], histories: Sequences, candidates: Candidates
) -> dict[str, Floats]:
    """The cosines of a candidate's key in the network with those of the user's latest items.

    The histories are in the network's own catalogue, and are not empty. A newer item has 0.
    """
    # A shorter history repeats its first event.
    events = histories.offsets[1:, None] - 1 - np.arange(_COMPARED_EVENTS)
    latest = histories.items[np.maximum(events, histories.offsets[:-1, None])]  # [queries, 5]
    is_known = candidates.items < len(histories.vocabulary)
    columns = np.arange(len(candidates)) - candidates.offsets[candidates.segment_ids]
    rows = np.zeros((len(histories), columns.max(initial=0) + 1), np.int64)
    rows[candidates.segment_ids, columns] = np.where(is_known, candidates.items, 0)
    keys = keys_of(rows)
    cosines = keys @ F.normalize(keys_of(latest), dim=-1).mT
    cosines /= torch.linalg.vector_norm(keys, dim=-1, keepdim=True).clamp(min=1e-12)
    table = cosines.numpy()[candidates.segment_ids, columns] * is_known[:, None]
    return {"network/like the last": table[:, 0], "network/like the latest": table.max(1)}


def _own(events: _Events) -> dict[str, Floats]:
    count = events.of_item(events.steps, np.inf)
    features = {
        "count": count,
        "steps since": events.extreme(np.fmin, events.steps),
        "share of steps": count / (events.of_user(events.opens_step) + 1),
        "share since first": count / (events.extreme(np.fmax, events.steps) + 2),
    }
    for half_life in _STEP_HALF_LIVES:
        faded = events.of_item(events.steps, half_life)
        steps = events.of_user(events.opens_step * np.exp2(-events.steps / half_life))
        features[f"share of {half_life} steps"] = faded / (steps + 1)
    if events.days is None:
        return features
    since = events.extreme(np.fmin, events.days)
    span = events.extreme(np.fmax, events.days) - since
    gap = np.where(span > 0, span / np.maximum(count - 1, 1), np.nan)
    features |= {"days since": since, "mean gap": gap, "gaps since": since / gap}
    for name, half_life in _DAY_HALF_LIVES.items():
        features[f"count {name}"] = events.of_item(events.days, half_life)
    return features


def _user(events: _Events) -> dict[str, Floats]:
    steps = events.of_user(events.opens_step)
    total = events.of_user(np.ones(len(events.steps)))
    distinct = events.of_user(is_first(events.histories.pairs()))
    features = {
        "steps": steps,
        "step size": total / np.maximum(steps, 1),
        "repeat share": 1 - distinct / np.maximum(total, 1),
    }
    if events.days is not None:
        is_last = events.opens_step & (events.steps == 0)
        features["days since"] = events.of_user(is_last * events.days)
        features["steps 30d"] = events.of_user(events.opens_step * np.exp2(-events.days / 30))
    return features
