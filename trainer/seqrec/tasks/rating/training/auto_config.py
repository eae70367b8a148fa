"""Values for a recipe's `auto` keys. They follow from the training ratings, never the machine."""

import math

from seqrec.contracts import Json
from seqrec.tasks.rating.config import Recipe
from seqrec.tasks.rating.model.nodes import Nodes

_MANY_RATINGS = 2_000_000
# The authors' rates for MovieLens-1M and MovieLens-10M.
_DROPOUT = 0.7
_DROPOUT_FOR_MANY = 0.3
_BATCH = 250_000
# An update encodes nearly the whole graph, so a fixed batch would make the time quadratic.
_MOST_BATCHES = 16
_MOST_DENSE_NODES = 2**19
_UPDATES = 600
_VALIDATIONS = 24


def choose_sizes(ratings: int, nodes: Nodes, recipe: Recipe) -> Json:
    """A value for each `auto` key. Where one depends on a key that the recipe sets, it follows."""
    dropout = _DROPOUT_FOR_MANY if ratings > _MANY_RATINGS else _DROPOUT
    sizes: Json = {
        "train.batch_size": max(_BATCH, math.ceil(ratings / _MOST_BATCHES)),
        "train.learning_rate": 0.01,
        "model.node_dropout": dropout,
        "model.dropout": dropout,
        # From a sample of its raters, a popular item gets little more than its mean rating.
        "model.neighbours": None,
        "model.sparse_tables": sum(map(len, nodes.ids.values())) > _MOST_DENSE_NODES,
    }
    batch_size = recipe.choose(sizes).train.batch_size
    sizes["train.epochs"] = max(10, round(_UPDATES / math.ceil(ratings / batch_size)))
    train = recipe.choose(sizes).train
    return sizes | {
        "train.microbatch_tokens": math.ceil(batch_size / (train.microbatches or 1)),
        "train.warmup_updates": 0,
        "train.validate_every": max(1, train.epochs // _VALIDATIONS),
        "train.refit_epochs": max(1, train.epochs // 10),
        "train.warm_epochs": max(1, train.epochs // 5),
    }
