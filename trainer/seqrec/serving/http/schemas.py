"""The bodies of requests and responses, and the limits on requests."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    GetPydanticSchema,
    StrictBool,
    StrictFloat,
    StrictInt,
    model_validator,
)

from seqrec.contracts import Json
from seqrec.errors import InputError, did_you_mean
from seqrec.serving.rules import RequestRules
from seqrec.serving.shaping.settings import Shaping
from seqrec.tables.filters import compares_times, parse_conditions

Id = Annotated[str, Field(max_length=1024)] | Annotated[StrictInt, Field(gt=-(10**20), lt=10**20)]
# Without `fail_fast`, pydantic describes every wrong entry, which takes seconds in a long list.
Ids = Annotated[list[Id], Field(fail_fast=True)]
# Read as an `Id` and kept as text, so that 17850 and "17850" are one user, in one arm.
TextId = Annotated[str, GetPydanticSchema(lambda _, read: read(Annotated[Id, AfterValidator(str)]))]
Time = Annotated[str, Field(max_length=64)] | StrictFloat

_CONTEXT_KEYS = 32
_KEY_CHARACTERS = 100
# Reading one, and the column that it is compared with, takes tens of milliseconds.
_TIMES_IN_CONDITIONS = 4


def _has_few_keys(context: object) -> object:
    """Pydantic would describe every wrong entry before it counts them."""
    if isinstance(context, dict) and len(context) > _CONTEXT_KEYS:
        raise ValueError(f"it may have at most {_CONTEXT_KEYS} keys")
    return context


_Scalar = Annotated[str, Field(max_length=1024)] | StrictBool | StrictInt | FiniteFloat | None
Context = Annotated[
    dict[Annotated[str, Field(max_length=_KEY_CHARACTERS)], _Scalar], BeforeValidator(_has_few_keys)
]


@dataclass(frozen=True)
class Limits:
    """The most that one request may hold, and the most requests that may wait."""

    body_bytes: int
    k: int
    history: int
    waiting: int
    inputs: int = 1000
    events: int = 1000


class _StrictKeys(BaseModel):
    """A JSON object in which an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _stop_at_first_unknown_key(cls, body: object) -> object:
        """`extra="forbid"` has no `fail_fast`."""
        fields = cls.model_fields
        if isinstance(body, dict):
            unknown = next((key for key in body if key not in fields), None)
            if unknown is not None:
                key = unknown[:_KEY_CHARACTERS].encode(errors="replace").decode()
                raise ValueError(f"{key}: there is no such key.{did_you_mean(key, fields)}")
        return body


class _ListRequest(_StrictKeys, Shaping):
    """What every request for a list of items has: its length, its rules and its shape."""

    k: Annotated[StrictInt, Field(ge=1)] | None = None
    """The length of the list: 10, or all the candidates."""
    allow: Ids | None = None
    """Only these items."""
    deny: Ids | None = None
    """None of these items."""
    where: Annotated[str, Field(max_length=1000)] | None = None
    """A condition on the server's item table, like `category = shoes and stock > 0`."""
    candidates: Ids | None = None
    """Items to rank, also those that the user has had."""

    @model_validator(mode="after")
    def _has_few_times(self) -> Self:
        texts = [self.where, *(boost.where for boost in self.boosts or ())]
        conditions = (each for text in filter(None, texts) for each in parse_conditions(text))
        comparisons = (each for condition in conditions for each in condition.comparisons)
        if sum(map(compares_times, comparisons)) > _TIMES_IN_CONDITIONS:
            raise ValueError(
                f"where and boosts may compare with up to {_TIMES_IN_CONDITIONS} times"
            )
        return self

    def rules(self, new_only: bool = False) -> RequestRules:
        return RequestRules(self.allow, self.deny, self.where, self.candidates, new_only, self)

    def check(self, limits: Limits) -> None:
        if (self.k or len(self.candidates or ())) > limits.k:
            raise InputError(f"A list may hold up to {limits.k:,} items. Give a smaller k.")


