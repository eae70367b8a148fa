"""Reading the business rules that hold for every request: id lists, a filter and shaping."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seqrec.serving.shaping.settings import NO_SHAPING, Shaping, read_shaping
from seqrec.store.locations import PathOrUri, locate
from seqrec.tables.files.opening import open_table, table_version
from seqrec.tables.side_tables.id_lists import ItemList, read_items
from seqrec.tables.streams import NO_FLAGS, TextOptions


@dataclass(frozen=True)
class StandingRules:
    """The rules that hold for every request, as the files stood when they were read."""

    allow: ItemList | None = None
    deny: ItemList | None = None
    items: ItemList | None = None
    where: str | None = None
    """A condition on `items`."""
    shaping_file: Shaping = field(default_factory=Shaping)
    shaping: Shaping = field(default_factory=Shaping)
    """What flags or arguments add to the file's."""


class RuleFiles:
    """The files behind the standing rules, which can be read again cheaply."""

    def __init__(
        self,
        allow: PathOrUri | None = None,
        deny: PathOrUri | None = None,
        items: PathOrUri | None = None,
        where: str | None = None,
        text: TextOptions = NO_FLAGS,
        shaping_file: PathOrUri | None = None,
        shaping: Shaping = NO_SHAPING,
    ) -> None:
        uris = {"allow": allow, "deny": deny, "items": items, "shaping_file": shaping_file}
        self._files = {rule: locate(uri) for rule, uri in uris.items() if uri is not None}
        self._text = text
        self._versions: dict[str, Hashable] = {}
        self._rules = StandingRules(where=where, shaping=shaping)

    def read(self) -> StandingRules:
        """Parses only the files that have changed, and returns the same object if none has."""
        versions = {rule: table_version(file) for rule, file in self._files.items()}
        changed: dict[str, Any] = {}
        for rule, file in self._files.items():
            if rule not in self._versions or versions[rule] != self._versions[rule]:
                # The cache would keep a week of a file that changes by the minute.
                with open_table(file, cached=False) as path:
                    changed[rule] = self._parse(rule, path)
        if changed:
            self._rules = replace(self._rules, **changed)
        self._versions = versions
        return self._rules

    def _parse(self, rule: str, path: Path) -> ItemList | Shaping:
        if rule == "shaping_file":
            return read_shaping(path, self._text)
        return replace(read_items(path, self._text), source=str(self._files[rule]))
