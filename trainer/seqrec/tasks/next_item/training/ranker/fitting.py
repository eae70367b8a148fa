"""Fitting a model's rankers: for frozen counts, for live ones, and without the network."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from seqrec.contracts import RankerKind, RankerReport
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.rankers import Rankers
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.rankers.ranker import COUNT_TREES, NETWORK, Features, RankerModel, Trees
from seqrec.tasks.next_item.ranking.index import ItemIndex
from seqrec.tasks.next_item.ranking.lists import ListRules
from seqrec.tasks.next_item.ranking.metrics import GOAL
from seqrec.tasks.next_item.training.ranker.choice import CrossValidation, RankerFitter
from seqrec.tasks.next_item.training.ranker.earlier_cutoffs import earlier_examples
from seqrec.tasks.next_item.training.ranker.examples import LabelledCandidates, Recall, label
from seqrec.tasks.next_item.training.ranker.trees import fit_count_trees

log = logging.getLogger(__name__)

# Without an index each example is scored against the whole catalogue, so a large one gets fewer.
_VALIDATION_EXAMPLES = (2000, 24_000)
_VALIDATION_SCORES = 5 * 10**8
# With fewer examples than this that have a target among their candidates, trees learn noise.
_FEWEST_FOR_TREES = 150
# The others are asked for ahead of time, as under `window` the measured lists are.
_SHARE_WITH_CONTEXT = 0.5
# Count trees suit lists for a period within this share of the one that they learnt from.
_HORIZON_TOLERANCE = 0.2


@dataclass(frozen=True)
class ParentRankers:
    """The rankers of the model that a run starts warm from, and the kind of data that it had.

    Its count trees learnt from its training events alone, and a warm start has made sure that those
    hold no target of this run. So they can serve again, until a cold start renews them.
    """

    rankers: Rankers
    info: DataInfo

    def count_trees(self, info: DataInfo, live: bool, features: Features) -> Trees | None:
        """None if it has none, or if lists are now made by other rules or from other features."""
        ranker = self.rankers.live if live else self.rankers.model
        if ranker is None or ranker.count_trees is None:
            return None
        is_alike = (
            ListRules.of(info) == ListRules.of(self.info)
            and math.isclose(info.horizon, self.info.horizon, rel_tol=_HORIZON_TOLERANCE)
            and set(ranker.count_trees.features) <= set(features)
        )
        return ranker.count_trees if is_alike else None

    @property
    def cutoffs(self) -> int:
        return self.rankers.report.cutoffs if self.rankers.report else 0


def fit_rankers(
    model: FittedModel, prepared: PreparedLog, settings: ModelSettings, parent: ParentRankers | None
) -> Rankers:
    """The rankers of a model that has all its other parts."""
    kinds = _kinds(prepared, settings)
    replayed = partial(_RankerData.of, model, prepared, kinds, parent)
    rankers = Rankers()
    if settings.blend and (data := replayed(live=False)):
        rankers = _frozen_rankers(data, settings.ranker == "auto", model.index)
        # Frees its features before the next are made.
        del data
    if prepared.info.protocol == "next_event" and (data := replayed(live=True)):
        chosen = data.kinds[0]
        # Live counts are what the count trees read, so with those the trees are the safe choice.
        if len(data.kinds) > 1 and not data.fitter.count_trees:
            chosen = CrossValidation(data.fitter, data.kinds, data.examples).best()
        rankers.live = data.fit(chosen)
    return rankers


def _frozen_rankers(data: "_RankerData", chooses: bool, index: ItemIndex | None) -> Rankers:
    """The rankers for frozen counts, of the kind that validation `chooses` or else the richest."""
    trial = CrossValidation(data.fitter, [*data.kinds, "network"], data.examples)
    chosen = trial.best() if chooses else data.kinds[0]
    report = data.report(trial, chosen, index)
    figures = ", ".join(f"{kind} {each:.4f}" for kind, each in report.validation.items())
    log.info("train: the ranker is '%s'. Validation %s: %s", chosen, GOAL.metric, figures)
    without_network = data.without_network().fit(data.kinds[0] if chosen == "network" else chosen)
    return Rankers(model=data.fit(chosen), without_network=without_network, report=report)


def _kinds(prepared: PreparedLog, settings: ModelSettings) -> list[RankerKind]:
    """The kinds that may be fitted, from the richest to the simplest."""
    if not settings.blend or settings.ranker == "linear":
        return ["linear"]
    if not len(prepared.examples("test")):
        log.info(
            "train: the ranker gets no trees. With no test example the gate decides on validation, "
            "which trees would have memorised"
        )
        return ["linear"]
    return ["trees", "linear"] if settings.ranker == "auto" else ["trees"]


@dataclass(frozen=True)
class _RankerData:
    """A replay of validation with frozen or live counts, and the kinds of ranker that it suits."""

    examples: LabelledCandidates
    recall: Recall
    fitter: RankerFitter
    kinds: list[RankerKind]
    cutoffs: int

    @classmethod
    def of(
        cls,
        model: FittedModel,
        prepared: PreparedLog,
        kinds: list[RankerKind],
        parent: ParentRankers | None,
        live: bool,
    ) -> "_RankerData | None":
        """None if no target is retrieved, or if the network is ruined."""
        most = np.clip(_VALIDATION_SCORES // len(model.catalogue), *_VALIDATION_EXAMPLES)
        validation = prepared.validation()
        validation = validation.where(validation.ends > 0).spaced(int(most))
        inputs = model.inputs(prepared.replay(until=validation.as_of.max()) if live else None)
        recall = Recall()
        parts = label(inputs, validation.with_context(_SHARE_WITH_CONTEXT), recall)
        if not any(map(len, parts)):
            return None
        examples = LabelledCandidates.joined(parts)
        if not np.isfinite(examples.features[NETWORK]).all():
            return None
        count_trees = None
        cutoffs = 0
        if "trees" in kinds and model.counts:
            count_trees, cutoffs = _count_trees(prepared, parent, live, examples.features)
        if count_trees:
            examples = examples.with_feature(COUNT_TREES, examples.scored_by(count_trees.score))
        elif len(kinds) > 1 and len(examples) < _FEWEST_FOR_TREES:
            kinds = ["linear"]
        fitter = RankerFitter([NETWORK, *inputs.scorers], count_trees)
        return cls(examples, recall, fitter, kinds, cutoffs)

    def fit(self, kind: RankerKind) -> RankerModel | None:
        return self.fitter.fit(kind, self.examples)

    def without_network(self) -> "_RankerData":
        return replace(self, fitter=replace(self.fitter, scorers=self.fitter.scorers[1:]))

    def report(
        self, trial: CrossValidation, chosen: RankerKind, index: ItemIndex | None
    ) -> RankerReport:
        # An example with no target among its candidates scores 0 under every ranker.
        share = len(self.examples) / self.recall.examples
        return RankerReport(
            chosen=chosen,
            examples=round(trial.examples / share),
            validation={kind: float(each.mean() * share) for kind, each in trial.ndcg.items()},
            cutoffs=self.cutoffs,
            retrieval=self.recall.by_source(),
            feature_groups={group: each * share for group, each in trial.worth(chosen).items()},
            index_recall=index.recall if index else None,
        )


def _count_trees(
    prepared: PreparedLog, parent: ParentRankers | None, live: bool, features: Features
) -> tuple[Trees | None, int]:
    """The trees on counts alone, and the number of cutoffs that they learnt from."""
    if parent and (trees := parent.count_trees(prepared.info, live, features)):
        log.info("train: keeping the count trees of the model that this run started from")
        return trees, parent.cutoffs
    training = UserHistories(prepared.users.ids, prepared.scored)
    examples, cutoffs = earlier_examples(training, prepared.info, live)
    if examples is None or len(examples) < _FEWEST_FOR_TREES:
        return None, 0
    return fit_count_trees(examples), cutoffs