class RecommendRequest(_ListRequest):
    """A request for the best items for a user, a session or a history, or for several at once."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "17850", "k": 10}]})

    user: TextId | None = None
    """The user's id. One that the model does not know gets what is popular."""
    session: TextId | None = None
    """A visit, by the id that its live events have. It needs no user."""
    history: Ids | None = None
    """Item ids, the oldest first. With a user, they follow the stored events."""
    as_of: Time | None = None
    """Epoch seconds or ISO. The default is the newest event that the server knows."""
    new_only: StrictBool = False
    """Leaves out what the user has had."""
    context: Context | None = None
    """The request's values in the columns of the model's `data.context`, like its device."""
    explain: StrictBool = False
    """Adds to each item where it came from, and why it ranks as it does."""

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if self.user is None and self.session is None and self.history is None and not self.context:
            raise ValueError("Give a user, a session or a history")
        return self

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if len(self.history or ()) > limits.history:
            raise InputError(f"A history may hold up to {limits.history:,} items. Send the newest.")


class SimilarRequest(_ListRequest):
    """A request for the items nearest to one."""

    item: Id
    """The item to find others like."""


class PredictRequest(BaseModel):
    """A request for ratings, re-ranked candidates or translations."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    inputs: Annotated[list[dict[str, Any]], Field(fail_fast=True)]
    """Rows, with the columns that the model's task takes."""

    def check(self, limits: Limits) -> None:
        if len(self.inputs) > limits.inputs:
            raise InputError(f"A request may hold up to {limits.inputs:,} inputs. Send fewer.")


class EventEntry(_StrictKeys):
    """One thing that a user, or a session without one, did with an item."""

    user: TextId | None = None
    """It may be left out if there is a session."""
    item: TextId | None = None
    """It need not be one that the model knows. Only a login has none."""
    time: Time | None = None
    """Epoch seconds or ISO. The default is now."""
    event_id: TextId | None = None
    """An event with the id of an earlier one is not stored again."""
    type: TextId | None = None
    """Like click or purchase, as in the model's log."""
    session: TextId | None = None
    """Given with a user, it joins the session's events to theirs."""
    list_id: TextId | None = None
    """Of the list in which the item was shown."""
    context: Context | None = None
    """Further values by name, like the device. A run reads them as columns."""


def events_request(max_events: int) -> type[BaseModel]:
    """The body of /v1/events. With the limit in its type, entries past it are never validated."""
    example: Json = {"user": "17850", "item": "85123A", "time": 1700000000, "event_id": "e1"}

    class EventsRequest(_StrictKeys):
        """A batch of events, which is stored whole or not at all."""

        model_config = ConfigDict(json_schema_extra={"examples": [{"events": [example]}]})

        events: Annotated[list[EventEntry], Field(fail_fast=True, max_length=max_events)]

    return EventsRequest


class EventsReceipt(BaseModel):
    """How many of a batch's events were stored, and how many had been before."""

    accepted: int
    duplicates: int


class Predictions(BaseModel):
    """An output for each input, in their order."""

    outputs: list[dict[str, Any]]
    model_version: int


class Reason(BaseModel):
    """One cause of an item's score, and how much it adds."""

    reason: str
    contribution: float


class ScoredItem(BaseModel):
    """One entry of a list. A higher score is better, but in a shaped list the order counts."""

    item: str
    score: float
    sources: list[str] = Field([], description="With explain: what proposed the item.")
    reasons: list[Reason] = Field([], description="With explain: the strongest first.")


class Items(BaseModel):
    """A list of items, the best first, and the version that made it."""

    items: list[ScoredItem]
    list_id: str = Field(description="To send back with the events that the list leads to.")
    model_version: int = Field(description="The version that made the list.")
    unknown_candidates: list[str] = Field(
        description="The request's candidates that the model does not know."
    )
    unknown_pins: list[str] = Field(description="The request's pins that the model does not know.")


class Recommendations(Items):
    """A list for one user or history, with what the model knew of them."""

    as_of: str = Field(description="The time as of which the list was made.")
    known_user: bool = Field(description="Whether the user has events, or a row in the user table.")
    popular: bool = Field(description="There was no history to go on, so this is what is popular.")
    unknown_items: int = Field(description="How many of the history's items the model lacks.")
    arm: str | None = Field(description="Which arm made the list, if the users are split.")
    degraded: bool = Field(description="The live log was down, so the list is without its events.")


class Refusal(BaseModel):
    """The body of an error response."""

    detail: str
