"""Preprocess: the task splits the parsed data, and writes what training and evaluation read."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path

from seqrec.contracts import DAY_REPORT, EncodingTexts, Json
from seqrec.stages.ingest import open_parts
from seqrec.stages.inputs.parse_cache import forgotten_rows, make_parts
from seqrec.stages.inputs.sources import drop_copies, find_sources, report_left_out
from seqrec.stages.inputs.vector_cache import StoredVectors
from seqrec.stages.run.state import ArtifactSpec, Run
from seqrec.stages.screening import left_out_inputs, report_file, screen
from seqrec.store.checksums import checksum
from seqrec.tables.files.opening import open_table
from seqrec.tables.streams import first_bytes

log = logging.getLogger(__name__)


def preprocess(run: Run) -> Json:
    """Perform the stage, and return its keys of `--json`."""
    # A stage that has finished needs its side inputs no more.
    sides = {} if run.finished("preprocess") else run.task.sides(run.recipe)
    days = screen(run)
    inputs: Json = {"ingest": run.artifact("ingest").key} | left_out_inputs(run)
    paths = {DAY_REPORT: [report_file(run)]} if days and days.left_out else {}
    left_out = []
    cache = StoredVectors(run)

    def write(folder: Path) -> Json:
        folders = [part.folder for part in open_parts(run)]
        if not isinstance(run.task, EncodingTexts):
            return run.task.preprocess(folders, run.recipe, folder, paths)
        summary = run.task.preprocess_with_cache(folders, run.recipe, folder, paths, cache)
        cache.note_in(folder)
        return summary

    # The side tables stay open: a copy may last no longer, and errors name them as the user did.
    with ExitStack() as stack:
        for name, side in sides.items():
            if side.is_data:
                found = find_sources(run, side.uri)
                sources, copies = drop_copies(run, found.sources)
                left_out += report_left_out(run, "preprocess", found.left_out + copies)
                parts = make_parts(run, sources)
                inputs[name] = [f"{part.key} less {forgotten_rows([part])}" for part in parts]
                paths[name] = [part.folder for part in parts]
            else:
                path = stack.enter_context(open_table(side.uri))
                if not (path.is_file() and os.access(path, os.R_OK)):
                    first_bytes(path)  # Raises the error that says why.
                inputs[name] = [checksum(path)]
                paths[name] = [path]
        config = run.config(lambda key: key.startswith("data."))
        artifact = run.produce(ArtifactSpec("preprocess", inputs, config), write)
    cache.reserve_noted(artifact)
    for name, facts in artifact.summary.items():
        log.info("preprocess: %s: %s", name, _describe(facts))
    return {
        "split": artifact.summary,
        "left_out_of_sides": left_out,
        "days": days and days.model_dump(mode="json"),
    }


def _describe(facts: Json | str) -> str:
    if isinstance(facts, str):
        return facts
    return ", ".join(
        f"{value:,} {name.replace('_', ' ')}" if isinstance(value, int) else f"{name} {value}"
        for name, value in facts.items()
        if value
    )
