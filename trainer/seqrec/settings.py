"""The parts of a recipe that every task shares. A task adds its own sections."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Share = Annotated[float, Field(ge=0, lt=1)]

# Marks a key that is chosen when a run starts, unless the recipe gives it a value.
AUTO = "auto"
# Marks a key that leaves the model as it is. It is in no cache key, and may change under a run id.
OPERATIONAL = "operational"

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def duration_seconds(text: str) -> float | None:
    """`14d` in seconds, or None if the text is no duration."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text)
    return float(match[1]) * _UNIT_SECONDS[match[2]] if match else None


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _leave_auto_unset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        chosen = {name for name, field in cls.model_fields.items() if AUTO in field.metadata}
        return {key: value for key, value in values.items() if key not in chosen or value != AUTO}

    def spelled(self) -> dict[str, Any]:
        """Every key by its dotted name, with `auto` for those that are still to be chosen."""
        values: dict[str, Any] = {}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if isinstance(value, Section):
                values |= {f"{name}.{key}": inner for key, inner in value.spelled().items()}
            elif AUTO in field.metadata and name not in self.model_fields_set:
                values[name] = AUTO
            else:
                values[name] = value
        return values

    def operational_keys(self) -> set[str]:
        keys = set()
        for name, field in type(self).model_fields.items():
            if isinstance(value := getattr(self, name), Section):
                keys |= {f"{name}.{key}" for key in value.operational_keys()}
            elif OPERATIONAL in field.metadata:
                keys.add(name)
        return keys

    def choose(self, choices: dict[str, Any]) -> Self:
        """A copy in which the keys that were `auto` have these values."""
        values = self.spelled()
        chosen = {key: value for key, value in choices.items() if values[key] == AUTO}
        return self.model_validate(nest(values | chosen))


class TrainSettings(Section):
    seed: NonNegativeInt = 0
    """Seeds the weights, the order of the examples, the negatives and dropout."""
    epochs: Annotated[PositiveInt, AUTO] = 1
    """Passes over the training data in the fit phase."""
    refit_epochs: Annotated[NonNegativeInt, AUTO] = 0
    """Passes over all the data that make the served weights. With 0 the scored ones are served."""
    max_minutes: PositiveFloat | None = None
    """Stops training after this long. It does not shorten the schedule."""
    batch_size: Annotated[PositiveInt, AUTO] = 128
    """Examples in an update."""
    microbatch_tokens: PositiveInt = 4096
    """An update accumulates gradients over microbatches of at most this many padded tokens."""
    learning_rate: Annotated[PositiveFloat, AUTO] = 1e-3
    """AdamW's peak rate."""
    refit_rate_scale: PositiveFloat = 0.5
    """The refit's peak rate, as a multiple of the fit's."""
    schedule: Literal["constant", "linear"] = "linear"
    """After the warm-up the rate stays, or falls to zero at the last update."""
    warmup_updates: Annotated[NonNegativeInt, AUTO] = 0
    """Updates over which the rate rises from zero."""
    beta1: Share = 0.9
    """AdamW's decay of the mean gradient."""
    beta2: Share = 0.98
    """AdamW's decay of the squared gradient."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled decay of matrices and tables."""
    clip_norm: PositiveFloat | None = None
    """The longest gradient that is applied as it is."""
    average_rate: Share = 0.0
    """Each update's share in a running average of the weights, which is then used. 0 is off."""
    precision: Annotated[Literal["float32", "bfloat16", "float16"], AUTO] = "float32"
    """The type of matrix products. `auto` is bfloat16 where the device has it."""
    tf32: bool = False
    """Lets a GPU round the inputs of float32 matrix products to 10 bits of mantissa."""
    activation_checkpointing: Annotated[bool, OPERATIONAL] = False
    """Computes each block again in the backward pass, to save memory."""
    validate_every: Annotated[PositiveInt, AUTO] = 1
    """Epochs between validations. The last epoch is always validated."""
    patience: PositiveInt | None = None
    """Stops after this many validations without a gain."""
    validation_sample: PositiveInt | None = None
    """Validates on a fixed sample of this many examples."""
    full_validation_every: PositiveInt | None = None
    """With a sample, every so many validations also score all examples, for the curves."""
    checkpoint_seconds: Annotated[NonNegativeFloat, OPERATIONAL] = 30.0
    """The time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2), OPERATIONAL] = 3
    """How many of the newest checkpoints stay, beside the best and the snapshots."""
    snapshot_every: Annotated[PositiveInt | None, OPERATIONAL] = None
    """Epochs between checkpoints that are kept for good."""
    timeout_seconds: Annotated[float, Field(ge=1, le=86400), OPERATIONAL] = 120.0
    """A worker that keeps the others waiting this long is taken for hung."""


class EvaluateSettings(Section):
    resamples: Annotated[int, Field(ge=50)] = 400
    """Bootstrap resamples behind each confidence interval."""


class Recipe(Section):
    """Everything that decides a model, apart from its data."""

    task: str
    """What the model learns."""
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"train": {"seed": 1}}` as `{"train.seed": 1}`."""
    flat = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    return nested
