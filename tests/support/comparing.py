"""What a run's stages made, in a form that can be compared with another run's."""

import polars as pl

from seqrec.stages.evaluation.results import EXAMPLES
from seqrec.stages.run.context import Request, open_run
from seqrec.store.checksums import checksum


def contents(store, run_id, stage):
    """Each file of a stage's artifact. A table is its rows, however Parquet has grouped them."""
    folder = open_run(Request(store=str(store), run_id=run_id), False).artifact(stage).folder
    files = [folder / EXAMPLES] if stage == "evaluate" else sorted(folder.rglob("*.*"))
    return {str(path.relative_to(folder)): _content(path) for path in files}


def _content(path):
    return pl.read_parquet(path).write_json() if path.suffix == ".parquet" else checksum(path)
