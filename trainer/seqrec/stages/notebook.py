"""What `seqrec.run` does for a caller in Python: it takes frames, and its result shows itself."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.stages.evaluation.report import template
from seqrec.stages.evaluation.results import REPORT
from seqrec.store.artifacts import find_artifact
from seqrec.store.backends.storage import Storage
from seqrec.store.locations import PathOrUri
from seqrec.store.locations.frames import frame_uri
from seqrec.store.registry import Registry
from seqrec.tables.frames import Frame, is_frame, write_frame


class FrameInputs(ExitStack):
    """A run's frames as Parquet files, which are deleted when the block ends.

    They lie in the store's scratch space, where `forget` finds those that a killed run has left.
    """

    def __init__(self, storage: Storage) -> None:
        super().__init__()
        self._storage = storage

    def data(self, data: PathOrUri | Frame | None) -> str | None:
        """The location of the events, which may be given as a frame."""
        location = self._located("data", data)
        if location is None or isinstance(location, str):
            return location
        raise InputError(
            f"data cannot be a {type(data).__name__}. Give a path, a URI, a Polars or pandas "
            "frame, or an Arrow table."
        )

    def options(self, values: Mapping[str, Any]) -> Json:
        """The values, with each frame or path among them as the text of its location."""
        return {key: self._located(key, value) for key, value in values.items()}

    def _located(self, name: str, value: Any) -> Any:
        if not is_frame(value):
            return os.fspath(value) if isinstance(value, os.PathLike) else value
        path = self.enter_context(self._storage.scratch()) / "frame.parquet"
        uri = self.enter_context(frame_uri(name, path))
        write_frame(value, path, uri)
        self._rename_in_log(path, uri)
        return uri

    def _rename_in_log(self, path: Path, uri: str) -> None:
        """A reader's warnings name the file that it was given, which the user has never seen."""

        def rename(record: logging.LogRecord) -> bool:
            record.msg = record.getMessage().replace(str(path), uri)
            record.args = ()
            return True

        for handler in logging.getLogger("seqrec").handlers:
            handler.addFilter(rename)
            self.callback(handler.removeFilter, rename)


class RunResult(dict[str, Any]):
    """What `seqrec run --json` prints, as a dictionary. A notebook shows it with the report."""

    def __init__(self, output: Json, report: str = "") -> None:
        super().__init__(output)
        self._report = report

    def _repr_html_(self) -> str:
        return template("result.html").render(result=self, report=self._report)


# A safe dumper knows dictionaries, but not their subclasses.
yaml.SafeDumper.add_representer(RunResult, yaml.SafeDumper.represent_dict)


def registered_report(storage: Storage, name: str, number: int) -> str:
    """The version's own report. It quotes no events, since `forget` cannot reach a notebook."""
    version = Registry(storage).index(name).versions.get(number)
    model = find_artifact(storage, version.model) if version else None
    page = model.read(REPORT) if model else None
    return (page or b"").decode()
