"""Values for a recipe's `auto` keys. They follow from the training events, never the machine."""

import numpy as np

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.tasks.next_item.baskets.grouping import Baskets
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.prepared import Prepared
from seqrec.tasks.next_item.sequences import Ints
from seqrec.tasks.next_item.windows import count_windows, span_of

# About five minutes on two cores, at the default width.
_TOKEN_BUDGET = 14_000_000
_BASKET_BUDGET = 1_000_000
_UPDATES_PER_EPOCH = 200
# About as many as a microbatch reads. Beyond that AdamW would spend its time on unread rows.
_MOST_DENSE_ITEMS = 2**15


def choose_sizes(prepared: Prepared, recipe: Recipe) -> Json:
    """A key that the recipe sets is left alone, and the others follow its value."""
    facts = prepared.facts
    lengths = Baskets.of(prepared.scored).lengths if facts.baskets else prepared.scored.lengths
    lengths = lengths[lengths > 1]
    if facts.baskets and recipe.loss.keep_events < 1:
        raise InputError(
            "loss.keep_events is not for baskets. Remove it, or set data.baskets=false."
        )
    sampled = recipe.loss.kind != "full_softmax"
    sizes: Json = {
        "data.split": facts.split,
        "data.repeats": facts.repeats,
        "data.baskets": facts.baskets,
        "model.time_bias": facts.timed,
        "model.blend": facts.split == "time",
        "model.surges": facts.split == "time",
        "model.sparse_items": sampled and len(prepared.catalogue) > _MOST_DENSE_ITEMS,
        "loss.skip_seen": sampled and not facts.repeats,
        **(_for_baskets if facts.baskets else _for_events)(lengths, prepared.catalogue.trained),
    }
    window = span_of(recipe.choose(sizes).model.window, recipe.loss)
    counts = count_windows(lengths, window, recipe.loss)
    windows, tokens = int(counts.sum()), int(np.minimum(lengths - 1, counts * window).sum())
    least, budget, most_epochs = (
        (384, _BASKET_BUDGET, 20) if facts.baskets else (2048, _TOKEN_BUDGET, 30)
    )
    tokens_per_update = np.clip(tokens / _UPDATES_PER_EPOCH, least, 16 * least)
    # A tiny log still needs several updates an epoch.
    batch_size = min(tokens_per_update * windows / tokens, windows / 10)
    sizes["train.batch_size"] = max(1, round(batch_size))
    sizes["train.epochs"] = int(np.clip(round(budget / tokens), 3, most_epochs))
    train = recipe.choose(sizes).train
    fixed_epochs = "epochs" in recipe.train.model_fields_set
    return sizes | {
        "train.warmup_updates": min(100, train.epochs * windows // train.batch_size // 20),
        "train.validate_every": max(1, train.epochs // 7),
        "train.refit_epochs": max(1, train.epochs // (20 if facts.baskets else 10)),
        "train.warm_epochs": train.epochs if fixed_epochs else max(1, train.epochs // 15),
    }


def _for_events(lengths: Ints, items: int) -> Json:
    # With few events for each item, a model learns them by heart.
    dropout = np.interp(np.log10(lengths.sum() / items), [1, 2.4], [0.5, 0.1])
    return {
        "model.window": int(np.clip(np.quantile(lengths, 0.95), 10, 100)),
        "model.width": 64 if lengths.sum() < 5_000_000 else 128,
        "model.dropout": round(float(dropout), 2),
        "model.temperature": 0.05,
        "train.learning_rate": 0.004,
        "train.microbatch_tokens": 4096,
    }


def _for_baskets(lengths: Ints, items: int) -> Json:
    # With few baskets for each item, the encoder is trusted less than habits, trends and tastes.
    temperature = 10 ** np.interp(np.log10(lengths.sum() / items), [1, 3], [0, -1])
    return {
        "model.window": int(np.clip(np.quantile(lengths, 0.99), 10, 100)),
        "model.width": 128,
        "model.dropout": 0.3,
        "model.temperature": round(float(temperature), 2),
        "train.learning_rate": 0.01,
        # Each basket scores thousands of items.
        "train.microbatch_tokens": 1024,
    }
