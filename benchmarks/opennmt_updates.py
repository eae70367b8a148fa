"""Times OpenNMT-py's training with a resolved seqrec recipe's model, in its own environment.

The folder holds the text in seqrec's own pieces, their list, and the recipe.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import Mock

# Only transforms that are not used here need these, but importing the trainer imports them all.
sys.modules |= {name: Mock() for name in ("fasttext", "rapidfuzz", "spacy")}

from onmt.bin import train  # noqa: E402
from onmt.trainer import Trainer  # noqa: E402

WARM_UP_UPDATES = 2


def options(folder: Path, updates: int) -> dict[str, Any]:
    recipe = json.loads((folder / "recipe.json").read_text())
    microbatch = recipe["train.microbatch_tokens"]
    return {
        "data": {"pairs": {"path_src": f"{folder}/source", "path_tgt": f"{folder}/target"}},
        "src_vocab": f"{folder}/pieces",
        "share_vocab": True,
        "save_model": f"{folder}/model",
        "save_checkpoint_steps": 0,
        "num_workers": 0,
        "bucket_size": 32768,
        "seed": 1,
        "encoder_type": "transformer",
        "decoder_type": "transformer",
        "layers": recipe["model.layers"],
        "heads": recipe["model.heads"],
        "hidden_size": recipe["model.width"],
        "word_vec_size": recipe["model.width"],
        "transformer_ff": recipe["model.feed_forward"],
        "position_encoding": True,
        "share_embeddings": True,
        "share_decoder_embeddings": True,
        "dropout": [recipe["model.dropout"]],
        "attention_dropout": [recipe["model.attention_dropout"]],
        "label_smoothing": recipe["loss.label_smoothing"],
        "param_init": 0,
        "param_init_glorot": True,
        "batch_type": "tokens",
        "normalization": "tokens",
        "batch_size": microbatch,
        "accum_count": [recipe["train.batch_tokens"] // microbatch],
        "optim": "adam",
        "adam_beta2": recipe["train.beta2"],
        "decay_method": "noam",
        "warmup_steps": recipe["train.warmup_updates"],
        "learning_rate": 2,
        "max_grad_norm": recipe["train.clip_norm"],
        "train_steps": WARM_UP_UPDATES + updates,
    }


def main(folder: Path, updates: int) -> None:
    timed, result, update = [], {}, Trainer._gradient_accumulation

    def stopwatch(trainer: Trainer, batches: list[Any], *rest: Any) -> None:
        update(trainer, batches, *rest)
        # A target's length counts its start and its end, and only the end is predicted.
        tokens = sum(int((batch["tgtlen"] - 1).sum()) for batch in batches)
        timed.append((time.monotonic(), tokens))
        result["parameters"] = sum(each.numel() for each in trainer.model.parameters())

    Trainer._gradient_accumulation = stopwatch
    (folder / "opennmt.yaml").write_text(json.dumps(options(folder, updates)))
    sys.argv[1:] = ["-config", str(folder / "opennmt.yaml")]
    train.main()
    seconds = timed[-1][0] - timed[WARM_UP_UPDATES - 1][0]
    tokens = sum(count for _, count in timed[WARM_UP_UPDATES:])
    print(json.dumps(result | {"tokens_a_second": tokens / seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
