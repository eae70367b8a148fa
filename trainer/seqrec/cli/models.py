"""`seqrec models`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqrec.cli.common import (
    JsonOption,
    ModelArgument,
    StoreOption,
    print_json,
    print_table,
    print_yaml,
)

if TYPE_CHECKING:
    from seqrec.store.registry import Registry

app = typer.Typer(help="List, show, promote and roll back registered models.", no_args_is_help=True)


def _registry(store: str | None) -> Registry:
    from seqrec.store.registry import Registry
    from seqrec.store.storage import open_storage

    return Registry(open_storage(store))


@app.command("list")
def list_models(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this model.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the versions of every model, or of one."""
    registry = _registry(store)
    keys = ("model", "version", "aliases", "created", "run_id", "goal", "metrics")
    versions = [
        {key: details[key] for key in keys}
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
    named = [version["model"], version["version"], aliases, version["created"]]
    return [*named, goal, *figures, version["run_id"]]


@app.command()
def show(model: ModelArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show a version's metrics, lineage and recipe, and the log of promotions."""
    registry = _registry(store)
    details = registry.describe(registry.resolve(model))
    (print_json if as_json else print_yaml)(details)


@app.command()
def promote(
    model: Annotated[str, typer.Argument(metavar="NAME@VERSION")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a version the champion. Repeating it is harmless."""
    found, move = _registry(store).promote(model)
    _print_champion(found.name, found.number, move is not None, as_json)


@app.command()
def rollback(name: str, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Go back to the champion before this one."""
    _print_champion(name, _registry(store).rollback(name).after, True, as_json)


def _print_champion(name: str, version: int, changed: bool, as_json: bool) -> None:
    if as_json:
        print_json({"model": name, "version": version, "changed": changed})
    else:
        print(f"{name}@{version} is {'now' if changed else 'already'} the champion.")
