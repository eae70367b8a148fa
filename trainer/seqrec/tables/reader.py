"""What the ingest stage knows of a task: its `reader` module."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

# In a part: the line, the reason and the sheet of each row that was left out.
DROPPED = "dropped.parquet"


@dataclass(frozen=True)
class FileContext:
    """What a file's reading depends on, beside its bytes and the recipe."""

    partition: dict[str, str | None] = field(default_factory=dict)
    date_order: str | None = None
    """As the other files show it."""
    name: str | None = None
    """Its path under the data, if the reader has `OWN_NAMES`."""


@dataclass(frozen=True)
class FileReport:
    """How one source file was read."""

    layout: str
    columns: dict[str, str]
    read: int
    dropped: dict[str, int] = field(default_factory=dict)
    date_order: str | None = None
    """As the file's own dates show it."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Tally:
    """The size of the data that a recipe selects, and the rows that it drops, by reason."""

    data: dict[str, int]
    dropped: dict[str, int]


class Reader(Protocol):
    READER_KEYS: tuple[str, ...]
    """The prefixes of the recipe keys that change what `read_file` writes."""
    SELECTION_KEYS: tuple[str, ...]
    """The prefixes of those that only choose among the parts' rows."""

    OWN_NAMES: re.Pattern[str] | None
    """If files play parts by their names: those to read in a folder, beside the tables."""

    def write_demo(self, folder: Path) -> Path:
        """Write the file, or the folder, that a run without `--data` uses."""

    def read_file(
        self, source: Path, recipe: Any, context: FileContext, folder: Path
    ) -> FileReport:
        """Write one source file as a part."""

    def count(self, parts: list[Path], recipe: Any) -> Tally: ...

    def drop_users(self, part: Path, users: list[str]) -> int:
        """Take these users' rows out of a part that is being written, and count them."""

    def copy_users(self, source: Path, without: list[str], folder: Path) -> None:
        """Write a users artifact again, without these users."""
