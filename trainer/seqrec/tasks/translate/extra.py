"""The packages that only this task needs."""

from importlib.util import find_spec

from seqrec.errors import InputError


def require_extra() -> None:
    if missing := [name for name in ("sentencepiece", "sacrebleu") if find_spec(name) is None]:
        raise InputError(
            f"Translation needs seqrec's translate extra. Run `pip install {' '.join(missing)}`."
        )
