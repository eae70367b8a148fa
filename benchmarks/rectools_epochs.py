"""Times RecTools' HSTUModel with hstu-paper's settings. Runs in RecTools' own environment."""

import json
import sys
import time
from typing import Any

import pandas as pd
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import HSTUModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

# Outside the callback, because RecTools trains with a copy of it.
EPOCH_SECONDS: list[float] = []


class Stopwatch(Callback):
    def on_train_epoch_start(self, *_: Any) -> None:
        self.began = time.monotonic()

    def on_train_epoch_end(self, *_: Any) -> None:
        EPOCH_SECONDS.append(time.monotonic() - self.began)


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


def main(ratings: str, loss: str, epochs: str) -> None:
    events = read_events(ratings)
    # Without each user's last two events, as in seqrec's leave-one-out.
    events = events[events.groupby("user_id").cumcount(ascending=False) >= 2]
    paper_model(loss, max_epochs=int(epochs)).fit(Dataset.construct(events))
    print(json.dumps({"train": {"epoch_seconds": EPOCH_SECONDS}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
