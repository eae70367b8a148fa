"""The parts of a recipe that every task shares. A task adds its own sections."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from seqrec.errors import InputError

Share = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]

# Marks a key that is chosen when a run starts, unless the recipe gives it a value.
AUTO = "auto"
# Marks a key that leaves the model as it is. It is in no cache key, and may change under a run id.
OPERATIONAL = "operational"

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def duration_seconds(text: str) -> float | None:
    """`14d` in seconds, or None if the text is no duration."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text)
    return float(match[1]) * _UNIT_SECONDS[match[2]] if match else None


def _check_duration(text: str) -> str:
    if not duration_seconds(text):
        raise ValueError("should be a duration like 90d or 36h")
    return text


Duration = Annotated[str, AfterValidator(_check_duration)]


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
    warm_start: bool = True
    """Whether the fit starts from the champion's scored weights, where it can."""
    start_from: str | None = None
    """A registered model, like `first@1`, to go on from, with all epochs and the full rate."""
    warm_epochs: Annotated[PositiveInt, AUTO] = 1
    """The fit's passes after a warm start. `auto` is `train.epochs` if the recipe sets that."""
    warm_rate_scale: PositiveFloat = 0.3
    """The peak rate after a warm start, as a multiple of `train.learning_rate`."""
    cold_every: PositiveInt = 7
    """Of this many champions in a line, one starts cold, so that drift cannot pile up."""
    max_minutes: PositiveFloat | None = None
    """Stops training after this long. It does not shorten the schedule."""
    batch_size: Annotated[PositiveInt, AUTO] = 128
    """Examples in an update."""
    microbatch_tokens: Annotated[PositiveInt, AUTO] = 4096
    """An update accumulates gradients over microbatches of at most this many padded tokens."""
    microbatches: PositiveInt | None = None
    """Cuts each update into this many microbatches, whatever `train.microbatch_tokens` says."""
    learning_rate: Annotated[PositiveFloat, AUTO] = 1e-3
    """AdamW's peak rate."""
    row_rate_scale: PositiveFloat = 20.0
    """Row-wise Adagrad's rate for large tables, as a multiple of AdamW's."""
    refit_rate_scale: PositiveFloat = 0.5
    """The refit's peak rate, as a multiple of the fit's."""
    schedule: Literal["constant", "linear", "plateau"] = "linear"
    """After the warm-up the rate stays, falls to zero at the last update, or falls on a plateau."""
    plateau_patience: PositiveInt = 3
    """A plateau is this many validations without a gain, since the best one or the last fall."""
    plateau_factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """What a plateau multiplies the rate by."""
    min_learning_rate: NonNegativeFloat = 0.0
    """The floor, below which no plateau takes the rate."""
    warmup_updates: Annotated[NonNegativeInt, AUTO] = 0
    """Updates over which the rate rises from zero."""
    beta1: Share = 0.9
    """AdamW's decay of the mean gradient."""
    beta2: Share = 0.98
    """AdamW's decay of the squared gradient."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled decay of matrices and tables. A large table's row decays when it is read."""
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
    tables_on_host: Annotated[bool, OPERATIONAL] = False
    """Keeps large tables in the host's memory, and sends a GPU only the rows that it reads."""
    validate_every: Annotated[PositiveInt, AUTO] = 1
    """Epochs between validations. The last epoch is always validated."""
    patience: PositiveInt | None = None
    """Stops after this many validations without a gain."""
    validation_sample: PositiveInt | None = None
    """Validates on a fixed sample of this many examples."""
    full_validation_every: PositiveInt | None = None
    """With a sample, every so many validations also score all examples, for the curves."""
    checkpoint_seconds: Annotated[NonNegativeFloat, OPERATIONAL] = 30.0
    """The time between checkpoints. It grows in proportion for those above 128 MB."""
    keep_checkpoints: Annotated[int, Field(ge=2), OPERATIONAL] = 3
    """How many of the newest checkpoints stay, beside the best and the snapshots."""
    snapshot_every: Annotated[PositiveInt | None, OPERATIONAL] = None
    """Epochs between checkpoints that are kept for good."""
    timeout_seconds: Annotated[float, Field(ge=1, le=86400), OPERATIONAL] = 120.0
    """A worker that keeps the others waiting this long is taken for hung."""


class EvaluateSettings(Section):
    resamples: Annotated[int, Field(ge=50)] = 400
    """Bootstrap resamples behind each confidence interval."""


class GateSettings(Section):
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    """How sure, one-sided, a paired test has to be that one predictor is the better."""
    margin: NonNegativeFloat = 0.02
    """How far a version may fall behind the champion, as a share of the champion's figure."""
    served_margin: NonNegativeFloat = 0.2
    """How far the served weights may fall behind the scored ones, in the same way."""
    max_coverage_drop: Fraction = 0.5
    """The share of the champion's coverage that may be lost."""
    max_shrink: Fraction = 0.2
    """The share by which the events, or the users, may be fewer than the champion's."""
    max_backfill: NonNegativeFloat = 0.8
    """The share by which the events of the champion's own period may have grown."""
    max_unknown_share: Fraction = 0.5
    """The share of items that may be new to the champion, and of its users that may be gone."""
    require_new_events: bool = True
    """Whether a log with no events beyond the champion's is held."""
    max_event_age: Duration | None = None
    """How old the newest event may be by the clock, like `36h`."""


class Recipe(Section):
    """Everything that decides a model, apart from its data."""

    task: str
    """What the model learns."""
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    gate: GateSettings = GateSettings()


def by_key(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A later value replaces an earlier one, but a second filter must not undo the first."""
    values: dict[str, str] = {}
    for key, value in pairs:
        if key == "data.where" and key in values:
            raise InputError(
                "data.where is given twice. Give it once, with `and` between the conditions."
            )
        values[key] = value
    return values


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
