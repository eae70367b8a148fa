"""`seqrec recipes`."""

from typing import Annotated

import typer

from seqrec.cli.common import print_table
from seqrec.recipes.builtin import builtin_names, builtin_summary, builtin_text


def recipes(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The one to print.")] = None,
) -> None:
    """List the built-in recipes, or print one to edit."""
    if name is None:
        print_table(["recipe", "what it is"], ((n, builtin_summary(n)) for n in builtin_names()))
    else:
        print(builtin_text(name), end="")
