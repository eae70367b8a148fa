"""The recipe of the next_item task."""

import re
import unicodedata
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from seqrec import plugins, settings
from seqrec.settings import AUTO, Duration, Section, Share, TextList, as_text_list, duration_seconds
from seqrec.tables.columns import clean_ids, plain_name
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.side_tables.features import named_features

HOLDOUT = "holdout"
_ENCODERS = ("hstu", "sasrec")
_CONTEXT_KINDS = ("category", "number")
_MOST_CONTEXT = 16
_TAKEN_NAMES = (
    "valid",
    "test",
    "train",
    "refit",
    "split",
    "repeats",
    "baskets",
    "protocol",
    "targets",
    "half-lives",
    "new_visitors",
    "with_context",
)
# What `seqrec tune` searches unless it is told otherwise.
RANGES = {
    "train.learning_rate": "0.001..0.02",
    "model.dropout": "0..0.6",
    "model.width": "32,64,128",
    "model.blocks": "1..4",
}


class DataSettings(SourceSettings):
    """The `data` keys: how a log is read, split and described to the model."""

    live: bool = False
    """Whether the live events that this model's servers have taken are read, beside any data."""
    split: Annotated[Literal["time", "leave_one_out"] | None, AUTO] = None
    """How events are held out. `auto` is `time`, or `leave_one_out` for a log without times."""
    protocol: Annotated[Literal["window", "next_event"] | None, AUTO] = None
    """One list for each user and window, or one for each held-out event."""
    holdout: float | str = 0.05
    """The test window, and the validation window before it: a share of events, or like `14d`."""
    validation_sets: str = HOLDOUT
    """Names like `holdout, app=app.csv`: the split's own window, and logs. The first decides."""
    max_examples: Annotated[PositiveInt | None, AUTO] = None
    """The most examples in a validation or test set. `auto` falls as the catalogue grows."""
    repeats: Annotated[bool | None, AUTO] = None
    """Whether an item that the user has had can be recommended and can be a target."""
    baskets: Annotated[bool | None, AUTO] = None
    """Whether a user's events with one timestamp are a set, in which none predicts another."""
    quarantine: bool = True
    """Whether bad days, and a few events that are dated far after the rest, are set aside."""
    retired: str | None = None
    """A table whose `item` column lists items that are never recommended."""
    retire_after: Duration | None = None
    """An item without an event in this last stretch, like `90d`, is never recommended."""
    min_item_events: PositiveInt = 1
    """An item with fewer events is left out of the vocabulary."""
    min_user_events: PositiveInt = 1
    """A user with fewer events is not trained on, and is still evaluated and served."""
    item_table: str | None = None
    """A table of items, whose other columns are features and titles."""
    item_features: TextList | None = None
    """The columns to use, like `price, title:text`, or `none`. Without it, all that can be."""
    text_model: str | None = None
    """A sentence model for the item table's titles and descriptions: a hub's name, or a folder."""
    cold_items: bool = True
    """Whether an item with features and no training event can be recommended."""
    user_table: str | None = None
    """A table of users, whose other columns are features. A user needs no event to have a row."""
    user_features: TextList | None = None
    """The columns to use, like `age, zip:category, tags:list`. Without it, all that can be."""
    context: TextList | None = None
    """The event's columns that a request knows too, like `device, store, hour`."""
    event_type: str | None = None
    """A column with each event's kind, like view or purchase, which the model reads."""
    target_events: TextList | None = None
    """The types to predict, like `purchase`. Events of other types are only input."""
    event_rating: bool = False
    """Whether the model reads each event's rating."""
    event_weight: str | None = None
    """A column of numbers that the model reads, and by which an event counts as a target."""

    @model_validator(mode="after")
    def _features_have_a_table(self) -> Self:
        if self.item_features and not self.item_table:
            raise ValueError("data.item_features is set, but data.item_table is not")
        if self.user_features and not self.user_table:
            raise ValueError("data.user_features is set, but data.user_table is not")
        if self.text_model and (not self.item_table or self.item_features == "none"):
            raise ValueError("data.text_model needs a data.item_table whose features are used")
        return self

    @field_validator("context")
    @classmethod
    def _distinct_columns(cls, text: str | None) -> str | None:
        names = list(named_features(text, _CONTEXT_KINDS))
        if len(names) > _MOST_CONTEXT or len(set(map(plain_name, names))) < len(names):
            raise ValueError(f"it should name up to {_MOST_CONTEXT} columns, each once")
        return text

    @field_validator("holdout", mode="before")
    @classmethod
    def _share_or_duration(cls, value: object) -> float | str:
        text = str(value)
        if duration_seconds(text):
            return text
        if re.fullmatch(r"0?\.\d+|\d+e-\d+", text) and 0 < float(text) < 0.5:
            return float(text)
        raise ValueError("should be a share between 0 and 0.5, or a duration like 14d or 36h")

    @field_validator("validation_sets", mode="before")
    @classmethod
    def _named_sources(cls, value: object) -> str:
        text = str(as_text_list(value or HOLDOUT))
        _sources(text)
        return text

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.target_events is not None and not (self.event_type and self.target_names()):
            raise ValueError("data.target_events needs a type, and data.event_type its column")
        if self.protocol == "next_event" and self.split == "leave_one_out":
            raise ValueError("data.protocol=next_event needs data.split=time")
        return self

    def target_names(self) -> list[str]:
        """The types in `data.target_events`, spelt as those of the log are."""
        names = (name.strip() for name in (self.target_events or "").split(","))
        return clean_ids(unicodedata.normalize("NFC", name) for name in names if name)

    def context_names(self) -> dict[str, str | None]:
        """The columns in `data.context`, each with its kind if that is given."""
        return named_features(self.context, _CONTEXT_KINDS)

    def validation_sources(self) -> dict[str, str | None]:
        """Each set's location, the deciding one first. The split's own has none."""
        return _sources(self.validation_sets)


