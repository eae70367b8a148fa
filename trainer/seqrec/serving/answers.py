"""Asking a registered model's predictor: the same for the command line, Python and HTTP."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from seqrec import tasks
from seqrec.contracts import Answer, Ask, Json, Recommender
from seqrec.errors import InputError
from seqrec.serving.rule_files import StandingRules
from seqrec.serving.rules import Masks, Rules, id_list
from seqrec.store.artifacts import open_artifact
from seqrec.store.registry import Registry
from seqrec.store.storage import Storage
from seqrec.tables.columns import clean_ids
from seqrec.tables.times import format_time, parse_time

Time = str | float | datetime

_USUAL_K = 10


@dataclass(frozen=True)
class Target:
    """What a reference stands for at one moment."""

    name: str
    version: int
    model: str
    histories_version: int
    users: str


def find_target(storage: Storage, reference: str, newest_histories: bool) -> Target:
    found = Registry(storage).resolve(reference)
    source = found.index.with_newest_histories(found.number) if newest_histories else found.number
    users = found.index.versions[source].users
    return Target(found.name, found.number, found.version.model, source, users)


@dataclass(frozen=True)
class Loaded:
    target: Target
    task: str
    predictor: Recommender
    standing: StandingRules
    masks: Masks

    @classmethod
    def open(
        cls, storage: Storage, target: Target, standing: StandingRules, weights: str = "served"
    ) -> "Loaded":
        model = open_artifact(storage, target.model)
        task, users = model.summary["task"], partial(_folder, storage, target.users)
        predictor = tasks.load_predictor(task, model.folder, users, weights)
        return cls(target, task, predictor, standing, Masks(predictor, standing))

    def under(self, standing: StandingRules) -> "Loaded":
        return replace(self, standing=standing, masks=Masks(self.predictor, standing))

    def ask(
        self,
        rules: Rules,
        k: int | None,
        as_of: Time | None,
        user: object = None,
        history: Iterable[object] | None = None,
    ) -> Ask:
        new_only = True if rules.new_only else None if rules.candidates is None else False
        return Ask(
            user=None if user is None else clean_ids([user])[0],
            history=id_list(history, "history") or (),
            as_of=None if as_of is None else parse_time(as_of),
            k=self._length(k, rules),
            allowed=self.masks.allowed(rules),
            new_only=new_only,
        )

    def similar(self, item: object, rules: Rules, k: int | None) -> tuple[list[str], list[float]]:
        (row,) = self.predictor.rows(clean_ids([item]))
        if row < 0:
            raise InputError(f"Version {self.target.version} does not know the item '{item}'.")
        return self.predictor.similar(row, self._length(k, rules), self.masks.allowed(rules))

    def unknown_candidates(self, rules: Rules) -> list[str]:
        """They cannot be scored, and so are in no list."""
        ids = rules.candidates or ()
        return [item for item, row in zip(ids, self.predictor.rows(ids), strict=True) if row < 0]

    def _length(self, k: int | None, rules: Rules) -> int:
        if k is None:
            return _USUAL_K if rules.candidates is None else max(1, len(rules.candidates))
        if not isinstance(k, int) or k < 1:
            raise InputError(f"k cannot be {k!r}. Give a whole number of at least 1.")
        return k


def _folder(storage: Storage, key: str) -> Path:
    return open_artifact(storage, key).folder


def scored_items(items: Sequence[str], scores: Sequence[float]) -> list[dict[str, object]]:
    return [{"item": item, "score": score} for item, score in zip(items, scores, strict=True)]


def answer_json(answer: Answer) -> Json:
    return {
        "items": scored_items(answer.items, answer.scores),
        "as_of": None if answer.as_of is None else format_time(answer.as_of),
        "known_user": answer.known_user,
        "popular": answer.popular,
        "unknown_items": answer.unknown_items,
    }
