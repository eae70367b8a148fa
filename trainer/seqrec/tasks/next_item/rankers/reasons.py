"""The features in plain words: their groups for the report, and the reasons for an item."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from seqrec.tasks.common.arrays import Matrix
from seqrec.tasks.next_item.rankers.ranker import NETWORK
from seqrec.tasks.next_item.ranking.lists import TRENDING
from seqrec.tasks.next_item.retrieval import sources

USER_GROUP = "user's habits"
_ITEM = "item's record"
# By the start of a feature's name. A scorer's feature is in the group of its source.
_GROUPS = {NETWORK: NETWORK, "own": sources.OWN_ITEMS, "user": USER_GROUP, "item": _ITEM}
REASONS = {
    NETWORK: "the network expects it after this history",
    sources.OWN_ITEMS: "how often and how lately the user had it",
    sources.NEIGHBOURS: "others had it with the user's items",
    TRENDING: "how popular it is now",
    sources.CONTENT: "it is described like the user's items",
    sources.SEGMENTS: "users with the same traits or context have it",
    USER_GROUP: "how active the user is, and how often they repeat",
    _ITEM: "how many users have had it, and came back to it",
}
_MOST_REASONS = 3


def group_of(feature: str) -> str:
    return _GROUPS.get(feature.partition("/")[0]) or sources.source_of(feature)


def by_reason(terms: Mapping[str, Matrix]) -> dict[str, Matrix]:
    """The features' terms, added up by their reasons."""
    sums: dict[str, Matrix] = defaultdict(lambda: np.zeros(1, np.float32))
    for feature, values in terms.items():
        reason = REASONS[group_of(feature)]
        sums[reason] = sums[reason] + values
    return sums


def strongest(reasons: Mapping[str, float]) -> list[tuple[str, float]]:
    """The reasons that add most to a score. Where none adds anything, the least harmful one."""
    ordered = sorted(reasons.items(), key=lambda reason: -reason[1])
    return [reason for reason in ordered[:_MOST_REASONS] if reason[1] > 0] or ordered[:1]
