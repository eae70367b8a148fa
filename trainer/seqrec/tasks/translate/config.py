"""The recipe of the translate task."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from seqrec import settings
from seqrec.settings import AUTO, Fraction, Section, Share
from seqrec.tables.settings import FileSettings

Side = Literal["source", "target"]

SIDES: tuple[Side, Side] = ("source", "target")
# What `seqrec tune` searches unless it is told otherwise.
RANGES = {"train.learning_rate": "0.0003..0.01", "model.dropout": "0..0.4"}


class DataSettings(FileSettings):
    """The `data` keys: how sentence pairs are read, split, filtered and cut into pieces."""

    source: str | None = None
    """What to translate from: the ending of plain text files, like `en`, or a table's column."""
    target: str | None = None
    """What to translate into, in the same way."""
    max_bad_share: Fraction = 0.05
    """The share of a table's rows that may be unreadable. Those with an empty side do not count."""
    valid_share: Share = 0.05
    """The share of the pairs, up to 3,000, that chooses the weights if no file is named for it."""
    test_share: Share = 0.05
    """The same for the test."""
    split_seed: NonNegativeInt = 0
    """Seeds the choice of those pairs."""
    vocabulary: Annotated[int, Field(ge=300)] = 8000
    """The most SentencePiece pieces, for both languages together."""
    max_length: PositiveInt = 200
    """A pair with more pieces than this on either side is not trained on."""
    max_ratio: Annotated[float, Field(ge=1)] | None = 9.0
    """Nor is one in which a side has more than this many times the other's pieces."""
    bleu_tokenizer: Literal["13a", "intl", "zh", "char", "none"] = "13a"
    """How sacreBLEU cuts translations into words."""
    moses_language: Annotated[str, Field(pattern="^[a-z]{2,3}$")] | None = None
    """The target's language, like `de`. It adds `bleu_tokenized`, on text as Moses cuts it."""
    ter: bool = False
    """Adds the metric `ter`, the translation edit rate, which is slow."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.source is not None and self.source == self.target:
            raise ValueError("data.source and data.target are the same")
        if self.valid_share + self.test_share >= 1:
            raise ValueError("data.valid_share and data.test_share leave nothing to train on")
        return self


class ModelSettings(Section):
    """The `model` keys: the architecture and its sizes."""

    architecture: Literal["transformer", "lstm", "decoder_only"] = "transformer"
    """An encoder and a decoder of either kind, or one causal Transformer on both sentences."""
    width: Annotated[PositiveInt, AUTO] = 512
    """The size of the embeddings and of every state."""
    layers: Annotated[PositiveInt, AUTO] = 6
    """Layers in the decoder, and as many in an encoder."""
    heads: Annotated[PositiveInt, AUTO] = 1
    """A Transformer's heads of attention."""
    feed_forward: Annotated[PositiveInt, AUTO] = 2048
    """The inner width of a Transformer's feed-forward layers."""
    tie_embeddings: bool = True
    """Whether the table that embeds the pieces also scores them."""
    dropout: Annotated[Share, AUTO] = 0.1
    """Dropout of the embeddings, of each layer's output, and inside the feed-forward layers."""
    attention_dropout: Share = 0.0
    """Dropout of the attention weights."""
    uniform_start: PositiveFloat | None = None
    """Draws every first weight between minus this and this, in place of each layer's own start."""
    frozen: Literal["encoder", "decoder", "embeddings"] | None = None
    """A part that keeps the weights which it starts with, such as those of `train.start_from`."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.frozen == "encoder" and self.architecture == "decoder_only":
            raise ValueError("model.frozen is encoder, and a decoder-only model has none")
        if self.architecture == "lstm":
            if not self.is_auto("width") and self.width % 2:
                raise ValueError("an LSTM's model.width is odd, but each direction has half")
        elif not self.is_auto("width", "heads") and self.width % self.heads:
            raise ValueError("model.heads does not divide model.width")
        return self


class LossSettings(Section):
    """The `loss` keys: the cross-entropy of the target pieces, and guided alignment."""

    label_smoothing: Share = 0.1
    """The share of each target that is spread over the whole vocabulary."""
    truncate: PositiveInt | None = None
    """An LSTM backpropagates through windows of this many target pieces. Null is the whole."""
    mask_prompt: bool = True
    """Whether a decoder-only model's loss leaves out the source's pieces."""
    alignment: NonNegativeFloat = 0.0
    """The weight of the loss that draws a Transformer's cross-attention to the given word links."""
    alignment_layer: Annotated[PositiveInt, AUTO] = 1
    """The decoder's layer that it reads, from 1. `auto` is the one before the last."""
    alignment_heads: PositiveInt = 1
    """How many of that layer's heads it averages."""


class DecodeSettings(Section):
    """The `decode` keys: the beam search."""

    beam: Annotated[int, Field(ge=1, le=100)] = 5
    """Hypotheses that a search keeps. 1 is greedy."""
    validation_beam: Annotated[int, Field(ge=1, le=100)] = 1
    """The same for the validations during training."""
    length_penalty: NonNegativeFloat = 1.0
    """A hypothesis' log-probability is divided by its length to this power."""
    max_ratio: PositiveFloat = 2.0
    """A translation has at most this many times its source's pieces, and ten more."""


class Recipe(settings.Recipe):
    """The recipe of a translation model."""

    task: Literal["translate"] = "translate"
    """What the model learns."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    decode: DecodeSettings = DecodeSettings()

    @model_validator(mode="after")
    def _fits_the_architecture(self) -> Self:
        model = self.model
        loss = self.loss
        needs = {
            "loss.truncate": (loss.truncate, "lstm"),
            "loss.alignment": (loss.alignment, "transformer"),
            "loss.mask_prompt=false": (not loss.mask_prompt, "decoder_only"),
        }
        for key, (used, architecture) in needs.items():
            if used and model.architecture != architecture:
                raise ValueError(f"{key} needs model.architecture={architecture}")
        layers_known = not self.is_auto("loss.alignment_layer", "model.layers")
        if layers_known and loss.alignment_layer > model.layers:
            raise ValueError("loss.alignment_layer is more than model.layers")
        if not model.is_auto("heads") and loss.alignment_heads > model.heads:
            raise ValueError("loss.alignment_heads is more than model.heads")
        return self
