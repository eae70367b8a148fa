"""Times an epoch of RecTools' HSTUModel with hstu-paper's settings, in its own environment."""

import json
import sys
import time
from itertools import pairwise
from statistics import median
from typing import Any

import pandas as pd
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import HSTUModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

# Outside the callback, because RecTools trains with a copy of it.
MOMENTS: list[float] = []
WARM_UP_BATCHES = 2


class Stopwatch(Callback):
    def on_train_epoch_start(self, *_: Any) -> None:
        MOMENTS.append(time.monotonic())

    def on_train_batch_end(self, *_: Any) -> None:
        MOMENTS.append(time.monotonic())


def read_events(ratings: str) -> pd.DataFrame:
    events = pd.read_csv(
        ratings, sep=":", usecols=[0, 2, 6], names=["user_id", "item_id", "datetime"], header=None
    )
    events = events.sort_values(["user_id", "datetime"], kind="stable")
    return events.assign(datetime=pd.to_datetime(events["datetime"], unit="s"), weight=1.0)


def paper_model(loss: str, **limits: int) -> HSTUModel:
    def trainer() -> Trainer:
        return Trainer(
            **limits,
            accelerator="cpu",
            callbacks=[Stopwatch()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )

    return HSTUModel(
        session_max_len=200,
        n_factors=50,
        n_blocks=2,
        n_heads=1,
        dropout_rate=0.2,
        loss=loss,
        n_negatives=128,
        batch_size=128,
        lr=0.001,
        item_net_block_types=(IdEmbeddingsItemNet,),
        similarity_module_kwargs={"distance": "cosine"},
        lightning_module_kwargs={"logits_t": 0.05},
        get_trainer_func=trainer,
    )


def main(ratings: str, loss: str) -> None:
    events = read_events(ratings)
    # Without each user's last two events, as in seqrec's leave-one-out.
    events = events[events.groupby("user_id").cumcount(ascending=False) >= 2]
    paper_model(loss, max_epochs=1).fit(Dataset.construct(events))
    # The first batches warm up, and count as usual ones.
    batches = [end - start for start, end in pairwise(MOMENTS)][WARM_UP_BATCHES:]
    seconds = sum(batches) + WARM_UP_BATCHES * median(batches)
    print(json.dumps({"train": {"epoch_seconds": [seconds]}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
