"""The baselines that a model has to beat.

Like the scored weights, each is fitted on training events alone, and its settings are chosen on
validation.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from seqrec.tasks.common.arrays import UNKNOWN, Floats, sums_by
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.ranking.examples import RankingExamples
from seqrec.tasks.next_item.ranking.lists import ListMaker, Queries, Scorer
from seqrec.tasks.next_item.ranking.metrics import ideal_gain
from seqrec.tasks.next_item.ranking.scores import GlobalScores, Scores
from seqrec.tasks.next_item.scorers.content_knn import ContentKnn
from seqrec.tasks.next_item.scorers.ease import MOST_EASE_ITEMS, Ease
from seqrec.tasks.next_item.scorers.fading_count import (
    FADING_COUNT,
    FadingCount,
    HalfLives,
    live_count_maker,
)
from seqrec.tasks.next_item.scorers.item_knn import ItemKnn, SequentialRules
from seqrec.tasks.next_item.scorers.newest import MOST_PAIRED_EVENTS, newest_events
from seqrec.tasks.next_item.scorers.popularity import (
    Favourites,
    LastWeekPopular,
    RecentlyPopular,
    TargetFavourites,
)
from seqrec.tasks.next_item.scorers.registry import StoredScorer
from seqrec.tasks.next_item.scorers.session_knn import SESSION_PAUSE, SessionKnn
from seqrec.tasks.next_item.state.counts import HALF_LIVES, ItemCounts
from seqrec.tasks.next_item.state.replay import Replay, ReplayLog
from seqrec.tasks.next_item.state.trends import Trends

POPULARITY = ("most_popular", "recently_popular")
LIVE_COUNT = "live_fading_count"
# In horizons.
_FAVOURITES_HALF_LIVES = (math.inf, 27, 9, 3, 1)
_EASE_HALF_LIVES = (3, 1)
_SESSION_DECAYS = (0.8, 0.5, 0.25)
_MOST_EXAMPLES = 5000
# Under `next_event` a crawler has many examples, and each would copy all its earlier events.
_LONGEST_HISTORY = 2**14
_CUTOFF = 10
# Seven half-lives are tried, and a live count scores the whole catalogue anew for each example.
_HALF_LIFE_EXAMPLES = (200, 2000)
_HALF_LIFE_SCORES = 10**8
# A live count's replay holds so many events at once, and makes so many scores.
_REPLAYED_EVENTS = 2**20
_LIVE_SCORES = 2**23
_FEWEST_VISITORS = 100
# With fewer events in a count, the last few users would decide what is popular.
_FEWEST_FADED_EVENTS = 50
_TIE_BREAK = 1e-9


def fit_baselines(prepared: PreparedLog) -> dict[str, StoredScorer]:
    """Fits the baselines that suit this log, by their names in the report."""
    training = prepared.scored
    info = prepared.info
    validation = _validation(prepared, _MOST_EXAMPLES)

    def best(candidates: Iterable[StoredScorer]) -> StoredScorer:
        return max(
            candidates, key=lambda each: _goals(validation, baseline_maker(prepared, each)).mean()
        )

    # Each of these scorers would find them again.
    newest = newest_events(training, MOST_PAIRED_EVENTS)
    scorers: dict[str, StoredScorer] = {"recently_popular": LastWeekPopular.refitted(training)}
    if info.protocol == "next_event":
        # Its fit needs the most memory, so it comes before the large tables of neighbours.
        pause = math.inf if info.anonymous or info.sessions else SESSION_PAUSE
        knn = SessionKnn.fit(newest, pause, decay=1)
        scorers["session_knn"] = best(replace(knn, decay=decay) for decay in _SESSION_DECAYS)
        scorers["sequential_rules"] = SequentialRules.fit(newest)
    scorers["item_to_item"] = ItemKnn.fit(newest)
    if (table := prepared.item_table) and table.has_vectors:
        later_ids = prepared.served.vocabulary
        scorers["content_knn"] = ContentKnn.fit(table, training, later_ids, info.baskets)
    reads_times = info.reads_times
    half_lives = (
        [math.inf] if info.anonymous else [n * info.horizon for n in _FAVOURITES_HALF_LIVES]
    )
    # What a user has clicked may be bought, also where nothing is bought twice.
    if info.repeats or info.target_types:
        scorers["favourites"] = best(Favourites(each, reads_times) for each in half_lives)
    if info.target_types:
        scorers["target_favourites"] = best(
            TargetFavourites(each, reads_times) for each in half_lives
        )
    if max(len(training.vocabulary), len(prepared.served.vocabulary)) <= MOST_EASE_ITEMS:
        scorers["ease"] = Ease.fit(newest, math.inf)
        if info.split == "time" and reads_times:
            scorers["recent_ease"] = best(
                Ease.fit(newest, half_life * info.horizon) for half_life in _EASE_HALF_LIVES
            )
    return scorers


def choose_half_lives(prepared: PreparedLog) -> HalfLives:
    """The fading count's best half-lives on validation, under a split by time."""
    catalogue = prepared.catalogue
    counts = prepared.item_counts
    assert counts is not None
    most = int(np.clip(_HALF_LIFE_SCORES // len(catalogue), *_HALF_LIFE_EXAMPLES))
    examples = _validation(prepared, most)
    visitors = prepared.visitors("valid").spaced(most)

    of_frozen = {}
    of_visitors = {}
    for half_life in HALF_LIVES:
        scorer = FadingCount(counts, half_life, catalogue)
        maker = ListMaker(catalogue, scorer, prepared.rules, for_visitors=scorer)
        of_frozen[half_life] = of_visitors[half_life] = _goals(examples, maker)
        if len(visitors) >= _FEWEST_VISITORS:
            of_visitors[half_life] = _goals(visitors, maker)
    for half_life in list(HALF_LIVES)[:-1]:
        if counts.total(half_life, prepared.info.trained_until) < _FEWEST_FADED_EVENTS:
            del of_visitors[half_life]
    chosen = HalfLives(frozen=_best(of_frozen), visitors=_shortest_as_good(of_visitors))
    if prepared.info.protocol == "next_event":
        chosen.live = _best(_live_goals(prepared, counts, examples))
    return chosen


def _live_goals(
    prepared: PreparedLog, counts: ItemCounts, examples: RankingExamples
) -> dict[str, Floats]:
    """The examples' goals under each half-life of a live count, in the order of their times."""
    replay = ReplayLog(counts, prepared.later_events())
    examples = examples.select(np.argsort(examples.as_of, kind="stable"))
    replayed = replay.events_until(examples.as_of)
    cuts = np.flatnonzero(np.diff(replayed // _REPLAYED_EVENTS)) + 1
    groups = np.split(np.arange(len(examples)), cuts)
    stretches = replay.stretches(slice(*replayed[group[[0, -1]]].tolist()) for group in groups)
    goals: dict[str, list[Floats]] = {half_life: [] for half_life in HALF_LIVES}
    for group, stretch in zip(groups, stretches, strict=True):
        trends = Trends(counts, prepared.info.trained_until, Replay(*stretch))
        batches = min(len(group), math.ceil(len(group) * len(counts.items) / _LIVE_SCORES))
        for half_life, found in goals.items():
            maker = live_count_maker(trends, prepared.catalogue, prepared.rules, half_life)
            found += [
                _goals(examples.select(each), maker) for each in np.array_split(group, batches)
            ]
    return {half_life: np.concatenate(found) for half_life, found in goals.items()}


def fitted_baselines(prepared: PreparedLog) -> dict[str, StoredScorer]:
    """The baselines that preprocess stored, or else newly fitted ones."""
    return prepared.baselines() or fit_baselines(prepared)


def baselines(prepared: PreparedLog) -> dict[str, ListMaker]:
    """A list maker for each baseline whose counts are frozen, as a model's are."""
    fitted = fitted_baselines(prepared)
    impersonal: dict[str, Scorer] = {
        "most_popular": _SameForAll(prepared.popularity),
        "recently_popular": fitted["recently_popular"],
    }
    if prepared.info.split != "time":
        # Each list has a moment of its own, within the training events.
        impersonal["recently_popular"] = RecentlyPopular(prepared.scored)
    makers = {name: baseline_maker(prepared, each, True) for name, each in impersonal.items()}
    if prepared.item_counts and prepared.half_lives:
        count = FadingCount(prepared.item_counts, prepared.half_lives.frozen, prepared.catalogue)
        makers[FADING_COUNT] = ListMaker(prepared.catalogue, count, prepared.rules, count)
    for name, scorer in fitted.items():
        if name not in makers:
            makers[name] = baseline_maker(prepared, scorer)
    return makers


def baseline_maker(prepared: PreparedLog, scorer: Scorer, impersonal: bool = False) -> ListMaker:
    """A list maker that breaks the scorer's ties by popularity.

    Evaluation counts a tie against the scorer, and a weak baseline would flatter the model. For the
    same reason new visitors get the model's list, unless the scorer is `impersonal` and has one.
    """
    untied = _TieBreaker(scorer, prepared.popularity)
    for_visitors = untied if impersonal else prepared.for_visitors
    return ListMaker(prepared.catalogue, untied, prepared.rules, for_visitors)


@dataclass(frozen=True)
class _SameForAll:
    scores: GlobalScores

    def __call__(self, queries: Queries) -> Scores:
        return self.scores.for_queries(len(queries))


class _TieBreaker:
    """Another scorer's scores, plus a trace of popularity."""

    def __init__(self, scorer: Scorer, popularity: GlobalScores) -> None:
        self._scorer = scorer
        self._popularity = popularity
        # A scorer keeps its global scores, which are then sorted only once.
        self._untied: dict[GlobalScores, GlobalScores] = {}

    def __call__(self, queries: Queries) -> Scores:
        scores = self._scorer(queries)
        popularity = self._popularity.values
        if isinstance(scores, Tensor):
            return scores.double().add_(popularity * _TIE_BREAK)
        shared = scores.global_scores
        if shared not in self._untied:
            self._untied = {shared: GlobalScores(shared.values + popularity * _TIE_BREAK)}
        values = scores.values + popularity[scores.items] * _TIE_BREAK
        return replace(scores, global_scores=self._untied[shared], values=values)


def _validation(prepared: PreparedLog, most: int) -> RankingExamples:
    """The examples on which settings are chosen."""
    examples = prepared.validation().spaced(most)
    return replace(examples, starts=np.maximum(examples.starts, examples.ends - _LONGEST_HISTORY))


def _goals(examples: RankingExamples, maker: ListMaker) -> Floats:
    """Each example's NDCG@10. It needs only the lists, which cost far less than all the metrics."""
    goals = []
    for batch in examples.batches():
        lists = maker.top(batch.queries, _CUTOFF).items
        targets = batch.targets
        wanted = maker.catalogue.rows_of(targets.vocabulary)[targets.items, None]
        hits = (lists[targets.segment_ids] == wanted) & (wanted != UNKNOWN)
        gains = (hits / np.log2(np.arange(lists.shape[1]) + 2)).sum(1)
        found = sums_by(targets.segment_ids, gains, len(targets))
        goals.append(found / ideal_gain(targets.lengths, _CUTOFF))
        examples.log.histories.release()
    return np.concatenate(goals)


def _best(goals: dict[str, Floats]) -> str:
    return max(goals, key=lambda name: goals[name].mean())


def _shortest_as_good(goals: dict[str, Floats]) -> str:
    """The shortest half-life within a standard error of the best, which follows a change sooner."""
    best = goals[_best(goals)]

    def is_as_good(name: str) -> bool:
        losses = best - goals[name]
        return losses.mean() <= losses.std() / np.sqrt(len(losses))

    return next(filter(is_as_good, goals))
