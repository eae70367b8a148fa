"""Which items a model can recommend."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.settings import duration_seconds
from seqrec.tasks.common.arrays import UNKNOWN, Ints, rows_in
from seqrec.tasks.next_item.config import DataSettings
from seqrec.tasks.next_item.data.partitioned import SequencesWriter, map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences


def write_recommendable(
    sequences: Sequences,
    data: DataSettings,
    retired: pl.Series | None,
    described: pl.Series | None,
    folder: Path,
) -> Sequences:
    """Saves and returns the sequences without rare and retired items.

    Users who then have too few events keep none. The `described` items, which have features, are
    appended to the vocabulary as cold items if they have too few events and are not retired.
    """
    ids = sequences.vocabulary
    counts = sequences.item_counts()
    gone = ids.clear() if retired is None else retired
    if data.retire_after:
        is_quiet = counts > 0
        since = sequences.newest_time() - (duration_seconds(data.retire_after) or 0)
        for block in sequences.blocks():
            is_quiet[block.items[block.times > since]] = False
        gone = pl.concat([gone, ids.filter(is_quiet)]).unique()
    kept = (counts >= data.min_item_events) & (rows_in(gone, ids) == UNKNOWN)
    vocabulary = ids.filter(kept)
    if described is not None:
        cold = (rows_in(vocabulary, described) == UNKNOWN) & (rows_in(gone, described) == UNKNOWN)
        vocabulary = pl.concat([vocabulary, described.filter(cold).sort()], rechunk=True)
    rows = np.where(kept, np.cumsum(kept) - 1, UNKNOWN)
    translated = partial(_translated, rows, data.min_user_events)
    with SequencesWriter(folder, vocabulary) as writer:
        for partition in map_sequences(f"{folder.name} events", translated, sequences):
            writer.append(partition)
    return Sequences.open(folder, sequences.target_types)


def _translated(rows: Ints, min_user_events: int, sequences: Sequences) -> Sequences:
    # The writer has the new vocabulary.
    sequences = sequences.translate(sequences.vocabulary.clear(), rows)
    enough = sequences.lengths >= min_user_events
    if enough[sequences.lengths > 0].all():
        return sequences
    return sequences.where(np.repeat(enough, sequences.lengths))
