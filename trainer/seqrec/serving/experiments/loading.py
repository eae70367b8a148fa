"""Reading a model's experiment from its logged lists and events."""

import polars as pl

from seqrec.errors import InputError, did_you_mean
from seqrec.serving.experiments.analysis import Experiment
from seqrec.serving.experiments.credit import credit_lists
from seqrec.serving.live.reading import read_events, read_lists
from seqrec.store.artifacts import open_artifact
from seqrec.store.backends.storage import Storage
from seqrec.store.registry import LATEST, Registry


def load_experiment(
    storage: Storage,
    model: str,
    name: str | None,
    since: float | None,
    window: float,
    target: str | None,
) -> Experiment:
    """The newest experiment, or that of this name. `target` is types with commas between them."""
    recipe_target = _recipe_target(storage, model)
    lists = read_lists(storage, model).lazy()
    events = read_events(storage, model).lazy()
    types = [each.strip() for each in (target or recipe_target or "").split(",") if each.strip()]
    if target:
        _check_types(types, events)
    credited = credit_lists(lists, events, types, window)
    if since is not None:
        credited = credited.filter(pl.col("time") >= since)
    return Experiment.newest(credited.collect(engine="streaming"), name)


def _recipe_target(storage: Storage, model: str) -> str | None:
    version = Registry(storage).resolve(f"{model}@{LATEST}").version
    return open_artifact(storage, version.model).summary["recipe"].get("data.target_events")


def _check_types(types: list[str], events: pl.LazyFrame) -> None:
    """A misspelt type would pass for one that nobody has reached."""
    known = events.select(pl.col("type").drop_nulls().unique()).collect()["type"].to_list()
    for name in types:
        if name not in known:
            raise InputError(
                f"--target: no event has the type '{name}'.{did_you_mean(name, known)}"
            )
