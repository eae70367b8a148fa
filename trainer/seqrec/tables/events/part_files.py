"""The stored form of an event log. A *part* is the folder that one source file is parsed into."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from pathlib import Path

import polars as pl

from seqrec.tables.columns import (
    ZERO_FRACTION,
    as_ids,
    cell_text,
    clean_ids,
    named_column,
    plain_name,
)
from seqrec.tables.events.roles import ROLES
from seqrec.tables.events.users import (
    ANONYMOUS,
    PERSON,
    SESSION,
    STAND_INS,
    is_placeholder,
    prefixed,
)
from seqrec.tables.partitioned import PartitionedFrame, row_spans
from seqrec.tables.table import Table, column, scan_parquet

EVENTS = "events.parquet"
"""The user, item, time, rating and line, and the file's other columns under `EXTRA_PREFIX`."""
COLUMNS = "columns.json"
"""The file's name for the column of each role."""
STAND_IN_IDS = "stand_ins.parquet"
"""The stand-ins that may become users, in a column `user`, which is where `forget` looks."""
SPELLINGS = "spellings.parquet"
"""Likewise, each user like `17.000` both so and as `17`: either may have been forgotten."""
EXTRA_PREFIX = "extra:"


class EventPart:
    """A part, opened for reading. Its `user` is as the file has it, and may be null."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.table = Table(Path("the data"), "a part", scan_parquet(folder / EVENTS))
        self.roles: dict[str, str] = json.loads((folder / COLUMNS).read_text())

    @cached_property
    def form(self) -> Hashable:
        """Equal for parts that have the same columns in the same roles."""
        return tuple(self.roles.items()), tuple(self.table.rows.collect_schema().items())

    @cached_property
    def stored(self) -> dict[str, str]:
        """Each of the file's columns, and what the part calls it."""
        own = {self.roles[role]: role for role in ROLES if role in self.roles}
        extras = [name for name in self.table.columns if name.startswith(EXTRA_PREFIX)]
        return own | {name.removeprefix(EXTRA_PREFIX): name for name in extras}

    @property
    def id_names(self) -> dict[str, str]:
        """The file's name for each kind of user id that it has."""
        names = {kind: self.roles[kind] for kind in STAND_INS if kind in self.roles}
        return (
            names if self.roles["user"] in names.values() else {PERSON: self.roles["user"]} | names
        )

    def ids(self, name: str | None) -> pl.Expr:
        """One of the file's columns as ids. Without a name they are all null."""
        if name is None:
            return pl.lit(None, pl.String)
        stored = self.stored[name]
        return pl.col("user") if stored == "user" else as_ids(cell_text(self.table, stored))

    def find(self, wanted: str) -> str | None:
        """What the part calls the column that a recipe names, by its header or by its role."""
        if name := named_column(self.stored, wanted):
            return self.stored[name]
        return wanted if wanted in ROLES and wanted in self.roles else None

    def role_of(self, wanted: str) -> str | None:
        """The role of a column that a recipe names: `extra` for none, and None if it is absent."""
        name = named_column(self.stored, wanted)
        if name is None:
            return self.find(wanted)
        return next((role for role, own in self.roles.items() if own == name), "extra")

    def extras_hash(self) -> pl.Expr:
        """A hash of the extra columns that does not depend on their order."""
        schema = self.table.rows.collect_schema()
        cells = [pl.lit("")]
        for name in sorted((n for n in schema if n.startswith(EXTRA_PREFIX)), key=plain_name):
            if schema[name].is_nested():
                text = column(name).hash().cast(pl.String)
            else:
                text = cell_text(self.table, name)
            cells.append(f"\0{plain_name(name)}=" + text)
        return pl.concat_str(cells, ignore_nulls=True).hash()

    def stand_in_ids(self) -> list[pl.Expr]:
        """Every id under which a stand-in could make a row a user's, with and without a prefix."""
        names = self.id_names
        found = []
        for kind in filter(names.__contains__, STAND_INS):
            ids = self.ids(names[kind])
            if kind == SESSION:
                # Unlike an anonymous id, it never replaces a person's.
                has_no_person = is_placeholder(as_ids(self.ids(names.get(PERSON)))).fill_null(True)
                ids = pl.when(has_no_person).then(ids)
            found += [ids, prefixed(kind, ids)]
        return found

    def list_stand_ins(self) -> None:
        """Write STAND_IN_IDS, if the part has such columns."""
        if columns := [self.table.rows.select(user=ids).unique() for ids in self.stand_in_ids()]:
            pl.concat(columns).drop_nulls().sort("user").sink_parquet(self.folder / STAND_IN_IDS)


