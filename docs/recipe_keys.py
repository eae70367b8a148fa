"""Rewrites the table of keys at the end of recipes.md from the schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from seqrec.settings import AUTO, Section
from seqrec.tasks.next_item.config import Recipe

PAGE = Path(__file__).with_name("recipes.md")
HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def rows(section: Section, prefix: str = "") -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Section):
            yield from rows(value, f"{prefix}{name}.")
            continue
        kinds = (field.annotation, *get_args(field.annotation))
        choices = [c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
        among = f" One of `{'`, `'.join(choices)}`." if len(choices) > 1 else ""
        default = AUTO if AUTO in field.metadata else json.dumps(value).strip('"')
        yield f"| `{prefix}{name}` | {default} | {field.description}{among} |\n"


def current_page() -> str:
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(rows(Recipe()))


if __name__ == "__main__":
    PAGE.write_text(current_page())
