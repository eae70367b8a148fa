"""The options and the printing that commands share.

Commands import the rest of the package only when they run, so that `--help` starts fast.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from seqrec.errors import InputError

if TYPE_CHECKING:
    from seqrec.serving.shaping.settings import Shaping
    from seqrec.store.backends.storage import Storage
    from seqrec.tables.streams import Quotes, TextOptions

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
RayOption = Annotated[
    str | None,
    typer.Option(
        "--ray",
        metavar="ADDRESS",
        help="Work on the data on this Ray cluster, like ray://HOST:10001.",
    ),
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
MaxPerOption = Annotated[
    list[str] | None,
    typer.Option(
        "--max-per",
        metavar="COLUMN=N",
        help="At most N items with one value in this column of --items. Repeatable.",
    ),
]
BoostOption = Annotated[
    list[str] | None,
    typer.Option(
        "--boost",
        metavar="FACTOR:CONDITION",
        help="Lift items, like '3: brand = Acme', or bury them with a factor below 1. Repeatable.",
    ),
]
PinOption = Annotated[
    list[str] | None,
    typer.Option("--pin", metavar="ITEM=POSITION", help="Fix an item's position. Repeatable."),
]
DiversityOption = Annotated[
    float | None, typer.Option(metavar="0..1", help="How much relevance to give up for variety.")
]
ShapingOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A YAML file with max_per, boosts, pins and diversity."),
]
EncodingOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Of the text files that are read, like cp1252. Default: UTF-8."
    ),
]
QuotesOption = Annotated[
    str | None,
    typer.Option(
        metavar="csv|literal", help='Whether a " in those files encloses a field, or is text.'
    ),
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
    """The two halves of a flag's `KEY=VALUE`."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{flag} {text} has no value. Write it like {flag} {text}=10.")
    return key.strip(), value.strip()


def read_settings(texts: list[str] | None) -> dict[str, str]:
    from seqrec.settings import by_key

    return by_key(read_pair(text, "--set") for text in texts or [])


def read_shaping_flags(
    max_per: list[str] | None,
    boosts: list[str] | None,
    pins: list[str] | None,
    diversity: float | None,
) -> "Shaping":
    from seqrec.serving.shaping.settings import Shaping

    return Shaping.of(
        {
            "max_per": _numbers_by_name(max_per or [], "--max-per", "brand=2"),
            "boosts": [_boost(text) for text in boosts or []],
            "pins": _numbers_by_name(pins or [], "--pin", "85123A=1"),
            "diversity": diversity,
        }
    )


def _numbers_by_name(texts: list[str], flag: str, example: str) -> dict[str, str]:
    numbers = {}
    for text in texts:
        # From the right, since an id may hold the sign.
        name, _, number = (part.strip() for part in text.rpartition("="))
        if not (name and number.isdecimal()):
            raise InputError(f"{flag} {text} cannot be read. Write it like {flag} {example}.")
        if name in numbers:
            raise InputError(f"{flag} names '{name}' twice. Keep one.")
        numbers[name] = number
    return numbers


def _boost(text: str) -> dict[str, object]:
    factor, _, where = text.partition(":")
    try:
        return {"factor": float(factor), "where": where.strip()}
    except ValueError:
        raise InputError(
            f"--boost {text} has to start with a factor. Write it like --boost '3: brand = Acme'."
        ) from None


def text_options(encoding: str | None, quotes: str | None) -> "TextOptions":
    from seqrec.tables.streams import TextOptions

    # It checks both values itself.
    return TextOptions(encoding, cast("Quotes | None", quotes), prefix="--")


def open_store(uri: str | None) -> "Storage":
    from seqrec.store.backends.storage import open_storage

    return open_storage(uri)


def print_notes(notes: Iterable[str]) -> None:
    from seqrec.telemetry.console import printable

    for note in notes:
        print(f"Note: {printable(note)}", file=sys.stderr)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def print_details(result: dict[str, Any], as_json: bool) -> None:
    """A nested result, as JSON or else as YAML."""
    import yaml

    if as_json:
        print_json(result)
    else:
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
