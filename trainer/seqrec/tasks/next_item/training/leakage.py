"""Which events an earlier model's scored weights, or their ancestors, may have trained on."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from seqrec.contracts import Registered
from seqrec.partitions import partition_spans
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.saved_model import NextItemModelConfig
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.splits import leave_one_out_split
from seqrec.tasks.next_item.ranking.examples import RankingExamples


class TrainedOn:
    """The events that a registered model may have trained on.

    Under the time split they are all up to a time, and under leave-one-out all but each user's last
    two.
    """

    def __init__(self, model: Registered) -> None:
        self._model = model
        self._info = NextItemModelConfig.open(model.folder).data

    @cached_property
    def _training(self) -> UserHistories:
        return _training_events(UserHistories.open(self._model.users(), self._info.target_types))

    def targets(self, examples: RankingExamples, timed: bool) -> NDArray[np.bool_]:
        """For each target, whether it may have been trained on."""
        if timed != self._info.timed:
            return np.ones(len(examples.targets.items), bool)
        if self._info.split == "time":
            return examples.targets.times <= self._info.trained_until
        return UserHistories(examples.users, examples.targets).among(self._training)

    def is_within(self, prepared: PreparedLog) -> bool:
        """Whether all are among this log's training events, as a warm start needs."""
        if prepared.info.split != self._info.split:
            return False
        if self._info.split == "time":
            return self._info.trained_until <= prepared.info.trained_until
        ours = _training_events(prepared.users)
        theirs = self._training.histories
        for span in partition_spans(theirs.offsets):
            if not UserHistories(self._training.ids[span], theirs.span(span)).among(ours).all():
                return False
            theirs.release()
            ours.histories.release()
        return True


def unseen(examples: RankingExamples, model: Registered, timed: bool) -> RankingExamples:
    """The examples without the targets that the model may have trained on."""
    seen = TrainedOn(model).targets(examples, timed)
    return examples.keeping(~seen) if seen.any() else examples


def _training_events(users: UserHistories) -> UserHistories:
    valid, _ = leave_one_out_split(users.histories)
    return UserHistories(users.ids, valid.earlier_events(users.histories))
