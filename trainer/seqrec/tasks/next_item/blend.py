"""A weighted sum of the network's scores and simpler ones."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from pydantic import BaseModel
from torch import Tensor

from seqrec.tasks.next_item.ranking import Queries, Scorer

NETWORK = "network"
_SQUASH = 0.3


class BlendWeights(BaseModel):
    """By the scorer's name. What foretells a repeat says little of a discovery, so each has two."""

    had: dict[str, float]
    new: dict[str, float]
    had_bias: float


def feature(name: str, scores: Tensor) -> Tensor:
    """On one scale for all users, with a few large scores kept from ruling the sum."""
    scores = scores.float()
    if name == NETWORK:
        return scores.log_softmax(1)
    size = scores.square().mean(1, keepdim=True).sqrt().clamp(min=1e-12)
    return scores.mul(_SQUASH / size).asinh_()


def had_mask(queries: Queries) -> Tensor:
    histories = queries.histories
    had = torch.zeros(len(histories), len(histories.vocabulary), dtype=torch.bool)
    had[histories.owners, histories.items] = True
    return had


@dataclass(frozen=True)
class Blend:
    scorers: Mapping[str, Scorer]
    weights: BlendWeights

    def __call__(self, queries: Queries) -> Tensor:
        histories, weights = queries.histories, self.weights
        had = torch.from_numpy(histories.owners), torch.from_numpy(histories.items)
        scores = torch.zeros(len(histories), len(histories.vocabulary))
        of_had = torch.full([len(histories.items)], weights.had_bias)
        for name in weights.new:
            values = feature(name, self.scorers[name](queries))
            scores.add_(values, alpha=weights.new[name])
            of_had.add_(values[had], alpha=weights.had[name])
        return scores.index_put_(had, of_had)
