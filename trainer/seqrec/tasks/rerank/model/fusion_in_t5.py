"""Fusion-in-T5 (FiT5; Yu et al. 2023), a listwise re-ranker.

T5 encodes each candidate as its own sequence. After each of the last encoder blocks, the
candidates' first tokens, their summaries, attend to each other. Shapes: C candidates, T tokens and
D the width.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrec.errors import InputError
from seqrec.nn.devices import to_device
from seqrec.nn.dropout import Dropout
from seqrec.nn.jagged import Jagged
from seqrec.nn.t5 import T5, BatchBias, EncoderBlock, T5Config
from seqrec.tasks.rerank.config import ModelSettings
from seqrec.tasks.rerank.model.prompts import Prompts

# On a CPU, larger chunks fall out of the cache. A GPU wants all that it can get.
_CHUNK_TOKENS = {"cpu": 1024}


@dataclass(frozen=True)
class CandidateChunk:
    """The hidden states of some of a query's candidates, of similar lengths."""

    positions: list[int]
    """Theirs in the query's list."""
    jagged: Jagged
    x: Tensor
    """[T, D]"""
    learns: bool
    """Whether they get gradients."""

    @property
    def starts(self) -> Tensor:
        return self.jagged.ends - self.jagged.lengths

    def add_to_summaries(self, added: Tensor) -> Self:
        added = added if self.learns else added.detach()
        return replace(self, x=self.x.index_add(0, self.starts, added.to(self.x.dtype)))

    def through(self, block: nn.Module, bias: BatchBias) -> Self:
        with self.gradients():
            return replace(self, x=block(self.x, self.jagged, bias))

    def gradients(self) -> torch.set_grad_enabled:
        return torch.set_grad_enabled(self.learns and torch.is_grad_enabled())


