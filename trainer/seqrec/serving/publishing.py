"""Writing the champion's lists for everyone, after a run."""

import logging
import shlex
from collections.abc import Mapping
from os import PathLike
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from seqrec.contracts import Json
from seqrec.errors import InputError, did_you_mean
from seqrec.serving.batch import BatchRequest
from seqrec.serving.loaded_model import LoadedModel, resolve_model
from seqrec.serving.rule_files import RuleFiles
from seqrec.serving.rules import RequestRules
from seqrec.serving.shaping.settings import Shaping
from seqrec.serving.user_lists import ListRequest
from seqrec.store.backends.storage import Storage
from seqrec.store.locations import PathOrUri, absolute
from seqrec.store.registry import CHAMPION, Index, Registry
from seqrec.tables.streams import Quotes, TextOptions
from seqrec.tables.writing import check_output, table_suffix, write_table

log = logging.getLogger(__name__)

_RULE_FILES = ("allow", "deny", "items", "shaping")


class Publication(BaseModel):
    """Where a run publishes its lists, and how: the flags of `seqrec recommend --all`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    output: str
    k: PositiveInt | None = None
    new_only: bool = False
    allow: str | None = None
    deny: str | None = None
    items: str | None = None
    where: str | None = None
    shaping: str | None = None
    encoding: str | None = None
    quotes: Quotes | None = None

    @classmethod
    def of(cls, output: str | None, options: Mapping[str, object]) -> Self | None:
        """From `--publish` and its options. None if nothing is to be published."""
        if not output:
            if options:
                raise InputError("There are options for publishing, but no URI to publish to.")
            return None
        names = [name for name in cls.model_fields if name != "output"]
        if unknown := [name for name in options if name not in names]:
            hint = did_you_mean(unknown[0], names) or f" There are: {', '.join(names)}."
            if unknown[0].replace("-", "_") in Shaping.model_fields:
                hint = " Put it in a YAML file, and name that with the option shaping."
            raise InputError(f"Publishing has no option '{unknown[0]}'.{hint}")
        values = {"output": output, **options}
        for name in ("output", *_RULE_FILES):
            if (uri := values.get(name)) and isinstance(uri, str | PathLike):
                values[name] = absolute(uri)
        try:
            publication = cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"The option {first['loc'][0]} of publishing: {first['msg']}."
            ) from None
        table_suffix(publication.output)
        publication.text_options()
        if publication.where and not publication.items:
            raise InputError(
                "The option where of publishing needs a table. Name one with items=URI."
            )
        return publication

    def text_options(self) -> TextOptions:
        """How the rule files are read. Raises if there is no such encoding."""
        return TextOptions(self.encoding, self.quotes, prefix="--publish-option ")

    def check(self, storage: Storage, inputs: Mapping[str, PathOrUri | None]) -> None:
        """Refuse an output on or inside a run's inputs, the rule files or the store's folders."""
        rule_files = {f"the option {name}": getattr(self, name) for name in _RULE_FILES}
        check_output(self.output, {**inputs, **rule_files}, storage)

    def command(self, name: str, store: str) -> str:
        """The command that publishes these lists again."""
        words = ["seqrec", "recommend", name, "--all", "--newest-histories", "--store", store]
        for option, value in self.model_dump(exclude_defaults=True).items():
            flag = "-k" if option == "k" else f"--{option.replace('_', '-')}"
            words += [flag] if value is True else [flag, str(value)]
        return shlex.join(words)

    def publish(self, storage: Storage, name: str) -> Json | None:
        """Write the lists, from the newest sound histories. None if there is no champion."""
        registry = Registry(storage)
        if CHAMPION not in registry.index(name).aliases:
            log.warning("Nothing is published, because '%s' has no champion yet.", name)
            return None
        target = resolve_model(storage, name, newest_histories=True)
        text = self.text_options()
        files = RuleFiles(self.allow, self.deny, self.items, self.where, text, self.shaping)
        loaded = LoadedModel.open(storage, target, files.read())
        request = BatchRequest(loaded, ListRequest(RequestRules(new_only=self.new_only), self.k))
        rows = write_table(request.frames(request.for_everyone()), self.output)

        def remember(index: Index) -> None:
            index.publish_command = self.command(name, storage.uri())

        registry.change(name, remember)
        log.info(
            "publish: %d rows of version %d, from the histories of version %d, are in %s. %s",
            *(rows, target.version, target.histories_version, self.output),
            " ".join(request.notes()),
        )
        versions = {"model_version": target.version, "histories_version": target.histories_version}
        return {"output": self.output, "rows": rows, **versions}
