"""The recipe's keys that say how a log is read, and which of its rows are events."""

from typing import Annotated, Literal

from pydantic import Field

from seqrec.settings import AUTO, Section


class Columns(Section):
    user: str | None = None
    """The column of user ids. Without it, the usual names are tried."""
    item: str | None = None
    """The column of item ids."""
    time: str | None = None
    """The column of event times, or `none` to take the events in file order."""
    rating: str | None = None
    """The column of ratings, or `none`. It is kept, and every rating counts as an event."""


class SourceSettings(Section):
    columns: Columns = Columns()
    layout: Annotated[Literal["table", "movielens", "sequences"] | None, AUTO] = None
    """A text file has a header, MovieLens' four columns, or a user and their items on each line."""
    date_order: Annotated[Literal["day_first", "month_first"] | None, AUTO] = None
    """How to read a date like 03/04/2026, when no date in the file settles it."""
    max_bad_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of a file's rows that may be unreadable. Rows without an id do not count."""
