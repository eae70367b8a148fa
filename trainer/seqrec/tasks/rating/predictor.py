"""A loaded rating model, as the server and the batch commands use it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from torch.nn import functional as F

from seqrec.contracts import USER_TABLE, Answer, Ask, Mask, WeightsName
from seqrec.tables.side_tables.matching import KnownIds
from seqrec.tables.streams import NO_FLAGS, TextOptions
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, segment_positions
from seqrec.tasks.common.saved_model import weights_fault
from seqrec.tasks.rating.config import ROLES
from seqrec.tasks.rating.data.edges import Edges
from seqrec.tasks.rating.data.features import no_features
from seqrec.tasks.rating.data.pairs import pairs_in_file, pairs_in_rows
from seqrec.tasks.rating.data.prepared import RATINGS, before, read
from seqrec.tasks.rating.model.rater import Rater, RatingHistories, look_up
from seqrec.tasks.rating.model.saved_model import FittedGcmc

_CHUNK_SCORES = 2**21
_PAIRS_TRIED = 64


class RatingPredictor:
    """Rates pairs (a `contracts.RowPredictor`) and lists the best-rated items (a `Recommender`)."""

    def __init__(self, model: Path, users: Callable[[], Path], name: WeightsName) -> None:
        self._folder = model
        self._fetch_users = users
        self._model = FittedGcmc.open(model, name)
        self._config = self._model.config
        self._rater = Rater(self._model)
        self._ids = self._model.vocabulary.items
        self.items = pl.Series(self._ids)
        # Weights that never saw the test ratings answer without them, just as they were scored.
        self._held_back = None if name == "served" and self._config.refitted else "test"

    def read_file(self, path: Path, text: TextOptions = NO_FLAGS) -> Iterator[pl.DataFrame]:
        recipe = json.loads((self._folder / "recipe.json").read_text())
        return pairs_in_file(path, recipe["data"]["columns"], text)

    def read_rows(self, rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
        return pairs_in_rows(rows)

    def predict(self, inputs: pl.DataFrame) -> pl.DataFrame:
        users, items = (pl.Series(self._known[r].spelt(inputs[r]), dtype=pl.String) for r in ROLES)
        return inputs.hstack(self._rater.rate_pairs(self._visible, users, items))

    def caveats(self, outputs: pl.DataFrame) -> dict[str, int]:
        caveat = "pair(s) have an unknown {}, and were rated by features or biases"
        return {caveat.format(role): int((~outputs[f"known_{role}"]).sum()) for role in ROLES}

    def fault(self) -> str | None:
        if fault := weights_fault([*self._model.network.parameters(), self._model.items.vectors]):
            return fault
        pairs = self._stored.ratings.select(ROLES)
        ratings = self.predict(pairs.gather_every(1 + len(pairs) // _PAIRS_TRIED))["rating"]
        return None if ratings.is_finite().all() else "Some of the served ratings are not finite."

    def users(self) -> pl.Series:
        return self._stored.ratings["user"].unique(maintain_order=True)

    def rows(self, items: Sequence[str]) -> Ints:
        rows = look_up(self._model.item_rows, items)
        return np.where(rows < len(self._ids), rows, UNKNOWN)

    def answer(self, asks: Sequence[Ask]) -> list[Answer]:
        size = max(1, _CHUNK_SCORES // len(self._ids))
        chunks = (asks[first : first + size] for first in range(0, len(asks), size))
        return [answer for chunk in chunks for answer in self._answer(chunk)]

    def similar(self, row: int, k: int, allowed: Mask | None) -> tuple[list[str], list[float]]:
        """The nearest items by the cosine of their embeddings."""
        vectors = F.normalize(self._model.items.vectors, dim=1)
        scores = (vectors @ vectors[row]).numpy()
        scores[row] = -np.inf
        return self._best(scores, k, allowed)

    def item_vectors(self, rows: Ints) -> NDArray[np.float32]:
        vectors: NDArray[np.float32] = self._model.items.vectors.numpy()[rows]
        return vectors

    @cached_property
    def _stored(self) -> RatingHistories:
        return RatingHistories(self._model, read(self._fetch_users() / RATINGS), self._user_table)

    @cached_property
    def _known(self) -> dict[str, KnownIds]:
        users = pl.concat([self.users(), self._user_table["user"]])
        return {"user": KnownIds(users), "item": KnownIds(self._model.item_rows)}

    @cached_property
    def _user_table(self) -> pl.DataFrame:
        return read(self._fetch_users() / USER_TABLE)

    @cached_property
    def _visible(self) -> RatingHistories:
        """Those of the stored ratings that carry messages."""
        if self._held_back is None:
            return self._stored
        ratings = before(self._stored.ratings, self._held_back)
        return RatingHistories(self._model, ratings, self._user_table)

    @cached_property
    def _nobody(self) -> RatingHistories:
        """No histories, for requests that name no user and so need no users artifact."""
        schema = {"user": pl.String, "item": pl.String, "time": pl.Float64, "rating": pl.Float64}
        return RatingHistories(self._model, pl.DataFrame(schema=schema), no_features("user"))

    def _answer(self, asks: Sequence[Ask]) -> Iterator[Answer]:
        users = [ask.user for ask in asks]
        named = any(user is not None for user in users)
        stored = self._stored if named else self._nobody
        visible = self._visible if named else self._nobody
        as_of = np.array([np.inf if ask.as_of is None else ask.as_of for ask in asks])
        given = self._given_histories(asks)
        rows = look_up(visible.rows, users)
        histories = visible.until(rows, as_of).updated_by(given)
        encoded = self._rater.encode_users(histories, visible.features[rows])
        scores = self._rater.rate_catalogue(encoded)
        seen = stored.until(look_up(stored.rows, users), as_of).updated_by(given)
        known = (seen.items != UNKNOWN) & (seen.items < len(self._ids))
        unknown = np.bincount(seen.users[~known], minlength=len(asks))
        new_only = np.array([ask.new_only is not False for ask in asks])
        left_out = seen[known & new_only[seen.users]]
        scores[left_out.users, left_out.items] = -np.inf
        newest = max(self._config.data.newest_event or 0.0, stored.newest_event)
        for index, ask in enumerate(asks):
            yield Answer(
                *self._best(scores[index], ask.k, ask.allowed),
                as_of=newest if ask.as_of is None else ask.as_of,
                known_user=ask.user is None or stored.has_rated(ask.user),
                popular=not encoded.known[index],
                unknown_items=int(unknown[index]),
            )

    def _given_histories(self, asks: Sequence[Ask]) -> Edges:
        """The requests' own histories. They have no ratings, so each item gets the top level."""
        histories = [list(dict.fromkeys(ask.history)) for ask in asks]
        users, _ = segment_positions(np.array(list(map(len, histories))))
        rows = self.rows([item for history in histories for item in history])
        return Edges(users, rows, np.full(len(rows), self._config.data.levels[-1]))

    def _best(self, scores: Floats, k: int, allowed: Mask | None) -> tuple[list[str], list[float]]:
        eligible = np.isfinite(scores) if allowed is None else np.isfinite(scores) & allowed
        rows = np.flatnonzero(eligible)
        if len(rows) > k:
            rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
        rows = rows[np.argsort(-scores[rows], kind="stable")[:k]]
        return [self._ids[row] for row in rows], scores[rows].tolist()


def load(model: Path, users: Callable[[], Path], weights: WeightsName) -> RatingPredictor:
    return RatingPredictor(model, users, weights)
