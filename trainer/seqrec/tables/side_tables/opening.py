"""Opening a side table and finding its columns of ids."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from seqrec.errors import InputError
from seqrec.tables.columns import describe_columns, find_column, named_column
from seqrec.tables.formats.detect import read_table
from seqrec.tables.side_tables.keyed import read_keyed
from seqrec.tables.side_tables.movielens import read_movielens
from seqrec.tables.streams import TextOptions
from seqrec.tables.table import Table

log = logging.getLogger(__name__)


@contextmanager
def open_side_table(
    path: Path, roles: Mapping[str, str | None], text: TextOptions, catalogue: bool = False
) -> Iterator[tuple[Table, dict[str, str]]]:
    """A file's table, and the name of each role's column.

    `roles` gives the name that the log has for each, which is tried before the usual ones. A
    `catalogue` has a row for each id of one role: its ids may be headed `id`, and it may be one of
    MovieLens' tables or a JSON object by id.
    """

    def id_columns(names: list[str]) -> dict[str, str]:
        found = {}
        for role, logged in roles.items():
            name = find_column(names, role, logged) or find_column(names, role)
            if name is None and catalogue:
                name = named_column(names, "id")
            if name is not None:
                found[role] = name
        return found

    def is_header(names: list[str]) -> bool:
        return len(id_columns(names)) == len(roles)

    with tempfile.TemporaryDirectory() as scratch, _naming_table_keys(text):
        table = None
        if catalogue:
            (role,) = roles
            table = read_movielens(path, role, text) or read_keyed(path, role, is_header, text)
        # Pairs may come as MovieLens' ratings do. A list of ids always has a header.
        layout = None if len(roles) > 1 else "table"
        table = table or read_table(path, is_header, layout, Path(scratch), text=text)
        for warning in table.warnings:
            log.warning("%s: %s", path, warning)
        chosen = id_columns(table.columns)
        if missing := [f"'{role}'" for role in roles if role not in chosen]:
            fix = f"Put a line that says {','.join(roles)} above the ids."
            if table.layout == "Parquet":
                fix = f"Name the column of ids {' and '.join(missing)}."
            raise InputError(
                f"{path} has no {' or '.join(missing)} column. {describe_columns(table.columns)} "
                f"{fix}",
                # Without a header, these names are the first row.
                quoted=describe_columns(table.columns),
            )
        yield table, chosen


@contextmanager
def _naming_table_keys(text: TextOptions) -> Iterator[None]:
    """Where an error names a key of the log's, add the one that is for side tables alone."""
    try:
        yield
    except InputError as error:
        for key in ("encoding", "quotes"):
            if text.prefix == "data." and f"data.{key}" in str(error):
                error.args = (f"{error} If the log differs from this file, set data.table_{key}.",)
        raise
