"""The choice between a model of events and a model of baskets. `strategy_for` alone makes it.

Serving imports no training code, so each strategy's dataset and loss are in
`training/trainable.py`, and its sizes in `training/auto_config.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.item_features import ItemFeatures
from seqrec.tasks.next_item.data.log_stats import DataInfo, median_gap
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.model.basket_network import BasketNetwork
from seqrec.tasks.next_item.model.network import (
    Ensemble,
    Networks,
    SequenceNetwork,
    SideInputs,
    members_of,
)
from seqrec.tasks.next_item.ranking.lists import Catalogue
from seqrec.tasks.next_item.scorers.network import (
    BasketScorer,
    EventScorer,
    MeanScorer,
    NetworkScorer,
)


@dataclass(frozen=True)
class ModelStrategy:
    """How a log is modelled: what a token is, and the network and scorer that go with that."""

    tokens: str
    """What the tokens are called in messages."""
    is_ordered: bool
    """Whether the order of a user's consecutive events means anything."""
    network_type: type[SequenceNetwork]
    scorer_type: Callable[[Any], NetworkScorer]
    count_targets: Callable[[Sequences], int]
    """The number of tokens that follow another by the same user."""
    usual_gap: Callable[[Sequences], float]
    """The seconds to assume between the items of a history that is given without times."""

    def new_networks(
        self,
        settings: ModelSettings,
        info: DataInfo,
        catalogue: Catalogue,
        features: ItemFeatures | None,
    ) -> Networks:
        """An untrained network, or an ensemble if the recipe has several members."""
        side_inputs = SideInputs(
            features, catalogue.trained, info.attributes, info.horizon, info.sessions
        )
        members = [
            self.network_type(settings, len(catalogue), side_inputs)
            for _ in range(settings.members)
        ]
        return Ensemble(members) if len(members) > 1 else members[0]

    def scorer(self, networks: Networks) -> NetworkScorer:
        scorers = [self.scorer_type(member) for member in members_of(networks)]
        return MeanScorer(scorers) if len(scorers) > 1 else scorers[0]


# Each event is a token, and predicts the next event.
EVENTS = ModelStrategy(
    tokens="events",
    is_ordered=True,
    network_type=SequenceNetwork,
    scorer_type=EventScorer,
    count_targets=lambda histories: len(histories.gaps()),
    usual_gap=median_gap,
)
# Each basket is a token, and predicts all the items of the following horizon.
BASKETS = ModelStrategy(
    tokens="baskets",
    is_ordered=False,
    network_type=BasketNetwork,
    scorer_type=BasketScorer,
    count_targets=lambda histories: int(np.count_nonzero(histories.gaps())),
    usual_gap=lambda histories: 0,  # A history without times is one basket.
)


def strategy_for(info: DataInfo) -> ModelStrategy:
    return BASKETS if info.baskets else EVENTS
