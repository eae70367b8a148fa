"""A registered model in memory: what the command line, Python and HTTP all answer from."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from seqrec import tasks
from seqrec.contracts import Answer, Ask, Json, Recommender, RowPredictor, TakesContext, WeightsName
from seqrec.errors import InputError
from seqrec.serving.arguments import id_list, id_of
from seqrec.serving.catalogue import ServedItems
from seqrec.serving.rule_files import StandingRules
from seqrec.serving.rules import ItemFilter, RequestRules
from seqrec.serving.shaping.builder import shaped_answers
from seqrec.serving.shaping.shape import ShapedAsk
from seqrec.store.artifacts import open_artifact
from seqrec.store.backends.storage import Storage
from seqrec.store.registry import Registry
from seqrec.tables.parsing.times import format_time, parse_time
from seqrec.tables.side_tables.matching import KnownIds

Time = str | float | datetime

_DEFAULT_K = 10
_TRIAL_USERS = 8


@dataclass(frozen=True)
class ResolvedModel:
    """The version, and the keys of the artifacts, that `shop@champion` stands for at one moment."""

    name: str
    version: int
    model_key: str
    histories_version: int
    users_key: str

    def json(self) -> Json:
        return {"model": self.name, "model_version": self.version}


def resolve_model(storage: Storage, reference: str, newest_histories: bool) -> ResolvedModel:
    """With `newest_histories`, the users' histories may be those of a later version."""
    found = Registry(storage).resolve(reference)
    source = found.index.with_newest_histories(found.number) if newest_histories else found.number
    users_key = found.index.versions[source].users
    return ResolvedModel(found.name, found.number, found.version.model, source, users_key)


@dataclass(frozen=True)
class ModelFiles:
    """The local files from which a predictor is loaded."""

    folder: Path
    fetch_users: Callable[[], Path]
    weights: WeightsName