def scan_parts(
    parts: Sequence[EventPart], columns: Callable[[EventPart], Iterable[pl.Expr]]
) -> PartitionedFrame:
    """Some columns of all the parts' rows. Small parts share a partition, and a large one is cut.

    There may be thousands of parts, so `columns` is asked once for all that have one `form`.
    """
    forms = {part.form: part for part in parts}
    wanted = {form: list(columns(part)) for form, part in forms.items()}
    lengths = pl.collect_all(part.table.rows.select(pl.len()) for part in parts)
    starts = [0, *accumulate(each.item() for each in lengths)]

    def scans(span: slice) -> Iterator[pl.LazyFrame]:
        first = min(bisect_right(starts, span.start), len(parts)) - 1
        end = max(bisect_left(starts, span.stop), first + 1)
        for form, alike in groupby(range(first, end), lambda index: parts[index].form):
            run = list(alike)
            rows = scan_parquet([parts[index].folder / EVENTS for index in run])
            start = max(span.start, starts[run[0]])
            yield rows.slice(start - starts[run[0]], span.stop - start).select(wanted[form])

    return PartitionedFrame([pl.concat(scans(span)) for span in row_spans(starts[-1])])


def list_spellings(table: Table, name: str, folder: Path) -> None:
    """Write SPELLINGS, if a source file's column of users has such ids."""
    kind = table.rows.collect_schema()[name]
    if kind == pl.String or kind.is_decimal():
        user = pl.col("user")
        written = table.rows.select(user=column(name).cast(pl.String))
        padded = written.filter(user.str.ends_with("00"), user.str.contains(ZERO_FRACTION))
        ids = padded.unique().sort("user").collect()
        if len(ids):
            pl.concat([ids, ids.select(as_ids(user))]).write_parquet(folder / SPELLINGS)


def drop_users(part: Path, users: list[str]) -> int:
    """Take these users' rows out of a part that is being written, and count them."""
    opened = EventPart(part)
    users = clean_ids(users)
    if (part / SPELLINGS).exists():
        others = scan_parquet(part / SPELLINGS).filter(~as_ids(pl.col("user")).is_in(users))
        others.collect().write_parquet(part / SPELLINGS)
    ids = [as_ids(pl.col("user")), *opened.stand_in_ids()]
    theirs = pl.any_horizontal(each.is_in(users).fill_null(False) for each in ids)
    count = opened.table.rows.select(theirs.sum()).collect().item()
    rest = part / f"rest-{EVENTS}"
    opened.table.rows.filter(~theirs).sink_parquet(rest)
    rest.replace(part / EVENTS)
    EventPart(part).list_stand_ins()
    return count


def linked_ids(folders: list[Path], users: list[str]) -> list[str]:
    """The further ids under which these users' events may be stored.

    They are the anonymous ids that nobody else has logged in with, and the prefixed forms. Folders
    that are no parts of an event log are passed over.
    """
    parts = [EventPart(f) for f in folders if (f / EVENTS).exists() and (f / COLUMNS).exists()]
    listed = [scan_parquet(f / STAND_IN_IDS) for f in folders if (f / STAND_IN_IDS).exists()]
    if not listed:
        return []
    # With the line, so that a part that has neither id still gives a column of each.
    pairs = pl.concat(
        part.table.rows.select(
            "line", *(part.ids(part.id_names.get(kind)).alias(kind) for kind in (PERSON, ANONYMOUS))
        )
        for part in parts
    )
    logins = pairs.drop("line").filter(~is_placeholder(pl.col(PERSON))).unique().collect()
    theirs = as_ids(pl.col(PERSON)).is_in(users).all().over(ANONYMOUS)
    devices = set(logins.filter(theirs)[ANONYMOUS].drop_nulls())
    wanted = devices - set(logins[PERSON])
    wanted |= {f"{ANONYMOUS}:{each}" for each in (*devices, *users)}
    wanted |= {f"{SESSION}:{each}" for each in users}
    found = pl.concat(listed).filter(pl.col("user").is_in(list(wanted))).collect()
    return sorted(set(found["user"]) - set(users))
