"""The errors that reach a user as one message, without a traceback."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class SeqrecError(Exception):
    """A failure whose message names the cause."""

    exit_code = 1

    def __init__(self, message: str, quoted: str = "") -> None:
        """`quoted` is a part of the message that may hold a user's id, which is never stored."""
        super().__init__(message)
        self.quoted = quoted


class InputError(SeqrecError):
    """A mistake in a file, a setting or a name. The message also gives the fix."""

    exit_code = 2


class Diverged(SeqrecError):
    """The loss, the gradient or the weights are no longer finite."""


class Damaged(SeqrecError):
    """Something stored is gone, or is not as it was written."""


class Stopped(SeqrecError):
    """The process was asked to end."""


class WorkerLost(SeqrecError):
    """Another worker died, hung or failed. The workers can be started again."""


def cause_of(error: BaseException) -> str:
    """What the store keeps of a failure."""
    if isinstance(error, SeqrecError):
        return str(error).replace(error.quoted, "[...]") if error.quoted else str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def error_of(kind: str | None, message: str, quoted: str = "") -> SeqrecError:
    """Another process's error, made again from the name of its type and its message."""
    kinds = {each.__name__: each for each in (InputError, Diverged, Stopped, WorkerLost)}
    return kinds.get(kind or "", SeqrecError)(message, quoted)


def is_disk_full(error: Exception) -> bool:
    """Whether the disk or a quota is full. It goes by the text, since Polars has its own types."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))


def did_you_mean(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the nearest choice, with a leading space, or nothing."""
    nearest = get_close_matches(wrong, list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Stop with the line that installs an extra, unless its top-level `modules` are there."""
    if not all(find_spec(module) for module in modules):
        raise InputError(
            f"{purpose} needs seqrec's {extra} extra. Run `pip install 'seqrec[{extra}]'`."
        )
