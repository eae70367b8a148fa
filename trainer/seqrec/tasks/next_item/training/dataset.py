"""Training examples for events: windows of users' histories, their targets and their negatives.

A window is the stretch of a history that the network reads at once.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec.tasks.common.arrays import Ints, offsets_of
from seqrec.tasks.next_item.config import LossSettings
from seqrec.tasks.next_item.data.event_attributes import target_weights
from seqrec.tasks.next_item.data.partitioned import spill_integers
from seqrec.tasks.next_item.data.sequences import Sequences, ranges
from seqrec.tasks.next_item.model.network import EventInputs
from seqrec.tasks.next_item.training.negatives import Negatives, NegativeSampler, SeenItems

# Without a limit, an epoch's cost would grow with the square of the longest history.
_SEEN_LOOKBACK = 4096
# The chance that a second target is the event after next, and else the one after that, and so on.
_LOOK_AHEAD_CHANCE = 0.4


@dataclass(frozen=True)
class WeightedTargets:
    """A batch's targets: the state at `positions[i]` should predict `items[i]`. All are [P]."""

    positions: Tensor
    items: Tensor
    weights: Tensor


@dataclass(frozen=True)
class EventBatch:
    """One microbatch of windows. The full softmax has no negatives."""

    events: EventInputs
    targets: WeightedTargets
    negatives: Negatives | None


def span_of(window: int, loss: LossSettings) -> int:
    """The number of events that a window spans, so that about `window` are left by thinning."""
    return math.ceil(window / loss.keep_events)


def count_windows(lengths: Ints, window: int, loss: LossSettings) -> Ints:
    """How many windows each history gives an epoch."""
    needed = -(-np.maximum(lengths - 1, 0) // window)
    return np.minimum(needed, 1) if loss.windows == "last" else needed


def cut_windows(
    lengths: Ints, window: int, loss: LossSettings, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Cuts histories of these lengths into one epoch's windows.

    Returns each window's history, the number of tokens before it, and its length. A history's last
    token is only ever a target, so no window holds it.
    """
    counts = count_windows(lengths, window, loss)
    histories = np.flatnonzero(counts)
    counts = counts[histories]
    inputs = lengths[histories] - 1
    # The windows have room for more tokens than a user has. Sharing out that slack between
    # the two ends anew each epoch moves the cuts, so no token always lacks its context.
    slack = counts * window - inputs
    overhang = rng.integers(slack + 1) if loss.windows == "all" else slack
    starts = ranges(np.zeros_like(counts), counts) * window - np.repeat(overhang, counts)
    stops = np.minimum(starts + window, np.repeat(inputs, counts))
    before = np.maximum(starts, 0)
    return np.repeat(histories, counts), before, stops - before


class EventWindows:
    """One epoch's `Dataset`. Each event predicts the next target: as a rule, the next event.

    Every sequence has to end with a target.
    """

    def __init__(
        self, sequences: Sequences, window: int, sampler: NegativeSampler, rng: np.random.Generator
    ) -> None:
        self._sequences = sequences
        self._target_events = None
        if sequences.target_types:
            self._target_events = spill_integers(
                sequences.offsets[span.start] + np.flatnonzero(sequences.span(span).is_target())
                for span in sequences.block_spans()
            )
        self._sampler = sampler
        self._window = window
        loss = sampler.settings
        users, self._before, self._lengths = cut_windows(
            sequences.lengths, span_of(window, loss), loss, rng
        )
        self._starts = sequences.offsets[users] + self._before
        self._history_ends = sequences.offsets[users + 1]
        self.costs = np.minimum(self._lengths, window)

    def collate(self, ids: Ints, rng: np.random.Generator) -> EventBatch:
        sequences = self._sequences
        starts = self._starts[ids]
        spans = self._lengths[ids]
        inputs, following, lengths = self._thinned(starts, spans, rng)
        windows = sequences.of_events(inputs, offsets_of(lengths))
        positions, events, shares = self._targets(
            following, np.repeat(self._history_ends[ids], lengths), rng
        )
        if self._target_events is not None:
            events = self._target_events[np.searchsorted(self._target_events, events)]
        # Shuffled, because neighbouring targets share negatives, and a draw that meets only one
        # user's targets gives a much noisier gradient.
        order = rng.permutation(len(positions))
        positions = positions[order]
        wanted = sequences.of_events(events[order], windows.offsets)
        weights = target_weights(wanted.attributes, len(order)) * shares[order]
        arrays = positions, wanted.items, weights
        seen = None
        if self._sampler.settings.skip_seen:
            before = np.minimum(self._before[ids], _SEEN_LOOKBACK)
            histories = sequences.cut(starts - before, before + spans)
            segment_ids = windows.segment_ids
            in_history = inputs - (starts - before)[segment_ids]
            seen = SeenItems(histories, segment_ids[positions], in_history[positions])
        return EventBatch(
            EventInputs.of(windows, as_of=sequences.times[starts + spans]),
            WeightedTargets(*map(torch.from_numpy, arrays)),
            self._sampler.draw(wanted.items, seen, rng),
        )

    def _targets(
        self, following: Ints, ends: Ints, rng: np.random.Generator
    ) -> tuple[Ints, Ints, NDArray[np.float32]]:
        """Each target's position, event and weight: all next events, and some later ones."""
        positions = np.arange(len(following))
        shares = np.ones(len(following), np.float32)
        if not (share := self._sampler.settings.look_ahead):
            return positions, following, shares
        later = following + rng.geometric(_LOOK_AHEAD_CHANCE, len(following))
        exists = later < ends
        return (
            np.concatenate([positions, positions[exists]]),
            np.concatenate([following, later[exists]]),
            np.concatenate([shares, shares[exists] * share]),
        )

    def _thinned(
        self, starts: Ints, spans: Ints, rng: np.random.Generator
    ) -> tuple[Ints, Ints, Ints]:
        """The events that `loss.keep_events` keeps, the one after each, and the new lengths."""
        inputs = ranges(starts, spans)
        chance = self._sampler.settings.keep_events
        if chance == 1:
            return inputs, inputs + 1, spans
        kept = rng.random(len(inputs)) < chance
        offsets = offsets_of(spans)
        # So that no window is empty.
        kept[offsets[1:] - 1] |= np.add.reduceat(kept, offsets[:-1]) == 0
        counts = np.add.reduceat(kept, offsets[:-1])
        lengths = np.minimum(counts, self._window)
        inputs = inputs[kept][ranges(counts.cumsum() - lengths, lengths)]
        following = np.roll(inputs, -1)
        following[lengths.cumsum() - 1] = starts + spans
        return inputs, following, lengths
