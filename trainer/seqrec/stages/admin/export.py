"""Exporting a version's item vectors and, if asked, its users'."""

from pathlib import Path

from seqrec import tasks
from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.store.artifacts import open_artifact
from seqrec.store.registry import Registry
from seqrec.tables.writing import check_output, write_table


def export_embeddings(
    registry: Registry, reference: str, item_output: str, user_output: str | None
) -> Json:
    """Write the vectors as Parquet, and return what `seqrec models export --json` prints."""
    storage = registry.storage
    _check_parquet(item_output)
    check_output(item_output, {}, storage)
    if user_output is not None:
        _check_parquet(user_output)
        check_output(user_output, {"--embeddings": item_output}, storage)
    found = registry.resolve(reference)
    model = open_artifact(storage, found.version.model)
    embeddings = tasks.load_embeddings(model.summary["task"], model.folder)
    users = None
    # Users first, so that a model that has none leaves no file behind.
    if user_output is not None:
        chunks = embeddings.users(open_artifact(storage, found.version.users).folder)
        users = write_table(chunks, user_output)
    items = embeddings.items()
    return {
        "model": found.name,
        "model_version": found.number,
        "items": write_table([items], item_output),
        "users": users,
        "dimensions": len(items["vector"][0]),
        "similarity": embeddings.similarity,
        "notes": embeddings.notes,
    }


def _check_parquet(uri: str) -> None:
    if Path(uri).suffix.lower() != ".parquet":
        raise InputError(f"{uri} cannot hold vectors. Name a file that ends in .parquet.")
