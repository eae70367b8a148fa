"""Imbalanced training (Shao and Feng 2022): a model fits the data that it saw last the best."""

import numpy as np
import torch

from seqrec.contracts import Trainable
from seqrec.engine.loop import PhaseResult
from seqrec.engine.plan.batching import RandomStream, Seeds
from seqrec.engine.plan.planner import Planner
from seqrec.settings import TrainSettings


@torch.no_grad()
def last_epoch_losses(
    task: Trainable, settings: TrainSettings, phase: str, result: PhaseResult
) -> list[float]:
    """The kept weights' mean loss on each part of the last epoch that they trained on, in order.

    The epoch's updates are cut into `train.distill.imbalance_parts`, or fewer if it is short.
    There is no dropout, and any negatives are drawn anew.
    """
    seeds = Seeds(settings.seed, phase)
    ends = [0, *(epoch.step for epoch in result.position.epochs)]
    step = result.kept.kept_update or ends[result.kept.kept_epoch]
    epoch = int(np.searchsorted(ends, step))
    dataset, plan = Planner(task, settings, seeds).plan(epoch)
    made = step - ends[epoch - 1]
    means = []
    for part in np.array_split(np.arange(made), min(settings.distill.imbalance_parts, made)):
        total = weight = 0.0
        for index in part.tolist():
            rng = seeds.rng(RandomStream.VALIDATION, epoch, index)
            for ids in plan[index].microbatches:
                for loss in task.losses(result.model, dataset.collate(ids, rng), step):
                    total += loss.total.item()
                    weight += loss.weight
        means.append(total / weight)
    return means
