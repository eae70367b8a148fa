"""Joining the parts of an event log into one table, in which each row has its user."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.tables.columns import (
    cell_text,
    matching_columns,
    no_such_column,
    settle_ids,
    usual_columns,
)
from seqrec.tables.events.flushed import (
    EVENT_ID,
    IS_REPEAT,
    POSITION,
    beside_export,
    flushed_cells,
    is_flushed_part,
)
from seqrec.tables.events.part_files import EXTRA_PREFIX, EventPart, scan_parts
from seqrec.tables.events.returns import IS_RETURN, is_return, quantity_column
from seqrec.tables.events.roles import ROLES
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.events.users import PERSON, STAND_INS, choose_users
from seqrec.tables.partitioned import PartitionedFrame

EXTRAS_HASH = "extras hash"


class JoinedParts:
    """All the parts' rows as one table: an export's in file order, and then flushed live events.

    `keys` names further columns to have as text under `EXTRA_PREFIX`, each with the recipe key that
    asks for it.
    """

    def __init__(self, folders: list[Path], data: SourceSettings, keys: Mapping[str, str]) -> None:
        parts = [EventPart(folder) for folder in folders]
        self.export_parts = [part for part in parts if not is_flushed_part(part)]
        self.live_parts = [part for part in parts if is_flushed_part(part)]
        self.warnings: list[str] = []
        self._data = data
        self._type_column = next((name for name in keys if keys[name] == "data.event_type"), None)
        self.roles = {name: self._role_of(name, key) for name, key in keys.items()}
        self.cells, self.may_lack_users = self._join_all_parts()

    @property
    def is_live(self) -> pl.Expr:
        """Whether a row is a flushed live event."""
        return pl.col(IS_REPEAT).is_not_null() if self.live_parts else pl.lit(False)

    @cached_property
    def quantity_column(self) -> str | None:
        """The column that tells returns, if they are to be dropped. Rows then have IS_RETURN."""
        if self._data.keep_returns:
            return None
        forms = {part.form: part for part in self.export_parts}
        return next(filter(None, map(quantity_column, forms.values())), None)

    def require(self, role: str, key: str) -> None:
        """Refuse an export's files that lack the column of a role, which `key` needs."""
        if lacking := sum(role not in part.roles for part in self.export_parts):
            raise InputError(
                f"{key} is set, but {lacking:,} of {len(self.export_parts):,} files have no {role} "
                f"column. Name it with data.columns.{role}, or remove {key}."
            )

    def _join_all_parts(self) -> tuple[PartitionedFrame, bool]:
        """Live events have their users already, and have no say in how the export's are chosen."""
        if not self.live_parts:
            return self._join_parts(self.export_parts)
        export, may_lack = (
            self._join_parts(self.export_parts) if self.export_parts else (None, False)
        )
        live, live_may_lack = self._join_parts(self.live_parts)
        return beside_export(export, live).cached(), may_lack or live_may_lack

    def _join_parts(self, parts: list[EventPart]) -> tuple[PartitionedFrame, bool]:
        """The needed columns of all rows, and whether some may have no user."""
        id_names = self._id_names(parts)
        names = {
            kind: next(each[kind] for each in id_names.values() if kind in each)
            for kind in (PERSON, *STAND_INS)
            if any(kind in each for each in id_names.values())
        }

        def columns(part: EventPart) -> Iterator[pl.Expr]:
            yield from self._needed(part)
            yield from (part.ids(id_names[part.form].get(kind)).alias(kind) for kind in names)

        rows = scan_parts(parts, columns).cached()
        for name in ("item", *names):
            rows = settle_ids(rows, name)
        choice = choose_users(rows, names, self._data.keep_placeholders)
        self.warnings += choice.warnings
        rows = rows.with_columns(user=choice.user)
        if self.roles.get("user") == "user":
            rows = rows.with_columns(pl.col("user").alias(EXTRA_PREFIX + "user"))
        return rows.cached(), choice.may_lack

    def _id_names(self, parts: list[EventPart]) -> dict[Hashable, dict[str, str]]:
        """The columns of user ids, for each form of part.

        A file whose column of people is empty has fallen back on another. It still gets the one
        that the other files use, so that nobody has two ids.
        """
        parts = list({part.form: part for part in parts}.values())
        found = [part.id_names for part in parts]
        people = usual_columns(sorted({each[PERSON] for each in found if PERSON in each}), "user")
        replaced = {}
        for part, names in zip(parts, found, strict=True):
            if best := matching_columns(part.stored, people):
                if names.get(PERSON, best[0]) != best[0]:
                    replaced[names[PERSON]] = best[0]
                names[PERSON] = best[0]
        self.warnings += [
            f"Some files have '{unused}' but nothing in '{used}', which the others' users come "
            f"from. To take all users from the former, set data.columns.user={unused}."
            for unused, used in replaced.items()
        ]
        return {part.form: names for part, names in zip(parts, found, strict=True)}

    def _needed(self, part: EventPart) -> Iterator[pl.Expr]:
        yield pl.col("item", "time", "rating")
        for name in self.roles:
            yield self._text(part, name).alias(EXTRA_PREFIX + name)
        if is_flushed_part(part):
            yield pl.col(EXTRA_PREFIX + POSITION).alias(POSITION)
        if is_flushed_part(part) or self._has_event_ids:
            yield self._text(part, EVENT_ID).alias(EVENT_ID)
        if self.quantity_column:
            yield is_return(part).alias(IS_RETURN)
        if self._data.drop_duplicates:
            yield part.extras_hash().alias(EXTRAS_HASH)

    @cached_property
    def _has_event_ids(self) -> bool:
        """Whether the export has ids by which to recognise live events."""
        return bool(self.live_parts) and any(part.find(EVENT_ID) for part in self.export_parts)

    def _text(self, part: EventPart, name: str) -> pl.Expr:
        if is_flushed_part(part):
            own_name = "type" if name == self._type_column else self.roles.get(name) or name
            return flushed_cells(part, own_name)
        stored = part.find(name)
        return cell_text(part.table, stored) if stored else pl.lit(None, pl.String)

    def _role_of(self, name: str, key: str) -> str | None:
        """The role of a column that `key` names, which has to exist. Stand-ins count as users."""
        if not self.export_parts:
            return name if name in ROLES else None
        found = [part.find(name) for part in self.export_parts]
        if not any(found):
            names = list(dict.fromkeys(name for part in self.export_parts for name in part.stored))
            raise no_such_column("The data", name, names, key)
        if lacking := found.count(None):
            self.warnings.append(
                f"{lacking:,} of {len(found):,} files have no column '{name}', so {key} "
                "takes it as empty there."
            )
        if any(matching_columns(part.id_names.values(), [name]) for part in self.export_parts):
            return "user"
        return next((each for each in found if each in ROLES), None)
