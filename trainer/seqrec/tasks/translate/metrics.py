"""sacreBLEU's BLEU, chrF and TER, from each sentence's counts, so that any rows can be scored."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from seqrec.contracts import Goal, Metrics
from seqrec.tasks.translate.config import DataSettings
from seqrec.tasks.translate.extra import require_extra
from seqrec.tasks.translate.model.translator import Translator

GOAL = Goal("bleu")
_TOKENIZED = "bleu_tokenized"
_LOWER_IS_BETTER = ("ter", "perplexity")
# Keeps the perplexity finite, as JSON has no infinity.
_MOST_NLL = 50.0


class TranslationScorer:
    """The one way from pairs to metrics, in training and after it."""

    def __init__(self, data: DataSettings) -> None:
        require_extra()
        from sacrebleu.metrics.bleu import BLEU
        from sacrebleu.metrics.chrf import CHRF
        from sacrebleu.metrics.ter import TER

        self._max_length = data.max_length
        # A metric has no signature until it has seen how many references there are.
        given: dict[str, Any] = {"force": True, "references": [[""]]}
        self._metrics: dict[str, Any] = {
            "bleu": BLEU(tokenize=data.bleu_tokenizer, **given),
            "bleu_lowercase": BLEU(tokenize=data.bleu_tokenizer, lowercase=True, **given),
            "chrf": CHRF(references=[[""]]),
        }
        if data.ter:
            self._metrics["ter"] = TER(references=[[""]])
        if data.moses_language:
            self._moses = moses_tokenizer(data.moses_language)
            self._metrics[_TOKENIZED] = BLEU(tokenize="none", lowercase=True, **given)

    @property
    def criteria(self) -> list[Goal]:
        """The metrics of `model_rows`, with their directions."""
        names = *self._metrics, "accuracy", "perplexity"
        return [Goal(name, higher_is_better=name not in _LOWER_IS_BETTER) for name in names]

    @property
    def signatures(self) -> dict[str, str]:
        return {name: str(metric.get_signature()) for name, metric in self._metrics.items()}

    def model_rows(self, translator: Translator, pairs: pl.DataFrame) -> pl.DataFrame:
        """The `text_rows` of a model's translations, with its likelihoods of the targets."""
        translations = translator.translate(pairs["source"])["translation"]
        likelihoods = translator.likelihoods(pairs, self._max_length)
        return self.text_rows(translations, pairs["target"]).hstack(likelihoods)

    def text_rows(self, translations: pl.Series, references: pl.Series) -> pl.DataFrame:
        """Each translation, with an array of counts for each metric."""
        columns = {"translation": translations}
        for name, metric in self._metrics.items():
            found = translations.to_list()
            wanted = references.to_list()
            if name == _TOKENIZED:
                found = list(map(self._moses, found))
                wanted = list(map(self._moses, wanted))
            # sacreBLEU's own paired tests call this, and its public methods give only the score.
            counts = metric._extract_corpus_statistics(found, [wanted])
            # TER's length is a mean over the references, which with one is a whole number too.
            columns[name] = pl.Series(np.array(counts, np.int64))
        return pl.DataFrame(columns)

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        """The corpus-level metrics. Only `model_rows` give accuracy and perplexity."""
        metrics = {
            name: metric._compute_score_from_stats(rows[name].to_numpy().sum(0).tolist()).score
            for name, metric in self._metrics.items()
        }
        if "tokens" in rows.columns:
            tokens, correct, nll = rows["tokens", "correct", "nll"].sum().row(0)
            mean = nll / tokens if tokens else math.inf
            metrics["accuracy"] = correct / max(1, tokens)
            metrics["perplexity"] = math.exp(min(_MOST_NLL, mean))
        return metrics


def moses_tokenizer(language: str) -> Callable[[str], str]:
    """Prepares a line as Multi30k's tokenised files were: lower-cased, normalised, and cut."""
    require_extra("sacremoses")
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    normalizer = MosesPunctNormalizer(language)
    tokenizer = MosesTokenizer(language)
    return lambda line: tokenizer.tokenize(normalizer.normalize(line.lower()), return_str=True)
