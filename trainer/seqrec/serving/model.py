"""The Python API for a registered model: `seqrec.load`, and what it returns."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any

import polars as pl

from seqrec.contracts import WeightsName
from seqrec.errors import Damaged, InputError
from seqrec.serving.arguments import id_list, items_of, users_of
from seqrec.serving.batch import BatchPrediction, BatchRequest
from seqrec.serving.loaded_model import LoadedModel, Time, answer_json, resolve_model
from seqrec.serving.results import Ranked, Recommendation
from seqrec.serving.rule_files import RuleFiles
from seqrec.serving.rules import RequestRules
from seqrec.serving.shaping.settings import Shaping
from seqrec.serving.user_lists import ListRequest
from seqrec.store.backends.storage import open_storage
from seqrec.store.locations import PathOrUri
from seqrec.tables.frames import Frame, explaining_frame_errors, is_frame, to_polars
from seqrec.tables.streams import Quotes, TextOptions

log = logging.getLogger(__name__)

Ids = Iterable[str | int]
MaxPer = Mapping[str, int]
Boosts = Sequence[Mapping[str, Any]]
Pins = Mapping[str, int] | Mapping[int, int]


class Model:
    """One version of a registered model, ready to answer.

    In its methods `k` is 10, or all the candidates, and `where` is a condition on the item table.
    `allow`, `deny` and `candidates` are lists of ids, or frames with an item column. A list is
    shaped by `max_per={"brand": 2}`, `boosts=[{"where": "brand = Acme", "factor": 3}]`,
    `pins={"85123A": 1}` and a `diversity` from 0 to 1. `context={"device": "phone"}` gives the
    request's values in the columns of `data.context`.
    """

    def __init__(self, loaded: LoadedModel) -> None:
        self.name = loaded.target.name
        self.version = loaded.target.version
        self._loaded = loaded

    def __repr__(self) -> str:
        return f"<seqrec model {self.name}@{self.version}>"

    def recommend(
        self,
        user: str | int | None = None,
        *,
        history: Ids | None = None,
        k: int | None = None,
        as_of: Time | None = None,
        new_only: bool = False,
        allow: Ids | Frame | None = None,
        deny: Ids | Frame | None = None,
        where: str | None = None,
        candidates: Ids | Frame | None = None,
        max_per: MaxPer | None = None,
        boosts: Boosts | None = None,
        pins: Pins | None = None,
        diversity: float | None = None,
        explain: bool = False,
        context: Mapping[str, object] | None = None,
    ) -> Recommendation:
        """The best items for a stored user, a history of item ids (oldest first), or both."""
        if user is None and history is None and context is None:
            raise InputError("Give a user, a history, which is a list of item ids, or both.")
        loaded = self._loaded
        shaping = _shaping(max_per, boosts, pins, diversity)
        rules = _rules(allow, deny, where, candidates, shaping, new_only)
        ask = loaded.ask(rules, k, as_of, user, history, explain=explain, context=context)
        (answer,) = loaded.answer([ask])
        return Recommendation(
            answer.items,
            answer.scores,
            as_of=answer_json(answer)["as_of"],
            known_user=answer.known_user,
            popular=answer.popular,
            unknown_items=answer.unknown_items,
            unknown_candidates=loaded.unknown_candidates(rules),
            unknown_pins=loaded.unknown_pins(rules),
            explanations=answer.explanations,
        )

    def recommend_many(
        self,
        users: Ids | Frame | None = None,
        *,
        k: int | None = None,
        as_of: Time | None = None,
        new_only: bool = False,
        allow: Ids | Frame | None = None,
        deny: Ids | Frame | None = None,
        where: str | None = None,
        candidates: Ids | Frame | None = None,
        max_per: MaxPer | None = None,
        boosts: Boosts | None = None,
        pins: Pins | None = None,
        diversity: float | None = None,
        explain: bool = False,
        context: Mapping[str, object] | None = None,
    ) -> pl.DataFrame:
        """`user`, `item`, `rank`, `score` and `model_version` for these users, or for everyone.

        `users` is a list of ids, or a frame with `user` and perhaps `as_of` and context columns.
        """
        if isinstance(users, str | int):
            raise InputError("Give a list of users. For one user there is `recommend`.")
        loaded = self._loaded
        shaping = _shaping(max_per, boosts, pins, diversity)
        rules = _rules(allow, deny, where, candidates, shaping, new_only)
        asked = ListRequest(rules, k, as_of, explain=explain, context=context)
        request = BatchRequest(loaded, asked)
        if users is None:
            chunks = request.for_everyone()
        else:
            chunks = request.for_users(users_of(users, loaded.context_names), "The list of users")
        rows = pl.concat(request.frames(chunks))
        _warn(request.notes())
        self._warn_of_unknown_pins(rules)
        return rows

    def similar(
        self,
        item: str | int,
        *,
        k: int | None = None,
        allow: Ids | Frame | None = None,
        deny: Ids | Frame | None = None,
        where: str | None = None,
        candidates: Ids | Frame | None = None,
        max_per: MaxPer | None = None,
        boosts: Boosts | None = None,
        pins: Pins | None = None,
        diversity: float | None = None,
    ) -> Ranked:
        """The items that are most like this one."""
        rules = _rules(allow, deny, where, candidates, _shaping(max_per, boosts, pins, diversity))
        self._warn_of_unknown_pins(rules)
        return Ranked(*self._loaded.similar(item, rules, k))

    def predict(self, inputs: Frame | Iterable[Mapping[str, Any]]) -> pl.DataFrame:
        """What `seqrec predict` writes, for rows with the columns that the model's task takes."""
        if is_frame(inputs):
            with explaining_frame_errors("The frame"):
                inputs = to_polars(inputs).collect().to_dicts()
        rows = list(inputs)
        if not all(isinstance(row, Mapping) for row in rows):
            raise InputError("Give a data frame, or a list with a dict for each input.")
        prediction = BatchPrediction(self._loaded)
        outputs = prediction.predict(self._loaded.row_predictor.read_rows(rows))
        _warn(prediction.notes())
        return outputs

    def _warn_of_unknown_pins(self, rules: RequestRules) -> None:
        if unknown := self._loaded.unknown_pins(rules):
            _warn([f"{len(unknown):,} unknown pinned item(s) were left out."])


