"""Imbalanced training (Shao and Feng 2022): a model fits the data that it saw last the best."""

import numpy as np
import torch
from numpy.typing import NDArray

from seqrec.contracts import Trainable
from seqrec.engine.loop import PhaseResult
from seqrec.engine.plan.batching import RandomStream, Seeds
from seqrec.engine.plan.planner import Planner
from seqrec.settings import TrainSettings

Floats = NDArray[np.float64]


@torch.no_grad()
def last_epoch_losses(
    task: Trainable, settings: TrainSettings, phase: str, result: PhaseResult
) -> list[float]:
    """The kept weights' mean loss on each part of the last epoch that they trained on, in order.

    The epoch's updates are cut into `train.distill.imbalance_parts`, or fewer if it is short.
    There is no dropout, and any negatives are drawn anew. The losses are adjusted for length.
    """
    seeds = Seeds(settings.seed, phase)
    ends = [0, *(epoch.step for epoch in result.position.epochs)]
    step = result.kept.kept_update or ends[result.kept.kept_epoch]
    epoch = int(np.searchsorted(ends, step))
    dataset, plan = Planner(task, settings, seeds).plan(epoch)
    made = step - ends[epoch - 1]
    totals, weights, lengths = np.zeros((3, made))
    for index in range(made):
        rng = seeds.rng(RandomStream.VALIDATION, epoch, index)
        microbatches = plan[index].microbatches
        lengths[index] = dataset.costs[np.concatenate(microbatches)].mean()
        for ids in microbatches:
            for loss in task.losses(result.model, dataset.collate(ids, rng), step):
                totals[index] += loss.total.item()
                weights[index] += loss.weight
    totals -= _share_of_length(totals, weights, lengths)
    parts = np.array_split(np.arange(made), min(settings.distill.imbalance_parts, made))
    return [float(totals[part].sum() / weights[part].sum()) for part in parts]


def _share_of_length(totals: Floats, weights: Floats, lengths: Floats) -> Floats:
    """What each update's total loss owes to its examples' mean length, by weighted least squares.

    An update may hold examples of one length, and that moves its loss far more than its age does.
    """
    centred = lengths - np.average(lengths, weights=weights)
    if np.allclose(centred, 0):
        return np.zeros_like(totals)
    slope = (centred @ totals) / (centred**2 @ weights)
    return slope * centred * weights
