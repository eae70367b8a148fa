"""Retrieval: where a list's candidates come from, and how many from each source.

No source looks at what another found, and all but the user's own items pass over everything in the
history. So leaving out what the user has had removes candidates and changes no others, and the
report's figures on new items are those of a request for new items.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from seqrec.tasks.common.arrays import Ints, sums_by
from seqrec.tasks.next_item.ranking.lists import TRENDING, Queries
from seqrec.tasks.next_item.ranking.scores import Scores, among, union, width_of
from seqrec.tasks.next_item.retrieval.candidates import Candidates, best_pairs, is_allowed, largest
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
    seen = union(histories.pairs())
    found: dict[str, list[Ints]] = defaultdict(list)
    found[OWN_ITEMS].append(_own_items(queries, seen, depth or _DEPTHS[OWN_ITEMS]))
    if network:
        allowed = seen[is_allowed(seen, width, queries.allowed)]
        found[NETWORK_SOURCE] += [
            network.best(depth or _DEPTHS[NETWORK_SOURCE], seen, queries.allowed),
            largest(allowed, network.at(allowed), width, depth or _DEPTH),
        ]
    for name, each in scores.items():
        if source_of(name) != OWN_ITEMS:
            found[source_of(name)].append(_best(each, depth or _DEPTH, seen, queries))
    for query, mask in enumerate(queries.allowed or ()):
        if mask is not None and np.count_nonzero(mask) <= _MOST_REQUESTED:
            found[REQUEST].append(query * width + np.flatnonzero(mask))
    by_source = {source: union(*pairs) for source, pairs in found.items()}
    if queries.new_only is not None and queries.new_only.any():
        had = union(histories.where(queries.new_only[histories.segment_ids]).only_targets().pairs())
        by_source = {source: pairs[~among(pairs, had)] for source, pairs in by_source.items()}
    return Candidates(len(queries), width, by_source)


def _own_items(queries: Queries, seen: Ints, count: int) -> Ints:
    """The items that each user had most often and most lately."""
    histories = queries.histories
    width = len(histories.vocabulary)
    weights = np.exp2(-histories.ages / _OWN_HALF_LIFE)
    counts = sums_by(np.searchsorted(seen, histories.pairs()), weights, len(seen))
    allowed = is_allowed(seen, width, queries.allowed)
    return largest(seen[allowed], counts[allowed], width, count)


def _best(scores: Scores, count: int, seen: Ints, queries: Queries) -> Ints:
    """A scorer's best items beyond the history. It has no opinion of those that it scores 0."""
    width = len(queries.histories.vocabulary)
    its_width = width_of(scores)
    segment_ids, items = np.divmod(seen, width)
    barred = (segment_ids * its_width + items)[items < its_width]
    pairs = best_pairs(scores, count, barred, queries.allowed, least=0)
    return pairs // its_width * width + pairs % its_width
