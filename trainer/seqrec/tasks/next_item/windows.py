"""Training examples: windows of users' histories, their targets and their negatives."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqrec.tasks.next_item.config import LossSettings
from seqrec.tasks.next_item.negatives import Negatives, Sampler
from seqrec.tasks.next_item.network import Events
from seqrec.tasks.next_item.sequences import Ints, Sequences, ranges

# Without a limit, an epoch's cost would grow with the square of the longest history.
_SEEN_LOOKBACK = 4096


@dataclass(frozen=True)
class Targets:
    """Triples: the state at `positions[i]` should predict `items[i]`, with `weights[i]`."""

    positions: Tensor
    items: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Batch:
    events: Events
    targets: Targets
    negatives: Negatives | None


def count_windows(lengths: Ints, window: int, loss: LossSettings) -> Ints:
    """How many windows each history gives an epoch."""
    needed = -(-np.maximum(lengths - 1, 0) // window)
    return np.minimum(needed, 1) if loss.windows == "last" else needed


def cut_windows(
    lengths: Ints, window: int, loss: LossSettings, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Each window's history, the tokens before it and its own. None holds a history's last."""
    counts = count_windows(lengths, window, loss)
    histories = np.flatnonzero(counts)
    counts, inputs = counts[histories], lengths[histories] - 1
    # The windows cover more places than a user has tokens. Sharing out that slack between
    # the two ends anew each epoch moves the cuts, so no token always lacks its context.
    slack = counts * window - inputs
    overhang = rng.integers(slack + 1) if loss.windows == "all" else slack
    starts = ranges(np.zeros_like(counts), counts) * window - np.repeat(overhang, counts)
    stops = np.minimum(starts + window, np.repeat(inputs, counts))
    before = np.maximum(starts, 0)
    return np.repeat(histories, counts), before, stops - before


class Windows:
    """One epoch's examples. Every event but a user's first is a target at most once."""

    def __init__(
        self, sequences: Sequences, window: int, sampler: Sampler, rng: np.random.Generator
    ) -> None:
        self._sequences, self._sampler = sequences, sampler
        users, self._before, self.costs = cut_windows(
            sequences.lengths, window, sampler.settings, rng
        )
        self._starts = sequences.offsets[users] + self._before

    def collate(self, ids: Ints, rng: np.random.Generator) -> Batch:
        starts, lengths = self._starts[ids], self.costs[ids]
        windows = self._sequences.cut(starts, lengths)
        # Shuffled, because neighbouring targets share negatives, and a draw that meets only one
        # user's targets gives a much noisier gradient.
        positions = rng.permutation(len(windows.items))
        items = self._sequences.items[ranges(starts + 1, lengths)[positions]]
        targets = Targets(
            torch.from_numpy(positions), torch.from_numpy(items), torch.ones(len(items))
        )
        seen = None
        if self._sampler.settings.skip_seen:
            before = np.minimum(self._before[ids], _SEEN_LOOKBACK)
            histories = self._sequences.cut(starts - before, before + lengths)
            seen = histories, windows.owners[positions], ranges(before, lengths)[positions]
        return Batch(
            Events.of(windows, as_of=self._sequences.times[starts + lengths]),
            targets,
            self._sampler.draw(items, seen, rng),
        )
