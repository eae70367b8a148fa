"""Batch inference, a chunk at a time: lists for many users, and outputs for a file of inputs."""

import inspect
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath

import polars as pl

from seqrec.contracts import Answer, Explanation, Speller
from seqrec.errors import InputError
from seqrec.partitions import map_partitions
from seqrec.serving.arguments import user_rows
from seqrec.serving.loaded_model import LoadedModel
from seqrec.serving.shaping.shape import ShapedAsk
from seqrec.serving.user_lists import ListRequest, UserLister
from seqrec.tables.files.opening import open_table
from seqrec.tables.streams import NO_FLAGS, TextOptions
from seqrec.tables.writing import csv_text, write_table, write_text

# A chunk is a partition. Its size is the same everywhere, since scores are rounded by the batch,
# and bounds the memory of its answers, however long a list is.
_CHUNK_USERS = 1024
_CHUNK_ROWS = 2**19
_NOTES = {
    "unknown_users": "{:,} unknown user(s) got the most popular items.",
    "empty_histories": "{:,} history(ies) had no known item, and got the most popular items.",
    "unknown_items": "{:,} unknown item(s) in the history were skipped.",
    "short_lists": "{:,} list(s) are short, because too few items are allowed.",
    "unexplained_lists": "{:,} list(s) have no explanations, because this model gives none.",
}
_SCHEMA = {"user": pl.String, "item": pl.String, "rank": pl.Int64, "score": pl.Float64}
_EXPLANATION_SCHEMA = {"sources": pl.String, "reasons": pl.String}

# Each answer with its user's id, as it was given.
Chunk = list[tuple[str | None, Answer]]


def explanation_cells(explanation: Explanation) -> tuple[str, str]:
    """An item's sources and its reasons, each as one cell of a table."""
    reasons = (f"{reason} ({contribution:+.3g})" for reason, contribution in explanation.reasons)
    return ", ".join(explanation.sources), "; ".join(reasons)


class BatchRequest:
    """One request for lists, applied to any number of users, with counts of how they went."""

    def __init__(self, model: LoadedModel, request: ListRequest) -> None:
        self._model = model
        self._lister = UserLister(model, request)
        self._ask = self._lister.ask
        self.counts = Counter(dict.fromkeys(("lists", *_NOTES), 0))

    def once(self) -> Answer:
        """The list for the request's own user or history."""
        return self._counted(self._model.answer([self._ask]))[0]

    def for_everyone(self) -> Iterator[Chunk]:
        return self._chunks(user_rows(self._model.recommender.users()))

    def for_users(self, users: pl.DataFrame, source: str) -> Iterator[Chunk]:
        """Lists for the rows of `read_users`. `source` names them in messages."""
        known = self._model.known_users
        known.check(source, known.spelt(users["user"]), "list")
        if "context" in users.columns:
            for context in users["context"].unique(maintain_order=True):
                try:
                    self._model.checked_context(context)
                except InputError as error:
                    raise InputError(f"{source}: {error}", error.quoted) from None
        return self._chunks(users)

    def frames(self, chunks: Iterable[Chunk]) -> Iterator[pl.DataFrame]:
        """A row for each recommended item. There is always a frame, for the header's sake."""
        yield self._frame([])
        yield from map(self._frame, chunks)

    def notes(self) -> list[str]:
        """What the caller should be told about the lists so far."""
        return [
            note.format(self.counts[name]) for name, note in _NOTES.items() if self.counts[name]
        ]

    def _chunks(self, users: pl.DataFrame) -> Iterator[Chunk]:
        list_length = min(self._ask.k, len(self._model.recommender.items))
        size = min(_CHUNK_USERS, 1 + _CHUNK_ROWS // list_length)
        partitions = map(self._lister.partition, users.iter_slices(size))
        lists = map_partitions("lists", self._lister, partitions, math.ceil(len(users) / size))
        for answers, rows in zip(lists, users.iter_slices(size), strict=True):
            yield list(zip(rows["user"], self._counted(answers), strict=True))

    def _frame(self, chunk: Chunk) -> pl.DataFrame:
        columns = {
            "user": [user for user, answer in chunk for _ in answer.items],
            "item": [item for _, answer in chunk for item in answer.items],
            "rank": [rank for _, answer in chunk for rank in range(1, len(answer.items) + 1)],
            "score": [score for _, answer in chunk for score in answer.scores],
        }
        frame = _with_version(pl.DataFrame(columns, _SCHEMA), self._model)
        if not self._ask.explain:
            return frame
        cells = [row for _, answer in chunk for row in _explanation_rows(answer)]
        return frame.hstack(pl.DataFrame(cells, _EXPLANATION_SCHEMA, orient="row"))

    def _counted(self, answers: list[Answer]) -> list[Answer]:
        ask = self._ask
        has_rules = ask.allowed is not None or (isinstance(ask, ShapedAsk) and bool(ask.shape))
        for answer in answers:
            self.counts["lists"] += 1
            self.counts["unknown_users"] += answer.popular and not answer.known_user
            self.counts["empty_histories"] += answer.popular and answer.known_user
            self.counts["unknown_items"] += answer.unknown_items
            self.counts["short_lists"] += has_rules and len(answer.items) < ask.k
            self.counts["unexplained_lists"] += ask.explain and answer.explanations is None
        return answers


class BatchPrediction:
    """A model's outputs for rows of inputs, with counts of how they went."""

    def __init__(self, model: LoadedModel, text: TextOptions = NO_FLAGS) -> None:
        self._model = model
        self._predictor = model.row_predictor
        self._read_file = self._predictor.read_file
        self._caveats = Counter[str]()
        self.rows = 0
        if text != NO_FLAGS:
            # A plugin's `read_file` need take only a path.
            if "text" not in inspect.signature(self._read_file).parameters:
                raise InputError(f"The task {model.task} has no --encoding or --quotes.")
            self._read_file = partial(self._read_file, text=text)  # type: ignore[call-arg]

    def predict(self, inputs: pl.DataFrame) -> pl.DataFrame:
        outputs = self._predictor.predict(inputs)
        self.rows += len(outputs)
        self._caveats.update(self._predictor.caveats(outputs))
        return _with_version(outputs, self._model)

    def predict_file(self, uri: str) -> Iterator[pl.DataFrame]:
        with open_table(uri) as path:
            yield from map(self.predict, self._read_file(path))

    def write(self, frames: Iterable[pl.DataFrame], uri: str) -> None:
        """Write outputs as a table, or in the task's own text format if it has one."""
        if isinstance(self._predictor, Speller):
            as_text = self._predictor.spelling(PurePosixPath(uri).suffix.lower())
            write_text(map(as_text, frames), uri)
        else:
            write_table(frames, uri)

    def text(self, frames: Iterable[pl.DataFrame]) -> Iterator[str]:
        """The same for standard output."""
        if isinstance(self._predictor, Speller):
            return map(self._predictor.spelling(None), frames)
        return csv_text(frames)

    def notes(self) -> list[str]:
        """What the caller should be told about the outputs so far."""
        return [f"{count:,} {words}." for words, count in self._caveats.items() if count]


def _explanation_rows(answer: Answer) -> list[tuple[str | None, str | None]]:
    if answer.explanations is None:
        return [(None, None)] * len(answer.items)
    return [explanation_cells(each) for each in answer.explanations]


def _with_version(rows: pl.DataFrame, model: LoadedModel) -> pl.DataFrame:
    return rows.with_columns(model_version=pl.lit(model.target.version, pl.Int64))
