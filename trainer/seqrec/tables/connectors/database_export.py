"""A script that streams a query's rows to standard output, as an Arrow file.

It has a process of its own because connectorx cannot be interrupted, and prints its failures,
values and all, to standard error. The request is JSON on standard input.
"""

import json
import os
import sys
from collections.abc import Callable

import connectorx
import pyarrow as pa

_BATCH_ROWS = 50_000
# The Postgres types that connectorx gives exactly. It rounds a NUMERIC to ten places, and fails on
# a long one and on many other types, so the server writes all the rest as text.
_EXACT = {"smallint", "integer", "bigint", "double precision", "boolean", "bytea", "text"}
_EXACT_LISTS = {"text[]", "character varying[]", "integer[]", "bigint[]", "real[]"}
_TIMES = {"date", "timestamp without time zone", "timestamp with time zone"}
# MySQL gives a TIMESTAMP in the session's zone, without naming it.
_SESSION_SETTINGS = {"mysql": "SET time_zone = '+00:00'"}

Read = Callable[[str], pa.RecordBatchReader]


def export(connection: str, system: str, query: str, sample: bool) -> None:
    def read(sql: str) -> pa.RecordBatchReader:
        return connectorx.read_sql(
            connection,
            sql,
            return_type="arrow_stream",
            batch_size=_BATCH_ROWS,
            pre_execution_query=_SESSION_SETTINGS.get(system),
        )

    # The line break ends any comment.
    subquery = f"({query.strip().rstrip(';')}\n) AS q"
    names: list[str] = []
    if system == "postgresql":
        names, query = _exact_in_postgres(subquery, read)
    elif system == "mysql":
        query = _exact_in_mysql(subquery, read) or query
    batches = read(query)
    names = names or batches.schema.names
    # As in a file, a name that comes twice stops the reading only if that column is needed.
    schema = pa.schema(
        field.with_name(f"{name} (column {index + 1})" if name in names[:index] else name)
        for index, (name, field) in enumerate(zip(names, batches.schema, strict=True))
    )
    # connectorx queues without limit what is not yet taken, so writing has to be the faster side.
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(sys.stdout.buffer, schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch.rename_columns(schema.names))
            if sample:
                break
    sys.stdout.buffer.flush()


def _exact_in_mysql(subquery: str, read: Read) -> str | None:
    """The query with its decimals as text, if it has any."""
    schema = read(f"SELECT * FROM {subquery} LIMIT 0").read_all().schema
    if not any(map(pa.types.is_decimal, schema.types)):
        return None
    cells = []
    for field in schema:
        name = "`" + field.name.replace("`", "``") + "`"
        is_decimal = pa.types.is_decimal(field.type)
        cells.append(f"CAST({name} AS CHAR) AS {name}" if is_decimal else name)
    return f"SELECT {', '.join(cells)} FROM {subquery}"


def _exact_in_postgres(subquery: str, read: Read) -> tuple[list[str], str]:
    """The names of the query's columns, and the query with casts."""
    # One row of nulls, with the query's columns.
    empty = f"(SELECT * FROM {subquery} LIMIT 0) AS empty"
    nulls = f"(SELECT empty.* FROM (SELECT 1) AS one LEFT JOIN {empty} ON true)"
    listed = read(f"SELECT json_object_keys(row_to_json(n.*)) FROM {nulls} AS n").read_all()
    names = listed.column(0).to_pylist()
    aliases = [f"c{index}" for index in range(len(names))]
    renaming = f"({', '.join(aliases)})"
    asked = ", ".join(f"pg_typeof({alias})::text AS {alias}" for alias in aliases)
    (types,) = read(f"SELECT {asked} FROM {nulls} AS n {renaming}").read_all().to_pylist()
    cells = ", ".join(f"{_exactly(alias, types[alias])} AS {alias}" for alias in aliases)
    return names, f"SELECT {cells} FROM {subquery} {renaming}"


def _exactly(column: str, kind: str) -> str:
    if kind in _TIMES:
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    return column if kind in _EXACT | _EXACT_LISTS else f"{column}::text"


if __name__ == "__main__":
    status = 0
    try:
        export(**json.load(sys.stdin))
    except BaseException as error:  # A panic in Rust is no Exception.
        print("\nfailed:", *str(error).split(), file=sys.stderr, flush=True)
        status = 1
    # After a sample, connectorx's thread is still reading.
    os._exit(status)
