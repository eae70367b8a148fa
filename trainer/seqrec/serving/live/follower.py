"""A model version that follows the live log."""

import math
import threading
import time

from seqrec.contracts import LiveRecommender
from seqrec.errors import InputError
from seqrec.serving.live.log import POSITIONS_A_SECOND, LiveLog
from seqrec.serving.live.records import decode, live_events
from seqrec.serving.loaded_model import LoadedModel

_EVENTS_AT_ONCE = 2000


class Follower:
    """One version's live counts, and how far in the log they have come.

    It begins at the log's first event, and the model skips those that it has stored. So it takes
    over from another version, or from a killed server, with nothing to hand on.
    """

    def __init__(self, loaded: LoadedModel) -> None:
        if not isinstance(loaded.predictor, LiveRecommender):
            raise InputError(
                f"This model's task is {loaded.task}, which takes no live events. Leave --live out."
            )
        self._recommender = loaded.predictor.live_copy()
        self._loaded = loaded.with_recommender(self._recommender)
        self._position = 0
        self._advancing = threading.Lock()
        self.complete_until = time.time()
        """The counts have every event that arrived before this time."""

    def catch_up(self, log: LiveLog, seconds: float = math.inf) -> None:
        """Add the log's new events to the counts, for about so long at most."""
        deadline = time.monotonic() + seconds
        while self._step(log) and time.monotonic() < deadline:
            pass

    def current(self, loaded: LoadedModel) -> LoadedModel:
        """The live form of `loaded`, which has the same weights. Call it between two requests."""
        with self._advancing:
            self._recommender.list_new_items()
        if loaded.standing is not self._loaded.standing:
            self._loaded = self._loaded.with_rules(loaded.standing)
        return self._loaded

    def _step(self, log: LiveLog) -> bool:
        """Whether more events may be waiting."""
        with self._advancing:
            began = time.time()
            records = log.after(self._position, _EVENTS_AT_ONCE)
            if records:
                self._recommender.advance(live_events(decode(body for _, body in records)))
                self._position = records[-1][0]
            has_more = len(records) == _EVENTS_AT_ONCE
            self.complete_until = self._position / POSITIONS_A_SECOND if has_more else began
        return has_more
