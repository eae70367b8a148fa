"""Answering the requests for lists: the arm, the live events, the list's id and its logging."""

import math
import time
import uuid
from dataclasses import dataclass, replace

from seqrec.contracts import Answer, Ask, Json
from seqrec.serving.http.arms import Arm, ArmRouter
from seqrec.serving.http.batcher import RequestBatcher
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import RecommendRequest, SimilarRequest
from seqrec.serving.live.service import LiveService, ShownList
from seqrec.serving.loaded_model import LoadedModel, answer_json, scored_items
from seqrec.serving.rules import RequestRules


@dataclass(frozen=True)
class ListHandler:
    """Makes the answers of /v1/recommend and /v1/similar, and logs them if the server is live."""

    batcher: RequestBatcher
    router: ArmRouter
    live: LiveService | None
    metrics: ServerMetrics

    async def recommend(self, body: RecommendRequest) -> Json:
        rules = body.rules(body.new_only)
        arm = self.router.choose(body.user, body.session)
        list_id = _new_list_id()
        as_of = None

        def prepare(loaded: LoadedModel) -> Ask:
            nonlocal as_of
            ask = loaded.ask(
                rules,
                body.k,
                body.as_of,
                body.user,
                body.history,
                session=body.session,
                explain=body.explain,
                context=self.router.context_for(loaded, body.context or {}),
            )
            as_of = ask.as_of
            if arm.baseline:
                ask = replace(ask, baseline=arm.baseline)
            return self.live.with_events(ask) if self.live else ask

        def finish(loaded: LoadedModel, ask: Ask, answer: Answer) -> Json:
            if not math.isfinite(sum(answer.scores)):
                raise ValueError("The model gave a score that is not finite.")
            own_fields = {
                "arm": arm.name if self.router.split else None,
                "degraded": self.live is not None and ask.live is None,
            }
            return answer_json(answer) | _shared_fields(loaded, rules, list_id) | own_fields

        reply = await self.batcher.submit(prepare, finish, arm.model)
        self.metrics.count_list(arm.name, reply["popular"], reply["degraded"])
        if self.live:
            self.live.log_list(self._shown_to_visitor(reply, body, arm, as_of))
        return reply

    async def similar(self, body: SimilarRequest) -> Json:
        rules = body.rules()
        list_id = _new_list_id()

        def make(loaded: LoadedModel) -> Json:
            items = scored_items(*loaded.similar(body.item, rules, body.k))
            return {"items": items, **_shared_fields(loaded, rules, list_id)}

        reply = await self.batcher.submit(make)
        if self.live:
            self.live.log_list(_shown(reply))
        return reply

    def _shown_to_visitor(
        self, reply: Json, body: RecommendRequest, arm: Arm, as_of: float | None
    ) -> ShownList:
        shown = _shown(reply)
        split = self.router.split
        return replace(
            shown,
            time=shown.time if as_of is None else as_of,
            user=body.user,
            session=body.session,
            arm=arm.name,
            experiment=split.experiment if split else None,
            split=str(split) if split else None,
        )


def _new_list_id() -> str:
    """It is a system call, during which the scoring thread would lose the GIL."""
    return uuid.uuid4().hex


def _shared_fields(loaded: LoadedModel, rules: RequestRules, list_id: str) -> Json:
    return {
        "list_id": list_id,
        "model_version": loaded.target.version,
        "unknown_candidates": loaded.unknown_candidates(rules),
        "unknown_pins": loaded.unknown_pins(rules),
    }


def _shown(reply: Json) -> ShownList:
    """A list's record, without whom it was for."""
    now = time.time()
    return ShownList(
        list_id=reply["list_id"],
        shown=now,
        time=now,
        user=None,
        session=None,
        items=[each["item"] for each in reply["items"]],
        model_version=reply["model_version"],
    )
