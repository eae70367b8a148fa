"""Retrieval: where a list's candidates come from, and how many from each source.

No source looks at what another found, and all but the user's own items pass over everything in the
history. So leaving out what the user has had removes candidates and changes no others, and the
report's figures on new items are those of a request for new items.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from seqrec.tasks.common.arrays import Floats, Ints, sums_by
from seqrec.tasks.next_item.ranking.lists import TRENDING, Queries
from seqrec.tasks.next_item.ranking.scores import Scores, among, union
from seqrec.tasks.next_item.retrieval.candidates import (
    Candidates,
    OpenItems,
    best_pairs,
    is_allowed,
    largest,
)
from seqrec.tasks.next_item.retrieval.network_scores import NetworkScores
from seqrec.tasks.next_item.scorers.segments import SEGMENT_SCORERS

NETWORK_SOURCE = "network"
OWN_ITEMS = "own items"
NEIGHBOURS = "neighbours"
REQUEST = "request"
CONTENT = "content"
SEGMENTS = "segments"
_SOURCES = {
    **dict.fromkeys(["favourites", "target_favourites", "last_seen", "recently_seen"], OWN_ITEMS),
    **dict.fromkeys(["recently_popular", "fading_count", "trend"], TRENDING),
    **dict.fromkeys(SEGMENT_SCORERS, SEGMENTS),
    "content_knn": CONTENT,
}
_DEPTHS = {NETWORK_SOURCE: 100, OWN_ITEMS: 100}
# From each of the other scorers, and from the network among the user's own items.
_DEPTH = 30
# A mask with no more items than this is taken as the candidates.
_MOST_REQUESTED = 1000
# In events.
_OWN_HALF_LIFE = 300


def source_of(scorer: str) -> str:
    """The source under which a scorer's candidates are reported."""
    return _SOURCES.get(scorer.partition("/")[0], NEIGHBOURS)


def retrieve(
    queries: Queries,
    network: NetworkScores | None,
    scores: Mapping[str, Scores],
    depth: int | None = None,
) -> Candidates:
    """The candidates within each query's rules.

    `scores` are the other scorers', and may cover only the start of the queries' catalogue.
    """
    histories = queries.histories
    width = len(histories.vocabulary)
    pairs = histories.pairs()
    seen = union(pairs)
    had = _had(queries, seen)
    open_items = OpenItems(len(queries), width, seen, queries.allowed)
    found: dict[str, list[Ints]] = defaultdict(list)
    if len(had) < len(seen):
        is_in_mask = is_allowed(seen, width, queries.allowed)

        def best_of_seen(values: Floats, count: int) -> Ints:
            best = largest(seen[is_in_mask], values[is_in_mask], width, depth or count)
            return best[~among(best, had)]

        weights = np.exp2(-histories.ages / _OWN_HALF_LIFE)
        counts = sums_by(seen.searchsorted(pairs), weights, len(seen))
        found[OWN_ITEMS].append(best_of_seen(counts, _DEPTHS[OWN_ITEMS]))
        if network:
            found[NETWORK_SOURCE].append(best_of_seen(network.at(seen), _DEPTH))
    if network:
        found[NETWORK_SOURCE].append(network.best(depth or _DEPTHS[NETWORK_SOURCE], open_items))
    for name, each in scores.items():
        if (source := source_of(name)) != OWN_ITEMS:
            # A scorer has no opinion of the items that it scores 0.
            found[source].append(best_pairs(each, depth or _DEPTH, open_items, least=0))
    for query, mask in enumerate(queries.allowed or ()):
        if mask is not None and np.count_nonzero(mask) <= _MOST_REQUESTED:
            requested = query * width + np.flatnonzero(mask)
            found[REQUEST].append(requested[~among(requested, had)])
    by_source = {source: np.concatenate(each) for source, each in found.items()}
    return Candidates(len(queries), width, by_source)


def _had(queries: Queries, seen: Ints) -> Ints:
    """Of the `seen` pairs, those that the queries for new items leave out."""
    histories = queries.histories
    if queries.new_only is None or not queries.new_only.any():
        return seen[:0]
    had = union(histories.only_targets().pairs()) if histories.target_types else seen
    return had[queries.new_only[had // len(histories.vocabulary)]]
