"""One worker's side of training with sharded item tables."""

import os
from datetime import timedelta
from functools import partial

import torch.distributed as dist

from helpers import recipe_of
from regression import Recorder
from seqrec.engine import loop, sharded_checkpoints
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.engine.distributed.table_shards import assemble
from seqrec.engine.sharded_checkpoints import ShardedCheckpoints
from seqrec.nn import sharded_rows
from seqrec.store.backends.storage import open_storage
from seqrec.store.checkpoints import CheckpointFolder, Claim
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.training.training import NextItemTraining

SETTINGS = {
    "model.width": 8,
    "model.window": 14,
    "model.sparse_items": True,
    "loss.negatives": 8,
    "train.epochs": 2,
    "train.batch_size": 32,
    "train.microbatch_tokens": 150,
    "train.precision": "float32",
    "train.clip_norm": 0.5,
    "train.weight_decay": 0.1,
    "train.average_rate": 0.1,
    "train.average_last": 2,
}


class Interrupting(Recorder):
    """Fails after an update, as if the workers had been killed."""

    def __init__(self, last):
        super().__init__()
        self.last = last

    def updated(self, update):
        super().updated(update)
        if update.step == self.last:
            raise InterruptedError


def train(folder, settings, rank=0, size=0, meeting=None, last=None):
    """A fit and a refit on `size` workers, or unsharded with 0. The leader gets what they made."""
    recipe = recipe_of(SETTINGS | settings | {"model.shard_items": size > 0})
    training = NextItemTraining(PreparedLog(folder / "prepared"), recipe)
    seen = Interrupting(last)
    if not size:
        fit = loop.train(training.fit(recipe), recipe.train, "fit", [seen])
        refit = loop.train(training.refit(recipe, fit.model), recipe.train, "refit", [seen])
        return _made([fit.model, refit.model], fit, seen)
    # So that these small tables have several blocks, and several files on each worker, quickly.
    sharded_rows.BLOCK_ROWS, sharded_checkpoints._FILE_BYTES = 16, 1024
    os.fsync = lambda descriptor: None
    dist.init_process_group(
        "gloo", f"file://{folder}/{meeting}", timedelta(seconds=120), size, rank
    )
    try:
        group = WorkerGroup(rank, size, timeout=120)
        storage = open_storage(folder / "store")
        claim = Claim(storage, "run", {}, {}, "ndcg@10") if group.is_leader else None
        open_folder = partial(CheckpointFolder, storage, "run")
        checkpoints = ShardedCheckpoints(group, claim, open_folder, recipe.train, float)
        phase = partial(loop.train, observers=[seen], group=group, checkpoints=checkpoints)
        fit = phase(training.fit(recipe), recipe.train, "fit")
        refit = phase(training.refit(recipe, fit.model), recipe.train, "refit")
        held = [len(table) for table in sharded_rows.sharded_tables(fit.model).values()]
        with storage.scratch() as one, storage.scratch() as other:
            models = assemble(fit.model, group, one), assemble(refit.model, group, other)
            made = _made(models, fit, seen) if group.is_leader else {}
        return made | {"held": held, "resumed_from": checkpoints.resumed_from}
    except InterruptedError:
        return None
    finally:
        dist.destroy_process_group()


def _made(models, fit, seen):
    return {
        "weights": [{n: t.numpy().copy() for n, t in m.state_dict().items()} for m in models],
        "validations": [each.valid for each in fit.position.validations],
        "updates": [(update.loss, update.gradient_norm) for update in seen.updates],
        "clipped": any(update.clipped for update in seen.updates),
    }
