"""Building shaped lists from a recommender's plain ones, an item at a time.

Everything here goes by ranks and never by scores, whose scale differs from model to model. The
model's order is fetched only as deep as it can change the list: when the pool of fetched items
does not settle the next choice, the recommender is asked again, without the items that are
in the pool or that a full cap rules out.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import cast

import numpy as np
from numpy.typing import NDArray

from seqrec.contracts import Answer, Ask, Explanation, ItemVectors, Mask
from seqrec.serving.catalogue import Rows, mask_of
from seqrec.serving.item_table import ColumnValues
from seqrec.serving.shaping.shape import ListShape, ShapedAsk

Answerer = Callable[[Sequence[Ask]], list[Answer]]

REACH = 10_000
"""Each item is chosen from the best this many that are left, which bounds what a boost costs."""
CONTENDERS = 100
"""Diversity chooses each item from the best this many that are left, after the boosts."""

_DEEPER = 8
# A list under construction may hold a mask of the catalogue, and a pool twice as deep as REACH.
_LISTS_AT_ONCE = 64


def shaped_answers(asks: Sequence[Ask], answer: Answerer) -> list[Answer]:
    """A list for each request. Those that need more items at the same time share one call."""
    builders = {
        index: ListBuilder(ask, ask.shape)
        for index, ask in enumerate(asks)
        if isinstance(ask, ShapedAsk) and ask.shape
    }
    plain = [index for index in range(len(asks)) if index not in builders]
    answers = dict(zip(plain, answer([asks[at] for at in plain]), strict=True)) if plain else {}
    while builders:
        group = {index: builders.pop(index) for index in list(islice(builders, _LISTS_AT_ONCE))}
        waiting = list(group.values())
        while waiting:
            questions = [builder.questions() for builder in waiting]
            replies = iter(answer([ask for some in questions for ask in some]))
            for builder, some in zip(waiting, questions, strict=True):
                builder.take(*islice(replies, len(some)))
            waiting = [builder for builder in waiting if not builder.is_done]
        answers |= {index: builder.answer() for index, builder in group.items()}
    return [answers[index] for index in range(len(asks))]


def _first_depth(wanted: int, lift: float) -> int:
    """A guess that mostly spares a second call. The list does not depend on it."""
    return 64 + 2 * math.ceil(wanted * min(lift, _DEEPER))


class _Cap:
    """How many of a list's items have each value of one column."""

    def __init__(self, column: ColumnValues, limit: int) -> None:
        self._column = column
        self._limit = limit
        self._counts = Counter[int]()
        self._full: list[int] = []

    def add(self, row: int) -> bool:
        """Count an item. Returns whether that fills the cap for one of its values."""
        codes = self._column.of(np.array([row]))[1].tolist()
        self._counts.update(codes)
        filled = [code for code in codes if self._counts[code] == self._limit]
        self._full += filled
        return bool(filled)

    def blocks(self, rows: Rows) -> Mask:
        """[rows] Which of these items have a value whose cap is full."""
        indices, codes = self._column.of(rows)
        return mask_of(indices[np.isin(codes, self._full)], len(rows))

    def blocked(self, size: int) -> Mask:
        """[size] The same for the whole catalogue."""
        return self._column.having(self._full, size)


