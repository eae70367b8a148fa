"""A table of users or of items, whose other columns are features."""

import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from seqrec.errors import InputError, did_you_mean
from seqrec.tables.columns import (
    cell_text,
    clear_ids,
    describe_columns,
    matching_columns,
    means_missing,
    named_column,
    settle_ids,
)
from seqrec.tables.parsing.numbers import number
from seqrec.tables.partitioned import PartitionedFrame
from seqrec.tables.side_tables import movielens
from seqrec.tables.side_tables.feature_kinds import kind_of, parse
from seqrec.tables.side_tables.matching import KnownIds
from seqrec.tables.side_tables.opening import open_side_table
from seqrec.tables.streams import NO_OPTIONS, TextOptions
from seqrec.tables.table import FAULT, LINE, Table, column, faultless

log = logging.getLogger(__name__)

LEFT_OUT = "left out"
_TOTAL = r"(?i)^(grand )?(totals?|sum):?$"
_WORDS = r"\p{L}{2}.*\s.*\p{L}{2}|\p{Han}"
_TITLES = ("title", "name", "product_title", "product_name", "item_name", "description")


@dataclass(frozen=True)
class FeatureTable:
    """The parsed columns of a table with one row for each user, or for each item."""

    ids: pl.Series
    kinds: dict[str, str]
    """Of each column, also those that are left out."""
    values: dict[str, pl.Series]
    """A number is a float, a vector an array of them, and anything else a list of texts."""
    titles: pl.Series | None
    unreadable: dict[str, int] = field(default_factory=dict)
    """By column, how many cells are not of its kind, and so are taken as empty."""
    prose: dict[str, pl.Series] = field(default_factory=dict)
    """The cells of the columns that a text model should read, as written. Titles come first."""

    def unreadable_facts(self) -> dict[str, int]:
        """`unreadable`, as lines of a stage's summary."""
        return {f"unreadable in {name}": count for name, count in self.unreadable.items()}


def named_features(text: str | None, kinds: Collection[str]) -> dict[str, str | None]:
    """`age, zip:category` as each column with its kind, if that is given."""
    named: dict[str, str | None] = {}
    for entry in filter(None, map(str.strip, (text or "").split(","))):
        name, _, kind = map(str.strip, entry.rpartition(":"))
        named |= {name: kind} if name and kind in kinds else {entry: None}
    return named


def read_feature_table(
    path: Path,
    role: str,
    id_name: str | None,
    named: Mapping[str, str | None] | None,
    kinds: Collection[str],
    text: TextOptions = NO_OPTIONS,
    logged: pl.Series | None = None,
    keep_na: bool = False,
) -> FeatureTable:
    """Read the `named` columns: if that is empty, all of these `kinds`, and if it is None, none.

    `id_name` is the log's name for the role's column, and `logged` are the log's ids, which the
    table has to match. With `keep_na`, NA is a value in a column of categories, as a region's is.
    """
    with_na, fixed_kinds = _read_cells(path, role, id_name, text)
    _, id_column, *columns = with_na.columns
    texts = (name for name in columns if with_na[name].dtype == pl.String)
    cells = with_na.with_columns(column(name).replace("NA", None) for name in texts)
    if logged is not None:
        KnownIds(logged, role).check(str(path), cells[id_column], "features", cells)
    titles = (cells[n] for n in matching_columns(columns, _TITLES) if cells[n].dtype == pl.String)
    chosen: dict[str, str | None] = dict.fromkeys(columns)
    if named != {}:
        given = (named or {}).items()
        chosen = {_named(path, role, columns, name, kinds): kind for name, kind in given}
    table = FeatureTable(cells[id_column].rename(role), {}, {}, next(titles, None))
    for name, given_kind in chosen.items():
        kind = given_kind or fixed_kinds.get(name) or kind_of(cells[name], kinds, bool(named))
        table.kinds[name] = kind or LEFT_OUT
        if kind:
            source = with_na if keep_na and kind in ("category", "list") else cells
            table.values[name], unreadable = parse(source[name], kind)
            if unreadable.any():
                _report_unreadable(path, role, kind, cells[name], cells[LINE], unreadable)
                table.unreadable[name] = int(unreadable.sum())
        if kind == "category":
            report_respellings(path, cells[name])
    table.prose.update(_prose(cells, chosen, table.kinds))
    return table


