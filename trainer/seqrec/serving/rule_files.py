"""Reading the business rules that hold for every request: id lists, a filter and shaping."""

import os
import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seqrec.serving.shaping.settings import NO_SHAPING, Shaping, read_shaping
from seqrec.store.locations import LocalPath, Location, PathOrUri, locate
from seqrec.tables.files.opening import open_table, table_version
from seqrec.tables.side_tables.id_lists import ItemList, read_items
from seqrec.tables.streams import NO_FLAGS, TextOptions

# Half a file can look whole, so a changed one is taken only once it has been left alone so long.
_SETTLE_SECONDS = 1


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
        """Parses only the files that have changed, and returns the same object if none has.

        After the first call, a file that is still being written keeps its old rules.
        """
        versions = {rule: table_version(file) for rule, file in self._files.items()}
        changed: dict[str, Any] = {}
        for rule, file in self._files.items():
            is_first = rule not in self._versions
            if not is_first and versions[rule] == self._versions[rule]:
                continue
            before = None if is_first else _local_status(file)
            # The cache would keep a week of a file that changes by the minute.
            with open_table(file, cached=False) as path:
                parsed = self._parse(rule, path)
            if before and _is_being_written(file, before):
                versions[rule] = self._versions[rule]
            else:
                changed[rule] = parsed
        if changed:
            self._rules = replace(self._rules, **changed)
        self._versions = versions
        return self._rules

    def _parse(self, rule: str, path: Path) -> ItemList | Shaping:
        if rule == "shaping_file":
            return read_shaping(path, self._text)
        return replace(read_items(path, self._text), source=str(self._files[rule]))


def _local_status(file: Location) -> os.stat_result | None:
    """None for an object or a table, which change all at once."""
    return file.path.stat() if isinstance(file, LocalPath) and file.path.is_file() else None


def _is_being_written(file: Location, before: os.stat_result) -> bool:
    """Waits to see whether it changes again in place. One that a rename replaces was whole."""
    age = max(0, time.time() - before.st_mtime)
    time.sleep(max(0, _SETTLE_SECONDS - age))
    after = _local_status(file)
    if after is None or after.st_ino != before.st_ino:
        return False
    return (after.st_mtime_ns, after.st_size) != (before.st_mtime_ns, before.st_size)