class ListBuilder:
    """One shaped list in the making. Answer its `questions` with `take` until it `is_done`."""

    def __init__(self, ask: Ask, shape: ListShape) -> None:
        self.is_done = False
        self._ask = ask
        self._shape = shape
        self._caps = [_Cap(column, limit) for column, limit in shape.caps.items()]
        self._most_lift = math.prod(factor for _, factor in shape.boosts if factor > 1)
        self._contenders = CONTENDERS if shape.diversity else 1
        self._least_depth = _first_depth(ask.k + self._contenders, self._most_lift)
        self._depth = self._least_depth
        self._is_exhausted = False
        self._first_reply: Answer | None = None
        # For each row that has been fetched, the reply that it came in and its index there.
        self._origins: dict[int, tuple[Answer, int]] = {}
        # The row at each pinned position.
        self._pinned: dict[int, int] = {}
        self._chosen: list[int] = []
        # The pool, in the model's order: the items that have been chosen, and those that may be.
        self._rows = np.empty(0, np.int64)
        self._factors = np.empty(0)
        self._is_chosen = np.empty(0, bool)

    def questions(self) -> list[Ask]:
        """A request for the model's next best items and, at the start, one for the pinned ones."""
        ask = self._ask
        if self._first_reply is not None:
            return [replace(ask, k=self._depth, allowed=self._not_yet_fetched())]
        questions = [replace(ask, k=self._depth)]
        if pins := [row for row, position in self._shape.pins if position < ask.k]:
            allowed = self._allowed()
            allowed &= mask_of(np.array(pins), len(allowed))
            # Like a candidate, a pin shows also if the user has had it, unless they ask otherwise.
            pins_only = replace(ask, k=len(pins), allowed=allowed, explain=False)
            questions.append(replace(pins_only, new_only=bool(ask.new_only)))
        return questions

    def take(self, best: Answer, pinned: Answer | None = None) -> None:
        """Go on with the answers to `questions`, as far as they reach."""
        self._first_reply = self._first_reply or best
        rows = self._shape.items.recommender.rows(best.items)
        self._origins |= {row: (best, at) for at, row in enumerate(rows.tolist())}
        self._is_exhausted = len(rows) < self._depth
        if pinned is not None:
            self._place_pins(pinned)
        self._extend_pool(rows[~np.isin(rows, list(self._pinned.values()))])
        while len(self._chosen) + len(self._pinned) < self._ask.k:
            contenders = self._settled_contenders()
            if contenders is None:
                # A pool that boosts leave unsettled is large. One that caps have emptied is not.
                self._depth = max(self._least_depth, min(_DEEPER * len(self._rows), REACH))
                return
            if not len(contenders):
                break
            self._choose(self._most_varied(contenders))
        self.is_done = True

    def answer(self) -> Answer:
        """The list, with the model's own scores. In a short one, pins move up to close the gaps."""
        rows = list(self._chosen)
        for position, row in sorted(self._pinned.items()):
            rows.insert(position, row)
        origins = [self._origins[row] for row in rows]
        first = cast(Answer, self._first_reply)
        return replace(
            first,
            items=[reply.items[at] for reply, at in origins],
            scores=[reply.scores[at] for reply, at in origins],
            explanations=None if first.explanations is None else list(map(self._explain, rows)),
        )

    def _explain(self, row: int) -> Explanation:
        if row in self._pinned.values():
            return Explanation(["pinned"], [])
        reply, at = self._origins[row]
        explanation = cast(list[Explanation], reply.explanations)[at]
        factor = self._factors_of(np.array([row]))[0]
        if factor == 1:
            return explanation
        rule = "lifted" if factor > 1 else "buried"
        return replace(explanation, sources=[*explanation.sources, rule])

    def _allowed(self) -> Mask:
        allowed = self._ask.allowed
        return np.ones(len(self._shape.items), bool) if allowed is None else allowed.copy()

    def _not_yet_fetched(self) -> Mask:
        mask = self._allowed()
        mask &= ~mask_of(np.array(list(self._origins)), len(mask))
        for cap in self._caps:
            mask &= ~cap.blocked(len(mask))
        return mask

    def _place_pins(self, reply: Answer) -> None:
        rows = self._shape.items.recommender.rows(reply.items)
        unplaced = {row: at for at, row in enumerate(rows.tolist())}
        for row, position in self._shape.pins:
            is_free = position < self._ask.k and position not in self._pinned
            if is_free and row in unplaced and not self._is_capped(np.array([row]))[0]:
                # A ranker compares its candidates, so a score among the best ones says more.
                self._origins.setdefault(row, (reply, unplaced.pop(row)))
                self._pinned[position] = row
                for cap in self._caps:
                    cap.add(row)

    def _is_capped(self, rows: Rows) -> Mask:
        is_capped = np.zeros(len(rows), bool)
        for cap in self._caps:
            is_capped |= cap.blocks(rows)
        return is_capped

    def _factors_of(self, rows: Rows) -> NDArray[np.float64]:
        factors = np.ones(len(rows))
        for meets, factor in self._shape.boosts:
            factors[meets.first(len(self._shape.items))[rows]] *= factor
        return factors

    def _extend_pool(self, rows: Rows) -> None:
        rows = rows[~self._is_capped(rows)]
        self._rows = np.append(self._rows, rows)
        self._factors = np.append(self._factors, self._factors_of(rows))
        self._is_chosen = np.append(self._is_chosen, np.zeros(len(rows), bool))

    def _settled_contenders(self) -> Rows | None:
        """The best of the pool by boosted rank. None if an item not yet fetched could be one."""
        left = np.flatnonzero(~self._is_chosen)[:REACH]
        boosted_ranks = (left + 1) / self._factors[left]
        best = np.argsort(boosted_ranks, kind="stable")[: self._contenders]
        if not self._is_exhausted and len(left) < REACH:
            best_unfetched = (len(self._rows) + 1) / self._most_lift
            if len(best) < self._contenders or boosted_ranks[best[-1]] > best_unfetched:
                return None
        return left[best]

    def _most_varied(self, contenders: Rows) -> int:
        """Maximal marginal relevance (Carbonell and Goldstein 1998), with ranks for both terms."""
        diversity = self._shape.diversity
        listed = [*self._pinned.values(), *self._chosen]
        if not (diversity and listed):
            return int(contenders[0])
        cosines = self._unit_vectors(self._rows[contenders]) @ self._unit_vectors(listed).T
        by_novelty = np.argsort(np.argsort(cosines.max(axis=1), kind="stable"))
        by_relevance = np.arange(len(contenders))
        return int(contenders[np.argmin((1 - diversity) * by_relevance + diversity * by_novelty)])

    def _unit_vectors(self, rows: Rows | list[int]) -> NDArray[np.float32]:
        vectors = cast(ItemVectors, self._shape.items.recommender).item_vectors(np.asarray(rows))
        lengths: NDArray[np.float32] = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / lengths.clip(min=1e-12)

    def _choose(self, index: int) -> None:
        row = int(self._rows[index])
        self._chosen.append(row)
        self._is_chosen[index] = True
        filled = [cap for cap in self._caps if cap.add(row)]
        for cap in filled:
            stays = self._is_chosen | ~cap.blocks(self._rows)
            self._rows = self._rows[stays]
            self._factors = self._factors[stays]
            self._is_chosen = self._is_chosen[stays]
