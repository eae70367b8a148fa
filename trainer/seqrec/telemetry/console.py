"""Messages on standard error. Standard output is left to results."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console

from seqrec.errors import SeqrecError

_LOGGER = logging.getLogger("seqrec")


@cache
def console() -> Console:
    # Without markup, since ids and paths may look like it. In a notebook too it writes plain
    # lines, where Rich would make an HTML output of each.
    return Console(
        stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False
    )


def printable(text: str) -> str:
    """Text from a user's file, with whatever would steer a terminal spelt out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def fail(error: Exception) -> int:
    """Show an error as one message, and return the exit code."""
    print(f"Error: {printable(str(error))}", file=sys.stderr)
    return error.exit_code if isinstance(error, SeqrecError) else 1


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            console().print(f"Warning: {text}", style="yellow")
        else:
            console().print(text)


def is_quiet() -> bool:
    """Whether the console shows only warnings, or nothing."""
    return not any(
        isinstance(h, _ConsoleHandler) and h.level <= logging.INFO for h in _LOGGER.handlers
    )


@contextmanager
def messages(quiet: bool) -> Iterator[None]:
    """Show the package's log, or with `quiet` only its warnings. One worker speaks for a node."""
    quiet = quiet or ("TORCHELASTIC_RUN_ID" in os.environ and os.environ["LOCAL_RANK"] != "0")
    handler = _ConsoleHandler(logging.WARNING if quiet else logging.INFO)
    level = _LOGGER.level
    propagate = _LOGGER.propagate
    _LOGGER.addHandler(handler)
    _LOGGER.setLevel(logging.INFO)
    _LOGGER.propagate = False
    try:
        yield
    finally:
        _LOGGER.removeHandler(handler)
        _LOGGER.setLevel(level)
        _LOGGER.propagate = propagate
