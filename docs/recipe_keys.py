"""Rewrites the tables of keys at the end of recipes.md from the schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from textwrap import fill
from typing import Literal, get_args, get_origin

from seqrec.settings import AUTO, Section
from seqrec.tasks import DEFAULT_TASK, TASKS, recipe_type

PAGE = Path(__file__).parent / "reference/recipes.md"
HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"
COMMON = ("`train.", "`evaluate.", "`gate.")


def rows(section: Section) -> Iterator[str]:
    for key, field, value in section.leaves():
        kinds = (field.annotation, *get_args(field.annotation))
        choices = [c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
        among = f" One of `{'`, `'.join(choices)}`." if len(choices) > 1 else ""
        default = AUTO if AUTO in field.metadata else json.dumps(value).strip('"')
        meaning = " ".join(str(field.description).split())
        yield f"| `{key}` | {default} | {meaning}{among} |\n"


def current_page() -> str:
    """The default task's keys in full, and of each other task those that are its own."""
    usual = list(rows(recipe_type(DEFAULT_TASK)()))
    page = PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(usual)
    for task in filter(DEFAULT_TASK.__ne__, TASKS):
        keys = list(rows(recipe_type(task)()))
        shared = [row.split("|")[1].strip() for row in keys if row in usual]
        named = ", ".join(key for key in shared if not key.startswith(COMMON))
        page += f"\n### The {task} task\n\n"
        also = f" and the keys {named}" if named else ""
        intro = f"It has the sections `train`, `evaluate` and `gate`{also} as above, and these:"
        page += fill(intro, 100)
        page += f"\n\n{HEADER}{''.join(row for row in keys if row not in usual)}"
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page())
