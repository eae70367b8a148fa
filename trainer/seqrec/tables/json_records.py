"""JSON Lines and JSON arrays. Numbers are kept as they are written, since they may be ids."""

import json
import re
from collections.abc import Generator, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import polars as pl

from seqrec.errors import InputError
from seqrec.tables import limits
from seqrec.tables.nested import TooDeep, flat_rows
from seqrec.tables.table import FAULT, LINE, HeaderTest, Table, batched, spool
from seqrec.tables.text import BLANK, numbered_lines, open_text, torn

NOT_AN_OBJECT = "not a JSON object"

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_COMMENT = r"(?:#|//)[^\r\n]*"
_LEAD = rf"(?:[{BLANK}]|{_COMMENT})*+"
_BETWEEN = re.compile(rf"(?:[{BLANK},\[\]]|{_COMMENT})*+")


def is_json(start: str) -> bool:
    return bool(re.match(rf"{_LEAD}(\{{|\[{_LEAD}[{{\]])", start))


def read_json(path: Path, start: str, is_header: HeaderTest, scratch: Path) -> Table:
    """`start` is the file's first text."""
    by_line = _is_by_line(start)
    with open_text(path) as file:
        values = _lines(path, file) if by_line else _stream(path, file)
        batches = batched(_rows(values, is_header))
        rows = spool((_frame(path, batch) for batch in batches), scratch)
    return Table(path, "JSON Lines" if by_line else "JSON", rows)


def is_json_file(path: Path) -> bool:
    try:
        return is_json(_start(path))
    except InputError:
        return False


def json_values(path: Path) -> Generator[tuple[int, Any], None, None]:
    """Each line's number and value, whole and with numbers as text. What is no JSON is None."""
    by_line = _is_by_line(_start(path))
    try:
        with open_text(path) as file:
            yield from (
                _lines(path, file, limits.LIST_CHARACTERS) if by_line else _stream(path, file)
            )
    except TooDeep:
        raise limits.too_large(path, "its nesting", limits.NESTING, "levels") from None


def _start(path: Path) -> str:
    with open_text(path) as file:
        return file.read(limits.LINE_CHARACTERS)


def _is_by_line(start: str) -> bool:
    # An indented object opens with a line that ends in a bracket or a comma.
    return not re.match(rf"{_LEAD}(\[|\{{([^\r\n]*[,\[{{])?[ \t]*[\r\n])", start)


def _decode(text: str, start: int = 0) -> tuple[Any, int | None]:
    """A value and its end, or no end if the text is not JSON."""
    try:
        return _DECODER.raw_decode(text, start)
    except ValueError:
        return None, None
    except RecursionError:
        raise TooDeep from None


def _lines(
    path: Path, file: IO[str], longest: int = limits.LINE_CHARACTERS
) -> Iterator[tuple[int, Any]]:
    number, value = 0, None
    for line_number, line in numbered_lines(path, file, longest):
        if (line := line.strip(BLANK)) and not line.startswith(("#", "//")):
            value, end = _decode(line)
            number, value = line_number, value if end == len(line.removesuffix(",")) else None
            yield number, value
    if not isinstance(value, dict):
        raise torn(path, f"its last line, {number}, is {NOT_AN_OBJECT}")


def _stream(path: Path, file: IO[str]) -> Iterator[tuple[int, Any]]:
    """The entries of arrays, and objects in a row. An array may be one line of any length."""
    text, at, line, open_arrays = "", 0, 1, 0
    while True:
        if len(text) - at <= limits.LINE_CHARACTERS and (more := file.read(limits.LINE_CHARACTERS)):
            text, at = text[at:] + more, 0
            continue
        if at == len(text):
            break
        gap = _BETWEEN.match(text, at)
        if gap and gap[0]:
            end: int | None = gap.end()
            marks = re.sub(_COMMENT, "", gap[0])
            open_arrays += marks.count("[") - marks.count("]")
            if open_arrays > limits.NESTING:
                raise TooDeep
        else:
            value, end = _decode(text, at)
            if (end or len(text)) - at > limits.LINE_CHARACTERS:
                fix = "Mend it if it is not valid JSON, or write one event on each line."
                what = f"the value that starts on line {line}"
                raise limits.too_large(path, what, limits.LINE_CHARACTERS, "characters", fix)
            if end is not None:
                yield line, value
        if end is None:
            raise torn(path, f"the value that starts on line {line} is not valid JSON")
        line, at = line + text.count("\n", at, end), end
    if open_arrays:
        raise torn(path, "its array does not end")


def _rows(values: Iterator[tuple[int, Any]], is_header: HeaderTest) -> Iterator[dict[str, Any]]:
    remembered = lru_cache(maxsize=256)(lambda names: is_header(list(names)))
    for line, value in values:
        if isinstance(value, dict):
            yield from (row | {LINE: line} for row in flat_rows(value, remembered))
        else:
            yield {LINE: line, FAULT: NOT_AN_OBJECT}


def _frame(path: Path, rows: list[dict[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys(name for row in rows for name in row) | {FAULT: None}
    names.pop(LINE, None)
    limits.check_columns(path, len(names) - 1)
    cells = (pl.Series(name, [row.get(name) for row in rows], pl.String) for name in names)
    return pl.DataFrame([*cells, pl.Series(LINE, [row[LINE] for row in rows], pl.Int64)])
