"""The parts of a recipe that every task shares. A task adds its own sections."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from seqrec.errors import InputError

Share = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]

# The value of a key that a run is still to decide. In an annotation, it marks a key that allows it.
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


def words(text: str | None) -> list[str]:
    """The entries of a list like `a, b c`. It is text, so a file and `--set` write it alike."""
    return (text or "").replace(",", " ").split()


def as_text_list(value: object) -> object:
    """A YAML list as the text `a, b`, for a key's validator. Any other value stays as it is."""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else value


def changes(schedule: str | None) -> dict[int, float]:
    """`2 4@1000` as `{0: 2, 1000: 4}`: each value by the updates after which it holds."""
    entries = (word.partition("@") for word in words(schedule))
    return {int(after) if at else 0: float(value) for value, at, after in entries}


def _check_schedule(text: str, valid: Callable[[float], bool], example: str) -> str:
    try:
        found = changes(text)
    except ValueError:
        found = {}
    in_order = list(found) == sorted(found) and len(found) == len(words(text))
    if not (found and in_order and min(found) >= 0 and all(map(valid, found.values()))):
        raise ValueError(f"should be {example}, with the updates after the @ in rising order")
    return text


def _check_counts(text: str) -> str:
    return _check_schedule(text, lambda n: n >= 1 and n.is_integer(), "counts like '2 4@1000'")


def _check_rates(text: str) -> str:
    return _check_schedule(text, lambda rate: 0 <= rate < 1, "rates below 1 like '0.3 0.1@1000'")


OptimizerName = Literal["adamw", "muon", "adafactor", "sgd", "adagrad", "adadelta"]
ScheduleName = Literal["constant", "linear", "plateau", "inverse_sqrt", "noam", "step", "noam_step"]
CountSchedule = Annotated[str, AfterValidator(_check_counts)]
RateSchedule = Annotated[str, AfterValidator(_check_rates)]
TextList = Annotated[str, BeforeValidator(as_text_list)]


