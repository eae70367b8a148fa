"""The packages that only this task needs."""

from importlib.util import find_spec

from seqrec.errors import InputError


def require_extra(*further: str) -> None:
    needed = "sentencepiece", "sacrebleu", *further
    if missing := [name for name in needed if find_spec(name) is None]:
        raise InputError(
            f"Translation needs seqrec's translate extra. Run `pip install {' '.join(missing)}`."
        )
