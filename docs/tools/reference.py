"""Rewrites the parts of the reference that come from the code: keys, commands, routes, formats."""

import ast
import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer.main
from typer.core import TyperArgument

from seqrec.cli.main import app
from seqrec.serving.http.app import make_app
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import Limits
from seqrec.serving.live.addresses import LogNote
from seqrec.serving.live.records import as_table
from seqrec.settings import AUTO
from seqrec.store.artifacts import Manifest
from seqrec.store.checkpoints import CheckpointIndex
from seqrec.store.documents import FORMAT
from seqrec.store.housekeeping.forgotten import Forgotten
from seqrec.store.housekeeping.lease import Lease, Reservations
from seqrec.store.registry import Index
from seqrec.store.runs import RunRecord
from seqrec.store.status import RunStatus
from seqrec.store.tuning import Tuning
from seqrec.tasks import DEFAULT_TASK, TASKS, recipe_type

REFERENCE = Path(__file__).resolve().parents[1] / "reference"
MARKER = "<!-- docs/tools/reference.py generates the rest of this page. -->\n"
COMMON_SECTIONS = ("train", "evaluate", "gate")
DOCUMENTS = {
    "KEY/manifest.json": Manifest,
    "runs/RUN_ID/run.json": RunRecord,
    "runs/RUN_ID/status.json": RunStatus,
    "runs/RUN_ID/checkpoints/index.json": CheckpointIndex,
    "runs/RUN_ID/reserved.json": Reservations,
    "runs/RUN_ID/tuning.json": Tuning,
    "models/NAME/index.json": Index,
    "live/NAME/logs/*.json": LogNote,
    "housekeeping/lease.json": Lease,
    "housekeeping/forgotten.json": Forgotten,
}

Json = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (" ".join(cell.split()).replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def key_rows(task: str) -> dict[str, tuple[str, str, str]]:
    rows = {}
    for key, field, value in recipe_type(task)().leaves():
        kinds = (field.annotation, *get_args(field.annotation))
        choices = [c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
        among = f" One of {names(choices)}." if len(choices) > 1 else ""
        default = AUTO if AUTO in field.metadata else json.dumps(value).strip('"')
        rows[key] = (f"`{key}`", default, f"{field.description}{among}")
    del rows["task"]
    return rows


def keys() -> Iterator[str]:
    """The default task's keys by section, and of each other task those that are its own."""
    header = ("Key", "Default", "Meaning")
    usual = key_rows(DEFAULT_TASK)
    for section, members in groupby(usual, lambda key: key.partition(".")[0]):
        yield f"## `{section}`"
        yield table(header, (usual[key] for key in members))
    for task in TASKS:
        if task == DEFAULT_TASK:
            continue
        rows = key_rows(task)
        shared = [key for key in rows if rows[key] == usual.get(key)]
        yield f"## The {task} task"
        yield (
            f"With `task: {task}`, a recipe has the sections {names(COMMON_SECTIONS)} and the keys "
            f"{names(key for key in shared if not key.startswith(COMMON_SECTIONS))} as above. "
            "It also has these:"
        )
        yield table(header, (row for key, row in rows.items() if key not in shared))


def leaf_commands(command: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield path, command
        return
    for name, inner in command.commands.items():
        yield from leaf_commands(inner, f"{path} {name}")


def parameter_row(parameter: Any) -> tuple[str, str, str]:
    value = parameter.metavar or parameter.name.upper()
    if isinstance(parameter, TyperArgument):
        spelling = value
    elif parameter.is_flag:
        spelling = ", ".join(parameter.opts)
    else:
        spelling = f"{', '.join(parameter.opts)} {value}"
    if parameter.required:
        default = "required"
    elif parameter.default is None or parameter.default is False:
        default = ""
    else:
        default = str(parameter.default)
    return f"`{spelling}`", default, parameter.help or ""


def commands() -> Iterator[str]:
    first_with: dict[str, str] = {}
    for path, command in leaf_commands(typer.main.get_command(app), "seqrec"):
        yield f"## `{path}`"
        yield inspect.cleandoc(command.help)
        parameters = table(("Argument", "Default", "Meaning"), map(parameter_row, command.params))
        first = first_with.setdefault(parameters, path)
        if first == path:
            yield parameters
        else:
            yield f"It takes the same arguments as [`{first}`](#{first.replace(' ', '-')})."


def type_of(schema: Json) -> str:
    """A JSON schema's type in words, with a link to each object that has a name."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        kinds = (type_of(each) for each in schema["anyOf"] if each.get("type") != "null")
        return " or ".join(dict.fromkeys(kinds))
    if schema.get("type") == "array":
        return f"list of {type_of(schema['items'])}"
    return schema.get("type", "object")


def routes() -> Iterator[str]:
    spec = make_app(None, None, Limits(1, 1, 1, 1), None, ServerMetrics("m")).openapi()

    def body(message: Json) -> str:
        schema = message.get("content", {}).get("application/json", {}).get("schema", {})
        return type_of(schema) if "$ref" in schema else ""

    rows = []
    refusals = {}
    for path, methods in spec["paths"].items():
        for method, route in methods.items():
            answers = dict(route["responses"])
            request = body(route.get("requestBody", {}))
            answer = body(answers.pop("200"))
            rows.append(
                (f"`{method.upper()} {path}`", request, answer, route.get("description", ""))
            )
            refusals |= {code: each["description"] for code, each in answers.items() if body(each)}
    yield "## Routes"
    yield table(("Route", "Takes", "Answers with", "Meaning"), rows)
    yield "## Errors"
    yield table(("Status", "Meaning"), sorted(refusals.items()))
    yield "## Objects"
    for name, schema in spec["components"]["schemas"].items():
        yield f"### {name}"
        yield schema["description"]
        fields = schema["properties"].items()
        yield table(
            ("Key", "Type", "Meaning"),
            ((f"`{key}`", type_of(field), field.get("description", "")) for key, field in fields),
        )


def field_rows(document: type) -> Iterator[tuple[str, str, str]]:
    """Each field's name, its type, and the docstring that follows it in the class's source."""
    (definition,) = ast.parse(inspect.getsource(document)).body
    for field, after in pairwise([*definition.body, None]):
        if isinstance(field, ast.AnnAssign):
            docstring = after.value.value if isinstance(after, ast.Expr) else ""
            yield f"`{field.target.id}`", f"`{ast.unparse(field.annotation)}`", docstring


def formats() -> Iterator[str]:
    yield "## The JSON documents"
    yield f"Each also has the key `format`, which this release writes as {FORMAT}."
    for path, document in DOCUMENTS.items():
        yield f"### `{path}`"
        yield inspect.cleandoc(document.__doc__).partition("\n\n")[0]
        yield table(("Key", "Type", "Meaning"), field_rows(document))
    yield "## The flushed live files"
    yield "Their times are epoch seconds, and an event's `context` is JSON."
    streams = ("events", "lists")
    rows = ((f"`live/NAME/{stream}/`", names(as_table(stream, []).columns)) for stream in streams)
    yield table(("Folder", "Columns"), rows)


def pages() -> dict[Path, str]:
    """Each page as it should be: its own text down to the marker, and then the generated part."""
    current = {}
    for generate in (keys, commands, routes, formats):
        path = REFERENCE / f"{generate.__name__}.md"
        start = path.read_text().partition(MARKER)[0]
        current[path] = start + "\n".join([MARKER, *(f"{block}\n" for block in generate())])
    return current


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
