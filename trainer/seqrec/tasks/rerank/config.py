"""The recipe of the rerank task."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from seqrec import settings
from seqrec.settings import AUTO, OPERATIONAL, Fraction, Section, Share, as_text_list
from seqrec.tables.settings import FileSettings

FIELDS = re.compile(r"\{(query|title|score|passage)\}")
# What `seqrec tune` searches unless it is told otherwise.
RANGES = {"train.learning_rate": "0.00001..0.003"}


class DataSettings(FileSettings):
    """The `data` keys: how queries, candidates and labels are read and split."""

    valid_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The share of the training queries that is set aside, if no validation queries are given."""
    split_seed: NonNegativeInt = 0
    """Seeds that choice."""
    relevant_from: PositiveInt = 1
    """The lowest label that counts as relevant. nDCG takes every label as its gain."""
    max_bad_share: Fraction = 0.05
    """The share of a file's rows that may be unreadable, and of candidates with no document."""


class ModelSettings(Section):
    """The `model` keys: the pretrained T5, its prompt, and the attention between candidates."""

    base: str = "google/flan-t5-small"
    """The T5 to start from: a name on the Hugging Face hub, a folder, or one under `s3://`."""
    depth: PositiveInt = 100
    """How many of the first stage's best candidates are re-ranked, and trained on."""
    template: str = "Query: {query} Title: {title} score: {score} Passage: {passage} Relevant:"
    """A candidate's text. An empty field is left out, with the words before it."""
    words: str = "true, false"
    """The answers for a relevant candidate and for another. Their first tokens are scored."""
    passage_tokens: Annotated[int, Field(ge=1, le=4096)] = 256
    """A longer passage is cut. Nothing else is."""
    passage_cut: Literal["start", "sentences"] = "start"
    """What stays of it: its start, or its first sentence and those most like the query."""
    fusion_blocks: NonNegativeInt = 3
    """After each of this many last encoder blocks, a query's candidates attend to each other."""
    fusion_start: Annotated[Fraction, AUTO] = 0.0
    """That attention starts as its block's own, with the output times this. With 0 it is random,
    and adds nothing."""
    fusion_rate_scale: Annotated[PositiveFloat, AUTO] = 1.0
    """The rate of the weights that T5 does not have, as a multiple of `train.learning_rate`."""
    evidence: Literal["text", "token", "embedding", "none"] = "text"
    """How the first stage is shown: as a number to 100, or as a bin's token or learned vector."""
    evidence_from: Literal["score", "rank"] = "score"
    """Which of the two is shown, scaled to the range of the query's re-ranked candidates."""
    bins: Annotated[int, Field(ge=2, le=100)] = 10
    """The number of those tokens or vectors."""
    mix: bool = True
    """Whether the first stage's score gets a share of the final one, fitted on validation."""
    dropout: Share = 0.1
    """On what each trained layer adds."""
    frozen_blocks: NonNegativeInt = 0
    """This many first blocks of the encoder and the decoder are frozen, with the embeddings."""
    frozen_cache_gb: Annotated[NonNegativeFloat, OPERATIONAL] = 4.0
    """The memory in which a worker keeps those encoder blocks' outputs for later epochs."""

    @field_validator("template")
    @classmethod
    def _has_the_fields(cls, template: str) -> str:
        fields = FIELDS.findall(template)
        unknown = re.search(r"\{\w*\}", FIELDS.sub("", template))
        if unknown or len(set(fields)) < len(fields) or not {"query", "passage"} <= set(fields):
            raise ValueError(
                "it should hold {query} and {passage}, may hold {title} and {score}, and each once"
            )
        return template

    @field_validator("words", mode="before")
    @classmethod
    def _two_words(cls, value: object) -> str:
        text = str(as_text_list(value))
        if not re.fullmatch(r"\s*[^,\s]+\s*,\s*[^,\s]+\s*", text):
            raise ValueError("it should be two words, like `yes, no`")
        return text

    @model_validator(mode="after")
    def _has_a_place_for_the_evidence(self) -> Self:
        if self.evidence in ("text", "token") and "{score}" not in self.template:
            raise ValueError(
                f"model.evidence is {self.evidence}, and the template has no {{score}}"
            )
        return self


class LossSettings(Section):
    """The `loss` keys: how one query's candidates are compared with their labels."""

    kind: Literal["pointwise", "listwise", "pairwise"] = "pointwise"
    """Cross-entropy for each candidate, a softmax over them all, or a logistic loss on pairs."""
    candidates: Annotated[int, Field(ge=2)] | None = None
    """A training list is cut to this many: the most relevant, then the highest ranked."""
    gradient_candidates: PositiveInt | None = None
    """Only this many of a training list get gradients, chosen in the same way."""


class EvaluateSettings(settings.EvaluateSettings):
    """The `evaluate` keys, with the cutoffs of the ranking metrics."""

    cutoffs: str = "10, 100"
    """The ranks at which nDCG, MRR, MAP and recall are cut. 10 is always among them."""

    @field_validator("cutoffs", mode="before")
    @classmethod
    def _whole_numbers(cls, value: object) -> str:
        text = str(as_text_list(value))
        if not re.fullmatch(r" *[1-9][0-9]{0,5} *(, *[1-9][0-9]{0,5} *)*", text):
            raise ValueError("it should be whole numbers, like `5, 10, 100`")
        return text

    def ranks(self) -> list[int]:
        return sorted({10, *map(int, self.cutoffs.split(","))})


class Recipe(settings.Recipe):
    """The recipe of a re-ranker."""

    task: Literal["rerank"] = "rerank"
    """What the model learns."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @model_validator(mode="after")
    def _has_no_refit(self) -> Self:
        if not self.train.is_auto("refit_epochs") and self.train.refit_epochs:
            raise ValueError("train.refit_epochs is not 0, and a re-ranker has no refit")
        return self
