"""Sequences that are read and written a partition at a time."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from kinds_of_log import KINDS, assert_same_files, inputs_of
from pickling import in_partitions
from seqrec.partitions.executor import Executor, executing
from seqrec.tasks.common.arrays import offsets_of
from seqrec.tasks.next_item.artifacts import example_sets, later_events
from seqrec.tasks.next_item.artifacts.prepared import LATER_EVENTS
from seqrec.tasks.next_item.artifacts.preprocess import preprocess
from seqrec.tasks.next_item.data.baskets import Baskets
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.partitioned import SequencesWriter, map_sequences
from seqrec.tasks.next_item.data.sequences import ARRAYS, Sequences, is_first
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.state.counts import DAY, ItemCounts, counted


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


@pytest.mark.parametrize("kind", KINDS)
def test_preprocessing_makes_the_same_files_in_any_number_of_partitions(
    tmp_path, monkeypatch, kind
):
    parts, recipe, sides = inputs_of(kind, tmp_path)
    whole, parted = tmp_path / "whole", tmp_path / "parted"
    whole.mkdir(), parted.mkdir()
    summary = preprocess(parts, recipe, whole, sides)
    assert summary["baskets"].startswith("on") == (kind == "baskets")
    assert (whole / LATER_EVENTS).exists() == (kind in ("sessions", "context"))
    # So that samples are cut down, and sorted runs merged, many times over.
    monkeypatch.setattr(example_sets, "_SURPLUS", 0)
    monkeypatch.setattr(later_events, "_SAMPLE_STEP", 4)
    monkeypatch.setattr(later_events, "PARTITION_EVENTS", 40)
    with in_partitions(7):
        assert preprocess(parts, recipe, parted, sides) == summary
    assert_same_files(whole, parted)


def test_a_logs_baskets_on_disk_are_those_in_memory(monkeypatch):
    monkeypatch.setattr("seqrec.tasks.next_item.data.sequences.BLOCK_ROWS", 20)
    histories = sequences_of([3, 0, 1, 200, 0, 7, 30, 0])
    histories = replace(histories, times=np.arange(241) // 4 * 1.0)
    ours, theirs = Baskets.on_disk(histories), Baskets.of(histories)
    assert ours.offsets.tolist() == theirs.offsets.tolist()
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(ours.contents, name), getattr(theirs.contents, name))


@pytest.mark.parametrize("largest", [5, 2**40, 2**63 - 1])
def test_first_occurrences_are_found_among_keys_of_any_size(largest):
    keys = largest - np.random.default_rng(0).choice([0, 1, 2, largest // 2, largest], 100)
    assert is_first(keys).tolist() == [key not in keys[:n] for n, key in enumerate(keys)]


def test_item_counts_made_at_once_are_those_folded_event_by_event():
    histories = sequences_of([400] * 20, items=3000)
    times = np.sort(1.7e9 + 400 * DAY * histories.times.reshape(20, -1) ** 8).ravel()
    histories = replace(histories, times=times)
    folded = ItemCounts.empty(histories.vocabulary)
    folded.add(histories.items[counted(histories)], times[counted(histories)])
    with in_partitions(3):
        counts = ItemCounts.of(histories)
    for name, logs in folded.logs.items():
        np.testing.assert_allclose(counts.logs[name], logs, rtol=1e-14)
    assert (counts.first == folded.first).all()
    assert (counts.last == folded.last).all()


def test_only_a_user_with_vast_histories_loses_examples():
    log = UserHistories(pl.Series(["bot", "person"]), sequences_of([1, 1]))
    rows = np.arange(200) % 2
    # The bot's 100 histories hold ten times what one user may cost.
    ends = np.where(rows == 0, 2**26 // 10, 5000)
    as_of = np.arange(200.0)
    examples = RankingExamples(log, rows, 0 * ends, ends, as_of, sequences_of([1] * 200))
    kept = examples.capped(None, per_event=True)
    assert kept.as_of.tolist() == [n for n in range(200) if n % 2 or n % 20 == 0]
