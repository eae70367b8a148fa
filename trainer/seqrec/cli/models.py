"""`seqrec models`: the registry's versions and aliases."""

from __future__ import annotations

import os
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqrec.cli.common import (
    JsonOption,
    ModelArgument,
    SettingsOption,
    StoreOption,
    open_store,
    print_details,
    print_json,
    print_notes,
    print_table,
    read_settings,
)

if TYPE_CHECKING:
    from seqrec.store.registry import Registry

app = typer.Typer(
    help="List, compare, promote and roll back registered models.", no_args_is_help=True
)

ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the log.")]
_LISTED = (
    "model",
    "version",
    "aliases",
    "pinned",
    "promoted",
    "created",
    "run_id",
    "goal",
    "metrics",
)


def _registry(store: str | None) -> Registry:
    from seqrec.store.registry import Registry

    return Registry(open_store(store))


@app.command("list")
def list_models(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this model.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the versions of every model, or of one."""
    registry = _registry(store)
    versions = [
        {key: details[key] for key in _LISTED}
        for model in (registry.names() if name is None else [name])
        for details in map(registry.describe, registry.versions(model))
    ]
    if as_json:
        print_json({"models": versions})
    elif not versions:
        print(f"There are no models in {registry.storage.uri()}. Train one with `seqrec run`.")
    else:
        header = ["model", "version", "aliases", "created", "metric", "valid", "test", "run"]
        print_table(header, map(_list_row, versions))


def _list_row(version: dict[str, Any]) -> list[object]:
    goal = version["goal"]
    figures = [metrics[goal] if metrics else "-" for metrics in version["metrics"].values()]
    aliases = ",".join(version["aliases"]) or "-"
    if version["pinned"]:
        aliases += " (pinned)"
    named = [version["model"], version["version"], aliases, version["created"]]
    return [*named, goal, *figures, version["run_id"]]


@app.command()
def show(model: ModelArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show a version's metrics, gate, lineage and recipe, and the log of moves."""
    registry = _registry(store)
    print_details(registry.describe(registry.resolve(model)), as_json)


@app.command()
def promote(
    model: Annotated[str, typer.Argument(metavar="NAME@VERSION")],
    alias: Annotated[str, typer.Option(metavar="NAME", help="The alias to set.")] = "champion",
    reason: ReasonOption = "promoted by hand",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a version the champion, whatever the gate said, or give it another alias."""
    registry = _registry(store)
    found, moved, unpinned = registry.promote(model, alias, reason)
    role = "the champion" if alias == "champion" else alias
    text = f"is now {role}." if moved else f"is already {role}."
    if unpinned:
        text += " The pin is lifted."
    _announce(registry, found.name, found.number, moved, as_json, text, alias)


@app.command()
def rollback(
    name: str,
    reason: ReasonOption = "rolled back",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go back to the champion before this one, and pin it."""
    registry = _registry(store)
    text = f"is now the champion, and is pinned until `seqrec models unpin {name}`."
    version = registry.rollback(name, reason)
    usual = (
        f"seqrec recommend {name} --all --newest-histories --store {quote(registry.storage.uri())}"
    )
    command = registry.index(name).publish_command or f"{usual} --output URI"
    text += f"\nServers follow by themselves. To publish its lists, run:\n  {command}"
    _announce(registry, name, version, True, as_json, text, publish_command=command)


@app.command()
def pin(
    name: str,
    reason: ReasonOption = "pinned by hand",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep runs from replacing the champion."""
    registry = _registry(store)
    _announce(registry, name, *registry.set_pin(name, True, reason), as_json, "is pinned.")


@app.command()
def unpin(
    name: str,
    reason: ReasonOption = "unpinned by hand",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let runs replace the champion again."""
    registry = _registry(store)
    _announce(registry, name, *registry.set_pin(name, False, reason), as_json, "is not pinned.")


@app.command()
def accept(
    name: str,
    days: Annotated[
        list[str] | None, typer.Argument(metavar="[DAY]...", help="Like 2026-03-04. Default: all.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take days out of quarantine, so that runs use their events and expect more like them."""
    registry = _registry(store)
    accepted = registry.accept(name, days or [])
    _push(registry, name)
    if as_json:
        print_json({"model": name, "accepted": {str(each.day): each.reason for each in accepted}})
        return
    for each in accepted:
        print(f"{each.day} is accepted, although {each.reason}.")
    print("The next run will use those events." if accepted else "There is nothing to accept.")


@app.command()
def export(
    model: ModelArgument,
    embeddings: Annotated[
        str, typer.Option(metavar="URI", help="The Parquet file for the items' vectors.")
    ],
    user_embeddings: Annotated[
        str | None,
        typer.Option(metavar="URI", help="One for the users' too. `forget` cannot reach it."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the items' vectors for a vector database, and say which similarity to use."""
    from seqrec.stages.admin.export import export_embeddings

    result = export_embeddings(_registry(store), model, embeddings, user_embeddings)
    if as_json:
        print_json(result)
        return
    print(
        f"Wrote {result['items']:,} item vectors of {result['model']}@{result['model_version']}, "
        f"with {result['dimensions']} dimensions each."
    )
    if user_embeddings is not None:
        print(f"Wrote {result['users']:,} user vectors. `seqrec forget` cannot reach them there.")
    print(f"Similarity: {result['similarity']}", *result["notes"], sep="\n")


@app.command()
def sync(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this model.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring the MLflow at $MLFLOW_TRACKING_URI up to date with the store."""
    from seqrec.stages.tracking.sync import sync as sync_model
    from seqrec.telemetry.console import messages

    registry = _registry(store)
    names = registry.names() if name is None else [name]
    with messages(quiet=True):
        models = {model: sync_model(registry.storage, model) for model in names}
    if as_json:
        print_json({"models": models})
    else:
        rows = ([model, *pair] for model, versions in models.items() for pair in versions.items())
        print_table(["model", "version", "in MLflow"], rows)


def update_tracker(registry: Registry, name: str) -> None:
    """Let MLflow follow a change that a command has made, or say why it cannot."""
    from seqrec.stages.tracking.sync import try_sync
    from seqrec.telemetry.console import messages

    with messages(quiet=True):
        tracking = try_sync(registry.storage, name)
    if tracking is None and registry.index(name).tracked:
        fix = f"Set MLFLOW_TRACKING_URI, and run `seqrec models sync {name}`."
        print_notes([f"MLflow has not been told of this. {fix}"])


def _push(registry: Registry, name: str) -> None:
    from seqrec.stages.run.monitoring import push_model
    from seqrec.telemetry.console import messages

    with messages(quiet=True):
        push_model(registry.storage, name, os.environ.get("SEQREC_PUSHGATEWAY"))


def _announce(
    registry: Registry,
    name: str,
    version: int,
    changed: bool,
    as_json: bool,
    text: str,
    alias: str = "champion",
    **more: str,
) -> None:
    """Tell the Pushgateway, MLflow and the user of a move of an alias or a pin."""
    _push(registry, name)
    update_tracker(registry, name)
    if as_json:
        pinned = registry.index(name).pin is not None
        moved = {"model": name, "version": version, "alias": alias, "changed": changed}
        print_json({**moved, "pinned": pinned, **more})
    else:
        print(f"{name}@{version} {text}")


@app.command()
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A model, as NAME@3 or NAME@ALIAS.")],
    data: Annotated[str, typer.Option(metavar="URI", help="A file, a folder or a glob.")],
    second: Annotated[str | None, typer.Argument(metavar="B", help="One to set beside it.")] = None,
    settings: SettingsOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score one or two versions on new data, without training."""
    from seqrec.stages.admin.compare import compare as compare_versions
    from seqrec.telemetry.console import messages

    references = [first] if second is None else [first, second]
    with messages(quiet=True):
        result = compare_versions(_registry(store), references, data, read_settings(settings))
    if as_json:
        print_json(result)
        return
    metrics = result["metrics"]
    shown = dict.fromkeys(metric for each in metrics.values() for metric in each)
    print_table(
        ["metric", *metrics], ([m, *(each.get(m) for each in metrics.values())] for m in shown)
    )
    print(f"\n{result['examples']:,} examples. {result['protocol']}")
    if second is not None:
        a, b = metrics
        low, high = result["gain_interval"]
        print(
            f"{a} gains {result['gain']:+.4f} {result['goal']} over {b} "
            f"(95% interval {low:+.4f} to {high:+.4f})."
        )
