"""Parsing a YAML file that a user wrote, with every value left as text."""

from typing import Any

import yaml

from seqrec.errors import InputError


class _TextLoader(yaml.BaseLoader):
    """A YAML loader that leaves values as text. YAML would read 007 as 7, and no as false."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(
                    problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, source: str) -> Any:
    """Nested dicts and lists of text, or None if it is empty. `source` names it in an error."""
    try:
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{source} is not valid YAML{where}: {problem}. Mend it.") from error
