"""Writing the held-out events in time order, for a replay, without holding them all."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.contracts import Mask
from seqrec.partitions import scratch
from seqrec.partitions.executor import PARTITION_EVENTS
from seqrec.tasks.common.arrays import in_blocks
from seqrec.tasks.next_item.data.partitioned import transform_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.state.counts import DAY, counted

_SAMPLE_STEP = 1024
_ROW_GROUP = 2**17


def write_later_events(histories: Sequences, start: float, is_retired: Mask, path: Path) -> None:
    """Writes `later_events(histories, start)` as Parquet, without the items that are retired.

    It is an external sort: each partition gives one sorted run, and the runs are merged.
    """
    runs = transform_sequences("later events", partial(_sorted_run, start, is_retired), histories)
    with scratch() as folder:
        paths = []
        for number, events in enumerate(_merged(runs)):
            paths.append(folder / f"{number}.parquet")
            events.write_parquet(paths[-1], compression="lz4")
        pl.scan_parquet(paths, glob=False).sink_parquet(path, row_group_size=_ROW_GROUP)


def _sorted_run(start: float, is_retired: Mask, histories: Sequences) -> Sequences:
    """The partition's later events, as one sequence."""
    # Whether an event counts depends only on its own day.
    recent = histories.where(histories.times > start - DAY)
    events = np.flatnonzero(counted(recent) & (recent.times > start) & ~is_retired[recent.items])
    events = events[np.argsort(recent.times[events], kind="stable")]
    run = recent.of_events(events, np.array([0, len(events)]))
    return replace(run, attributes=None, sessions=None, context=None)


def _merged(runs: Sequences) -> Iterator[pl.DataFrame]:
    """The events of all runs in time order, about a partition's worth at a time."""
    sample = [block[::_SAMPLE_STEP].copy() for block in in_blocks(runs.times)]
    step = PARTITION_EVENTS // _SAMPLE_STEP
    edges = np.sort(np.concatenate([[], *sample]))[step::step]
    cuts = np.empty((len(runs), len(edges) + 2), np.int64)
    for run in range(len(runs)):
        times = runs.span(slice(run, run + 1)).times
        cuts[run] = runs.offsets[run] + np.searchsorted(times, [-np.inf, *edges, np.inf])
        runs.release()
    for starts, lengths in zip(cuts.T, np.diff(cuts).T, strict=False):
        events = runs.cut(starts, lengths)
        runs.release()
        order = np.argsort(events.times, kind="stable")
        items = runs.vocabulary[events.items[order]]
        yield pl.DataFrame({"item": items, "time": events.times[order]})
