"""Fine-tuning as the engine sees it. An example is a query with its candidates."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from torch import Tensor

from seqrec.contracts import Loss, Metrics
from seqrec.nn.t5 import T5Config
from seqrec.tasks.common.arrays import Floats, Ints
from seqrec.tasks.common.trainable import BaseTrainable
from seqrec.tasks.rerank import metrics
from seqrec.tasks.rerank.config import Recipe
from seqrec.tasks.rerank.data.lists import with_tail
from seqrec.tasks.rerank.data.queries import JudgedQueries
from seqrec.tasks.rerank.model.fusion_in_t5 import CandidateChunk, FusionInT5
from seqrec.tasks.rerank.model.prompts import Prompter, Prompts
from seqrec.tasks.rerank.model.saved_model import scoring_precision
from seqrec.tasks.rerank.training.losses import loss_of

log = logging.getLogger(__name__)

# Roughly, a candidate's tokens outside its passage.
_OTHER_TOKENS = 48


@dataclass(frozen=True)
class QueryExample:
    """One query's index, with its candidates' prompts and grades."""

    index: int
    prompts: Prompts
    grades: Ints


class QueryDataset:
    """A `contracts.Dataset` of queries, which are tokenized when a batch is made."""

    def __init__(
        self, queries: JudgedQueries, prompter: Prompter, recipe: Recipe, trains: bool
    ) -> None:
        self._queries = queries
        self._prompter = prompter
        self._trains = trains
        self._depth = recipe.model.depth
        self._longest = self._depth
        if trains and recipe.loss.candidates:
            self._longest = min(self._depth, recipe.loss.candidates)
        sizes = queries.rows["dids"].list.len().clip(upper_bound=self._longest).to_numpy()
        self.costs = sizes.astype(np.int64) * (recipe.model.passage_tokens + _OTHER_TOKENS)

    def collate(self, ids: Ints, rng: np.random.Generator) -> list[QueryExample]:
        return list(map(self._example, ids.tolist()))

    def _example(self, index: int) -> QueryExample:
        prompts = self._prompter(self._queries.candidates(index, self._depth))
        grades = self._queries.grades(index, self._depth)
        if not self._trains:
            return QueryExample(index, prompts, grades)
        # `loss.candidates` and `loss.gradient_candidates` take the first ones. Only the best is
        # moved there, since the gradient needs irrelevant candidates too.
        order = np.argsort(np.arange(len(grades)) != grades.argmax(), kind="stable")
        order = order[: self._longest]
        tokens = [prompts.tokens[position] for position in order]
        return QueryExample(index, Prompts(tokens, prompts.bins[order]), grades[order])


class RerankTrainable(BaseTrainable):
    """The `contracts.Trainable` of Fusion-in-T5."""

    goal = metrics.GOAL

    def __init__(
        self,
        recipe: Recipe,
        shape: T5Config,
        prompter: Prompter,
        train: JudgedQueries,
        valid: JudgedQueries,
        start: dict[str, Tensor],
    ) -> None:
        self._recipe = recipe
        self._shape = shape
        self._start = start
        self._valid = valid
        self.training = QueryDataset(train, prompter, recipe, trains=True)
        self.validation = QueryDataset(valid, prompter, recipe, trains=False)
        self._frozen_cache: dict[tuple[bool, int], list[CandidateChunk]] = {}
        has_later_epochs = recipe.train.epochs > 1
        self._cache_room = recipe.model.frozen_cache_gb * 1e9 if has_later_epochs else 0.0

    def build(self) -> FusionInT5:
        start = {name: tensor.clone() for name, tensor in self._start.items()}
        model = FusionInT5(self._recipe.model, self._shape).load(start)
        model.start_fusions(loaded=start)
        return model

    def losses(self, model: FusionInT5, batch: list[QueryExample], step: int) -> Iterator[Loss]:
        for example in batch:
            chunks = self._frozen_outputs(model, example, trains=True)
            scores = model.forward_upper(chunks, example.prompts)
            yield loss_of(self._recipe.loss.kind, scores, example.grades)

    def score(self, model: FusionInT5, batch: list[QueryExample]) -> pl.DataFrame:
        rows = []
        for example in batch:
            with scoring_precision(self._recipe.train.precision, model):
                chunks = self._frozen_outputs(model, example, trains=False)
                top = model.forward_upper(chunks, example.prompts).cpu().numpy()
                effect: Metrics = {}
                if model.fusions:
                    alone = model.forward_upper(chunks, example.prompts, fused=False)
                    effect = _fusion_effect(top, alone.cpu().numpy())
            scores = with_tail(top, len(self._valid.scores(example.index)))
            rows.append(self._valid.measures(example.index, scores, [10]) | effect)
        return pl.DataFrame(rows)

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        means = metrics.summarize(rows)
        if "fusion_shift" in means:
            log.info(
                "train: the fusion shifts a query's scores by %.3g, where their spread is %.3g, "
                "and puts another candidate first for %.0f%% of the validation queries",
                means["fusion_shift"],
                means["score_spread"],
                100 * means["fusion_changes_first"],
            )
        return means

    def _frozen_outputs(
        self, model: FusionInT5, example: QueryExample, trains: bool
    ) -> list[CandidateChunk]:
        """They are cached at full precision, so that no bit changes."""
        key = trains, example.index
        device = model.t5.embedding.device
        if key in self._frozen_cache:
            chunks = [replace(chunk, x=chunk.x.to(device)) for chunk in self._frozen_cache[key]]
        else:
            learners = self._recipe.loss.gradient_candidates if trains else None
            chunks = model.forward_frozen(example.prompts, learners)
            size = sum(chunk.x.nbytes for chunk in chunks)
            if model.frozen_blocks and size <= self._cache_room:
                self._frozen_cache[key] = [replace(chunk, x=chunk.x.cpu()) for chunk in chunks]
                self._cache_room -= size
        return chunks


def _fusion_effect(fused: Floats, alone: Floats) -> Metrics:
    """How one query's [C] scores differ from those that the same weights give without the fusion.

    The shift is a standard deviation, since adding the same to every score changes no list.
    """
    return {
        "fusion_shift": float((fused - alone).std()),
        "score_spread": float(fused.std()),
        "fusion_changes_first": float(fused.argmax() != alone.argmax()),
    }
