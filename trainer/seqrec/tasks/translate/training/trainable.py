"""Translation's fit or refit as the engine sees it. An example is a pair of sentences."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl
import torch
from torch import Tensor

from seqrec.contracts import Logits, Loss, Metrics
from seqrec.nn.cross_entropy import smoothed_cross_entropy
from seqrec.nn.devices import to_device
from seqrec.nn.functional import pad_rows
from seqrec.tasks.common.trainable import BaseTrainable, RowDataset
from seqrec.tasks.translate import metrics
from seqrec.tasks.translate.config import Recipe
from seqrec.tasks.translate.data.batches import PairDataset, TranslationBatch
from seqrec.tasks.translate.data.links import read_links
from seqrec.tasks.translate.data.vocabulary import Vocabulary
from seqrec.tasks.translate.model.network import DecoderStates, Seq2Seq
from seqrec.tasks.translate.model.saved_model import NETWORKS
from seqrec.tasks.translate.model.translator import Translator

# The translator makes its own batches. A few large ones decode fastest, and still share out.
_VALIDATION_PAIRS = 256
_LEAST_ATTENTION = 1e-18


class TranslationTrainable(BaseTrainable):
    """The `contracts.Trainable` of a translation network."""

    goal = metrics.GOAL

    def __init__(
        self,
        recipe: Recipe,
        vocabulary: Vocabulary,
        pairs: pl.DataFrame,
        valid: pl.DataFrame | None,
        start: dict[str, Tensor] | None,
        longest: int,
    ) -> None:
        self._recipe = recipe
        self._vocabulary = vocabulary
        self._start = start
        self._longest = longest
        self._scorer = metrics.TranslationScorer(recipe.data)
        self.criteria = self._scorer.criteria
        links = read_links(pairs, vocabulary.starts_word) if recipe.loss.alignment else None
        self.statistics = ("accuracy", "cross_entropy", "source_tokens", "target_tokens")
        if links:
            self.statistics += ("alignment",)
        joined = recipe.model.architecture == "decoder_only"
        self.training = PairDataset(pairs, vocabulary, joined, links)
        if valid is not None:
            by_length = valid.sort(pl.col("source").str.len_bytes(), maintain_order=True)
            cost = max(1, recipe.train.microbatch_tokens // _VALIDATION_PAIRS)
            self.validation = RowDataset(by_length, cost)

    def build(self) -> Seq2Seq:
        model = self._recipe.model
        network = NETWORKS[model.architecture](model, self._recipe.loss, self._vocabulary.size)
        if self._start is not None:
            network.load_state_dict(self._start)
        elif bound := model.uniform_start:
            for parameter in network.parameters():
                torch.nn.init.uniform_(parameter, -bound, bound)
        if model.frozen:
            network.freeze(model.frozen)
        return network

    def losses(self, model: Seq2Seq, batch: TranslationBatch, step: int) -> Iterator[Loss]:
        batch = to_device(batch, model.device)
        counts = {
            "source_tokens": torch.tensor(len(batch.source.tokens)),
            "target_tokens": torch.tensor(len(batch.target.tokens)),
        }
        for decoded in model.teacher_forced(batch):
            loss = translation_loss(model, decoded, batch.links)
            yield replace(loss, statistics={**loss.statistics, **counts})
            # A batch counts once, however many windows of backpropagation it has.
            counts = {}

    def score(self, model: Seq2Seq, batch: pl.DataFrame) -> pl.DataFrame:
        decode = self._recipe.decode
        decode = decode.model_copy(update={"beam": decode.validation_beam})
        translator = Translator(model, self._vocabulary, decode, self._longest)
        return self._scorer.model_rows(translator, batch)

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        return self._scorer.summarize(rows)


def translation_loss(network: Seq2Seq, decoded: DecoderStates, links: Tensor | None) -> Loss:
    """Label-smoothed cross-entropy plus guided alignment (Garg et al. 2019), summed over tokens."""
    states = decoded.states
    targets = decoded.targets
    settings = network.loss
    sums = smoothed_cross_entropy(states, network.keys, targets, settings.label_smoothing)
    total = sums.smoothed
    statistics = {"accuracy": sums.correct, "cross_entropy": sums.plain}
    rest = None
    if decoded.attention is not None and links is not None:
        statistics["alignment"] = -(links * decoded.attention.clamp(_LEAST_ATTENTION).log()).sum()
        rest = settings.alignment * statistics["alignment"]
        total = total + rest

    def logits() -> Logits:
        return Logits((pad_rows(states) @ network.keys.T)[: len(targets)], targets)

    return Loss(total, len(targets), statistics, logits, rest)