class GlobalAttention(nn.Module):
    """FiT5's global attention between the summaries. It has no positions. New, it adds nothing."""

    def __init__(self, shape: T5Config, dropout: float) -> None:
        super().__init__()
        self._heads = shape.heads
        inner = shape.heads * shape.head_width
        self.norm = nn.RMSNorm(shape.width, shape.epsilon)
        self.qkv = nn.Linear(shape.width, 3 * inner, bias=False)
        self.out = nn.Linear(inner, shape.width, bias=False)
        self.dropout = Dropout(dropout)
        nn.init.zeros_(self.out.weight)

    @torch.no_grad()
    def start_as(self, block: EncoderBlock, share: float) -> None:
        """Take a pretrained block's attention, with this share of its output.

        A random layer's output would be lost in a trained T5's states, which are far larger.
        """
        self.norm.weight.copy_(block.norm.weight)
        self.qkv.weight.copy_(block.qkv.weight)
        queries = self.qkv.weight.chunk(3)[0]
        # T5 does not divide its attention's logits by √d, and `forward` does.
        queries *= (len(queries) // self._heads) ** 0.5
        self.out.weight.copy_(share * block.out.weight)

    def forward(self, summaries: Tensor) -> Tensor:
        """[C, D] to [C, D]."""
        qkv = self.qkv(self.norm(summaries)).unflatten(-1, (3, self._heads, -1))
        mixed = F.scaled_dot_product_attention(*qkv.permute(1, 2, 0, 3))
        return self.dropout(self.out(mixed.transpose(0, 1).flatten(1)))


class FusionInT5(nn.Module):
    """T5 with global attention between candidates, which scores each by two answer tokens."""

    def __init__(self, settings: ModelSettings, shape: T5Config) -> None:
        super().__init__()
        self._settings = settings
        self.frozen_blocks = settings.frozen_blocks
        blocks = shape.encoder_blocks
        if settings.frozen_blocks + settings.fusion_blocks > blocks:
            raise InputError(
                f"{settings.base} has {blocks} encoder blocks, too few to freeze "
                f"{settings.frozen_blocks} and fuse after {settings.fusion_blocks} more. Lower "
                "model.frozen_blocks or model.fusion_blocks."
            )
        # Its weights are always loaded.
        with torch.device("meta"):
            self.t5 = T5(shape, outputs=2, dropout=settings.dropout)
        self.fusions = nn.ModuleDict(
            {
                str(block): GlobalAttention(shape, settings.dropout)
                for block in range(blocks - settings.fusion_blocks, blocks)
            }
        )
        by_bin = settings.evidence == "embedding"
        self.evidence = nn.Parameter(torch.zeros(settings.bins, shape.width)) if by_bin else None

    def load(self, tensors: dict[str, Tensor]) -> Self:
        """Take these weights, and freeze the lower blocks. Any new layers stay as initialised."""
        own = self.state_dict()
        fitting = {n: t for n, t in tensors.items() if n in own and t.shape == own[n].shape}
        fresh = {n: t for n, t in own.items() if not n.startswith("t5.")}
        self.load_state_dict(fresh | fitting, assign=True)
        if self.frozen_blocks:
            t5 = self.t5
            lower = slice(self.frozen_blocks)
            embeddings = t5.embedding, t5.start, t5.positions
            for frozen in (*embeddings, t5.encoder[lower], t5.decoder[lower]):
                frozen.requires_grad_(False)
        return self

    def start_fusions(self, loaded: Container[str]) -> None:
        """Apply `model.fusion_start` to each fusion whose weights are not among those names."""
        share = self._settings.fusion_start
        for number, fusion in self.fusions.items():
            block = self.t5.encoder[int(number)]
            assert isinstance(fusion, GlobalAttention) and isinstance(block, EncoderBlock)
            if share and f"fusions.{number}.out.weight" not in loaded:
                fusion.start_as(block, share)

    def rate_scales(self) -> dict[str, float]:
        """For `contracts.RateScaled`: the fusions and the evidence's vectors have their own."""
        new = [name for name, _ in self.named_parameters() if not name.startswith("t5.")]
        return dict.fromkeys(new, self._settings.fusion_rate_scale)

    def train(self, mode: bool = True) -> Self:
        """Frozen blocks have no dropout, so that their outputs can be kept."""
        super().train(mode)
        self.t5.encoder[: self.frozen_blocks].eval()
        return self

    def forward(self, prompts: Prompts, learners: int | None = None) -> Tensor:
        """[C] The logit of the first word less that of the second."""
        return self.forward_upper(self.forward_frozen(prompts, learners), prompts)

    def forward_frozen(self, prompts: Prompts, learners: int | None = None) -> list[CandidateChunk]:
        """The frozen blocks' outputs. Only the first `learners` candidates will get gradients."""
        device = self.t5.embedding.device
        chunks = []
        for positions, learns in _chunk_positions(prompts, learners, device):
            sequences = [prompts.tokens[position] for position in positions]
            jagged = to_device(Jagged(torch.tensor(list(map(len, sequences)))), device)
            x = F.embedding(torch.tensor(list(chain(*sequences)), device=device), self.t5.embedding)
            chunks.append(CandidateChunk(positions, jagged, x if learns else x.detach(), learns))
        return self._through(range(self.frozen_blocks), chunks)

    def forward_upper(
        self, chunks: list[CandidateChunk], prompts: Prompts, fused: bool = True
    ) -> Tensor:
        """[C] The scores, from the frozen blocks' outputs. Unless `fused`, each is made alone."""
        if self.evidence is not None:
            bins = torch.from_numpy(prompts.bins).to(self.evidence.device)
            chunks = [
                chunk.add_to_summaries(self.evidence[bins[chunk.positions]]) for chunk in chunks
            ]
        chunks = self._through(range(self.frozen_blocks, len(self.t5.encoder)), chunks, fused)
        positions = []
        logits = []
        for learns in (True, False):
            if these := [chunk for chunk in chunks if chunk.learns == learns]:
                jagged = Jagged(torch.cat([chunk.jagged.lengths for chunk in these]))
                with these[0].gradients():
                    logits.append(self.t5.first_logits(torch.cat([c.x for c in these]), jagged))
                positions += [position for chunk in these for position in chunk.positions]
        yes, no = torch.cat(logits)[torch.tensor(positions).argsort()].unbind(1)
        return yes - no

    def _through(
        self, blocks: range, chunks: list[CandidateChunk], fused: bool = True
    ) -> list[CandidateChunk]:
        if not blocks:
            return chunks
        relative = self.t5.positions(max(chunk.jagged.longest for chunk in chunks))
        biases = [BatchBias(relative, chunk.jagged) for chunk in chunks]
        for number in blocks:
            block = self.t5.encoder[number]
            chunks = [
                chunk.through(block, bias) for chunk, bias in zip(chunks, biases, strict=True)
            ]
            if fused and str(number) in self.fusions:
                added = self.fusions[str(number)](torch.cat([c.x[c.starts] for c in chunks]))
                pieces = added.split([len(chunk.positions) for chunk in chunks])
                chunks = [
                    chunk.add_to_summaries(piece)
                    for chunk, piece in zip(chunks, pieces, strict=True)
                ]
        return chunks


def _chunk_positions(
    prompts: Prompts, learners: int | None, device: torch.device
) -> Iterator[tuple[list[int], bool]]:
    """Chunks of the size that suits the device, and whether each learns.

    They are sorted by their own tokens, so the candidates' order does not even change the rounding.
    """
    tokens = _CHUNK_TOKENS.get(device.type)
    everyone = range(len(prompts.tokens))
    cut = len(everyone) if learners is None else learners
    for these, learns in ((everyone[:cut], True), (everyone[cut:], False)):
        positions = sorted(
            these, key=lambda p: (-len(prompts.tokens[p]), prompts.tokens[p], prompts.bins[p])
        )
        while positions:
            size = max(1, tokens // len(prompts.tokens[positions[0]])) if tokens else len(positions)
            yield positions[:size], learns
            positions = positions[size:]
