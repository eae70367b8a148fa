"""Reading a recipe from a built-in name, a YAML file or a gin file, checking it and printing it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from seqrec.contracts import Json
from seqrec.errors import InputError, did_you_mean
from seqrec.recipes.builtin import builtin_names, builtin_text
from seqrec.recipes.generative_recommenders import convert
from seqrec.recipes.gin import is_gin
from seqrec.recipes.resolution import defaults, merge
from seqrec.settings import Recipe, flatten, nest
from seqrec.store.locations import local_path, locate, without_password
from seqrec.tables.formats.yaml import parse_yaml
from seqrec.tables.streams import open_text
from seqrec.tasks import DEFAULT_TASK, TASKS, names, recipe_type

log = logging.getLogger(__name__)

_NULLS = ("", "null", "~")
_MAX_CHARACTERS = 100_000


def read_recipe(source: str) -> Json:
    """The values in a built-in recipe or a file, by dotted key and not yet checked."""
    text = _read_text(source)
    if len(text) > _MAX_CHARACTERS:
        raise _not_a_recipe(source)
    if is_gin(source, text):
        converted, notes = convert(text, source)
        for note in notes:
            log.info("%s", note)
        return converted
    values = parse_yaml(text, source)
    if not isinstance(values, dict):
        raise _not_a_recipe(source)
    return flatten(values)


def is_recipe_file(source: str) -> bool:
    """Whether `source` names a file, and no built-in recipe."""
    if source in builtin_names():
        return False
    return "/" in source or bool(Path(source).suffix) or local_path(source).is_file()


def _read_text(source: str) -> str:
    if not is_recipe_file(source):
        return builtin_text(source)
    with locate(source).reading() as path, open_text(path) as file:
        return file.read(_MAX_CHARACTERS + 1)


def _not_a_recipe(source: str) -> InputError:
    return InputError(
        f"{source} is not a recipe. `seqrec recipes hstu` prints one to start from, and an "
        "event log goes after --data."
    )


def recipe_name(source: str) -> str:
    return source if source in builtin_names() else Path(source).stem


def check_recipe(values: Mapping[str, Any], settings: Mapping[str, Any], source: str) -> Recipe:
    """The validated recipe of the `values` that came from `source`, with `--set`'s `settings`."""
    from_file = {key: _as_text(value) for key, value in values.items()}
    from_flags = {key: _as_text(value) for key, value in flatten(dict(settings)).items()}
    task = merge({"task": DEFAULT_TASK}, from_file, from_flags)["task"]
    if not isinstance(task, str) or (task not in TASKS and task not in names()):
        raise InputError(f"There is no task '{task}'. Set task to one of: {', '.join(names())}.")
    schema = recipe_type(task)
    known = defaults(schema, task)
    merged = merge(known, from_file, from_flags)
    for key, value in merged.items():
        if key.startswith("data.") and isinstance(value, str):
            merged[key] = without_password(value)

    def origin(key: str) -> str:
        return "" if key in from_flags else f" in {source}"

    for key in [key for key in merged if key not in known]:
        inner = [each for each in known if each.startswith(f"{key}.")]
        if not inner:
            raise InputError(f"Unknown key '{key}'{origin(key)}.{_nearest_key(key, list(known))}")
        # An empty section is harmless.
        if merged.pop(key) is not None:
            raise InputError(
                f"'{key}'{origin(key)} is a section. Set a key in it, like {inner[0]}."
            )
    try:
        return schema.model_validate(nest(merged))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if key not in merged:
            raise InputError(f"The recipe does not fit together: {problem}. Change one.") from error
        shown = "empty" if merged[key] is None else repr(merged[key])
        raise InputError(f"{key}{origin(key)} cannot be {shown}: {problem}.") from error


def format_recipe(recipe: Recipe) -> str:
    """The whole recipe as YAML, with a line for each section."""

    def inline(value: Any) -> str:
        # Inside a list, because YAML would end a bare scalar with a document marker.
        text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6)
        return text.strip()[1:-1]

    return "\n".join(f"{name}: {inline(value)}" for name, value in nest(recipe.spelled()).items())


def format_brief(recipe: Recipe) -> str:
    """The recipe as a file to edit, with only the keys that differ from their defaults."""
    usual = defaults(type(recipe), recipe.task)
    own = {key: value for key, value in recipe.spelled().items() if value != usual[key]}
    return yaml.safe_dump(nest({"task": recipe.task} | own), sort_keys=False, allow_unicode=True)


def _as_text(value: Any) -> Any:
    """A value as the command line would give it, so that True is never taken for 1."""
    if isinstance(value, bool | int | float):
        return str(value)
    return None if isinstance(value, str) and value in _NULLS else value


def _nearest_key(key: str, keys: list[str]) -> str:
    name = key.rpartition(".")[2]
    same_name = [known for known in keys if known.rpartition(".")[2] == name]
    hint = f" Did you mean '{same_name[0]}'?" if same_name else did_you_mean(key, keys)
    return hint or " `seqrec recipes hstu` shows the usual keys."
