"""Prints the project's dependencies, with those of the named extras."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = (line for name in sys.argv[1:] for line in project["optional-dependencies"][name])
print(*project["dependencies"], *(x for x in extras if not x.startswith("seqrec[")), sep="\n")
