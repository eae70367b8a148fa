"""Evaluation examples: a history, the time at which its list is made, and what followed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, stable_hashes
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.sequences import Sequences, joined
from seqrec.tasks.next_item.ranking.lists import ListMaker, Queries

# Without `data.max_examples`, a set has as many examples as make about this many scores.
_MOST_SCORES = 5_000_000_000
_FEWEST_IN_A_SAMPLE = 5000
# A replay has an example for each event, and this many give narrow intervals.
_MOST_IN_A_REPLAY = 20_000
# Each batch's histories are copied out of the log.
_BATCH_EVENTS = 2**22
# Under `next_event` a user's cost would otherwise grow with the square of their events.
_MOST_EVENTS_OF_A_USER = 2**26


@dataclass(frozen=True)
class RankingExamples:
    """A set of evaluation examples: for each, a user's history so far and the targets after it.

    A history is a range of `log`, since under `next_event` one user's examples overlap. The targets
    have the log's own vocabulary object, so that a list maker translates it once.
    """

    log: UserHistories
    user_rows: Ints
    starts: Ints
    """How many of the user's oldest events are left out of the history."""
    ends: Ints
    """How many of their events the list may know of."""
    as_of: Floats
    targets: Sequences
    has_context: NDArray[np.bool_] | None = None
    """Whether each request carries the context of its first target. With None, none does."""

    @classmethod
    def joined(cls, parts: Sequence["RankingExamples"], per_event: bool) -> "RankingExamples":
        """The examples of consecutive runs of one log's users. `per_event`, in time order."""

        def column(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return None if arrays[0] is None else np.concatenate(arrays)

        examples = cls(
            parts[0].log,
            column("user_rows"),
            column("starts"),
            column("ends"),
            column("as_of"),
            joined([part.targets for part in parts]),
            column("has_context"),
        )
        return examples.select(np.argsort(examples.as_of, kind="stable")) if per_event else examples

    def __len__(self) -> int:
        return len(self.user_rows)

    @property
    def users(self) -> pl.Series:
        return self.log.ids[self.user_rows]

    @property
    def queries(self) -> Queries:
        """All the histories, copied. `batches` bounds the size of that."""
        histories = self.log.histories
        starts = histories.offsets[self.user_rows] + self.starts
        return Queries(histories.cut(starts, self.ends - self.starts), self.as_of, self._segments())

    def _segments(self) -> Ints | None:
        codes = []
        if (user_codes := self.log.histories.user_codes) is not None:
            codes.append(user_codes[self.user_rows])
        if self.targets.context is not None and self.has_context is not None:
            context = self.targets.context[self.targets.offsets[:-1]]
            codes.append(np.where(self.has_context[:, None], context, UNKNOWN))
        return np.hstack(codes) if codes else None

    def with_context(self, share: float = 1) -> "RankingExamples":
        """With this share of the requests made at the user's next visit, and so with its context.

        That changes only examples under `window`, whose lists are otherwise made ahead of time.
        """
        if self.targets.context is None or self.has_context is not None:
            return self
        draws = stable_hashes(self.users + pl.Series(self.as_of).cast(pl.String), "context:")
        return replace(self, has_context=draws / 2.0**64 <= share)

    def batches(self) -> Iterator["RankingExamples"]:
        """Consecutive examples whose histories fit in memory together."""
        numbers = np.cumsum(self.ends - self.starts) // _BATCH_EVENTS
        cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(self)]
        return (self.select(np.arange(start, end)) for start, end in pairwise(cuts))

    def rows(self, maker: ListMaker) -> pl.DataFrame:
        """The list maker's metrics on each example."""
        return pl.concat(maker.rows(batch.queries, batch.targets) for batch in self.batches())

    def select(self, which: Ints) -> "RankingExamples":
        return RankingExamples(
            self.log,
            self.user_rows[which],
            self.starts[which],
            self.ends[which],
            self.as_of[which],
            self.targets.select(which),
            None if self.has_context is None else self.has_context[which],
        )

    def where(self, keep: NDArray[np.bool_]) -> "RankingExamples":
        return self.select(np.flatnonzero(keep))

    def spaced(self, count: int) -> "RankingExamples":
        """At most `count` examples, evenly spaced."""
        if len(self) <= count:
            return self
        return self.select(np.linspace(0, len(self) - 1, count).astype(np.int64))

    def capped(self, most: int | None, per_event: bool = False) -> "RankingExamples":
        """The examples that are evaluated, given `data.max_examples`."""
        size = sample_size(most, per_event, len(self.targets.vocabulary))
        return self.drawn(size, per_event)._thinned()

    def drawn(self, most: int, per_event: bool) -> "RankingExamples":
        """At most `most` examples, by a hash, so that successive nights draw much the same ones.

        It is the hash of the user and, `per_event`, of the time.
        """
        if len(self) <= most:
            return self
        keys = self.users + pl.Series(self.as_of).cast(pl.String) if per_event else self.users
        # Ordered as the digests' bytes are.
        order = np.argsort(stable_hashes(keys).byteswap(), kind="stable")
        return self.select(np.sort(order[:most]))

    def _thinned(self) -> "RankingExamples":
        """With only every nth example of a user whose histories add up to too many events."""
        lengths = self.ends - self.starts
        if lengths.sum() <= _MOST_EVENTS_OF_A_USER:
            return self
        frame = pl.DataFrame({"user": self.user_rows, "length": lengths})
        step = (pl.col("length").sum() - 1).clip(0) // _MOST_EVENTS_OF_A_USER + 1
        is_kept = (pl.int_range(pl.len()) % step == 0).over("user")
        return self.where(frame.select(is_kept).to_series().to_numpy())

    def keeping(self, targets: NDArray[np.bool_]) -> "RankingExamples":
        """With only the targets in this mask, and only the examples that still have one."""
        kept = replace(self, targets=self.targets.where(targets))
        return kept.where(kept.targets.lengths > 0)

    def save(self, folder: Path) -> None:
        """Saves the targets, and each history as a pointer into the log."""
        self.targets.save(folder)
        index: dict[str, NDArray[np.generic]] = {
            "sequence": self.user_rows,
            "skipped": self.starts,
            "history": self.ends,
            "as_of": self.as_of,
        }
        if self.has_context is not None:
            index["has_context"] = self.has_context
        pl.DataFrame(index).write_parquet(folder / "index.parquet")

    @classmethod
    def open(cls, folder: Path, log: UserHistories) -> Self:
        frame = pl.read_parquet(folder / "index.parquet", glob=False)
        index = {column.name: column.to_numpy(writable=True) for column in frame}
        starts = index.get("skipped", np.zeros(len(frame), np.int64))  # Format 1 has none.
        targets = replace(Sequences.open(folder), vocabulary=log.histories.vocabulary)
        rows = index["sequence"]
        ends = index["history"]
        return cls(log, rows, starts, ends, index["as_of"], targets, index.get("has_context"))


def sample_size(most: int | None, per_event: bool, items: int) -> int:
    """`data.max_examples`. If that is None, a limit that falls as the catalogue grows."""
    if most is not None:
        return most
    most = max(_FEWEST_IN_A_SAMPLE, _MOST_SCORES // items)
    return min(most, _MOST_IN_A_REPLAY) if per_event else most


def describe_sample(name: str, drawn: int, total: int) -> str:
    """The report's sentence for a set that is a sample."""
    return (
        f" The {name} figures are for {drawn:,} of {total:,} examples, drawn by a hash of their "
        "users' ids (data.max_examples)."
    )
