"""The options and the printing that commands share."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from seqrec.errors import InputError

RecipeArgument = Annotated[
    str | None,
    typer.Argument(metavar="RECIPE", help="A built-in name, or a YAML or gin file. Default: hstu."),
]
DataOption = Annotated[
    str | None, typer.Option(metavar="URI", help="A file, a folder or a glob. Default: the demo.")
]
QuietOption = Annotated[
    bool, typer.Option("--quiet", "-q", help="Show only warnings and the result.")
]
StoreOption = Annotated[
    str | None,
    typer.Option(metavar="URI", help="The store. Default: $SEQREC_STORE, then ./seqrec-store."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
NoPromoteOption = Annotated[
    bool, typer.Option("--no-promote", help="Only report the gate's verdict.")
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe. Repeatable."),
]
AllowOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Only the items of this table.")
]
DenyOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="None of the items of this table.")
]
ItemsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="A table of items, with columns to filter by.")
]
WhereOption = Annotated[
    str | None, typer.Option(metavar="CONDITION", help="On the item table, like 'stock > 0'.")
]
NewestHistoriesOption = Annotated[
    bool,
    typer.Option(
        "--newest-histories", help="Use the newest histories that passed the gate's data checks."
    ),
]
ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="NAME (its champion), NAME@ALIAS or NAME@3.")
]


def read_pair(text: str, flag: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{flag} {text} has no value. Write it like {flag} {text}=10.")
    return key.strip(), value.strip()


def read_settings(texts: list[str] | None) -> dict[str, str]:
    from seqrec.settings import by_key

    return by_key(read_pair(text, "--set") for text in texts or [])


def output_uri(output: str) -> str:
    from seqrec.store.locations import in_s3, local_path

    return output if in_s3(output) else local_path(output).absolute().as_uri()


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def print_yaml(result: dict[str, Any]) -> None:
    import yaml

    print(yaml.safe_dump(result, sort_keys=False, allow_unicode=True, width=10**6), end="")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned text, which is never wrapped or cut, so that ids can be copied."""
    from seqrec.telemetry.console import printable

    def cell(value: object) -> str:
        if value is None:
            return "-"
        return f"{value:.4f}" if isinstance(value, float) else printable(str(value))

    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
