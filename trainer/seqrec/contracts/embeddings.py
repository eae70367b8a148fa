"""What `seqrec models export` needs of a task. A task that has no item vectors leaves it out."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    import polars as pl


class Embeddings(Protocol):
    """A model's vectors, as `load(model_folder)` of a task's `embeddings` module returns them."""

    @property
    def similarity(self) -> Literal["cosine", "dot"]:
        """What a vector database should rank the items by."""

    @property
    def notes(self) -> list[str]:
        """Sentences on how the vectors relate to the model's scores, and what they leave out."""

    def items(self) -> pl.DataFrame:
        """`item` and `vector`, and any further term of an item's score."""

    def users(self, folder: Path) -> Iterator[pl.DataFrame]:
        """`user` and `vector` in chunks, from a users artifact. A model may have none."""
