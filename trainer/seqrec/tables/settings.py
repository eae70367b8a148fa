"""The recipe keys for finding and decoding files, which every task has."""

from typing import Annotated

from pydantic import AfterValidator, NonNegativeFloat

from seqrec.settings import OPERATIONAL, Section
from seqrec.tables.streams import Quotes, TextOptions, known_encoding

Encoding = Annotated[str, AfterValidator(known_encoding)]

TEXT_KEYS = ("data.encoding", "data.quotes")
"""They change how a file is parsed, so they are among a reader's `READER_KEYS`."""


class FileSettings(Section):
    """The part of `data` that every task has."""

    ready: Annotated[str | None, OPERATIONAL] = None
    """A file that ingest waits for, like `_SUCCESS`: beside the data, or a full path or URI."""
    ready_timeout_seconds: Annotated[NonNegativeFloat, OPERATIONAL] = 3600.0
    """How long ingest waits for `data.ready` before it fails."""
    version: Annotated[str | None, OPERATIONAL] = None
    """The version of a Delta table to read, or an Iceberg table's snapshot id, tag or branch."""
    encoding: Encoding | None = None
    """The encoding of text files with no byte-order mark, like `cp1252`. Without it, UTF-8."""
    quotes: Quotes | None = None
    """Whether a `"` encloses a field (`csv`) or is text (`literal`), if a file leaves it open."""

    @property
    def text_options(self) -> TextOptions:
        return TextOptions(self.encoding, self.quotes, prefix="data.")
