"""Writes that go on beside the work, and whose failure must not end it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seqrec.errors import SeqrecError

log = logging.getLogger(__name__)


@contextmanager
def repeating(write: Callable[[], object], seconds: float, at_once: bool = False) -> Iterator[None]:
    """Call `write` every so many seconds, and a last time when the block ends."""
    ended = threading.Event()

    def repeat() -> None:
        last, pause = False, 0 if at_once else seconds
        while not last:
            last, pause = ended.wait(pause), seconds
            try:
                write()
            except (SeqrecError, OSError) as error:
                log.debug("A background write failed: %s", error)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
