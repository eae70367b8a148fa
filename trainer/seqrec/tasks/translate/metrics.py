"""sacreBLEU's BLEU and chrF, from each sentence's counts, so that any set of rows can be scored."""

import math
from typing import Any

import polars as pl

from seqrec.contracts import Goal, Metrics
from seqrec.tasks.translate.extra import require_extra

GOAL = Goal("bleu")
CRITERIA = (
    GOAL,
    Goal("bleu_lowercase"),
    Goal("chrf"),
    Goal("accuracy"),
    Goal("perplexity", higher_is_better=False),
)
# JSON has no infinity.
_MOST_SURPRISE = 50.0


class Scorer:
    def __init__(self, tokenizer: str) -> None:
        require_extra()
        from sacrebleu.metrics.bleu import BLEU
        from sacrebleu.metrics.chrf import CHRF

        # A metric has no signature until it has seen how many references there are.
        given: dict[str, Any] = {"tokenize": tokenizer, "force": True, "references": [[""]]}
        self._metrics: dict[str, Any] = {
            "bleu": BLEU(**given),
            "bleu_lowercase": BLEU(lowercase=True, **given),
            "chrf": CHRF(references=[[""]]),
        }

    @property
    def signatures(self) -> dict[str, str]:
        return {name: str(metric.get_signature()) for name, metric in self._metrics.items()}

    def rows(self, translations: pl.Series, references: pl.Series) -> pl.DataFrame:
        """Each translation, with an array of counts for each metric."""
        columns, texts = (
            {"translation": translations},
            (translations.to_list(), [references.to_list()]),
        )
        for name, metric in self._metrics.items():
            # sacreBLEU's own paired tests call this, and its public methods give only the score.
            counts = metric._extract_corpus_statistics(*texts)
            columns[name] = pl.Series(counts, dtype=pl.Array(pl.Int64, len(counts[0])))
        return pl.DataFrame(columns)

    def summarize(self, rows: pl.DataFrame) -> Metrics:
        """Accuracy and perplexity need a model's likelihoods among the columns."""
        metrics = {
            name: metric._compute_score_from_stats(rows[name].to_numpy().sum(0).tolist()).score
            for name, metric in self._metrics.items()
        }
        if "tokens" in rows.columns:
            tokens, right, surprise = rows["tokens", "right", "surprise"].sum().row(0)
            mean = surprise / tokens if tokens else math.inf
            metrics["accuracy"] = right / max(1, tokens)
            metrics["perplexity"] = math.exp(min(_MOST_SURPRISE, mean))
        return metrics
