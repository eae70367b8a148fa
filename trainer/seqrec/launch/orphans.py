"""torchrun's workers outlive it when it is killed. Ours notice, and stop as they do on SIGTERM."""

import os
import select
import signal
import threading

_CHECK_SECONDS = 0.5


def stop_when_orphaned(lifeline: int | None = None) -> None:
    """`lifeline` is a pipe that closes when the process above torchrun has gone."""
    parent, pipes = os.getppid(), [] if lifeline is None else [lifeline]

    def watch() -> None:
        while not select.select(pipes, [], [], _CHECK_SECONDS)[0] and os.getppid() == parent:
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
