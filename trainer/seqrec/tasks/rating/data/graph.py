"""The bipartite graph of ratings, and the subgraphs that a batch needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqrec.nn.gcmc import Csr
from seqrec.tasks.common.arrays import Floats, Ints, Matrix, offsets_of, segment_positions
from seqrec.tasks.rating.config import ModelSettings, Role
from seqrec.tasks.rating.data.edges import Edges, nearest_level

OTHER: dict[Role, Role] = {"user": "item", "item": "user"}


@dataclass(frozen=True)
class Neighbourhoods:
    """The encoder's input for some users or some items (the receivers), from their neighbours."""

    senders: Tensor
    """The neighbours: [senders] rows of a table, or [senders, features]."""
    links: Csr
    """[receivers (times levels, if those are stacked), senders * levels] The edges' weights."""
    features: Tensor
    """[receivers, features]"""


@dataclass(frozen=True)
class GraphBatch:
    """The network's input: pairs to rate, with the neighbourhoods of their users and items."""

    users: Neighbourhoods
    items: Neighbourhoods
    pairs: Csr
    """The pairs to score, as a matrix of those users by those items."""
    order: Ints
    """For each of its entries, the pair's position among those that were asked for."""


def sends_features(settings: ModelSettings, features: int) -> bool:
    """Whether a side's messages come from its features. One that has none keeps its ids."""
    return settings.features == "instead" and features > 0


class Graph:
    """Users and items, joined by their ratings."""

    def __init__(
        self,
        edges: Edges,
        levels: Floats,
        features: Mapping[Role, Matrix],
        settings: ModelSettings,
        item_degrees: Ints | None = None,
    ) -> None:
        """`features` has a row for each node. `item_degrees` is for a graph of only some users."""
        self._settings = settings
        self._features = features
        self._levels = len(levels)
        self._ends: dict[Role, Ints] = {"user": edges.users, "item": edges.items}
        self._edge_levels = nearest_level(levels, edges.ratings)
        self.degrees = {
            role: np.bincount(ends, minlength=len(features[role]))
            for role, ends in self._ends.items()
        }
        if item_degrees is not None:
            self.degrees["item"] = item_degrees
        self._sorted: dict[Role, tuple[Ints, Ints]] = {}

    def batch(
        self,
        users: Ints,
        items: Ints,
        cap: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> GraphBatch:
        """The input for distinct pairs. With a `cap`, at most so many neighbours are sampled."""
        if cap is None and self._reaches_most(users, items):
            of_users, of_items = self._whole
        else:
            distinct_users, users = np.unique(users, return_inverse=True)
            distinct_items, items = np.unique(items, return_inverse=True)
            of_users = self.around("user", distinct_users, cap, rng)
            of_items = self.around("item", distinct_items, cap, rng)
        pairs, order = pair_matrix(users, items, len(of_users.features), len(of_items.features))
        return GraphBatch(of_users, of_items, pairs, order)

    def around(
        self,
        role: Role,
        nodes: Ints,
        cap: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> Neighbourhoods:
        """The neighbourhoods of these users or items, with the edges weighted by `model.norm`."""
        settings = self._settings
        other = OTHER[role]
        levels = self._levels
        offsets, ordered = self._edges_by(role)
        degrees = self.degrees[role][nodes]
        counts = degrees if cap is None else np.minimum(degrees, cap)
        receivers, positions = segment_positions(counts)
        if cap is not None and rng is not None:
            # Systematic sampling: each edge is equally likely, and each level keeps its share.
            starts = rng.integers(np.maximum(degrees, 1))
            positions = (positions * degrees[receivers] + starts[receivers]) // counts[receivers]
        edges = ordered[offsets[nodes][receivers] + positions]
        neighbours = self._ends[other][edges]
        edge_levels = self._edge_levels[edges]
        # Each edge of a sample stands for degree / count of them.
        weights = 1 / counts[receivers]
        if settings.norm == "symmetric":
            weights *= np.sqrt(degrees[receivers] / self.degrees[other][neighbours])
        senders, columns = _renumbered(neighbours, len(self.degrees[other]))
        if settings.accumulate == "stack":
            counts = np.bincount(receivers * levels + edge_levels, minlength=len(nodes) * levels)
        links = Csr(
            torch.from_numpy(offsets_of(counts)),
            torch.from_numpy(columns * levels + edge_levels),
            torch.from_numpy(weights).to(torch.get_default_dtype()),
            len(senders) * levels,
        )
        theirs = self._features[other]
        inputs = theirs[senders] if sends_features(settings, theirs.shape[1]) else senders
        own = self._features[role][nodes]
        return Neighbourhoods(torch.from_numpy(inputs), links, torch.from_numpy(own))

    @cached_property
    def _whole(self) -> tuple[Neighbourhoods, Neighbourhoods]:
        users = self.around("user", np.arange(len(self.degrees["user"])))
        items = self.around("item", np.arange(len(self.degrees["item"])))
        # Caches the transposes that the backward pass needs, so that no update sorts them again.
        _ = users.links.transposed, items.links.transposed
        return users, items

    def _reaches_most(self, users: Ints, items: Ints) -> bool:
        """Whether these nodes have most edges, so that encoding the whole graph is the quicker."""
        reached = sum(
            degrees[np.bincount(nodes, minlength=len(degrees)) > 0].sum()
            for degrees, nodes in zip(self.degrees.values(), (users, items), strict=True)
        )
        return bool(reached > len(self._edge_levels))

    def _edges_by(self, role: Role) -> tuple[Ints, Ints]:
        """Each node's offset, and the edges by node and then by level."""
        if role not in self._sorted:
            keys = self._ends[role] * self._levels + self._edge_levels
            self._sorted[role] = offsets_of(self.degrees[role]), np.argsort(keys, kind="stable")
        return self._sorted[role]


def _renumbered(ids: Ints, count: int) -> tuple[Ints, Ints]:
    """The distinct ids, which are below `count`, and each id's position among them."""
    if len(ids) < count:
        return np.unique(ids, return_inverse=True)
    # A batch reaches each node many times, and counting them is far quicker than sorting.
    present = np.bincount(ids, minlength=count) > 0
    return np.flatnonzero(present), (present.cumsum() - 1)[ids]


def pair_matrix(users: Ints, items: Ints, height: int, width: int) -> tuple[Csr, Ints]:
    """Distinct pairs as a sparse [users, items] matrix, and each entry's position among them."""
    order = np.argsort(users * width + items, kind="stable")
    offsets = torch.from_numpy(offsets_of(np.bincount(users, minlength=height)))
    return Csr(offsets, torch.from_numpy(items[order]), torch.zeros(len(order)), width), order