@dataclass(frozen=True)
class LoadedModel:
    """A version's predictor, with the standing rules applied to its catalogue."""

    target: ResolvedModel
    task: str
    predictor: Recommender | RowPredictor
    standing: StandingRules
    item_filter: ItemFilter | None
    """None if the model makes no lists."""
    files: ModelFiles

    @classmethod
    def open(
        cls,
        storage: Storage,
        target: ResolvedModel,
        standing: StandingRules,
        weights: WeightsName = "served",
        strict: bool = True,
    ) -> Self:
        """Load a version. If `strict`, its `ban_error` is raised."""

        def fetch_users() -> Path:
            return open_artifact(storage, target.users_key).folder

        model = open_artifact(storage, target.model_key)
        files = ModelFiles(model.folder, fetch_users, weights)
        loaded = cls.of_files(target, model.summary["task"], files, standing)
        if strict and loaded.ban_error:
            raise loaded.ban_error
        return loaded

    @classmethod
    def of_files(
        cls, target: ResolvedModel, task: str, files: ModelFiles, standing: StandingRules
    ) -> Self:
        predictor = tasks.load_predictor(task, files.folder, files.fetch_users, files.weights)
        item_filter = None
        if isinstance(predictor, Recommender):
            item_filter = ItemFilter(ServedItems(predictor), standing)
        return cls(target, task, predictor, standing, item_filter, files)

    def with_rules(self, standing: StandingRules) -> Self:
        """The same model under other standing rules."""
        item_filter = self.item_filter
        if item_filter and standing is not self.standing:
            item_filter = ItemFilter(item_filter.items, standing)
        return self._with(standing=standing, item_filter=item_filter)

    def with_recommender(self, recommender: Recommender) -> Self:
        """The same rules on a recommender with the same stored users, and perhaps more items."""
        item_filter = self._filter.with_recommender(recommender)
        return self._with(predictor=recommender, item_filter=item_filter)

    def _with(self, **changes: Any) -> Self:
        changed = replace(self, **changes)
        # Its indexes take seconds to build for millions of users.
        if "known_users" in vars(self):
            vars(changed)["known_users"] = self.known_users
        return changed

    @property
    def ban_error(self) -> InputError | None:
        """How the deny file misses items that it seems to mean, if it does."""
        return self.item_filter.ban_error if self.item_filter else None

    @cached_property
    def known_users(self) -> KnownIds:
        return KnownIds(self.recommender.users(), "user", "the model")

    @property
    def recommender(self) -> Recommender:
        return self._filter.items.recommender

    @cached_property
    def row_predictor(self) -> RowPredictor:
        if not isinstance(self.predictor, RowPredictor):
            raise self._wrong_task("`seqrec recommend` and /v1/recommend")
        return self.predictor

    def fault(self) -> str | None:
        """What goes wrong in a few trial requests, if anything does."""
        if self.item_filter is not None:
            users = self.recommender.users().head(_TRIAL_USERS)
            trial = [Ask(user, k=1, new_only=False) for user in users]
            answers = self.recommender.answer(trial) if trial else []
            if not all(each.items and math.isfinite(each.scores[0]) for each in answers):
                return "It gives no lists."
        return self.predictor.fault() if isinstance(self.predictor, RowPredictor) else None

    def ask(
        self,
        rules: RequestRules,
        k: int | None,
        as_of: Time | None,
        user: object = None,
        history: Iterable[object] | None = None,
        *,
        session: object = None,
        explain: bool = False,
        context: Mapping[str, object] | None = None,
    ) -> Ask:
        """A request as `answer` takes it: in the model's own ids, with its rules resolved."""
        # Candidates are ranked also if the user has had them. Otherwise the model has a default.
        is_explicit = rules.new_only or rules.candidates is not None
        return ShapedAsk(
            user=None if user is None else self.known_users.spelt([id_of(user, "user")])[0],
            history=self._filter.known.spelt(id_list(history, "history") or ()),
            as_of=None if as_of is None else parse_time(as_of),
            k=_list_length(k, rules),
            allowed=self._filter.allowed(rules),
            new_only=rules.new_only if is_explicit else None,
            explain=explain,
            session=None if session is None else id_of(session, "session"),
            context=self.checked_context({} if context is None else context),
            shape=self._filter.shape(rules),
        )

    @property
    def context_names(self) -> Sequence[str]:
        return self.predictor.context_names if isinstance(self.predictor, TakesContext) else ()

    def checked_context(self, context: Mapping[str, object]) -> Mapping[str, object]:
        """Refuses a context before its request joins others, which it would make fail too."""
        if not isinstance(context, Mapping) or not all(isinstance(key, str) for key in context):
            raise InputError("context has to map columns to values, like {'device': 'phone'}.")
        if context:
            if not isinstance(self.predictor, TakesContext):
                raise InputError(f"The task {self.task} takes no context.")
            self.predictor.check_context(context)
        return context

    def answer(self, asks: Sequence[Ask]) -> list[Answer]:
        """A list for each request, shaped as its rules and the standing ones say."""
        return shaped_answers(asks, self.recommender.answer)

    def similar(
        self, item: object, rules: RequestRules, k: int | None
    ) -> tuple[list[str], list[float]]:
        """The items nearest to one, and their scores."""
        (row,) = self._filter.items.rows([id_of(item, "item")])
        if row < 0:
            raise InputError(f"Version {self.target.version} does not know the item '{item}'.")

        def nearest(asks: Sequence[Ask]) -> list[Answer]:
            return [Answer(*self.recommender.similar(row, ask.k, ask.allowed)) for ask in asks]

        (answer,) = shaped_answers([self.ask(rules, k, None)], nearest)
        return answer.items, answer.scores

    def unknown_candidates(self, rules: RequestRules) -> list[str]:
        """The candidates that are not in the catalogue, and so in no list."""
        return self._filter.items.unknown(rules.candidates or ())

    def unknown_pins(self, rules: RequestRules) -> list[str]:
        """The same for the items that the request pins."""
        return self._filter.items.unknown(rules.shaping.pins or ())

    @property
    def _filter(self) -> ItemFilter:
        if self.item_filter is None:
            raise self._wrong_task("`seqrec predict` and /v1/predict")
        return self.item_filter

    def _wrong_task(self, places: str) -> InputError:
        return InputError(f"This model's task is {self.task}, which answers at {places}.")


def _list_length(k: int | None, rules: RequestRules) -> int:
    if k is None:
        return _DEFAULT_K if rules.candidates is None else max(1, len(rules.candidates))
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"k cannot be {k!r}. Give a whole number of at least 1.")
    return int(k)


def scored_items(items: Sequence[str], scores: Sequence[float]) -> list[Json]:
    return [{"item": item, "score": score} for item, score in zip(items, scores, strict=True)]


def answer_json(answer: Answer) -> Json:
    """A list as `--json` and the server give it."""
    items = scored_items(answer.items, answer.scores)
    for item, explanation in zip(items, answer.explanations or (), strict=False):
        item["sources"] = explanation.sources
        item["reasons"] = [
            {"reason": reason, "contribution": contribution}
            for reason, contribution in explanation.reasons
        ]
    return {
        "items": items,
        "as_of": None if answer.as_of is None else format_time(answer.as_of),
        "known_user": answer.known_user,
        "popular": answer.popular,
        "unknown_items": answer.unknown_items,
    }
