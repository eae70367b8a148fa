"""Turning a data frame from Polars, pandas or Arrow into a Polars one that Parquet can hold.

Neither pandas nor pyarrow is imported unless the caller has done so, and neither needs the other.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import usual_columns
from seqrec.tables.table import column

Frame = Any
"""A Polars or pandas frame, a lazy Polars frame, or an Arrow table."""

_GROUP_ROWS = 100_000
_NESTED = (dict, list, tuple, np.ndarray)


def is_frame(value: object) -> bool:
    """Whether `to_polars` takes it."""
    if isinstance(value, pl.DataFrame | pl.LazyFrame) or _is_pandas(value):
        return True
    # A series speaks Arrow's protocol too.
    return hasattr(value, "__arrow_c_stream__") and not hasattr(value, "dtype")


def to_polars(frame: Frame, source: str = "The frame") -> pl.LazyFrame:
    """The frame's columns, with those of a pandas index. A lazy frame stays lazy.

    Categories become their values, and a mixed column the text that a CSV would have.
    """
    with explaining_frame_errors(source):
        if _is_pandas(frame):
            rows = _from_pandas(frame).lazy()
        elif isinstance(frame, pl.DataFrame | pl.LazyFrame):
            rows = frame.lazy()
        else:
            rows = _from_arrow(frame).lazy()
        schema = rows.collect_schema()
    return rows.select(_plain(name, kind) for name, kind in schema.items())


def write_frame(frame: Frame, path: Path, source: str) -> None:
    """Stream a frame to a Parquet file. Equal frames give equal bytes, however they are chunked."""
    rows = to_polars(frame, source)
    with explaining_frame_errors(source):
        rows.sink_parquet(path, compression="lz4", statistics=False, row_group_size=_GROUP_ROWS)


@contextmanager
def explaining_frame_errors(source: str) -> Iterator[None]:
    """Report a failure of the user's own frame, such as a lazy query's, as their mistake."""
    try:
        yield
    except (pl.exceptions.PolarsError, FileNotFoundError, ValueError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{source} cannot be read: {cause}", quoted=cause) from error


def _is_pandas(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _plain(name: str, kind: pl.DataType) -> pl.Expr:
    cells = column(name)
    if kind in (pl.Categorical, pl.Enum):
        return cells.cast(pl.String)
    if kind == pl.Object:
        return cells.map_elements(str, pl.String)
    return cells


def _side_by_side(named: list[tuple[str, pl.Series]]) -> pl.DataFrame:
    columns = {}
    for number, (name, cells) in enumerate(named, 1):
        # As in a file, a name that comes twice stops the reading only if that column is needed.
        columns[f"{name} (column {number})" if name in columns else name] = cells
    return pl.DataFrame(columns)


def _from_arrow(frame: Any) -> pl.DataFrame:
    if "pyarrow" not in sys.modules:
        return pl.DataFrame(frame)
    table = sys.modules["pyarrow"].table(frame)
    columns = map(_from_arrow_column, table.columns)
    return _side_by_side(list(zip(table.column_names, columns, strict=True)))


def _from_arrow_column(cells: Any) -> pl.Series:
    import pyarrow as pa

    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        # Polars knows no zones like +05:30.
        return pl.Series(cells.cast(pa.timestamp(cells.type.unit, "UTC")))
    if getattr(cells.type, "extension_name", None) == "arrow.uuid":
        return _from_objects(cells.to_pylist())
    return pl.Series(cells)


def _from_pandas(frame: Any) -> pl.DataFrame:
    named = [(_label_text(label), _from_series(cells)) for label, cells in frame.items()]
    return _side_by_side(named + _index_columns(frame.index, dict(named)))


def _label_text(label: object) -> str:
    levels = label if isinstance(label, tuple) else (label,)
    return ".".join(str(level) for level in levels if level != "")


def _index_columns(index: Any, columns: dict[str, pl.Series]) -> list[tuple[str, pl.Series]]:
    """The index's levels, but for row numbers and for copies of columns."""
    found = []
    for number, label in enumerate(index.names):
        cells = _from_series(index.get_level_values(number).to_series())
        if label is not None:
            name = _label_text(label)
        elif cells.dtype.is_integer():
            continue
        elif cells.dtype in (pl.Datetime, pl.Date) and not usual_columns(columns, "time"):
            name = "timestamp"
        else:
            name = "index"
        if not (name in columns and cells.equals(columns[name])):
            found.append((name, cells))
    return found


def _from_series(cells: Any) -> pl.Series:
    import pandas as pd

    kind = cells.dtype
    if isinstance(kind, pd.CategoricalDtype):
        codes = pl.Series(cells.cat.codes.to_numpy()).replace(-1, None)
        return _from_series(kind.categories.to_series()).gather(codes)
    if isinstance(kind, pd.SparseDtype):
        return _from_series(cells.sparse.to_dense())
    if isinstance(kind, pd.PeriodDtype):
        return _from_series(cells.dt.to_timestamp())
    if isinstance(kind, pd.DatetimeTZDtype):
        return _from_series(cells.dt.tz_convert(None)).dt.replace_time_zone("UTC")
    if isinstance(cells.array, pd.arrays.ArrowExtensionArray):
        return _from_arrow_column(cells.array.__arrow_array__())
    if kind.kind in "mM":
        return pl.Series(cells.dt.as_unit("us").to_numpy())
    missing = cells.isna().to_numpy()
    if kind.kind in "biuf":
        # Not through floats, as `to_numpy` would take nullable integers.
        values = cells.to_numpy(getattr(kind, "numpy_dtype", kind), na_value=0)
        return pl.Series(values).set(pl.Series(missing), None)
    objects = cells.to_numpy(object, copy=True)
    objects[missing] = None
    return _from_objects(objects.tolist())


def _from_objects(cells: list[Any]) -> pl.Series:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds and all(issubclass(kind, _NESTED) for kind in kinds):
        records = [{"cell": _as_python(cell)} for cell in cells]
        try:
            return pl.from_dicts(records, infer_schema_length=None).to_series()
        except (pl.exceptions.PolarsError, TypeError):
            pass  # They have no one shape, and become JSON, as they do in a file.
    if kinds in ({str}, {bytes}, {bool}, {float}):
        return pl.Series(cells)
    return pl.Series([_cell_text(cell) for cell in cells], dtype=pl.String)


def _as_python(cell: Any) -> Any:
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _cell_text(cell: Any) -> str | None:
    if isinstance(cell, _NESTED):
        return json.dumps(_as_python(cell), default=str)
    if isinstance(cell, bytes):
        return cell.decode()
    return None if cell is None else str(cell)
