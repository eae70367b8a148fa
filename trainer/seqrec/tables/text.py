"""Opening a file whatever its compression and its encoding."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from seqrec.errors import InputError

# The UTF-32 marks come first because the little-endian one starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
}


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    error = cast(UnicodeDecodeError, error)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


# Bytes that are not UTF-8 are nearly always Windows-1252, and this way one pass reads both.
codecs.register_error("seqrec.windows-1252", _as_windows_1252)


def torn(path: Path, sign: str) -> InputError:
    return InputError(f"{path} is cut off or damaged: {sign}. Export or copy the file again.")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, unzipped if it is gzipped."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the data to a file, and name that.")
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise torn(path, f"its gzip stream is broken ({error})") from error
    except (FileNotFoundError, PermissionError) as error:
        if error.filename != str(path):
            raise
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def first_bytes(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(4096)


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Lines that end as they do in the file."""
    encoding = _encoding(path, first_bytes(path))
    errors = "seqrec.windows-1252" if encoding == "utf-8-sig" else "strict"
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding, errors, newline="")
        except UnicodeDecodeError as error:
            raise torn(path, f"its {encoding} text is broken") from error


def _encoding(path: Path, head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    kind = next((kind for mark, kind in _FOREIGN.items() if head.startswith(mark)), None)
    if kind is None:
        if b"\0" not in head:
            return "utf-8-sig"
        even, odd = head[::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 4 > 10 * min(even, odd):
            return "utf-16-le" if odd > even else "utf-16-be"
    raise InputError(
        f"{path} is {kind or 'binary data (it holds NUL bytes)'}, not a table that can be read. "
        "Save it as CSV, TSV, Parquet or JSON Lines, plain or gzipped."
    )
