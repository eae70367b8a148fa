"""Scoring examples in partitions, which one process or a cluster runs.

A set of examples is cut into *chunks* by the data alone, and a chunk is always scored by itself. A
partition is a run of chunks, so how many partitions there are changes no bit of any result.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, repeat

import numpy as np
import polars as pl

from seqrec.partitions import map_partitions, partition_spans
from seqrec.tasks.common.arrays import Ints, offsets_of
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.evaluation.predictors import (
    LivePredictor,
    Predictor,
    SavedPredictor,
)
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import ListMaker, Queries
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import Replay, ReplayLog

# Each predictor's results by its name, with a row per example.
Rows = dict[str, pl.DataFrame]

# The examples in a chunk. A small set has small chunks, so that workers can share it too.
_CHUNK_EXAMPLES = 1024
_SMALL_CHUNK_EXAMPLES = 256
_LARGE_SET = 8 * _CHUNK_EXAMPLES
# A chunk also ends after about this many events of its histories and of the replay.
_CHUNK_EVENTS = 2**20
# For partitions that take about equally long, an example weighs as much as this many events.
_EXAMPLE_WEIGHT = 100


@dataclass(frozen=True)
class ChunkedExamples:
    """Examples in their chunks. For a replay they are in time order."""

    examples: RankingExamples
    chunks: Ints
    """[examples] The number of each one's chunk, which never falls."""
    replayed: Ints
    """[examples] How many of the replay's events each one's list knows of."""

    @classmethod
    def of(cls, examples: RankingExamples, replay: ReplayLog | None) -> "ChunkedExamples":
        replayed = replay.events_until(examples.as_of) if replay else np.zeros_like(examples.ends)
        size = _CHUNK_EXAMPLES if len(examples) > _LARGE_SET else _SMALL_CHUNK_EXAMPLES
        events = np.cumsum(examples.ends - examples.starts) + replayed
        # A chunk ends wherever either of these two goes up.
        marks = np.arange(len(examples)) // size + events // _CHUNK_EVENTS
        return cls(examples, np.unique(marks, return_inverse=True)[1], replayed)

    def select(self, which: Ints) -> "ChunkedExamples":
        examples = self.examples.select(which)
        return ChunkedExamples(examples, self.chunks[which], self.replayed[which])

    def cut(self) -> list[list[Ints]]:
        """For each partition, the indices of each of its chunks' examples."""
        firsts = np.flatnonzero(np.diff(self.chunks, prepend=-1))
        chunks = np.split(np.arange(len(self.chunks)), firsts[1:])
        weights = self.examples.ends - self.examples.starts + _EXAMPLE_WEIGHT
        weights += np.diff(self.replayed, prepend=self.replayed[0])
        offsets = offsets_of(np.add.reduceat(weights, firsts))
        return [chunks[span] for span in partition_spans(offsets)]


def score_in_partitions(
    name: str,
    predictors: Mapping[str, Predictor],
    sets: Mapping[str, ChunkedExamples],
    replay: ReplayLog | None,
) -> dict[str, Rows]:
    """The predictors' rows on each of the sets, none of which is empty.

    All saved models among the predictors have the same weights. `name` shows in the progress.
    """
    if not any(isinstance(each, LivePredictor) for each in predictors.values()):
        replay = None
    cuts = {split: each.cut() for split, each in sets.items()}
    vocabularies = {split: each.examples.targets.vocabulary for split, each in sets.items()}
    scorer = _PartitionScorer(predictors, vocabularies)
    partitions = chain.from_iterable(
        _partitions(split, sets[split], cut, replay) for split, cut in cuts.items()
    )
    splits = [split for split, cut in cuts.items() for _ in cut]
    results = map_partitions(name, scorer, partitions, len(splits))
    by_split = defaultdict(list)
    for split, rows in zip(splits, results, strict=True):
        by_split[split].append(rows)
    return {split: _joined(parts) for split, parts in by_split.items()}


@dataclass(frozen=True)
class _Partition:
    """Some chunks of one set, as copies that name no user and have no vocabulary."""

    split: str
    chunks: list[tuple[Queries, Sequences]]
    """The queries of each, and their targets."""
    stretch: tuple[ItemCounts, pl.DataFrame] | None
    """For a replay: the counts at the first example, and the events from there to the last."""


def _partitions(
    split: str, chunked: ChunkedExamples, cut: list[list[Ints]], replay: ReplayLog | None
) -> Iterator[_Partition]:
    def copied(indices: Ints) -> tuple[Queries, Sequences]:
        chunk = chunked.examples.select(indices)
        queries = chunk.queries
        chunk.log.histories.release()
        histories = queries.histories.without_vocabulary()
        return replace(queries, histories=histories), chunk.targets.without_vocabulary()

    ends = (chunked.replayed[[chunks[0][0], chunks[-1][-1]]].tolist() for chunks in cut)
    stretches = replay.stretches(slice(*each) for each in ends) if replay else repeat(None)
    for chunks, stretch in zip(cut, stretches, strict=False):
        yield _Partition(split, list(map(copied, chunks)), stretch)


@dataclass(frozen=True)
class _PartitionScorer:
    """The function over partitions. It holds what all of them share."""

    predictors: Mapping[str, Predictor]
    vocabularies: Mapping[str, pl.Series]
    """Of each set's log."""

    def __call__(self, partition: _Partition) -> Rows:
        replay = Replay(*partition.stretch) if partition.stretch else None
        makers: dict[str, ListMaker] = {}
        for name, predictor in self.predictors.items():
            if isinstance(predictor, ListMaker):
                makers[name] = predictor
            elif isinstance(predictor, LivePredictor):
                assert replay is not None
                makers[name] = predictor.list_maker(replay)
        vocabulary = self.vocabularies[partition.split]
        by_chunk = []
        for queries, targets in partition.chunks:
            queries = replace(queries, histories=replace(queries.histories, vocabulary=vocabulary))
            targets = replace(targets, vocabulary=vocabulary)
            rows = {name: maker.rows(queries, targets) for name, maker in makers.items()}
            if self._variants:
                frames = self._rows_of_variants(queries, targets)
                rows.update(zip(self._variants, frames, strict=True))
            by_chunk.append(rows)
        return _joined(by_chunk)

    @cached_property
    def _variants(self) -> dict[str, SavedPredictor]:
        named = self.predictors.items()
        return {name: each for name, each in named if isinstance(each, SavedPredictor)}

    @cached_property
    def _rows_of_variants(self) -> Callable[[Queries, Sequences], list[pl.DataFrame]]:
        """The variants share the network's pass, the candidates and the features."""
        model = next(iter(self._variants.values())).weights.model
        scorer = model.joint_scorer([each.variant for each in self._variants.values()])
        count = len(self._variants)
        return partial(model.list_maker().rows_of_each, score_each=scorer, count=count)


def _joined(parts: Sequence[Rows]) -> Rows:
    # A float column's mean is rounded by how it lies in memory, so it must be in one piece.
    return {name: pl.concat([part[name] for part in parts], rechunk=True) for name in parts[0]}
