"""An item table's columns as arrays: a bag of named features and a vector for each item."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from seqrec.contracts import Mask
from seqrec.store.files import usual_permissions
from seqrec.tables.side_tables.features import FeatureTable
from seqrec.tasks.common.arrays import Matrix, rows_in

# A feature that only one item has says no more than that item's id.
_FEWEST_ITEMS = 2
_MOST_FEATURES = 20_000
_MOST_IN_A_BAG = 64
_KNOTS = 8
_CONTENT_WIDTH = 128
_ARRAYS = ("bags", "weights", "vectors")
_ENTRIES = {"row": pl.Int64, "name": pl.String, "weight": pl.Float64}


@dataclass(frozen=True)
class ItemFeatures:
    """Each item's features: a weighted bag of up to K sparse ones, and V dense ones."""

    names: list[str]
    """The names of the V dense features, and then of the sparse ones, which `bags` indexes."""
    bags: NDArray[np.int32]  # [items, K]
    weights: NDArray[np.float32]  # [items, K], and 0 in a bag's padding
    vectors: NDArray[np.float32]  # [items, V]
    axes: Matrix | None = None
    """[V, width] The vectors' principal axes. None without vectors, and in format 1."""

    @classmethod
    def of(cls, table: FeatureTable, encoded: Mapping[str, pl.Series] | None = None) -> Self:
        """Encodes a table. Each column adds a vector of length at most 1, whatever its kind.

        `encoded` are further columns of vectors, which were made of its texts.
        """
        count = len(table.ids)
        names = list[str]()
        vectors = [np.empty((count, 0), np.float32)]
        entries = [pl.DataFrame(schema=_ENTRIES)]
        for name, values in {**table.values, **(encoded or {})}.items():
            if values.dtype == pl.Array:
                vectors.append(_centred(values))
                names += [f"{name}[{index}]" for index in range(vectors[-1].shape[1])]
            else:
                encode = _binned if table.kinds[name] == "number" else _idf_weighted
                entries.append(
                    encode(values).with_columns(name=pl.lit(f"{name}=") + pl.col("name"))
                )
        own, bags, weights = _bags(pl.concat(entries), count)
        dense = np.hstack(vectors)
        axes = _principal_axes(dense) if names else None
        return cls(names + own, bags + len(names), weights, dense, axes)

    @property
    def described(self) -> Mask:
        """Whether each item has any feature."""
        return np.asarray(self.weights.any(1) | self.vectors.any(1))

    def content_vectors(self) -> Matrix:
        """[items, width] The vectors' principal components, at length 1. Without a vector, 0."""
        assert self.axes is not None
        return _to_unit_length(self.vectors @ self.axes)

    def of_items(self, own_ids: pl.Series, ids: pl.Series) -> "ItemFeatures":
        """The features of `ids`, given the ids of these rows. An unknown item has none."""
        rows = rows_in(own_ids, ids)
        known = (rows >= 0)[:, None]
        bags, weights, vectors = (getattr(self, name)[rows] * known for name in _ARRAYS)
        return ItemFeatures(self.names, bags, weights, vectors, self.axes)

    def save(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}
        if self.axes is not None:
            arrays["axes"] = self.axes
        with usual_permissions(path):
            save_file(arrays | {"names": _as_bytes(self.names)}, path)

    @classmethod
    def open(cls, path: Path) -> Self:
        arrays = load_file(path)
        return cls(json.loads(arrays.pop("names").tobytes()), **arrays)


def _as_bytes(names: list[str]) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(names).encode(), np.uint8)


def _centred(values: pl.Series) -> Matrix:
    """Unit vectors, after subtracting the mean, which is most of a text embedding's length."""
    given = values.drop_nulls().to_numpy().astype(np.float64)
    vectors = np.zeros((len(values), given.shape[1]), np.float32)
    if len(given):
        given -= given.mean(0)
        vectors[values.is_not_null().to_numpy()] = _to_unit_length(given)
    return vectors


def _to_unit_length(vectors: NDArray[Any]) -> NDArray[Any]:
    """Scales the rows in place, since the table may take gigabytes."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-30)[:, None]
    return vectors


def _principal_axes(centred: Matrix) -> Matrix:
    _, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    return np.ascontiguousarray(axes[:, -_CONTENT_WIDTH:], np.float32)


def _binned(values: pl.Series) -> pl.DataFrame:
    """Piecewise-linear encoding: a number is shared between the two nearest quantiles."""
    rows = values.is_not_null().arg_true().to_numpy()
    given = values.drop_nulls().to_numpy()
    if len(np.unique(given)) < 2:
        return pl.DataFrame(schema=_ENTRIES)
    knots = np.unique(np.quantile(given, np.linspace(0, 1, _KNOTS), method="nearest"))
    lower, share = np.divmod(np.interp(given, knots, np.arange(len(knots))), 1)
    names = np.r_[lower, lower + 1].astype(int)
    entries = pl.DataFrame([np.r_[rows, rows], names, np.r_[1 - share, share]], list(_ENTRIES))
    return entries.cast(pl.Schema(_ENTRIES)).filter(pl.col("weight") > 0)


def _idf_weighted(lists: pl.Series) -> pl.DataFrame:
    """Categories or words, weighted by inverse document frequency and L2-normalised."""
    entries = lists.rename("name").to_frame().with_row_index("row")
    entries = entries.explode("name", empty_as_null=True).drop_nulls()
    items = pl.len().over("name")
    rarity = pl.col("rarity")
    entries = entries.filter(items >= _FEWEST_ITEMS).with_columns(
        rarity=(len(lists) / items).log1p()
    )
    weight = rarity / rarity.pow(2).sum().over("row").sqrt()
    return entries.select("row", "name", weight=weight).cast(pl.Schema(_ENTRIES))


def _bags(
    entries: pl.DataFrame, count: int
) -> tuple[list[str], NDArray[np.int32], NDArray[np.float32]]:
    """The most frequent features' names, and each item's heaviest ones as padded arrays."""
    frequent = entries.group_by("name").len().sort("len", "name", descending=[True, False])
    names = frequent["name"].head(_MOST_FEATURES).sort()
    entries = (
        entries.with_columns(
            # Rounded, because the order of a parallel sum is not fixed.
            pl.col("weight").round(6),
            feature=pl.Series(rows_in(names, entries["name"])),
        )
        .filter(pl.col("feature") >= 0)
        .sort("row", "weight", "feature", descending=[False, True, False])
        .with_columns(slot=pl.int_range(pl.len()).over("row"))
        .filter(pl.col("slot") < _MOST_IN_A_BAG)
    )
    rows = entries["row"].to_numpy()
    slots = entries["slot"].to_numpy()
    shape = count, slots.max(initial=-1) + 1
    bags = np.zeros(shape, np.int32)
    weights = np.zeros(shape, np.float32)
    bags[rows, slots] = entries["feature"]
    weights[rows, slots] = entries["weight"]
    return names.to_list(), bags, weights
