"""The item table, as preprocess leaves it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.tables.side_tables.features import FeatureTable, named_features, read_feature_table
from seqrec.tasks.next_item.config import DataSettings
from seqrec.tasks.next_item.data.item_features import ItemFeatures
from seqrec.tasks.next_item.data.text_model import TextModel

KINDS = ("number", "category", "list", "text", "vector")
_ITEMS = "items.parquet"
_FEATURES = "features.safetensors"


@dataclass(frozen=True)
class ItemTable:
    """The items of `data.item_table`, with their titles and features."""

    ids: pl.Series
    titles: pl.Series
    features: ItemFeatures | None
    """None if only the titles are wanted."""

    @classmethod
    def read(
        cls, path: Path, data: DataSettings, logged: pl.Series, text_model: TextModel | None = None
    ) -> tuple[Self, Json]:
        """The table, and facts for the report. `logged` are the items that have events."""
        wanted = data.item_features != "none"
        named = named_features(data.item_features, KINDS) if wanted else None
        table = read_feature_table(
            path, "item", data.columns.item, named, KINDS, data.table_text_options, logged
        )
        encoded = _text_vectors(path, table, text_model) if text_model else None
        features = ItemFeatures.of(table, encoded) if wanted else None
        if features and not features.names:
            raise InputError(
                f"{path} has no column that can be a feature, with values that items share. Name "
                "one with data.item_features, or set that to none to take only the titles."
            )
        described = table.ids.filter(features.described) if features else table.ids
        covered = int(logged.is_in(described.implode()).sum())
        if not covered:
            raise InputError(
                f"{path} has no features for any item that has events. Fill its columns, or set "
                "data.item_features to none to take only the titles."
            )
        titles = table.ids.clear(len(table.ids)) if table.titles is None else table.titles
        kinds = {f"column {name}": kind for name, kind in table.kinds.items()}
        facts = {f"of {len(logged):,} items described": covered, **kinds}
        if text_model:
            facts["text model reads"] = " and ".join(table.prose)
        return cls(table.ids, titles, features), facts | table.unreadable_facts()

    @property
    def has_vectors(self) -> bool:
        """Whether any of its features is a vector, from a text model or ready-made."""
        return self.features is not None and self.features.axes is not None

    def described(self) -> pl.Series:
        """The items that have a feature."""
        return self.ids.filter(self.features.described) if self.features else self.ids.clear()

    def features_of(self, ids: pl.Series) -> ItemFeatures | None:
        """A row of features for each of these items."""
        return self.features and self.features.of_items(self.ids, ids)

    def labels(self, ids: list[str]) -> list[str]:
        """Each item's title, with its id."""
        wanted = self.ids.is_in(ids)
        titles = dict(zip(self.ids.filter(wanted), self.titles.filter(wanted), strict=True))
        return [f"{title[:80]} ({id_})" if (title := titles.get(id_)) else id_ for id_ in ids]

    def save(self, folder: Path) -> None:
        pl.DataFrame({"item": self.ids, "title": self.titles}).write_parquet(folder / _ITEMS)
        if self.features:
            self.features.save(folder / _FEATURES)

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        if not (folder / _ITEMS).exists():
            return None
        items = pl.read_parquet(folder / _ITEMS, glob=False)
        path = folder / _FEATURES
        features = ItemFeatures.open(path) if path.exists() else None
        return cls(items["item"], items["title"], features)


def _text_vectors(path: Path, table: FeatureTable, model: TextModel) -> dict[str, pl.Series]:
    """A column with the vector of each item's titles and descriptions, read as one text."""
    if not table.prose:
        raise InputError(
            f"{path} has no column of text for data.text_model to read. Name one in "
            "data.item_features, like title:text."
        )
    joined = pl.concat_str(list(table.prose.values()), separator=". ", ignore_nulls=True)
    texts = pl.select(joined.str.normalize("NFC").str.replace_all(r"\s+", " ")).to_series()
    has_text = texts != ""
    vectors = pl.Series(model.vectors(texts.filter(has_text).to_list()))
    rows = pl.select(pl.when(has_text).then(has_text.cum_sum() - 1)).to_series()
    # A warm start copies features by name, and another model's dimensions mean other things.
    return {f"text {model.fingerprint}": vectors.gather(rows)}
