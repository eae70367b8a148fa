"""How popular each item has lately been, at every moment of the training data."""

import numpy as np
from numpy.typing import NDArray

from seqrec.tasks.next_item.sequences import Floats, Ints, Sequences

# In horizons.
HALF_LIVES = (1 / 7, 1 / 2, 2, np.inf)
_STEP = 1 / 14
_MOST_CELLS = 2**22
_FEWEST_STEPS = 8
_PRIOR_COUNT = 0.3


class Trend:
    """`table[k, item]` holds the logarithms of fading counts, k steps before the newest event."""

    def __init__(self, events: Sequences, horizon: float) -> None:
        items, self.end = len(events.vocabulary), events.times.max()
        steps = max(_FEWEST_STEPS, _MOST_CELLS // items)
        self._step = max(_STEP * horizon, (self.end - events.times.min()) / steps)
        back = ((self.end - events.times) // self._step).astype(np.int64)
        steps = back.max() + 1
        counts = np.bincount(back * items + events.items, minlength=steps * items)
        kept = 0.5 ** (self._step / horizon / np.array(HALF_LIVES))
        table = np.zeros((steps + 1, items, len(HALF_LIVES)), np.float32)
        for step in reversed(range(steps)):
            table[step] = table[step + 1] * kept + counts[step * items : (step + 1) * items, None]
        self.table: NDArray[np.float32] = np.log(table + _PRIOR_COUNT)

    def steps_at(self, as_of: Floats) -> Ints:
        """The newest rows that hold no event after these times."""
        back = np.ceil((self.end - as_of) / self._step)
        return np.clip(back, 0, len(self.table) - 1).astype(np.int64)
