"""Values for a recipe's `auto` keys. They follow from the training events, never the machine."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.strategy import BASKETS, EVENTS
from seqrec.tasks.next_item.training.dataset import count_windows, span_of

# The tokens of all epochs. With the other stages, under five minutes on two cores at width 64.
_TOKEN_BUDGET = 8_000_000
_BASKET_BUDGET = 1_000_000
# A log below this is taken for a trial, which should be quick.
_TRIAL_TOKENS = 50_000
_UPDATES_PER_EPOCH = 200
_LEAST_UPDATES = 600
# Weight decay makes the model forget in about this many epochs, whatever the size of the log.
_EPOCHS_REMEMBERED = 4
# About as many as a microbatch reads. Beyond that AdamW would spend its time on unread rows.
_MOST_DENSE_ITEMS = 2**15


@dataclass(frozen=True)
class _LogSize:
    """How much there is to train on."""

    lengths: Ints
    """The tokens, events or baskets, of each user who has more than one."""
    items: int

    @property
    def log_tokens_per_item(self) -> float:
        return np.log10(self.lengths.sum() / self.items)

    @property
    def density(self) -> float:
        """From 0 at 10 tokens for each item, which a model would memorise, to 1 at 250."""
        return float(np.interp(self.log_tokens_per_item, [1, 2.4], [0, 1]))

    def by_density(self, sparse: float, dense: float) -> float:
        """A value between those that suit a sparse log and a dense one."""
        return round(sparse + self.density * (dense - sparse), 3)

    def window(self, quantile: float) -> int:
        """A window that holds this share of the histories whole, within limits."""
        return int(np.clip(np.quantile(self.lengths, quantile), 10, 100))


def choose_sizes(prepared: PreparedLog, recipe: Recipe) -> Json:
    """A value for each `auto` key. Where one depends on a key that the recipe sets, it follows."""
    info = prepared.info
    is_sampled = recipe.loss.kind != "full_softmax"
    is_large = len(prepared.catalogue) > _MOST_DENSE_ITEMS
    sizes: Json = {
        "data.split": info.split,
        "data.repeats": info.repeats,
        "data.baskets": info.baskets,
        "data.protocol": info.protocol,
        "model.time_bias": info.reads_times,
        "model.blend": True,
        # Under `next_event` the ranker learns what a fading count is worth.
        "model.surges": info.split == "time" and info.protocol == "window",
        "model.sparse_items": is_sampled and (is_large or recipe.model.shard_items),
        "loss.skip_seen": is_sampled and not (info.repeats or info.target_types),
    }
    return _RULES[prepared.strategy](prepared, recipe, sizes)


def _for_events(prepared: PreparedLog, recipe: Recipe, sizes: Json) -> Json:
    info = prepared.info
    lengths = _token_counts(prepared, lambda histories: histories.lengths)
    size = _LogSize(lengths[lengths > 1], prepared.catalogue.trained)
    # In a window, all of a user's later events are targets, and not only the next.
    is_window = info.split == "time" and info.protocol == "window"
    look_ahead = size.by_density(1.5, 0.75 if is_window else 0)
    if info.anonymous:
        # A session has no lasting taste that later events could teach.
        look_ahead = 0.0
    sizes |= {
        "model.time_gaps": info.reads_times,
        # A second table of a large catalogue would double the memory.
        "model.input_table": len(prepared.catalogue) <= _MOST_DENSE_ITEMS and size.density > 0.5,
        "model.window": size.window(0.95),
        "model.width": 64 if size.lengths.sum() < 5_000_000 and size.items < 5000 else 128,
        "model.dropout": size.by_density(0.6, 0.1),
        "model.temperature": size.by_density(0.065, 0.05),
        # A light second target costs as much as a heavy one.
        "loss.look_ahead": look_ahead if look_ahead >= 0.2 else 0.0,
        "train.optimizer": "muon",
        "train.learning_rate": 0.008,
        "train.microbatch_tokens": 4096,
    }
    sizes["model.heads"] = 1 if recipe.choose(sizes).model.width % 2 else 2
    windows, tokens = _epoch_size(recipe.choose(sizes), size)
    sizes["train.batch_size"] = _batch_size(windows, tokens, least_tokens=2048)
    chosen = recipe.choose(sizes)
    updates = math.ceil(windows / chosen.train.batch_size)
    affordable = _TOKEN_BUDGET / tokens * 64 / max(64, chosen.model.width)
    useful = max(size.by_density(10, 30), _LEAST_UPDATES / updates)
    epochs = min(affordable, useful, 30)
    decay = 1 / (chosen.train.learning_rate * max(updates, 50) * _EPOCHS_REMEMBERED)
    sizes |= {
        # More epochs would memorise a small log, so the spare time trains a second network.
        "model.members": 2 if tokens > _TRIAL_TOKENS and affordable >= 2 * epochs else 1,
        "train.weight_decay": round(min(decay, 1), 3),
        "train.epochs": max(3, round(epochs)),
    }
    return sizes | _schedule(recipe.choose(sizes), windows, validations=4, refit_divisor=10)


def _for_baskets(prepared: PreparedLog, recipe: Recipe, sizes: Json) -> Json:
    lengths = _token_counts(prepared, lambda histories: Baskets.of(histories).lengths)
    size = _LogSize(lengths[lengths > 1], prepared.catalogue.trained)
    # With few baskets for each item, the encoder is trusted less than repeats, trends and tastes.
    temperature = 10 ** np.interp(size.log_tokens_per_item, [1, 3], [0, -1])
    sizes |= {
        "model.time_gaps": False,
        "model.input_table": False,
        "model.window": size.window(0.99),
        "model.width": 128,
        "model.heads": 1,
        "model.members": 1,
        "model.dropout": 0.3,
        "model.temperature": round(float(temperature), 2),
        "loss.look_ahead": 0.0,
        "train.optimizer": "adamw",
        "train.learning_rate": 0.01,
        "train.weight_decay": 0.0,
        # Each basket scores thousands of items.
        "train.microbatch_tokens": 1024,
    }
    chosen = recipe.choose(sizes)
    _refuse_keys_for_events(chosen)
    windows, tokens = _epoch_size(chosen, size)
    sizes["train.batch_size"] = _batch_size(windows, tokens, least_tokens=384)
    sizes["train.epochs"] = max(3, round(min(_BASKET_BUDGET / tokens, 20)))
    return sizes | _schedule(recipe.choose(sizes), windows, validations=7, refit_divisor=20)


_RULES = {EVENTS: _for_events, BASKETS: _for_baskets}


def _token_counts(prepared: PreparedLog, count: Callable[[Sequences], Ints]) -> Ints:
    """[users] Each one's tokens up to their last training target."""
    return np.concatenate([count(block.until_last_target()) for block in prepared.scored.blocks()])


