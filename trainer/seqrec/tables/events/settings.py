"""The recipe's keys that say how an event log is read, and which of its rows are events."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, field_validator

from seqrec.errors import InputError
from seqrec.settings import AUTO, Section, duration_seconds
from seqrec.tables.filters import check_comparison, parse_conditions
from seqrec.tables.parsing.times import parse_time
from seqrec.tables.parsing.zones import is_zone
from seqrec.tables.settings import TEXT_KEYS, Encoding, FileSettings
from seqrec.tables.streams import Quotes, TextOptions


class ColumnNames(Section):
    """`data.columns`: which column plays which role."""

    user: str | None = None
    """The column of user ids. Without it, the usual names are tried."""
    anonymous: str | None = None
    """The column of cookie or device ids, which stand in where a row has no user, or `none`."""
    session: str | None = None
    """The column of session ids, which stand in where a row has neither, or `none`."""
    item: str | None = None
    """The column of item ids."""
    time: str | None = None
    """The column of event times, or `none` to take the events in file order."""
    time_of_day: str | None = None
    """The column of clock times, if the time column holds only dates, or `none`."""
    rating: str | None = None
    """The column of ratings, or `none`. Without `data.min_rating`, every rating is an event."""


class SourceSettings(FileSettings):
    """The part of `data` that every task with an event log has."""

    columns: ColumnNames = ColumnNames()
    layout: Annotated[Literal["table", "movielens", "sequences"] | None, AUTO] = None
    """A text file has a header, MovieLens' four columns, or a user and their items on each line."""
    header: str | None = None
    """The columns of a text file that has no header, like `item,user,rating,time`."""
    table_encoding: Encoding | None = None
    """The encoding of the tables and lists beside the log, if it is not `data.encoding`."""
    table_quotes: Quotes | None = None
    """What a `"` means in the tables and lists beside the log, if not as in `data.quotes`."""
    sheet: str | None = None
    """The one sheet of a workbook to read. Without it, all that have the columns are read."""
    date_order: Annotated[Literal["day_first", "month_first"] | None, AUTO] = None
    """How to read a date like 03/04/2026, when no date in any file settles it."""
    time_numbers: Literal["epoch", "serial_days"] | None = None
    """Whether times like 45376 are epochs or a spreadsheet's days, when the file leaves it open."""
    timezone: str | None = None
    """The zone of times that name none, like `Europe/Berlin`. Without it they are UTC."""
    max_bad_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of a file's rows that may be unreadable. Rows without an id do not count."""
    keep_placeholders: bool = False
    """Whether an id like `guest`, `NA` or `0` stays a user even with a large share of the rows."""
    where: str | list[str] | None = None
    """A condition that a row must meet, like `Quantity > 0`, or a list of them."""
    keep_returns: bool = False
    """Whether a row with a negative quantity stays an event, and is not dropped as a return."""
    min_rating: float | None = None
    """Rows with a lower rating, or with none, are dropped."""
    since: str | None = None
    """The earliest event to keep: a time, or a duration like `90d` before the newest event."""
    until: str | None = None
    """The latest event to keep: a time, a date with its whole day, or a duration like `7d`."""
    drop_duplicates: bool = False
    """Whether a row that equals an earlier one in every column is dropped."""
    core: PositiveInt | None = None
    """Drops the items with fewer events in the whole log, and then such users, as papers do."""

    @property
    def table_text_options(self) -> TextOptions:
        """How to read the tables and lists beside the log."""
        if not (self.table_encoding or self.table_quotes):
            return self.text_options
        encoding = self.table_encoding or self.encoding
        return TextOptions(encoding, self.table_quotes or self.quotes, prefix="data.table_")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is not None and not is_zone(name):
            raise ValueError("it should be a zone's name, like Europe/Berlin or America/Chicago")
        return name

    @field_validator("where", mode="before")
    @classmethod
    def _conditions(cls, value: object) -> object:
        if value is None:
            return None
        for text in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(text, str):
                raise ValueError("it should be a condition like `Quantity > 0`, or a list of them")
            for condition in parse_conditions(text):
                for comparison in condition.comparisons:
                    check_comparison(comparison)
        return value

    @field_validator("since", "until", mode="before")
    @classmethod
    def _time_or_duration(cls, value: object) -> str | None:
        if value is None:
            return None
        text = str(value)
        try:
            if duration_seconds(text) is None:
                parse_time(text)
        except InputError:
            raise ValueError(
                "it should be a time like 2026-03-04 or 2026-03-04T12:00:00Z, or a duration like "
                "90d or 36h"
            ) from None
        return text


READER_KEYS = (
    "data.columns.",
    *TEXT_KEYS,
    "data.layout",
    "data.header",
    "data.sheet",
    "data.date_order",
    "data.time_numbers",
    "data.timezone",
    "data.max_bad_share",
)
SELECTION_KEYS = (
    "data.keep_placeholders",
    "data.where",
    "data.keep_returns",
    "data.min_rating",
    "data.since",
    "data.until",
    "data.drop_duplicates",
    "data.core",
)
