"""Translation's side of the train stage: the warm start, the phases and the saved model."""

from pathlib import Path

import numpy as np
import polars as pl
from torch import Tensor

from seqrec.contracts import Json, Registered
from seqrec.settings import AUTO
from seqrec.tasks.common import warm_start
from seqrec.tasks.common.leakage import leakage_obstacle
from seqrec.tasks.common.saved_model import load_weights, save_weights
from seqrec.tasks.translate.config import Recipe
from seqrec.tasks.translate.data.batches import PairDataset
from seqrec.tasks.translate.data.prepared import PreparedCorpus
from seqrec.tasks.translate.data.vocabulary import Vocabulary
from seqrec.tasks.translate.model.network import Seq2Seq
from seqrec.tasks.translate.model.saved_model import TranslationModelConfig
from seqrec.tasks.translate.training.auto_config import choose_sizes
from seqrec.tasks.translate.training.leakage import CorpusRecord, count_pieces
from seqrec.tasks.translate.training.trainable import TranslationTrainable

_NOT_ARCHITECTURE = {"dropout", "attention_dropout", "frozen", "uniform_start"}
# A parent's vocabulary does not fit a text that it cuts into this many times as many pieces.
_MOST_TIMES_THE_PIECES = 2


class TranslationTraining:
    """The `contracts.Training` of the three translation architectures."""

    def __init__(self, prepared: Path, recipe: Recipe) -> None:
        self._prepared = PreparedCorpus(prepared)
        self._recipe = recipe
        self._train = self._prepared.split("train")
        self._vocabulary = self._prepared.vocabulary
        joined = recipe.model.architecture == "decoder_only"
        pairs = PairDataset(self._train, self._vocabulary, joined)
        target_tokens = int(pairs.target.lengths.sum())
        self._sizes = choose_sizes(target_tokens, int(pairs.costs.sum()), len(self._train), recipe)
        self._longest = int(pairs.source.lengths.max()) - 1
        self._start: dict[str, Tensor] | None = None
        self._inherited = np.empty(0, np.int64)

    def start_from(self, parent: Registered) -> str | None:
        """The parent's vocabulary is kept, since its weights mean nothing in another."""
        config = TranslationModelConfig.open(parent.folder)
        sizes = dict(self._sizes)
        if self._recipe.train.start_from:
            # A model that was asked for by name keeps its size, whatever this data would get.
            sizes |= {f"model.{key}": v for key, v in config.model if key not in _NOT_ARCHITECTURE}
            sizes["loss.alignment_layer"] = max(1, config.model.layers - 1)
        if obstacle := warm_start.architecture_obstacle(self._changes(config, sizes)):
            return obstacle
        record = CorpusRecord.open(parent.folder)
        if record.has_trained_on(self._prepared.pairs.filter(pl.col("split") != "train")).any():
            return leakage_obstacle("sentences")
        vocabulary = Vocabulary.open(parent.folder)
        own_pieces = count_pieces(self._train, self._vocabulary).sum()
        if count_pieces(self._train, vocabulary).sum() > _MOST_TIMES_THE_PIECES * own_pieces:
            return "that model's vocabulary does not fit this text"
        self._sizes = sizes
        self._vocabulary = vocabulary
        self._inherited = record.trained_on
        longest = int(vocabulary.encode(self._train["source"]).lengths.max()) - 1
        self._longest = max(config.longest, longest)
        self._start = load_weights(parent.folder, "scored")
        return None

    def sizes(self) -> Json:
        return self._sizes

    def fit(self, recipe: Recipe) -> TranslationTrainable:
        valid = self._prepared.split("valid")
        return TranslationTrainable(
            recipe, self._vocabulary, self._train, valid, self._start, self._longest
        )

    def refit(self, recipe: Recipe, scored: Seq2Seq) -> TranslationTrainable:
        pairs = self._prepared.pairs
        # Preprocess has applied `data.max_length` to the training pairs only.
        lengths = PairDataset(pairs, self._vocabulary, joined=False).costs - 1
        is_short = pl.Series(lengths <= recipe.data.max_length)
        kept = pairs.filter((pl.col("split") == "train") | is_short)
        return TranslationTrainable(
            recipe, self._vocabulary, kept, None, scored.state_dict(), self._longest
        )

    def finish(self, recipe: Recipe, scored: Seq2Seq, served: Seq2Seq | None, folder: Path) -> None:
        TranslationModelConfig(
            model=recipe.model,
            decode=recipe.decode,
            vocabulary=recipe.data.vocabulary,
            longest=self._longest,
            refitted=served is not None,
        ).save(folder)
        self._vocabulary.save(folder)
        CorpusRecord.of(self._prepared.pairs, self._vocabulary, self._inherited).save(folder)
        save_weights(scored.state_dict(), folder, "scored")
        save_weights((served or scored).state_dict(), folder, "served")

    def _changes(self, parent: TranslationModelConfig, sizes: Json) -> list[str]:
        # Not by `recipe.choose`, which would raise if the parent's sizes did not suit this recipe.
        given = self._recipe.model.spelled()
        now = {key: sizes[f"model.{key}"] if v == AUTO else v for key, v in given.items()}
        changes = warm_start.changed_settings(dict(parent.model), now, _NOT_ARCHITECTURE)
        if (size := self._recipe.data.vocabulary) != parent.vocabulary:
            changes.append(f"data.vocabulary was {parent.vocabulary} and is {size}")
        return changes
