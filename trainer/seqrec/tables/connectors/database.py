"""A database's table or query, through connectorx. Its whole result is one fragment.

The only SQL that is sent is the user's own query or the table's name, and casts around it. The
recipe's filters are applied later, to the parsed rows.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import weakref
from contextlib import nullcontext
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote, urlencode

import polars as pl

from seqrec.errors import InputError, SeqrecError
from seqrec.store.locations import TableUrl
from seqrec.store.locations.table_urls import PASSWORD_VARIABLE
from seqrec.store.s3_client import cache as download_cache
from seqrec.tables.connectors.snapshot import Fragment, Snapshot, digest_of, explained

_EXPORT = Path(__file__).with_name("database_export.py")
# The export's own last line, or that of connectorx's pool, which would go on trying for 30 s.
_FAILURE = re.compile(r"(?:failed: |\[.* ERROR r2d2\] )(.*)")
_UNREACHABLE = re.compile(r"error connecting|connection (refused|closed|reset)|timed out", re.I)
_LOGIN = re.compile(r"password|login", re.I)
_NAME = re.compile(r"[\w$ -]+")


def open_database(url: TableUrl, sample: bool = False) -> Snapshot:
    """Copy the rows to this machine's disk. A `sample` has only the first few."""
    options = url.parameters()
    table = options.pop("table", None)
    query = options.pop("query", None)
    if bool(table) == bool(query):
        raise InputError(
            f"{url.address} needs either a table or a query. End it with ?table=NAME, or with "
            "?query=SELECT ..."
        )
    if url.system == "sqlite" and not Path(unquote(url.place)).is_file():
        raise InputError(f"{url.place} does not exist. Write it like sqlite:///data/shop.db.")
    connection = url.address_with_password()
    if options:
        connection += f"?{urlencode(options, quote_via=quote)}"
    request = {
        "connection": connection,
        "system": url.system,
        "query": query or f"SELECT * FROM {_quoted(url, str(table))}",
        "sample": sample,
    }
    # A query is long, and may name users.
    name = f"{url.address}?table={table}" if table else f"the query of {url.address}"
    # The file has no name, so not even a killed run leaves rows where `forget` would miss them.
    with download_cache.scratch() as folder:
        spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    if cause := _export(request, spool):
        spool.close()
        raise _failure(url, name, cause)
    spool.seek(0)
    with explained(name):
        rows = pl.scan_ipc(spool)
        # With the query, whose ORDER BY may be all that has changed.
        digest = digest_of(request["query"], _checksums(rows))
    fragment = Fragment(name, f"{url.system} rows", digest, lambda: nullcontext(rows))
    weakref.finalize(fragment, spool.close)
    return Snapshot(url.system, None, [fragment])


def _quoted(url: TableUrl, table: str) -> str:
    """A name like `shop.events` as identifiers, which can hold no SQL."""
    names = [name.strip('"') for name in table.split(".")]
    if not all(map(_NAME.fullmatch, names)):
        raise InputError(
            f"The table of {url.address} should be a name like events or shop.events. For "
            "anything else, use ?query=SELECT ..."
        )
    mark = "`" if url.system in ("mysql", "bigquery", "sqlite") else '"'
    return ".".join(f"{mark}{name}{mark}" for name in names)


def _export(request: dict[str, object], spool: IO[bytes]) -> str | None:
    """Run the export, and return the cause if it fails. The password goes on standard input."""
    with subprocess.Popen(
        [sys.executable, "-P", _EXPORT],
        stdin=subprocess.PIPE,
        stdout=spool,
        stderr=subprocess.PIPE,
        env=os.environ | {"RUST_LOG": "error", "RUST_BACKTRACE": "0"},
        errors="replace",
    ) as process:
        assert process.stdin and process.stderr
        try:
            with process.stdin:
                json.dump(request, process.stdin)
            for line in process.stderr:
                if failure := _FAILURE.match(line):
                    return failure[1]
            return f"its reader ended with {process.returncode}" if process.wait() else None
        finally:
            process.kill()


def _failure(url: TableUrl, name: str, cause: str) -> SeqrecError:
    if inner := re.search(r'message: "((?:[^"\\]|\\.)*)"', cause):
        cause = inner[1].replace('\\"', '"')
    if password := url.password():
        cause = cause.replace(quote(password, safe=""), "***").replace(password, "***")
    cause = cause[:400].rstrip(".")
    if _UNREACHABLE.search(cause):
        return SeqrecError(f"{url.address} cannot be reached: {cause}. Check it and the network.")
    advice = "Check the URL."
    if _LOGIN.search(cause):
        advice = f"Check the user, and the password in {PASSWORD_VARIABLE}."
    elif cause.startswith(("cx writer failed", "not implemented")):
        advice = "If a column's type is at fault, cast it to text in a query."
    # A database quotes the value at fault.
    return InputError(f"The database cannot give {name}: {cause}. {advice}", quoted=cause)


def _checksums(rows: pl.LazyFrame) -> tuple[object, ...]:
    """The types, the count and two sums of the rows' hashes. Their order changes none of them."""
    sums = (
        pl.struct(pl.all()).hash(seed).cast(pl.Int128).sum().alias(str(seed)) for seed in (1, 2)
    )
    totals = rows.select(*sums, pl.len()).collect(engine="streaming").row(0)
    return list(rows.collect_schema().items()), totals
