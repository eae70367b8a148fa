"""Values for a recipe's `auto` keys. They follow from the training events, never the machine."""

import numpy as np

from seqrec.contracts import Json
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.prepared import Prepared
from seqrec.tasks.next_item.windows import count_windows

# About five minutes on two cores, at the default width.
_TOKEN_BUDGET = 14_000_000
_UPDATES_PER_EPOCH = 200


def choose_sizes(prepared: Prepared, recipe: Recipe) -> Json:
    """A key that the recipe sets is left alone, and the others follow its value."""
    lengths = prepared.scored.lengths
    lengths = lengths[lengths > 1]
    events_per_item = lengths.sum() / len(prepared.catalogue)
    sizes: Json = {
        "data.split": prepared.split,
        "model.window": int(np.clip(np.quantile(lengths, 0.95), 10, 100)),
        "model.width": 64 if lengths.sum() < 5_000_000 else 128,
        # With few events for each item, a model learns them by heart.
        "model.dropout": round(
            float(np.interp(np.log10(events_per_item), [1, 2.4], [0.5, 0.1])), 2
        ),
        "model.time_bias": prepared.timed,
        "loss.skip_seen": not recipe.data.repeats and recipe.loss.kind != "full_softmax",
        "train.learning_rate": 0.004,
    }
    window = recipe.choose(sizes).model.window
    counts = count_windows(prepared.scored, window, recipe.loss)
    windows = int(counts.sum())
    tokens = int(np.minimum(lengths - 1, counts[counts > 0] * window).sum())
    tokens_per_update = np.clip(tokens / _UPDATES_PER_EPOCH, 2048, 32768)
    # A tiny log still needs several updates an epoch.
    batch_size = min(tokens_per_update * windows / tokens, windows / 10)
    sizes["train.batch_size"] = max(1, round(batch_size))
    sizes["train.epochs"] = int(np.clip(round(_TOKEN_BUDGET / tokens), 3, 30))
    train = recipe.choose(sizes).train
    return sizes | {
        "train.warmup_updates": min(100, train.epochs * windows // train.batch_size // 20),
        "train.validate_every": max(1, train.epochs // 7),
        "train.refit_epochs": max(1, train.epochs // 10),
    }
