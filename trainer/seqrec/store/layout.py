"""The names of the files that seqrec writes in a store.

A store may share its folders with a user's files. So only what is named here is ever deleted, and
only this is kept out of the data. A new kind of stored file needs a pattern here.
"""

import re
from collections.abc import Collection

LIVE = "live"
STORE_FOLDERS = ("artifacts", "housekeeping", "models", "runs")
SCRATCH = ".scratch"
LOCK = ".lock"
TOP_LEVEL = (*STORE_FOLDERS, LIVE, SCRATCH, LOCK)
MANIFEST = "manifest.json"
# One of these makes a folder under runs/ a run's.
RUN_DOCUMENTS = {"run.json", "status.json", "reserved.json"}
# Marks the folder of a deleted artifact in which a user's files remain, so that gc lets it be.
TOMBSTONE = ".artifact-deleted"

ARTIFACT_KEY = re.compile(r"(?:artifacts/[^/]+|models/[^/]+/(?:model|users))/[0-9a-f]{24}")
ATTEMPT_NAME = re.compile(r"[0-9a-f]{12}")
CHECKPOINT_NAME = re.compile(r"\d{8,}-g(?P<generation>\d+)-[0-9a-f]{8}")
# In a checkpoint, the rows from `start` up to `stop` of a sharded tensor.
ROWS_FILE = re.compile(r"(?P<tensor>[\w.-]+)\.rows-(?P<start>\d+)-(?P<stop>\d+)\.safetensors")
_FLUSHED = r"(\d{16}-[0-9a-f]{12}|day-\d{4}-\d\d-\d\d)\.parquet"
FLUSHED_EVENTS = re.compile(rf"{LIVE}/[^/]+/events/{_FLUSHED}")

_IN_RUN = (
    r"(run|status|reserved|tuning)\.json",
    r"dropped\.csv",
    r"checkpoints/index\.json",
    rf"checkpoints/{CHECKPOINT_NAME.pattern}/"
    rf"(state\.json|tensors\.safetensors|{ROWS_FILE.pattern})",
    r"logs/\d{8}T[0-9a-f]{16}\.[^./]+\.(launcher|\d+)\.log",
    r"profile/(trace\.json|updates\.json|table\.txt)",
    r"tensorboard/.+/events\.out\.tfevents\.[^/]+",
)
_OWN_KEYS = (
    rf"{ARTIFACT_KEY.pattern}/({re.escape(MANIFEST)}|{ATTEMPT_NAME.pattern}/.+)",
    rf"runs/[^/]+/({'|'.join(_IN_RUN)})",
    r"models/[^/]+/index\.json",
    r"housekeeping/(lease|forgotten)\.json",
    rf"{LIVE}/[^/]+/(events|lists)/{_FLUSHED}",
    rf"{LIVE}/[^/]+/logs/[0-9a-f]{{12}}\.json",
    rf"{LIVE}/[^/]+/sqlite/(events|lists)\.(sqlite(-wal|-shm)?|lock)",
)


def is_own_key(key: str) -> bool:
    """Whether seqrec gives one of its files this key."""
    return any(re.fullmatch(pattern, key) for pattern in _OWN_KEYS)


def own_keys(keys: Collection[str]) -> list[str]:
    """Of the keys in a listing, those of the files that seqrec wrote."""
    given_up = tuple(key.removesuffix(TOMBSTONE) for key in keys if key.endswith(f"/{TOMBSTONE}"))
    return [key for key in keys if is_own_key(key) and not key.startswith(given_up)]
