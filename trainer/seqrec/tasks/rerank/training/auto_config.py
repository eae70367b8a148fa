"""Values for a recipe's `auto` keys. They follow from the training queries, never the machine."""

import math

from seqrec.contracts import Json
from seqrec.tasks.rerank.config import Recipe

# The decoder reads a summary as one token of many, so even the whole of it shifts a score little.
_FUSION_START = 1.0
# The rate that new weights get, unless the pretrained ones' is higher or far lower. They start as
# large as a T5's own, about 0.5, and a few hundred updates at a tenth of this hardly move them.
_FUSION_RATE = 2e-2
_MOST_RATE_SCALE = 100.0


def choose_sizes(queries: int, recipe: Recipe) -> Json:
    """A value for each `auto` key. Where one depends on a key that the recipe sets, it follows."""
    sizes = {"train.epochs": 2, "train.batch_size": 4, "train.learning_rate": 1e-4}
    train = recipe.choose(sizes).train
    updates = train.epochs * math.ceil(queries / train.batch_size)
    return sizes | {
        "model.fusion_start": _FUSION_START,
        "model.fusion_rate_scale": min(
            max(1.0, _FUSION_RATE / train.learning_rate), _MOST_RATE_SCALE
        ),
        "train.refit_epochs": 0,
        "train.warm_epochs": 1,
        "train.warmup_updates": updates // 10,
        "train.microbatch_tokens": 1,
        "train.validate_every": 1,
    }