def _prose(
    cells: pl.DataFrame, given_kinds: Mapping[str, str | None], kinds: Mapping[str, str]
) -> dict[str, pl.Series]:
    """The columns of the kind `text`, and titles, also if they are single words or repeat."""
    titles = matching_columns(kinds, _TITLES)

    def is_prose(name: str) -> bool:
        if cells[name].dtype != pl.String or not cells[name].count():
            return False
        if given_kinds[name]:
            return given_kinds[name] == "text"
        if name in titles:
            return kinds[name] not in ("number", "vector")
        # A time like `2024-05-01 10:00` has several words too, and may change every night.
        return (
            kinds[name] == "text"
            and cells[name].str.contains(_WORDS).sum() > cells[name].count() / 2
        )

    return {name: cells[name] for name in (*titles, *sorted(kinds)) if is_prose(name)}


def _read_cells(
    path: Path, role: str, id_name: str | None, text: TextOptions
) -> tuple[pl.DataFrame, dict[str, str]]:
    """The line, the id and the other columns, and the kinds that the file's layout fixes."""
    with open_side_table(path, {role: id_name}, text, catalogue=True) as (table, chosen):
        name = chosen[role]
        others = (_text(table, each) for each in table.columns if each != name)
        ids = clear_ids(table, name).alias(name)
        cells = faultless(table.rows.select(FAULT, LINE, ids, *others), path)
        rows = settle_ids(PartitionedFrame([cells]), name).collect()
    rows = rows.filter(column(name).is_not_null())
    if rows[name].tail(1).str.contains(_TOTAL).any():
        log.warning("%s: the last row is taken for a total, and left out.", path)
        rows = rows.head(-1)
    repeated = ~rows[name].is_last_distinct()
    if repeated.any():
        log.warning(
            "%s: %d row(s) have the id of a later row, which is used.", path, repeated.sum()
        )
    return rows.filter(~repeated), movielens.KINDS if table.layout == movielens.LAYOUT else {}


def _text(table: Table, name: str) -> pl.Expr:
    """A column as text. Lists of floats stay as they are, since they may be most of the file."""
    kind = table.rows.collect_schema()[name]
    if isinstance(kind, pl.List | pl.Array) and kind.inner.is_float():
        return column(name).cast(pl.List(pl.Float32))
    if kind.is_nested():
        text = column(name).map_elements(lambda c: json.dumps(c.to_list(), default=str), pl.String)
    else:
        text = cell_text(table, name)
    return pl.when(~means_missing(text) | (text == "NA")).then(text).alias(name)


def _named(path: Path, role: str, columns: list[str], name: str, kinds: Collection[str]) -> str:
    found = named_column(columns, name)
    if found is None:
        raise InputError(
            f"{path} has no column '{name}', which data.{role}_features names."
            f"{did_you_mean(name, columns)} {describe_columns(columns)} A kind after a colon is "
            f"one of {', '.join(kinds)}."
        )
    return found


def _report_unreadable(
    path: Path, role: str, kind: str, cells: pl.Series, lines: pl.Series, unreadable: pl.Series
) -> None:
    """A few such cells are a warning. It is an error if most are, or if one has two readings."""
    fix = f"data.{role}_features, where {cells.name}:category takes this one as text."
    if kind == "number":
        unclear = unreadable & pl.select(number(pl.lit(cells)).is_not_null()).to_series()
        if unclear.any():
            shown = f"'{cells.filter(unclear)[0][:40]}'"
            raise InputError(
                f"Line {lines.filter(unclear)[0]} of {path} has {shown} in the column "
                f"'{cells.name}', and no cell shows whether its mark parts thousands. Write plain "
                f"numbers, or choose the columns with {fix}",
                quoted=shown,
            )
    lines = lines.filter(unreadable)
    wanted = "number" if kind == "number" else "vector of finite numbers like the others"
    problem = (
        f"{path}: {len(lines):,} of the {cells.count():,} cells in '{cells.name}' hold no "
        f"{wanted}, the first on line {lines[0]}"
    )
    if len(lines) > cells.count() / 2:
        raise InputError(f"{problem}. Mend them, or choose the columns with {fix}")
    log.warning("%s. They are counted as unreadable, and taken as empty.", problem)


def report_respellings(source: Path | str, cells: pl.Series) -> None:
    """`Acme` and `ACME.` may be one brand, but `a` and `A` two codes, so they are only named."""
    if cells.dtype != pl.String:
        return
    values = cells.drop_nulls().str.normalize("NFC").unique()
    plain = values.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if count := len(values) - plain.n_unique():
        log.warning(
            "%s: %d value(s) in '%s' differ from another only in letter case, width or a final "
            "period. They count as other categories: spell them alike if they are not.",
            source,
            count,
            cells.name,
        )
