"""The errors that reach a user as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class SeqrecError(Exception):
    """A failure whose message names the cause."""

    exit_code = 1


class InputError(SeqrecError):
    """A mistake in a file, a setting or a name. The message also gives the fix."""

    exit_code = 2


def did_you_mean(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the nearest choice, with a leading space, or nothing."""
    nearest = get_close_matches(wrong, list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
