"""Bringing MLflow up to date, from a child process.

A child can be ended when a tracker hangs, and its settings leave the caller's own MLflow alone.
"""

import json
import logging
import os
import re
import subprocess
import sys

from seqrec.contracts import Json
from seqrec.errors import InputError, SeqrecError, require_extra
from seqrec.store.backends.storage import Storage
from seqrec.store.registry import Index, Registry

log = logging.getLogger(__name__)

_TRACKING_URI = "MLFLOW_TRACKING_URI"
_LIMIT_SECONDS = 60
# MLflow's own defaults wait for minutes. A user's values come before these.
_TIMEOUTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}
# MLflow would otherwise report its use, and upload the working folder's uv project.
_PRIVACY = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_UV_AUTO_DETECT": "false"}
_CREDENTIALS = re.compile(r"(?<=://)\S*@")


def has_tracker() -> bool:
    return bool(os.environ.get(_TRACKING_URI))


def sync(storage: Storage, name: str, limit_seconds: float | None = None) -> Json:
    """Make MLflow match a model, and return the number there of each of its versions."""
    if not has_tracker():
        raise InputError(f"Set {_TRACKING_URI} to the tracker's address.")
    require_extra("mlflow", "Tracking", "mlflow", "pandas")

    def mark_tracked(index: Index) -> None:
        index.tracked = True

    registry = Registry(storage)
    registry.index(name)  # Refuses an unknown model.
    outcome = _run_child(storage, name, limit_seconds)
    if "error" in outcome:
        raise SeqrecError(_CREDENTIALS.sub("***@", outcome["error"]))
    for warning in outcome["warnings"]:
        log.warning("%s", warning)
    registry.change(name, mark_tracked)
    return outcome["versions"]


def try_sync(storage: Storage, name: str) -> Json | None:
    """`sync` after a change to a model, if there is a tracker. A failure is only a warning."""
    if not has_tracker():
        return None
    try:
        return {"synced": True, "versions": sync(storage, name, _LIMIT_SECONDS)}
    except (SeqrecError, OSError) as error:
        log.warning(
            "MLflow is behind, until the next run or `seqrec models sync %s`. %s", name, error
        )
        return {"synced": False, "versions": {}}


def _run_child(storage: Storage, name: str, limit_seconds: float | None) -> Json:
    try:
        child = subprocess.run(
            # -P, because a user's own mlflow.py may lie in the working folder.
            [sys.executable, "-P", "-m", f"{__package__}.mirror", storage.uri(), name],
            env=_TIMEOUTS | dict(os.environ) | _PRIVACY,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limit_seconds,
        )
    except subprocess.TimeoutExpired:
        return {"error": f"The tracker took more than {limit_seconds:g} s."}
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return {"error": f"MLflow's client ended with exit code {child.returncode}. {last_line}"}
    # MLflow prints lines of its own before it.
    return json.loads(child.stdout.splitlines()[-1])
