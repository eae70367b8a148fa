"""What a trained network needs to become a model: scorers, an index and the rankers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from seqrec.tasks.next_item.artifacts.baselines import fitted_baselines
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.model.network import Networks
from seqrec.tasks.next_item.rankers.item_stats import ItemStats
from seqrec.tasks.next_item.ranking.index import ItemIndex
from seqrec.tasks.next_item.ranking.lists import Catalogue, Queries, chunks
from seqrec.tasks.next_item.retrieval import network_scores
from seqrec.tasks.next_item.scorers.item_knn import (
    SEQUENTIAL_KNNS,
    ItemKnn,
    LastItemKnn,
    WideItemKnn,
)
from seqrec.tasks.next_item.scorers.popularity import RecentlySeen
from seqrec.tasks.next_item.scorers.registry import StoredScorer
from seqrec.tasks.next_item.scorers.segments import fit_segment_scorers
from seqrec.tasks.next_item.scorers.surges import find_surges
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.training.ranker.fitting import ParentRankers, fit_rankers

# They take up to 170 bytes an event, in each of the two sets of weights.
_MOST_EVENTS_FOR_SEQUENTIAL = 5_000_000
# With fewer events for each item, those nearby are too few to find its neighbours.
_SPARSE_EVENTS_PER_ITEM = 50
_MOST_EVENTS_FOR_WIDE = 1_000_000
_RECENCY = {"last_seen": RecentlySeen(0.001), "recently_seen": RecentlySeen(0.7)}
_INDEX_QUERIES = 600
# It reads the same neighbours as `item_to_item`, so those are not counted again.
_AROUND_LAST = "around_last"


@torch.no_grad()
def complete_scored(
    model: FittedModel,
    prepared: PreparedLog,
    settings: ModelSettings,
    parent: FittedModel | None = None,
) -> FittedModel:
    """Adds all but the network to the scored weights. `parent` is that of a warm start."""
    events = prepared.scored
    scorers: dict[str, StoredScorer] = dict(fit_segment_scorers(events))
    if settings.blend:
        scorers |= _scorers(prepared)
        model = replace(model, stats=ItemStats.of(events, prepared.info.reads_times))
    model = replace(model, scorers=scorers, surges=find_surges(events) if settings.surges else {})
    if len(model.catalogue) > network_scores.MOST_EXACT_ITEMS:
        model = replace(model, index=_index(model, events))
    inherited = ParentRankers(parent.rankers, parent.info) if parent else None
    return replace(model, rankers=fit_rankers(model, prepared, settings, inherited))


@torch.no_grad()
def complete_served(
    network: Networks,
    scored: FittedModel,
    prepared: PreparedLog,
    settings: ModelSettings,
    is_indexed: bool,
) -> FittedModel:
    """The same for the served weights: the same rankers, and all else refitted on all events.

    They get an index if the scored weights had one, since the network's features differ a little
    with an index, and the rankers have learnt one kind.
    """
    events = prepared.served
    model = replace(
        scored,
        network=network,
        catalogue=Catalogue.of(events),
        until=prepared.info.newest_event,
        scorers=_refitted(scored.scorers, events),
        surges=find_surges(events) if settings.surges else {},
        counts=scored.counts and ItemCounts.of(events),
        stats=scored.stats and ItemStats.of(events, prepared.info.reads_times),
    )
    return replace(model, index=_index(model, events)) if is_indexed else model


def _scorers(prepared: PreparedLog) -> dict[str, StoredScorer]:
    scorers = fitted_baselines(prepared)
    if "recent_ease" in scorers:
        del scorers["ease"]
    # It holds whole sessions, which `seqrec forget` could not take out of a registered model.
    scorers.pop("session_knn", None)
    if prepared.info.protocol == "next_event" and "favourites" in scorers:
        scorers |= _RECENCY
    events = prepared.scored
    if prepared.strategy.is_ordered and len(events.items) <= _MOST_EVENTS_FOR_SEQUENTIAL:
        for name, knn in SEQUENTIAL_KNNS.items():
            scorers[name] = _around_last(scorers) if name == _AROUND_LAST else knn.fit(events)
    is_sparse = len(events.items) < _SPARSE_EVENTS_PER_ITEM * prepared.catalogue.trained
    if prepared.strategy.is_ordered and is_sparse and len(events.items) <= _MOST_EVENTS_FOR_WIDE:
        scorers["wide_item_to_item"] = WideItemKnn.fit(events)
    return scorers


def _refitted(scorers: Mapping[str, StoredScorer], events: Sequences) -> dict[str, StoredScorer]:
    refitted = {
        name: scorer.refitted(events) for name, scorer in scorers.items() if name != _AROUND_LAST
    }
    if _AROUND_LAST in scorers:
        refitted[_AROUND_LAST] = _around_last(refitted)
    return refitted


def _around_last(scorers: Mapping[str, StoredScorer]) -> LastItemKnn:
    knn = scorers["item_to_item"]
    assert isinstance(knn, ItemKnn)
    return LastItemKnn(knn.starts, knn.items, knn.weights)


def _index(model: FittedModel, events: Sequences) -> ItemIndex | None:
    """An index whose recall is measured on users' real queries. None if the head allows none."""
    keys = model.network_scorer.index_keys()
    if keys is None:
        return None
    users = np.random.default_rng(0).choice(np.flatnonzero(events.lengths), _INDEX_QUERIES)
    histories = events.select(users)
    # Half are asked at once, as in a session, and half at the end of the log, as in a batch.
    last_times = histories.times[histories.offsets[1:] - 1]
    queries = Queries(histories, np.where(np.arange(len(users)) % 2, model.until, last_times))
    parts = (queries.select(which) for which in chunks(histories.lengths, 1))
    vectors = torch.cat([model.network_scorer.encode(part).vectors for part in parts])
    return ItemIndex.build(keys, vectors)
