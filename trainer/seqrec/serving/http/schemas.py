"""The bodies of requests and answers."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    model_validator,
)

from seqrec.errors import InputError
from seqrec.serving.rules import Rules

Id = Annotated[str, Field(max_length=1024)] | Annotated[StrictInt, Field(gt=-(10**20), lt=10**20)]


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    k: int
    history: int
    waiting: int
    inputs: int = 1000


class _Narrowed(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    k: Annotated[StrictInt, Field(ge=1)] | None = None
    """The length of the list: 10, or all the candidates."""
    allow: list[Id] | None = None
    """Only these items."""
    deny: list[Id] | None = None
    """None of these items."""
    where: Annotated[str, Field(max_length=1000)] | None = None
    """A condition on the server's item table, like `category = shoes and stock > 0`."""
    candidates: list[Id] | None = None
    """Items to rank, also those that the user has had."""

    def rules(self, new_only: bool = False) -> Rules:
        return Rules.of(self.allow, self.deny, self.where, self.candidates, new_only)

    def check(self, limits: Limits) -> None:
        if (self.k or len(self.candidates or ())) > limits.k:
            raise InputError(f"A list may hold up to {limits.k:,} items. Give a smaller k.")


class RecommendRequest(_Narrowed):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "17850", "k": 10}]})

    user: Id | None = None
    history: list[Id] | None = None
    """Item ids, the oldest first. With a user, they follow the stored events."""
    as_of: Annotated[str, Field(max_length=64)] | StrictFloat | None = None
    """Epoch seconds or ISO. The default is the newest ingested event."""
    new_only: StrictBool = False
    """Leaves out what the user has had."""

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if self.user is None and self.history is None:
            raise ValueError("give a user, a history or both")
        return self

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if len(self.history or ()) > limits.history:
            raise InputError(f"A history may hold up to {limits.history:,} items. Send the newest.")


class SimilarRequest(_Narrowed):
    item: Id


class PredictRequest(BaseModel):
    inputs: list[dict[str, Any]]
    """Rows, with the columns that the model's task takes."""

    def check(self, limits: Limits) -> None:
        if len(self.inputs) > limits.inputs:
            raise InputError(f"A request may hold up to {limits.inputs:,} inputs. Send fewer.")


class Predictions(BaseModel):
    outputs: list[dict[str, Any]]
    model_version: int


class ScoredItem(BaseModel):
    item: str
    score: float


class Items(BaseModel):
    items: list[ScoredItem]
    model_version: int
    unknown_candidates: list[str]


class Recommendations(Items):
    as_of: str
    known_user: bool
    popular: bool
    unknown_items: int


class Refusal(BaseModel):
    detail: str