def load(
    model: str,
    store: PathOrUri | None = None,
    *,
    allow: PathOrUri | Ids | Frame | None = None,
    deny: PathOrUri | Ids | Frame | None = None,
    items: PathOrUri | Frame | None = None,
    where: str | None = None,
    max_per: MaxPer | None = None,
    boosts: Boosts | None = None,
    pins: Pins | None = None,
    diversity: float | None = None,
    shaping: PathOrUri | None = None,
    newest_histories: bool = False,
    weights: WeightsName = "served",
    encoding: str | None = None,
    quotes: Quotes | None = None,
) -> Model:
    """Load `name`, `name@alias` or `name@3`. A bare name is the champion.

    The rules hold for every list. `allow`, `deny` and `items` are frames or name tables, and the
    first two may be lists of ids. `shaping` names a YAML file of the four arguments before it.
    Files are read once, with `encoding` and `quotes` as for an event log. The `scored` weights are
    those that the metrics are of.
    """
    if weights not in ("served", "scored"):
        raise InputError(f"weights cannot be {weights!r}. Give 'served' or 'scored'.")
    if not (_names_a_file(items) or is_frame(items)):
        raise InputError("items has to be a data frame, or the name of a table's file.")
    if not _names_a_file(shaping):
        raise InputError("shaping names a file. Or give max_per, boosts, pins and diversity.")
    storage = open_storage(store)
    target = resolve_model(storage, model, newest_histories)
    tables: dict[str, Any] = {"allow": allow, "deny": deny, "items": items}
    files = RuleFiles(
        **{rule: table for rule, table in tables.items() if _names_a_file(table)},
        where=where,
        text=TextOptions(encoding, quotes, prefix=""),
        shaping_file=shaping,
        shaping=_shaping(max_per, boosts, pins, diversity),
    )
    in_memory: dict[str, Any] = {
        rule: items_of(table, rule) for rule, table in tables.items() if not _names_a_file(table)
    }
    loaded = LoadedModel.open(storage, target, replace(files.read(), **in_memory), weights)
    # The trial fetches the histories now, since this version may be pruned while it is in use.
    with suppress(Damaged):
        loaded.fault()
    return Model(loaded)


def _names_a_file(value: object) -> bool:
    return value is None or isinstance(value, str | PathLike)


def _shaping(
    max_per: MaxPer | None, boosts: Boosts | None, pins: Pins | None, diversity: float | None
) -> Shaping:
    values = {"max_per": max_per, "boosts": boosts, "pins": pins, "diversity": diversity}
    if isinstance(pins, Mapping):
        values["pins"] = dict(zip(id_list(pins, "pins") or (), pins.values(), strict=True))
    return Shaping.of(values)


def _rules(
    allow: Ids | Frame | None,
    deny: Ids | Frame | None,
    where: str | None,
    candidates: Ids | Frame | None,
    shaping: Shaping,
    new_only: bool = False,
) -> RequestRules:
    def ids(given: Any, name: str) -> Any:
        return items_of(given, name).ids if is_frame(given) else given

    return RequestRules(
        allow=ids(allow, "allow"),
        deny=ids(deny, "deny"),
        where=where,
        candidates=ids(candidates, "candidates"),
        new_only=new_only,
        shaping=shaping,
    )


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        log.warning("%s", note)
