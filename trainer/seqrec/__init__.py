"""An event log in; a trained, evaluated and registered recommender out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqrec.errors import InputError, SeqrecError
from seqrec.version import __version__

if TYPE_CHECKING:
    from seqrec.serving.model import load
    from seqrec.stages.runner import run

__all__ = ["InputError", "SeqrecError", "__version__", "load", "run"]

# Imported on first use, so that the command line starts fast and serving loads no training code.
_LAZY_MODULES = {"load": "seqrec.serving.model", "run": "seqrec.stages.runner"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'seqrec' has no attribute '{name}'")
    return getattr(import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    """With the lazy names, so that a notebook completes them."""
    return sorted({*globals(), *__all__})
