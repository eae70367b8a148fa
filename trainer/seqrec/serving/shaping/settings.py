"""What users say about a list's shape: in a request, in Python, in flags or in a YAML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from seqrec.errors import InputError, did_you_mean
from seqrec.tables.formats.yaml import parse_yaml
from seqrec.tables.streams import TextOptions, open_text

_MOST_CAPS = 8
_MOST_BOOSTS = 16
_MOST_PINS = 1000
_LARGEST_FACTOR = 1e6
_FILE_CHARACTERS = 100_000
_QUOTED_CHARACTERS = 100

# Strict, so that JSON's `true` is no 1. `Shaping.of` relaxes that for numbers that are text.
_Count = Annotated[int, Field(ge=1, strict=True)]
_Name = Annotated[str, Field(min_length=1, max_length=1024)]


class Boost(BaseModel):
    """Lifts or buries the items that meet a condition on the item table."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    where: Annotated[str, Field(max_length=1000)]
    """A condition on the item table."""
    factor: Annotated[float, Field(strict=True)]
    """Their ranks are divided by it: with 5 the 20th item competes as the 4th, and 0.2 buries."""

    @field_validator("factor")
    @classmethod
    def _is_in_range(cls, factor: float) -> float:
        if not 1 / _LARGEST_FACTOR <= factor <= _LARGEST_FACTOR:
            raise ValueError(
                f"give a factor from {1 / _LARGEST_FACTOR:f} to {_LARGEST_FACTOR:.0f}. "
                "One above 1 lifts, and one below 1 buries"
            )
        return factor


class Shaping(BaseModel):
    """The caps, boosts, pins and diversity that turn a model's order into the list to show."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    max_per: Annotated[dict[_Name, _Count], Field(max_length=_MOST_CAPS)] | None = None
    """For a column of the item table, the most items that may share a value."""
    boosts: Annotated[list[Boost], Field(max_length=_MOST_BOOSTS)] | None = None
    """Conditions on the item table that lift or bury items."""
    pins: Annotated[dict[_Name, _Count], Field(max_length=_MOST_PINS)] | None = None
    """For an item, its position in the list. The first is 1."""
    diversity: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None
    """From 0, the model's order, to 1, where only being unlike the other items counts."""

    @field_validator("max_per", "pins", mode="before")
    @classmethod
    def _is_short(cls, pairs: object) -> object:
        """Pydantic would describe every wrong entry before it counts them."""
        if isinstance(pairs, Mapping) and len(pairs) > _MOST_PINS:
            raise ValueError(f"it has more than {_MOST_PINS:,} entries")
        return pairs

    @field_validator("pins")
    @classmethod
    def _has_distinct_positions(cls, pins: dict[str, int] | None) -> dict[str, int] | None:
        if pins and len(set(pins.values())) < len(pins):
            raise ValueError("two items have the same position")
        return pins

    @classmethod
    def of(cls, values: Mapping[str, Any], source: str = "") -> Self:
        """From values whose numbers may be text. `source` is their file, for messages."""
        prefix = f"{source}: " if source else ""
        if unknown := [key for key in values if key not in cls.model_fields]:
            key = str(unknown[0])[:_QUOTED_CHARACTERS]
            hint = did_you_mean(key, cls.model_fields)
            hint = hint or f" There are: {', '.join(cls.model_fields)}."
            raise InputError(f"{prefix}there is no key '{key}'.{hint}")
        try:
            return cls.model_validate(values, strict=False)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))[:_QUOTED_CHARACTERS]
            cause = first["msg"].removeprefix("Value error, ")
            example = _EXAMPLES[str(first["loc"][0])]
            raise InputError(f"{prefix}{place}: {cause}. An example is {example}.") from None


_EXAMPLES = {
    "max_per": '{"brand": 2}',
    "boosts": '[{"where": "brand = Acme", "factor": 3}]',
    "pins": '{"85123A": 1}',
    "diversity": "0.3",
}
NO_SHAPING = Shaping()


def read_shaping(path: Path, text: TextOptions) -> Shaping:
    """A YAML file with the keys of `Shaping`. An empty file, or a key with no value, sets none."""
    with open_text(path, text) as file:
        content = file.read(_FILE_CHARACTERS + 1)
    if len(content) > _FILE_CHARACTERS:
        raise InputError(f"{path} has more than {_FILE_CHARACTERS:,} characters. Shorten it.")
    values = parse_yaml(content, str(path)) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path} has to be YAML with keys, like `max_per: {{brand: 2}}`.")
    given = {key: None if value in ("", "null", "~") else value for key, value in values.items()}
    return Shaping.of(given, str(path))
