"""The base class of the three architectures.

Shapes: P predicted tokens, R hypotheses, D the width and V the vocabulary.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrec.nn.dropout import Dropout
from seqrec.tasks.translate.config import LossSettings, ModelSettings
from seqrec.tasks.translate.data.batches import Sentences, TranslationBatch

# What a decoder carries from step to step. Each tensor has a row for each hypothesis.
State = list[Tensor]


@dataclass(frozen=True)
class DecoderStates:
    """The decoder's outputs for the tokens that one backward pass covers."""

    states: Tensor
    """[P, D]"""
    targets: Tensor
    """[P]"""
    pair_ids: Tensor
    """[P] The index in the batch of each token's pair."""
    attention: Tensor | None = None
    """[P, longest source], for the alignment loss."""


class Seq2Seq(nn.Module, ABC):
    """A sequence-to-sequence network with one vocabulary for both languages."""

    def __init__(self, settings: ModelSettings, loss: LossSettings, pieces: int) -> None:
        super().__init__()
        self.settings = settings
        self.loss = loss

        def table() -> nn.Parameter:
            return nn.Parameter(torch.randn(pieces, settings.width) / math.sqrt(settings.width))

        self.embeddings = table()
        self.output = None if settings.tie_embeddings else table()
        self.dropout = Dropout(settings.dropout)

    @property
    def device(self) -> torch.device:
        return self.embeddings.device

    @property
    def keys(self) -> Tensor:
        """[V, D] The output embeddings, by which a state is multiplied for its logits."""
        return self.embeddings if self.output is None else self.output

    def freeze(self, part: str) -> None:
        """Stop training the `embeddings`, the `encoder`, or the `decoder`, which is the rest."""
        for name, parameter in self.named_parameters():
            if name in ("embeddings", "output"):
                own = "embeddings"
            else:
                own = "encoder" if name.startswith("encoder") else "decoder"
            if own == part:
                parameter.requires_grad_(False)

    def look_up(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embeddings) * math.sqrt(self.settings.width)

    @abstractmethod
    def teacher_forced(
        self, batch: TranslationBatch, for_loss: bool = True
    ) -> Iterator[DecoderStates]:
        """The states that predict the target, given its true past.

        `for_loss` applies the loss's settings. Without it they come in one piece, for the target.
        """

    @abstractmethod
    def begin(self, source: Sentences) -> State:
        """The state from which a search starts, with a row for each source."""

    @abstractmethod
    def step(self, tokens: Tensor, position: int, state: State) -> tuple[Tensor, State]:
        """From each row's last token to [R, D], which predicts the token at this position."""
