"""JSON Lines. Numbers are kept as they are written, since they may be ids."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.table import FAULT, LINE, Table, batched, spool
from seqrec.tables.text import open_text, torn

NOT_AN_OBJECT = "not a JSON object"

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def read_json_lines(path: Path, scratch: Path) -> Table:
    return Table(path, "JSON Lines", spool(map(_frame, batched(_records(path))), scratch))


def _records(path: Path) -> Iterator[dict[str, Any]]:
    fault_line, any_object = None, False
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not (line := line.strip(" \t\r\n\x1a\ufeff")):
                continue
            try:
                record = _DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            if isinstance(record, dict):
                fault_line, any_object = None, True
                yield record | {LINE: number}
            else:
                fault_line = number
                yield {LINE: number, FAULT: NOT_AN_OBJECT}
    if not any_object:
        raise InputError(f"{path} is not JSON Lines. Write one whole JSON object on each line.")
    if fault_line is not None:
        raise torn(path, f"its last line, {fault_line}, is {NOT_AN_OBJECT}")


def _frame(records: list[dict[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys([*(name for record in records for name in record), FAULT])
    del names[LINE]
    cells = (
        pl.Series(name, [_text(record.get(name)) for record in records], pl.String)
        for name in names
    )
    return pl.DataFrame([*cells, pl.Series(LINE, [record[LINE] for record in records], pl.Int64)])


def _text(value: Any) -> str | None:
    if value is None or (isinstance(value, str) and value.isascii()):
        return value
    if isinstance(value, str):
        # JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
        return value.encode(errors="backslashreplace").decode()
    return json.dumps(value)
