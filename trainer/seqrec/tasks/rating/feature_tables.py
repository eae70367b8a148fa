"""A table of users or of items, as rows of an id, a feature and its value."""

import json
import logging
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl

from seqrec.errors import InputError, did_you_mean
from seqrec.tables.columns import (
    as_ids,
    cell_text,
    describe_columns,
    find_column,
    means_missing,
    named_column,
)
from seqrec.tables.reading import read_table
from seqrec.tables.table import FAULT, LINE, NOTE, REPEATED_HEADER, Table, column
from seqrec.tables.text import BLANK
from seqrec.tasks.rating import movielens
from seqrec.tasks.rating.config import Role

log = logging.getLogger(__name__)

_MOST_DISTINCT_SHARE = 0.5
_MOSTLY = 0.8


def no_features(role: Role) -> pl.DataFrame:
    return pl.DataFrame(
        schema={role: pl.String, "feature": pl.String, "value": pl.Float64, "number": pl.Boolean}
    )


def read_features(
    path: Path, role: Role, id_name: str | None, named: Mapping[str, str | None]
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Also each column's kind. A category or a list's entry is a feature like `genres=War`."""
    cells, kinds = _read_cells(path, role, id_name)
    ids, columns = cells[:, 1].rename(role), cells.columns[2:]
    if named:
        chosen = {_named(path, role, columns, name): kind for name, kind in named.items()}
        kinds |= {name: kind for name, kind in chosen.items() if kind}
        columns = list(chosen)
    frames, used = [no_features(role)], {}
    for name in columns:
        kind = kinds.get(name) or _kind_of(cells[name], wanted=bool(named))
        used[name] = kind or "left out"
        if kind == "number":
            values = _numbers(path, role, cells[name], cells[LINE])
            rows = pl.DataFrame({role: ids, "feature": name, "value": values, "number": True})
            frames.append(rows.drop_nulls())
        elif kind:
            texts = cells[name].to_list()
            entries = [_entries(t) if t and kind == "list" else [t] for t in texts]
            rows = pl.DataFrame(
                {role: ids, "feature": pl.Series(entries, dtype=pl.List(pl.String))}
            )
            rows = (
                rows.explode("feature", empty_as_null=True).drop_nulls().unique(maintain_order=True)
            )
            feature = pl.lit(f"{name}=") + as_ids(pl.col("feature").str.normalize("NFC"))
            frames.append(rows.select(role, feature=feature, value=1.0, number=False))
    features = pl.concat(frames)
    if features.is_empty():
        raise InputError(
            f"{path} has no column that can be a feature: a number, a category or a list. Name "
            f"one with data.{role}_features, or remove data.{role}_table."
        )
    return features, used


def _read_cells(path: Path, role: Role, id_name: str | None) -> tuple[pl.DataFrame, dict[str, str]]:
    """The line, the id and the other columns as text, and the kinds that the layout fixes."""

    def id_column(names: list[str]) -> str | None:
        own = named_column(names, id_name) if id_name else None
        return own or find_column(names, role) or named_column(names, "id")

    with tempfile.TemporaryDirectory() as scratch:
        known = movielens.read_movielens(path, role)
        table = known or read_table(path, lambda n: bool(id_column(n)), "table", Path(scratch))
        for warning in table.warnings:
            log.warning("%s: %s", path, warning)
        name = id_column(table.columns)
        if name is None:
            raise InputError(
                f"{path} has no '{role}' column. {describe_columns(table.columns)} Give it a "
                f"header, with {role} above the ids.",
                quoted=describe_columns(table.columns),
            )
        others = (_text(table, each) for each in table.columns if each != name)
        ids = as_ids(cell_text(table, name)).alias(name)
        rows = table.rows.select(FAULT, LINE, ids, *others).collect()
    rows = rows.filter(~pl.col(FAULT).is_in([NOTE, REPEATED_HEADER]).fill_null(False))
    for line, reason in rows.select(LINE, FAULT).drop_nulls().head(1).rows():
        raise InputError(f"Line {line} of {path} cannot be read: {reason}. Mend or remove it.")
    rows = rows.drop(FAULT).filter(column(name).is_not_null())
    if (repeated := rows[name].is_last_distinct().not_()).any():
        log.warning(
            "%s: %d row(s) have the id of a later row, which is used.", path, repeated.sum()
        )
    return rows.filter(~repeated), dict(movielens.KINDS if known else {})


def _text(table: Table, name: str) -> pl.Expr:
    if table.rows.collect_schema()[name].is_nested():
        text = column(name).map_elements(lambda c: json.dumps(c.to_list(), default=str), pl.String)
    else:
        text = cell_text(table, name)
    return pl.when(~means_missing(text)).then(text).alias(name)


def _named(path: Path, role: Role, columns: list[str], name: str) -> str:
    found = named_column(columns, name)
    if found is None:
        raise InputError(
            f"{path} has no column '{name}', which data.{role}_features names."
            f"{did_you_mean(name, columns)} {describe_columns(columns)} A kind after a colon is "
            "number, category or list."
        )
    return found


def _kind_of(cells: pl.Series, wanted: bool) -> str | None:
    """None for names, titles and the like, which few rows share."""
    cells = cells.drop_nulls()
    if cells.is_empty():
        return None
    if cells.str.contains(r"^[-+]?[\d.,' \xa0\u202f]*\d([eE][-+]?\d+)?$").sum() > _MOSTLY * len(
        cells
    ):
        return "number"
    kind = "category"
    if cells.str.contains(r"\||^\[.*\]$").any():
        kind, cells = "list", pl.Series([e for text in cells for e in _entries(text)])
    return kind if wanted or cells.n_unique() <= _MOST_DISTINCT_SHARE * len(cells) else None


def _entries(text: str) -> list[str]:
    """Of a JSON or Python list, or of text with bars or, failing those, commas or semicolons."""
    if text.startswith("[") and text.endswith("]"):
        with suppress(ValueError, RecursionError):
            return [str(entry) for entry in json.loads(text) if entry is not None]
        text = text[1:-1]
    pieces = text.split(next((mark for mark in "|;" if mark in text), ","))
    return list(filter(None, (piece.strip(f"{BLANK}'\"") for piece in pieces)))


def _numbers(path: Path, role: Role, cells: pl.Series, lines: pl.Series) -> pl.Series:
    # 1,234 is a thousand or about one, unless another cell shows that commas are decimal.
    decimal = cells.str.contains(r"^[-+]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)$").any()
    values = (cells.str.replace(",", ".") if decimal else cells).cast(pl.Float64, strict=False)
    bad = cells.is_not_null() & ~(values.abs() < 1e100).fill_null(False)
    if bad.any():
        shown = f"'{cells.filter(bad)[0][:40]}'"
        raise InputError(
            f"Line {lines.filter(bad)[0]} of {path} has {shown} in the column '{cells.name}', "
            f"which is no plain number. Mend it, or choose the columns with data.{role}_features, "
            f"where {cells.name}:category takes this one as text.",
            quoted=shown,
        )
    return values
