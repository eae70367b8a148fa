"""What the ingest stage knows of a task: its `reader` module."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True)
class FileReport:
    """How one source file was read."""

    layout: str
    columns: dict[str, str]
    read: int
    dropped: dict[str, int] = field(default_factory=dict)


class Reader(Protocol):
    READER_KEYS: tuple[str, ...]
    """The prefixes of the recipe keys that change what `read_file` writes."""

    def write_demo(self, folder: Path) -> Path:
        """Write the data that a run without `--data` uses."""

    def read_file(self, source: Path, recipe: Any, folder: Path) -> FileReport:
        """Write one source file as a part."""

    def count(self, parts: list[Path]) -> dict[str, int]:
        """The size of the data as ingested."""