def _refuse_keys_for_events(recipe: Recipe) -> None:
    used = {
        "loss.keep_events": recipe.loss.keep_events < 1,
        "loss.look_ahead": recipe.loss.look_ahead > 0,
        "model.time_gaps": recipe.model.time_gaps,
        "model.input_table": recipe.model.input_table,
    }
    for key, is_used in used.items():
        if is_used:
            raise InputError(f"{key} is not for baskets. Remove it, or set data.baskets=false.")


def _epoch_size(recipe: Recipe, size: _LogSize) -> tuple[int, int]:
    """The windows and the tokens of one epoch."""
    span = span_of(recipe.model.window, recipe.loss)
    counts = count_windows(size.lengths, span, recipe.loss)
    return int(counts.sum()), int(np.minimum(size.lengths - 1, counts * span).sum())


def _batch_size(windows: int, tokens: int, least_tokens: int) -> int:
    tokens_per_update = np.clip(tokens / _UPDATES_PER_EPOCH, least_tokens, 16 * least_tokens)
    # A tiny log still needs several updates an epoch.
    return max(1, round(min(tokens_per_update * windows / tokens, windows / 10)))


def _schedule(recipe: Recipe, windows: int, validations: int, refit_divisor: int) -> Json:
    """The keys that follow from the number of epochs."""
    train = recipe.train
    return {
        "train.warmup_updates": min(100, train.epochs * windows // train.batch_size // 20),
        "train.validate_every": max(1, train.epochs // validations),
        "train.refit_epochs": max(1, train.epochs // refit_divisor),
        "train.warm_epochs": max(1, train.epochs // 15),
    }
