"""`seqrec store`, `seqrec models prune` and `seqrec forget`."""

from typing import Annotated, Any

import typer

from seqrec.cli.common import (
    EncodingOption,
    JsonOption,
    QuotesOption,
    StoreOption,
    open_store,
    print_json,
    print_table,
    text_options,
)
from seqrec.cli.models import update_tracker
from seqrec.errors import Damaged, InputError

app = typer.Typer(help="Clean the store, and check it.", no_args_is_help=True)

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")]


@app.command()
def gc(
    resumable: Annotated[
        str, typer.Option(metavar="DURATION", help="How long an unfinished run can be resumed.")
    ] = "7d",
    dry_run: DryRunOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove what no version and no live run needs."""
    from seqrec.settings import duration_seconds
    from seqrec.stages.admin.retention import collect_garbage
    from seqrec.telemetry.console import messages

    seconds = duration_seconds(resumable)
    if seconds is None:
        raise InputError(f"--resumable cannot be '{resumable}'. Write it like 36h or 7d.")
    with messages(quiet=False):
        result = collect_garbage(open_store(store), dry_run, seconds)
    if as_json:
        print_json(result)
    else:
        _print_removed(result)


@app.command()
def verify(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Check every checksum, and name the damaged files."""
    from seqrec.store.housekeeping import verification

    result = verification.verify(open_store(store))
    if as_json:
        print_json(result)
    elif result["damaged"]:
        print_table(["fault", "file"], ([d["fault"], d["file"]] for d in result["damaged"]))
    else:
        print(f"All {result['files']:,} files are whole.")
    if result["damaged"]:
        raise Damaged(
            f"{len(result['damaged']):,} file(s) are damaged, the first being "
            f"{result['damaged'][0]['file']}. Restore them from a copy."
        )


def prune(
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="Keep the newest N versions.")],
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this model.")] = None,
    dry_run: DryRunOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove old versions, but none that an alias, a rollback or a live run needs."""
    from seqrec.stages.admin import retention
    from seqrec.store.registry import Registry
    from seqrec.telemetry.console import messages

    storage = open_store(store)
    with messages(quiet=False):
        result = retention.prune(storage, name, keep, dry_run)
    for model, versions in result["models"].items():
        if versions["pruned"] and not dry_run:
            update_tracker(Registry(storage), model)
    if as_json:
        print_json(result)
        return
    for model, versions in result["models"].items():
        for number in versions["pruned"]:
            print(f"{model}@{number} {'would be' if dry_run else 'is'} pruned.")
        for number, reasons in versions["kept"].items():
            print(f"{model}@{number} stays: {', '.join(reasons)}.")
    _print_removed(result)


def forget(
    users: Annotated[str, typer.Option(metavar="FILE", help="A table with a `user` column.")],
    force: Annotated[
        bool, typer.Option("--force", help="Go ahead although a run is between two stages.")
    ] = False,
    allow_unmatched: Annotated[
        bool,
        typer.Option(
            "--allow-unmatched", help="Go ahead although the ids do not match the store's."
        ),
    ] = False,
    encoding: EncodingOption = None,
    quotes: QuotesOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase users from the store, and keep them out of later runs."""
    from seqrec.stages.admin import forget as erasure
    from seqrec.store.locations import without_password
    from seqrec.telemetry.console import messages

    with messages(quiet=False):
        ids = erasure.read_ids(users, text_options(encoding, quotes))
        source = without_password(users)
        result = erasure.forget(open_store(store), ids, force, allow_unmatched, source)
    if as_json:
        print_json(result)
        return
    _print_removed(result)
    print(
        f"{result['users']:,} user(s) are forgotten, of whom the store held {result['found']:,}. "
        f"{len(result['versions']):,} version(s) lost their histories. Weights are unchanged."
    )


def _print_removed(result: dict[str, Any]) -> None:
    if result["removed"]:
        rows = ([each["kind"], f"{each['bytes']:,}", each["key"]] for each in result["removed"])
        print_table(["kind", "bytes", "key"], rows)
    verb = "Would remove" if result.get("dry_run") else "Removed"
    print(f"{verb} {len(result['removed']):,} item(s), {result['bytes'] / 1e6:,.1f} MB.")
