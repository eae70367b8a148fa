"""Reading a log by a recipe's keys, for the tasks that learn from one."""

from seqrec.tables.events import ReaderSettings
from seqrec.tables.reader import FileContext
from seqrec.tables.selection import Selection
from seqrec.tables.source import SourceSettings
from seqrec.tables.times import TimeSettings

READER_KEYS = (
    "data.columns.",
    "data.layout",
    "data.sheet",
    "data.date_order",
    "data.time_numbers",
    "data.timezone",
    "data.max_bad_share",
)
SELECTION_KEYS = (
    "data.where",
    "data.min_rating",
    "data.since",
    "data.until",
    "data.drop_duplicates",
    "data.core",
)


def reader_settings(data: SourceSettings, context: FileContext) -> ReaderSettings:
    return ReaderSettings(
        columns=data.columns.model_dump(),
        layout=data.layout,
        date_order=data.date_order or context.date_order,
        max_bad_share=data.max_bad_share,
        sheet=data.sheet,
        time_numbers=data.time_numbers,
        timezone=data.timezone,
        partition=context.partition,
    )


def selection_of(data: SourceSettings) -> Selection:
    return Selection(
        where=(data.where,) if isinstance(data.where, str) else tuple(data.where or ()),
        min_rating=data.min_rating,
        since=data.since,
        until=data.until,
        drop_duplicates=data.drop_duplicates,
        core=data.core,
        times=TimeSettings(data.date_order, zone=data.timezone),
    )
