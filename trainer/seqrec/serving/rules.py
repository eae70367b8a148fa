"""Business rules, as a mask over a model's catalogue that applies before the top k."""

import logging
import re
from collections.abc import Iterable, Sequence
from copy import copy
from decimal import Decimal
from functools import reduce
from typing import Self

import numpy as np
import polars as pl

from seqrec.contracts import Mask, Recommender
from seqrec.errors import InputError
from seqrec.serving.arguments import id_list
from seqrec.serving.catalogue import PerItem, ServedItems
from seqrec.serving.item_table import JoinedItemTable, require_table
from seqrec.serving.rule_files import StandingRules
from seqrec.serving.shaping.settings import NO_SHAPING, Shaping
from seqrec.serving.shaping.shape import ListShape
from seqrec.tables.columns import ROUNDED_ID
from seqrec.tables.side_tables.id_lists import ItemList
from seqrec.tables.side_tables.matching import loose

log = logging.getLogger(__name__)

_FILTER = "A filter on items"


class RequestRules:
    """One request's own rules. They narrow the standing rules, and never widen them.

    `candidates` are like `allow`, but they are all ranked, also those that the user has had.
    """

    def __init__(
        self,
        allow: Iterable[object] | None = None,
        deny: Iterable[object] | None = None,
        where: str | None = None,
        candidates: Iterable[object] | None = None,
        new_only: bool = False,
        shaping: Shaping = NO_SHAPING,
    ) -> None:
        self.allow = id_list(allow, "allow")
        self.deny = id_list(deny, "deny")
        self.where = where
        self.candidates = id_list(candidates, "candidates")
        self.new_only = new_only
        self.shaping = shaping


class ItemFilter:
    """The standing rules on a catalogue. With a request's own, they give its mask and its shape.

    Making it logs a warning for each rule whose ids seem not to be the catalogue's.
    """

    def __init__(self, items: ServedItems, standing: StandingRules) -> None:
        self.items = items
        self.known = items.known
        self.ban_error: InputError | None = None
        """Set if the deny file misses items that it seems to mean. They are masked all the same."""
        for file in filter(None, (standing.allow, standing.items)):
            self.known.check(file.source, items.without_live(file.ids), "list", file.cells)
        self._rules = standing
        self._banned = None if standing.deny is None else self._banned_by(standing.deny)
        self._shaping = (standing.shaping_file, standing.shaping)
        self._join_to_items()
        # A mistake in the standing shaping is to show now, and not in every request.
        self.shape(RequestRules())
        if unknown := items.unknown(pin for each in self._shaping for pin in each.pins or ()):
            log.warning(
                "%d pinned item(s), like '%s', are in no list until the model knows them.",
                *(len(unknown), unknown[0]),
            )

    def with_recommender(self, recommender: Recommender) -> Self:
        """The same rules on a recommender whose items begin with these. It warns of nothing."""
        other = copy(self)
        other.items = ServedItems(recommender, self.items)
        other._join_to_items()
        return other

    def allowed(self, rules: RequestRules) -> Mask | None:
        """A mask of shape [items]. None allows everything."""
        size = len(self.items)
        masks = [] if self._standing is None else [self._standing.first(size)]
        for ids in (rules.allow, rules.candidates):
            if ids is not None:
                masks.append(self.items.among(ids, size))
        if rules.deny:
            self._check_ban(rules.deny)
            masks.append(~self.items.among(rules.deny, size))
            masks.append(~self.items.live_items_like(rules.deny, size))
        if rules.where is not None:
            masks.append(require_table(self._table, _FILTER).meeting(rules.where).first(size))
        return reduce(np.logical_and, masks) if masks else None

    def shape(self, rules: RequestRules) -> ListShape | None:
        """None leaves a list in the model's order."""
        return ListShape.of((*self._shaping, rules.shaping), self.items, self._table)

    def _join_to_items(self) -> None:
        table = self._rules.items
        self._table = None if table is None else JoinedItemTable(table, self.items)
        self._standing = self._standing_mask()

    def _standing_mask(self) -> PerItem | None:
        items = self.items
        standing = self._rules
        masks = []
        if standing.allow is not None:
            masks.append(_allowing(items, self.known.spelt(standing.allow.ids)))
        if self._banned is not None:
            masks.append(_banning(items, self._banned))
        if standing.where is not None:
            masks.append(require_table(self._table, _FILTER).meeting(standing.where))
        if not masks:
            return None
        return PerItem(len(items), lambda part: np.all([mask[part] for mask in masks], axis=0))

    def _check_ban(self, ids: list[str]) -> None:
        match = self.known.match(self.items.without_live(ids))
        if match.near:
            written, known = next(iter(match.near.items()))
            raise InputError(
                f"deny: {len(match.near):,} id(s) differ from the model's only in {match.cause()}, "
                f"like '{written}' for '{known}', and would ban nothing. Write them as it does."
            )
        if match.rounded:
            raise InputError(
                f"deny: {match.rounded:,} id(s) are rounded, like 1.23457E+11, and would ban "
                "nothing. Write all their digits."
            )

    def _banned_by(self, file: ItemList) -> list[str]:
        ids = self.known.spelt(file.ids)
        try:
            self.known.check(file.source, self.items.without_live(ids), "ban", file.cells)
        except InputError as error:
            self.ban_error = error
            for others in self.known.id_columns(file.cells, self.known.match(ids)).values():
                ids += others
            ids += _rounding_to(ids, self.items.recommender.items)
            # One id may nearly name several items, and a match gives one of them.
            while near := self.known.match(ids).near:
                ids += near.values()
        return ids


def _allowing(items: ServedItems, ids: list[str]) -> PerItem:
    distinct = list(dict.fromkeys(ids))
    count = len(distinct)
    positions = items.positions_in(distinct)
    return PerItem(len(items), lambda part: positions[part] < count)


def _banning(items: ServedItems, ids: list[str]) -> PerItem:
    """Nobody can be asked what was meant when a live item comes, so a near match bans it too."""
    distinct = list(dict.fromkeys(ids))
    count = len(distinct)
    positions = items.positions_in(distinct, key=loose)
    return PerItem(len(items), lambda part: positions[part] == count)


def _rounding_to(ids: Sequence[str], catalogue: pl.Series) -> list[str]:
    """The items that a spreadsheet could have rounded to one of these ids, like 1.23457E+11."""
    numbers = catalogue.cast(pl.Float64, strict=False)
    items = []
    for rounded in {each for each in ids if re.match(ROUNDED_ID, each)}:
        value = Decimal(rounded.replace(",", "."))
        last_digit = float(f"1e{value.as_tuple().exponent}")
        items += catalogue.filter((numbers - float(value)).abs() <= last_digit / 2).to_list()
    return items