def _sources(text: str) -> dict[str, str | None]:
    sources: dict[str, str | None] = {}
    for entry in map(str.strip, text.split(",")):
        name, _, uri = map(str.strip, entry.partition("="))
        well_named = re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII)
        needs_uri = name != HOLDOUT
        if not well_named or bool(uri) != needs_uri or name in (*sources, *_TAKEN_NAMES):
            raise ValueError(
                f"'{entry}' should be {HOLDOUT}, or NAME=URI with a name that is used once and is "
                f"none of {', '.join(_TAKEN_NAMES)}"
            )
        sources[name] = uri or None
    return sources | {HOLDOUT: None}


class MixtureSettings(Section):
    """The `model.mixture` keys: the sizes of a mixture-of-logits head (Zhai et al. 2023)."""

    queries: PositiveInt = 4
    """The unit vectors that a mixture of logits makes of a user."""
    keys: PositiveInt = 2
    """Those that it makes of an item."""
    width: PositiveInt = 32
    """The size of each."""


class ModelSettings(Section):
    """The `model` keys: the network, and what its scores are combined with."""

    encoder: str = "hstu"
    """`hstu`, `sasrec`, or the name of another package's encoder."""
    window: Annotated[PositiveInt, AUTO] = 200
    """The most events, or baskets, that the model reads at once."""
    width: Annotated[PositiveInt, AUTO] = 64
    """The size of an item's embedding."""
    blocks: PositiveInt = 2
    """The depth of the encoder."""
    heads: Annotated[PositiveInt, AUTO] = 1
    """Attention heads, each `width // heads` wide."""
    members: Annotated[PositiveInt, AUTO] = 1
    """Networks that train side by side, and score by their mean. Each costs as much as one."""
    query_width: PositiveInt | None = None
    """Another width for an HSTU head's queries and keys."""
    value_width: PositiveInt | None = None
    """The same for its values. The CPU's fused kernel needs the two to be equal."""
    feed_forward: PositiveInt | None = None
    """The hidden size of SASRec's feed-forward layer, if it is not `model.width`."""
    activation: Literal["relu", "gelu"] = "relu"
    """Of that layer."""
    dropout: Annotated[Share, AUTO] = 0.2
    """Dropout on the input and in each block."""
    block_dropout: Share | None = None
    """Another rate for the blocks."""
    id_dropout: Share = 0.1
    """With item features, the chance that training knows an item by those alone."""
    position_bias: bool = True
    """Whether HSTU's attention knows how many events lie between two."""
    time_bias: Annotated[bool, AUTO] = True
    """Whether HSTU's attention knows the time between events. `auto` is on if the log has times."""
    time_gaps: Annotated[bool, AUTO] = False
    """Whether each event's input holds the time since the one before it, and until the next."""
    input_table: Annotated[bool, AUTO] = False
    """Whether an item has a second row, which counts in a history and not in a score."""
    output_norm: Literal["l2", "layer"] = "l2"
    """The norm of the encoder's output."""
    normalize_items: bool = True
    """Whether item embeddings have length 1 when they are scored."""
    item_norm_eps: PositiveFloat = 1e-6
    """The least length that such an embedding is divided by."""
    head: Literal["dot_product", "mixture"] = "dot_product"
    """How a user meets an item. A mixture of logits can say more, and is several times as slow."""
    mixture: MixtureSettings = MixtureSettings()
    temperature: Annotated[PositiveFloat, AUTO] = 0.05
    """Logits are dot products over this."""
    sparse_items: Annotated[bool, AUTO] = False
    """Whether an update changes only the items that it reads, by row-wise Adagrad."""
    shard_items: bool = False
    """Whether each worker holds only its own rows of the item tables. It needs TorchRec."""
    blend: Annotated[bool, AUTO] = False
    """Whether a ranker blends the network with other scorers and counts, unless that is worse."""
    ranker: Literal["auto", "trees", "linear"] = "auto"
    """With `model.blend`, what orders the retrieved candidates. `auto` lets validation choose
    between LightGBM's trees, a linear model and the network alone."""
    surges: Annotated[bool, AUTO] = False
    """Whether to lift items that a large share of the users suddenly had on the last day."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if not self.is_auto("heads", "width") and self.heads > self.width:
            raise ValueError(f"model.heads ({self.heads}) is more than model.width ({self.width})")
        return self


class LossSettings(Section):
    """The `loss` keys: the targets of an epoch, and their negatives."""

    kind: Literal["sampled_softmax", "full_softmax", "bce"] = "sampled_softmax"
    """`bce` takes one negative for each target, and `full_softmax` the whole catalogue."""
    windows: Literal["all", "last"] = "all"
    """An epoch covers all of each history, or only its last window."""
    keep_events: Annotated[float, Field(ge=0.001, le=1)] = 1.0
    """The chance that a training event is kept, drawn anew each epoch. Not for baskets."""
    look_ahead: Annotated[float, Field(ge=0, le=10), AUTO] = 0.0
    """The weight of a second target for each event, a few events further on. Not for baskets."""
    negatives: PositiveInt = 256
    """Negatives for each target of the sampled softmax."""
    negatives_from: Literal["uniform", "in_batch", "mixed"] = "uniform"
    """The catalogue, the microbatch's targets, or half of each. The softmax corrects by log-Q."""
    shared_by: PositiveInt = 64
    """About this many targets share one draw of negatives. 1 draws for each, and is slow."""
    skip_seen: Annotated[bool, AUTO] = False
    """Whether sampled negatives skip what the user has had. `auto` is on without `data.repeats`."""


class Recipe(settings.Recipe):
    """The recipe of a next-item recommender."""

    task: Literal["next_item"] = "next_item"
    """What the model learns."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()

    @property
    def shards_tables(self) -> bool:
        return self.model.shard_items

    @model_validator(mode="after")
    def _can_be_sharded(self) -> Self:
        model = self.model
        if not model.shard_items:
            return self
        if self.loss.kind == "full_softmax":
            raise ValueError("model.shard_items needs a loss.kind that samples its negatives")
        if not (model.is_auto("sparse_items") or model.sparse_items):
            raise ValueError("model.shard_items needs model.sparse_items, so set it to true")
        if not model.is_auto("width") and model.width % 4:
            raise ValueError("model.shard_items needs a model.width that is a multiple of 4")
        return self

    @model_validator(mode="after")
    def _encoder_exists(self) -> Self:
        name = self.model.encoder
        if name not in _ENCODERS and name not in (others := plugins.offered(plugins.ENCODERS)):
            known = ", ".join([*_ENCODERS, *others])
            raise ValueError(f"model.encoder is '{name}', and the installed ones are {known}")
        return self
