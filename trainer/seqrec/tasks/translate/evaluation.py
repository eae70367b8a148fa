"""Scoring models and a baseline on held-out pairs, for the evaluate stage and for `compare`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import torch

from seqrec.contracts import Check, Example, Metrics, Registered
from seqrec.settings import GateSettings
from seqrec.tasks.common.arrays import Ints
from seqrec.tasks.common.data_checks import DataChecks
from seqrec.tasks.common.evaluation import (
    BaseEvaluation,
    BaseScoring,
    bucket_column,
    evenly_spaced,
)
from seqrec.tasks.common.leakage import unseen_by_all
from seqrec.tasks.translate.config import DataSettings, Recipe
from seqrec.tasks.translate.data.corpus import read_corpus
from seqrec.tasks.translate.data.prepared import PreparedCorpus
from seqrec.tasks.translate.data.vocabulary import Vocabulary
from seqrec.tasks.translate.metrics import TranslationScorer
from seqrec.tasks.translate.model.saved_model import TranslationModelConfig, open_translator
from seqrec.tasks.translate.model.translator import Translator
from seqrec.tasks.translate.predictor import TranslationPredictor
from seqrec.tasks.translate.training import leakage

_LENGTH_EDGES = (1, 6, 11, 16, 26)
_EXAMPLES_SHOWN = 8
# A piece is foreign to the champion if its share of the text has grown by this factor.
_FOREIGN_FACTOR = 10


class TranslationScoring(BaseScoring[pl.DataFrame]):
    """Sets of held-out pairs. A predictor is a `Translator`, or None, which copies the source."""

    def __init__(self, sets: dict[str, pl.DataFrame], data: DataSettings, protocol: str) -> None:
        self._scorer = TranslationScorer(data)
        signatures = "; ".join(f"{name} {text}" for name, text in self._scorer.signatures.items())
        super().__init__(sets, f"{protocol} sacreBLEU's signatures: {signatures}.")

    def model(self, folder: Path, device: torch.device) -> Translator:
        return open_translator(folder, "scored", device)

    def rows(self, predictor: Translator | None, split: str, ids: Ints) -> pl.DataFrame:
        pairs = self.sets[split][ids]
        if predictor is None:
            return self._scorer.text_rows(pairs["source"], pairs["target"])
        return self._scorer.model_rows(predictor, pairs)

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        return self._scorer.summarize(rows)

    def for_keeping(self, predictor: object, split: str, rows: pl.DataFrame) -> pl.DataFrame:
        return self.sets[split].select("source", "target", rows["translation"])


class TranslationEvaluation(TranslationScoring, BaseEvaluation[pl.DataFrame]):
    """A run's validation and test pairs, with the baseline and the gate's data checks."""

    floors = ("copy_source",)

    def __init__(self, prepared: Path, recipe: Recipe) -> None:
        self._prepared = PreparedCorpus(prepared)
        decode = recipe.decode
        beam = f"has a beam of {decode.beam} and a length penalty of {decode.length_penalty:g}"
        super().__init__(
            {name: self._prepared.split(name) for name in self.splits},
            recipe.data,
            "Held-out pairs are scored whatever their length, and no training pair has the source "
            f"of one. The search {'is greedy' if decode.beam == 1 else beam}.",
        )

    def legend(self, variants: Sequence[str]) -> str:
        return (
            "Accuracy and perplexity are of each piece of the target, given those before it, and "
            "without smoothing. They cannot be compared between vocabularies."
        )

    def served(self, folder: Path) -> dict[str, Translator]:
        """Without a refit they are the scored weights, and decoding again would show nothing."""
        refitted = TranslationModelConfig.open(folder).refitted
        return {"model": open_translator(folder, "served")} if refitted else {}

    def serving_fault(self, folder: Path) -> str | None:
        return TranslationPredictor(folder, "served").fault()

    def baselines(self) -> dict[str, None]:
        return {"copy_source": None}

    def unseen(self, examples: pl.DataFrame, model: Registered) -> pl.DataFrame:
        return examples.filter(~leakage.CorpusRecord.open(model.folder).has_trained_on(examples))

    def check_data(self, champion: Registered, limits: GateSettings) -> list[Check]:
        pairs = self._prepared.pairs
        theirs = leakage.CorpusRecord.open(champion.folder)
        new = int((~np.isin(leakage.pair_hashes(pairs), theirs.pairs)).sum())
        vocabulary = Vocabulary.open(champion.folder)
        counts = leakage.count_pieces(pairs.filter(split="train"), vocabulary)
        sources, targets = map(_foreign_share, counts, theirs.pieces)
        checks = DataChecks(limits, "pairs")
        return [
            checks.volume(len(pairs), len(theirs.pairs)),
            checks.new_events(new),
            # This catches swapped columns.
            checks.unknown_share(
                "languages",
                max(sources, targets),
                f"{sources:.0%} of the sources and {targets:.0%} of the targets are in pieces that "
                "the champion seldom or never saw on that side",
            ),
        ]

    def groups(self, split: str) -> list[pl.Series]:
        words = self.sets[split]["source"].str.count_matches(" ") + 1
        return [bucket_column("Words in the source", words, _LENGTH_EDGES)]

    def examples(self, predictor: Translator, split: str) -> list[Example]:
        pairs = self.sets[split][evenly_spaced(self.count(split), _EXAMPLES_SHOWN)]
        translations = predictor.translate(pairs["source"])["translation"]
        return [
            Example(source.split(), translation.split(), target.split())
            for source, translation, target in pairs.select("source", translations, "target").rows()
        ]


def comparison(
    parts: list[Path], recipe: Recipe, models: Sequence[Registered]
) -> TranslationScoring:
    """The data's pairs whose source is new to all the models."""
    pairs = unseen_by_all(read_corpus(parts, recipe.data).pairs, models, leakage.unseen, "sentence")
    protocol = "They are all the pairs whose source no model trained or validated on."
    return TranslationScoring({"test": pairs}, recipe.data, protocol)


def _foreign_share(counts: Ints, champion_counts: Ints) -> float:
    """The share of the text that is in pieces which the champion's text had far less often."""
    shares = counts / counts.sum()
    return float(shares[shares > _FOREIGN_FACTOR * champion_counts / champion_counts.sum()].sum())
