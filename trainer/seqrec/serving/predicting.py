"""Outputs for rows of inputs, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from seqrec.serving.answers import Loaded
from seqrec.tables.files import file_at, opened


class Prediction:
    """It counts what the asker should be told about the outputs."""

    def __init__(self, model: Loaded) -> None:
        self._predictor, self._version = model.row_predictor, model.target.version
        self._caveats = Counter[str]()

    def of(self, inputs: pl.DataFrame) -> pl.DataFrame:
        outputs = self._predictor.predict(inputs)
        self._caveats.update(self._predictor.caveats(outputs))
        return outputs.with_columns(model_version=pl.lit(self._version, pl.Int64))

    def of_file(self, uri: str) -> Iterator[pl.DataFrame]:
        with opened(file_at(uri)) as path:
            yield from map(self.of, self._predictor.read_file(path))

    def notes(self) -> list[str]:
        return [f"{count:,} {words}." for words, count in self._caveats.items() if count]