class _AutoKey:
    """The attribute of a key that may hold `auto`. It gives the declared type, or else raises."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, section: "Section | None", owner: type["Section"]) -> Any:
        if section is None:
            # Pydantic would take a class attribute for a subclass's default.
            raise AttributeError(self._name)
        value = vars(section)[self._name]
        if value != AUTO:
            return value
        if owner.model_fields[self._name].default is None:
            return None
        raise RuntimeError(f"{owner.__name__}.{self._name} is still auto. Use `choose` first.")

    def __set__(self, section: "Section", value: Any) -> None:
        # Only a descriptor with this method is asked before the instance's own dictionary.
        raise AttributeError(self._name)


class Section(BaseModel):
    """A group of a recipe's keys, such as `train`. It is immutable, and may hold further sections.

    A key that is marked `AUTO` may hold `auto` in place of a value. Reading it then raises, or
    gives None if that is its plain default (the one in the class), so its declared type is always
    true. A section that is built directly has the plain defaults, while a loaded recipe starts from
    `auto`: see `seqrec.recipes.resolution`.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        for name, field in cls.model_fields.items():
            if AUTO in field.metadata:
                setattr(cls, name, _AutoKey(name))

    @field_validator("*", mode="wrap")
    @classmethod
    def _accept_auto(cls, value: Any, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        if value == AUTO and AUTO in cls.model_fields[str(info.field_name)].metadata:
            return AUTO
        return validate(value)

    @field_serializer("*", mode="wrap")
    def _dump_auto(self, value: Any, dump: Callable[[Any], Any]) -> Any:
        return AUTO if value == AUTO else dump(value)

    def leaves(self) -> Iterator[tuple[str, FieldInfo, Any]]:
        """Each key's dotted name, declaration and value, with those of the inner sections."""
        for name, field in type(self).model_fields.items():
            value = vars(self)[name]
            if isinstance(value, Section):
                for key, inner_field, inner_value in value.leaves():
                    yield f"{name}.{key}", inner_field, inner_value
            else:
                yield name, field, value

    def spelled(self) -> dict[str, Any]:
        """Every key's value by its dotted name, as a user would write it: `auto` stays `auto`."""
        return {key: value for key, _, value in self.leaves()}

    def operational_keys(self) -> set[str]:
        return {key for key, field, _ in self.leaves() if OPERATIONAL in field.metadata}

    def undecided(self) -> dict[str, Any]:
        """The keys that hold `auto`, each with its plain default."""
        return {
            key: field.default
            for key, field, value in self.leaves()
            if value == AUTO and AUTO in field.metadata
        }

    def is_auto(self, *keys: str) -> bool:
        """Whether any of these dotted keys holds `auto`."""
        return not self.undecided().keys().isdisjoint(keys)

    def choose(self, choices: Mapping[str, Any]) -> Self:
        """A copy in which the keys that held `auto` have these values. Others keep their own."""
        values = self.spelled()
        chosen = {key: value for key, value in choices.items() if values[key] == AUTO}
        try:
            return self.model_validate(nest(values | chosen))
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(
                f"With the sizes that are chosen for this data, {problem}. Set both."
            ) from error


class DistillSettings(Section):
    """The `train.distill` keys: online knowledge distillation, or COKD (Shao and Feng 2022)."""

    teachers: NonNegativeInt = 0
    """Copies of the model that train on the rest of each epoch and teach it (COKD). 0 is off."""
    alpha: Fraction = 0.95
    """The teachers' share in the student's loss. The true targets have the rest."""
    imbalance_parts: NonNegativeInt = 0
    """Measures the fitted model's loss on this many parts of its last epoch, teachers or not."""


class TrainSettings(Section):
    """The `train` keys, which are all that the engine reads of a recipe."""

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
    max_updates: PositiveInt | None = None
    """Ends a phase after this many updates, if its epochs last longer. The schedule ends there."""
    max_examples: PositiveInt | None = None
    """Trains on a fixed random sample of this many examples."""
    shards: PositiveInt = 1
    """Cuts the examples into this many fixed random parts. Each epoch of the fit takes the next."""
    unshuffled_epochs: NonNegativeInt = 0
    """The fit's first epochs, which take the examples in the data's own order."""
    batch_size: Annotated[PositiveInt, AUTO] = 128
    """Examples in a batch, or with `train.batch_tokens` the most that it may have."""
    batch_tokens: PositiveInt | None = None
    """Fills each batch up to this many padded tokens, from microbatches of similar length."""
    accumulation_schedule: CountSchedule | None = None
    """Batches in an update, which is otherwise one. `2 4@1000` is 2, and 4 after 1,000 updates."""
    normalize_by: Literal["tokens", "examples"] = "tokens"
    """Whether an update's summed loss is divided by its targets, or by its examples (sentences)."""
    microbatch_tokens: Annotated[PositiveInt, AUTO] = 4096
    """An update accumulates gradients over microbatches of at most this many padded tokens."""
    microbatches: PositiveInt | None = None
    """Cuts each batch into this many microbatches, whatever `train.microbatch_tokens` says."""
    optimizer: Annotated[OptimizerName, AUTO] = "adamw"
    """For all but large tables. Adafactor's rate is relative to the size of each tensor."""
    adagrad_start: NonNegativeFloat = 0.0
    """What the optimiser `adagrad` starts each sum of squared gradients at."""
    learning_rate: Annotated[PositiveFloat, AUTO] = 1e-3
    """The peak rate. Under `noam` it is a factor, such as 2."""
    row_rate_scale: PositiveFloat = 20.0
    """Row-wise Adagrad's rate for large tables, as a multiple of the others'."""
    refit_rate_scale: PositiveFloat = 0.5
    """The refit's peak rate, as a multiple of the fit's."""
    schedule: ScheduleName = "linear"
    """The rate after the warm-up. `linear` ends at zero, and `noam_step` is `noam` times `step`."""
    noam_width: PositiveInt | None = None
    """The model's width, by whose square root `noam` divides the rate."""
    decay_start: PositiveInt = 50000
    """The update at which `step` first lowers the rate."""
    decay_every: PositiveInt = 10000
    """Updates from one such step to the next."""
    decay_factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """What such a step multiplies the rate by."""
    plateau_patience: PositiveInt = 3
    """A plateau is this many validations without a gain, since the best one or the last fall."""
    plateau_factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """What a plateau multiplies the rate by."""
    min_learning_rate: NonNegativeFloat = 0.0
    """The floor, below which no plateau takes the rate."""
    stop_learning_rate: PositiveFloat | None = None
    """Stops the fit when, after the warm-up, the rate would fall below this."""
    warmup_updates: Annotated[NonNegativeInt, AUTO] = 0
    """Updates over which the rate rises from zero."""
    beta1: Share = 0.9
    """AdamW's decay of the mean gradient, and SGD's momentum."""
    beta2: Share = 0.98
    """AdamW's decay of the squared gradient."""
    weight_decay: Annotated[NonNegativeFloat, AUTO] = 0.0
    """Decoupled decay of matrices and tables. A large table's row decays when it is read."""
    decay_vectors: bool = False
    """Whether `train.weight_decay` also reaches biases, norms' gains and other vectors."""
    clip_norm: PositiveFloat | None = None
    """The longest gradient that is applied as it is."""
    dropout_schedule: RateSchedule | None = None
    """Replaces the model's dropout: `0.1@5000` after 5,000 updates, and `0.3 0.1@5000` always."""
    attention_dropout_schedule: RateSchedule | None = None
    """The same for the dropout of attention weights, in a model that has it."""
    average_rate: Share = 0.0
    """Each update's share in a running average of the weights, which is then used. 0 is off."""
    average_every: PositiveInt = 1
    """Only every so many updates join that average."""
    average_last: PositiveInt = 1
    """The fit ends on the mean weights of its last so many validations, unless that is worse."""
    distill: DistillSettings = DistillSettings()
    precision: Annotated[Literal["float32", "bfloat16", "float16"], AUTO] = "float32"
    """The type of matrix products. `auto` is bfloat16 where the device has it."""
    tf32: bool = False
    """Lets a GPU round the inputs of float32 matrix products to 10 bits of mantissa."""
    activation_checkpointing: Annotated[bool, OPERATIONAL] = False
    """Computes each block again in the backward pass, to save memory."""
    tables_on_host: Annotated[bool, OPERATIONAL] = False
    """Keeps large tables in the host's memory, and sends a GPU only the rows that it reads."""
    tensor_parallel: Annotated[PositiveInt, OPERATIONAL] = 1
    """Splits the model's matrices between this many workers. It must divide their number."""
    detect_anomaly: Annotated[bool, OPERATIONAL] = False
    """Stops at the first gradient that is not a number, and names its operation. It is slow."""
    report_every: Annotated[PositiveInt | None, OPERATIONAL] = None
    """Updates between reports of the task's statistics, in the log, the curves and Prometheus."""
    validation: bool = True
    """Whether the fit validates. Without it the last weights are kept."""
    validate_every: Annotated[PositiveInt, AUTO] = 1
    """Epochs between validations. The last epoch is always validated."""
    validate_every_updates: PositiveInt | None = None
    """Updates between validations, in place of `train.validate_every`."""
    patience: PositiveInt | None = None
    """Stops after this many validations without a gain."""
    stop_on: str | None = None
    """Metrics, like `ndcg@10 mrr`, of which any one's gain renews the patience."""
    validation_sample: PositiveInt | None = None
    """Validates on a fixed sample of this many examples."""
    full_validation_every: PositiveInt | None = None
    """With a sample, every so many validations also score all examples, for the curves."""
    checkpoint_seconds: Annotated[NonNegativeFloat, OPERATIONAL] = 30.0
    """The time between checkpoints. It grows in proportion for those above 128 MB."""
    checkpoint_every_updates: Annotated[PositiveInt | None, OPERATIONAL] = None
    """Also takes a checkpoint after every so many updates."""
    keep_checkpoints: Annotated[int, Field(ge=2), OPERATIONAL] = 3
    """How many of the newest checkpoints stay, beside the best and the snapshots."""
    snapshot_every: Annotated[PositiveInt | None, OPERATIONAL] = None
    """Epochs between checkpoints that are kept for good."""
    timeout_seconds: Annotated[float, Field(ge=1, le=86400), OPERATIONAL] = 120.0
    """A worker that keeps the others waiting this long is taken for hung."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.schedule in ("noam", "noam_step") and self.noam_width is None:
            raise ValueError(
                f"train.schedule={self.schedule} needs the model's width as train.noam_width"
            )
        if self.schedule == "plateau" and not self.validation:
            raise ValueError("train.schedule=plateau needs train.validation")
        if self.stop_on and self.patience is None:
            raise ValueError("train.stop_on needs a train.patience")
        splits_matrices = self.tensor_parallel > 1 and not self.is_auto("optimizer")
        if splits_matrices and self.optimizer in ("adafactor", "muon"):
            name = self.optimizer.title()
            raise ValueError(f"{name} needs whole matrices, which train.tensor_parallel splits")
        return self


class EvaluateSettings(Section):
    """The `evaluate` keys: how the evaluate stage measures a model."""

    resamples: Annotated[int, Field(ge=50)] = 400
    """Bootstrap resamples behind each confidence interval."""


class GateSettings(Section):
    """The `gate` keys: the limits within which a version may replace the champion."""

    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    """How sure a paired test has to be: one-sided of a gain, and two-sided of a loss."""
    min_examples: PositiveInt = 5
    """The fewest held-out examples, of different users, on which a version can be promoted."""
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

    @property
    def shards_tables(self) -> bool:
        """Whether each worker holds only its own rows of the model's large tables."""
        return False


def by_key(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Pairs as a dictionary. A later value wins, but a second filter must not undo the first."""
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
