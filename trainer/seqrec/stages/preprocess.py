"""Preprocess: from the parts to what training and evaluation read."""

import logging
from pathlib import Path

from seqrec.contracts import Json
from seqrec.stages.ingest import open_parts
from seqrec.stages.run import Job, Run
from seqrec.store.artifacts import Artifact

log = logging.getLogger(__name__)


def preprocess(run: Run) -> Artifact:
    def write(folder: Path) -> Json:
        return run.task.preprocess([part.folder for part in open_parts(run)], run.recipe, folder)

    inputs = {"ingest": run.artifact("ingest").key}
    config = run.config(lambda key: key.startswith("data."))
    artifact = run.produce(Job("preprocess", inputs, config), write)
    for name, facts in artifact.summary.items():
        log.info("preprocess: %s: %s", name, _describe(facts))
    return artifact


def _describe(facts: Json | str) -> str:
    if isinstance(facts, str):
        return facts
    return ", ".join(
        f"{value:,} {name.replace('_', ' ')}" if isinstance(value, int) else f"{name} {value}"
        for name, value in facts.items()
        if value
    )
