"""The recipes that come with the package."""

from pathlib import Path

from seqrec.errors import InputError, did_you_mean

DEFAULT_RECIPE = "hstu"
_FOLDER = Path(__file__).parent


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def builtin_text(name: str) -> str:
    names = builtin_names()
    if name not in names:
        raise InputError(
            f"There is no built-in recipe or file '{name}'.{did_you_mean(name, names)} "
            f"The built-in recipes are {', '.join(names)}."
        )
    return (_FOLDER / f"{name}.yaml").read_text()


def builtin_summary(name: str) -> str:
    """The comment on the recipe's first line."""
    return builtin_text(name).splitlines()[0].removeprefix("# ")
