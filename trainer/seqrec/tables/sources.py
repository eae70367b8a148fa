"""From a file, a folder or a glob to a list of files."""

import glob
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from seqrec.errors import InputError, did_you_mean
from seqrec.store.storage import local_path

log = logging.getLogger(__name__)

_TABLE_NAME = re.compile(r"\.(csv|tsv|tab|txt|dat|data|jsonl|ndjson|json|parquet|pq)(\.gz)?$", re.I)
# An unpacked MovieLens set has its ratings beside tables that are no events.
_MOVIELENS = {"ratings.dat": "movies.dat", "ratings.csv": "movies.csv", "u.data": "u.item"}


def find_files(uri: str, exclude: Iterable[Path] = ()) -> list[Path]:
    """In the order of their names, which settles ties in time. Nothing under `exclude` is taken."""
    path = local_path(uri)
    if path.exists():
        matches = [path]
    elif glob.has_magic(str(path)):
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        matches = [match for match in matches if not match.name.startswith("_")]
    else:
        siblings = [str(sibling) for sibling in path.parent.glob("*")]
        hint = did_you_mean(str(path), siblings) or " Check the path."
        raise InputError(f"{path} does not exist.{hint}")
    banned = {folder.resolve() for folder in exclude}
    matches = [match for match in matches if banned.isdisjoint(match.resolve().parents)]
    files = {
        file for each in matches for file in (_walk(each, banned) if each.is_dir() else [each])
    }
    if not files:
        raise InputError(
            f"No data files were found at {uri}. Name a CSV, TSV, Parquet or JSON Lines file, "
            "or a folder or a glob of them."
        )
    return sorted(files, key=_natural_order)


def _walk(folder: Path, banned: set[Path]) -> list[Path]:
    if folder.resolve() in banned:
        return []
    # So that a link back to this folder is not followed for ever.
    banned = banned | {folder.resolve()}
    for ratings, beside in _MOVIELENS.items():
        if (folder / ratings).is_file() and (folder / beside).is_file():
            log.info("%s is a MovieLens folder: reading only %s.", folder, ratings)
            return [folder / ratings]
    files, skipped = [], []
    for path in sorted(folder.iterdir()):
        if path.name.lower().startswith((".", "_", "~$", "readme", "license")):
            continue
        if path.is_dir():
            files += _walk(path, banned)
        elif _TABLE_NAME.search(path.name):
            files.append(path)
        else:
            skipped.append(path)
    if skipped:
        log.warning("Skipped %d file(s) without a table's extension: %s", len(skipped), skipped[0])
    return files


def _natural_order(path: Path) -> tuple[list[str | int], Path]:
    """`day-2` comes before `day-10`."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if i % 2 else piece.lower() for i, piece in enumerate(pieces)], path
