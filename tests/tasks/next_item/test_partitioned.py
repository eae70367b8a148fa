"""Sequences that are read and written a partition at a time."""

import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from seqrec.partitions.executor import Executor, executing
from seqrec.tasks.common.arrays import offsets_of
from seqrec.tasks.next_item.data.partitioned import SequencesWriter, map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences
from support.pickling import in_partitions


def sequences_of(lengths, items=5):
    rng = np.random.default_rng(0)
    events = sum(lengths)
    return Sequences(
        pl.Series([f"item {n}" for n in range(items)]),
        offsets_of(np.array(lengths, np.int64)),
        rng.integers(items, size=events),
        rng.random(events),
        rng.random((events, 3), np.float32),
        rng.integers(9, size=events, dtype=np.int32),
        context=rng.integers(9, size=(events, 2)),
        user_codes=rng.integers(9, size=(len(lengths), 4)),
    )


def with_rows(partition, rows):
    assert len(partition.vocabulary) == 5
    return partition.without_vocabulary(), list(rows)


def item_sum(partition):
    return int(partition.items.sum())


@pytest.mark.parametrize("lengths", [[], [0, 0], [3, 0, 1, 200, 0, 7, 2, 0]])
@pytest.mark.parametrize("count", [1, 3, 50])
def test_appended_partitions_make_the_files_of_the_whole(tmp_path, lengths, count):
    whole = sequences_of(lengths)
    whole.save(tmp_path / "whole")
    seen = []
    with in_partitions(count), SequencesWriter(tmp_path / "parts", whole.vocabulary) as writer:
        saved = Sequences.open(tmp_path / "whole")
        for partition, rows in map_sequences("copy", with_rows, saved, range(len(saved))):
            writer.append(partition)
            seen += rows
    assert seen == list(range(len(lengths)))
    for file in (tmp_path / "whole").iterdir():
        assert file.read_bytes() == (tmp_path / "parts" / file.name).read_bytes(), file.name


def test_a_partition_travels_without_the_vocabulary():
    sizes = []

    class Measuring:
        def map(self, function, partitions):
            for partition in partitions:
                sizes.append(len(pickle.dumps(partition)))
                yield function(partition)

    with executing(Executor(Measuring(), fewest_partitions=2)):
        list(map_sequences("sum", item_sum, sequences_of([2, 2], items=50_000)))
    assert len(sizes) == 2
    assert max(sizes) < 5000


def test_saved_events_leave_memory_with_their_partition(tmp_path):
    def resident_kilobytes():
        mapping = Path("/proc/self/smaps").read_text().split(f"{tmp_path}/saved/items.npy")[1]
        return int(mapping.split("Rss:")[1].split()[0])

    whole = sequences_of([1000] * 100)
    whole.save(tmp_path / "saved")
    saved = Sequences.open(tmp_path / "saved")
    assert item_sum(saved) == item_sum(whole)
    assert resident_kilobytes() > 700
    assert sum(map_sequences("sum", item_sum, saved, most=10_000)) == item_sum(whole)
    assert resident_kilobytes() == 0
