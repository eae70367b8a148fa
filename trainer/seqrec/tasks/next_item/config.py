"""The recipe of the next_item task."""

import re
from typing import Annotated, Literal, Self

from pydantic import PositiveFloat, PositiveInt, field_validator, model_validator

from seqrec import settings
from seqrec.settings import AUTO, Duration, Section, Share, duration_seconds
from seqrec.tables.source import SourceSettings

HOLDOUT = "holdout"
_TAKEN_NAMES = ("valid", "test", "train", "refit", "split", "repeats", "baskets")


class DataSettings(SourceSettings):
    split: Annotated[Literal["time", "leave_one_out"] | None, AUTO] = None
    """How events are held out. `auto` is `time`, or `leave_one_out` for a log without times."""
    holdout: float | str = 0.05
    """The test window, and the validation window before it: a share of events, or like `14d`."""
    validation_sets: str = HOLDOUT
    """Names like `holdout, app=app.csv`: the split's own window, and logs. The first decides."""
    max_examples: Annotated[PositiveInt | None, AUTO] = None
    """The most users in a validation or test set. `auto` is 5 billion / items, 5,000 at least."""
    repeats: Annotated[bool | None, AUTO] = None
    """Whether an item that the user has had can be recommended and can be a target."""
    baskets: Annotated[bool | None, AUTO] = None
    """Whether a user's events with one timestamp are a set, in which none predicts another."""
    retired: str | None = None
    """A table whose `item` column lists items that are never recommended."""
    retire_after: Duration | None = None
    """An item without an event in this last stretch, like `90d`, is never recommended."""
    min_item_events: PositiveInt = 1
    """An item with fewer events is left out of the vocabulary."""
    min_user_events: PositiveInt = 1
    """A user with fewer events is not trained on, and is still evaluated and served."""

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
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value or HOLDOUT)
        _sources(text)
        return text

    def validation_sources(self) -> dict[str, str | None]:
        """Each set's location, the deciding one first. The split's own has none."""
        return _sources(self.validation_sets)


def _sources(text: str) -> dict[str, str | None]:
    sources: dict[str, str | None] = {}
    for entry in map(str.strip, text.split(",")):
        name, _, uri = map(str.strip, entry.partition("="))
        named = re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII) and bool(uri) != (
            name == HOLDOUT
        )
        if not named or name in (*sources, *_TAKEN_NAMES):
            raise ValueError(
                f"'{entry}' should be {HOLDOUT}, or NAME=URI with a name that is used once and is "
                f"none of {', '.join(_TAKEN_NAMES)}"
            )
        sources[name] = uri or None
    return sources | {HOLDOUT: None}


class ModelSettings(Section):
    encoder: Literal["hstu", "sasrec"] = "hstu"
    """The kind of block."""
    window: Annotated[PositiveInt, AUTO] = 200
    """The most events, or baskets, that the model reads at once."""
    width: Annotated[PositiveInt, AUTO] = 64
    """The size of an item's embedding."""
    blocks: PositiveInt = 2
    """The depth of the encoder."""
    heads: PositiveInt = 1
    """Attention heads, each `width // heads` wide."""
    dropout: Annotated[Share, AUTO] = 0.2
    """Dropout on the input and in each block."""
    time_bias: Annotated[bool, AUTO] = True
    """Whether HSTU's attention knows the time between events. `auto` is on if the log has times."""
    output_norm: Literal["l2", "layer"] = "l2"
    """The norm of the encoder's output."""
    normalize_items: bool = True
    """Whether item embeddings have length 1 when they are scored."""
    temperature: Annotated[PositiveFloat, AUTO] = 0.05
    """Logits are dot products over this."""
    sparse_items: Annotated[bool, AUTO] = False
    """Whether an update changes only the items that it reads, by row-wise Adagrad."""
    blend: Annotated[bool, AUTO] = False
    """Whether to blend the network with the baselines, unless that is worse on validation."""
    surges: Annotated[bool, AUTO] = False
    """Whether to lift items that a large share of the users suddenly had on the last day."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.heads > self.width:
            raise ValueError(f"model.heads ({self.heads}) is more than model.width ({self.width})")
        return self


class LossSettings(Section):
    kind: Literal["sampled_softmax", "full_softmax", "bce"] = "sampled_softmax"
    """`bce` takes one negative for each target, and `full_softmax` the whole catalogue."""
    windows: Literal["all", "last"] = "all"
    """An epoch covers all of each history, or only its last window."""
    negatives: PositiveInt = 256
    """Negatives for each target of the sampled softmax."""
    negatives_from: Literal["uniform", "in_batch", "mixed"] = "uniform"
    """The catalogue, the microbatch's targets, or half of each. The softmax corrects by log-Q."""
    shared_by: PositiveInt = 64
    """About this many targets share one draw of negatives. 1 draws for each, and is slow."""
    skip_seen: Annotated[bool, AUTO] = False
    """Whether sampled negatives skip what the user has had. `auto` is on without `data.repeats`."""


class Recipe(settings.Recipe):
    task: Literal["next_item"] = "next_item"
    """What the model learns."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
