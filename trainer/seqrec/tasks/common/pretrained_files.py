"""Finding a pretrained model's files: on the Hugging Face hub, in a folder or under `s3://`."""

import logging
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from seqrec.errors import InputError
from seqrec.store.locations import locate

log = logging.getLogger(__name__)

_DESCRIPTIONS = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
_TOKENIZERS = ("tokenizer.json", "spiece.model", "sentencepiece.bpe.model", "vocab.txt")
# Best first. Transformers reads the second kind without running any code in it.
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def pretrained_files(name: str, key: str, extras: Sequence[str] = ()) -> dict[str, str]:
    """The location of each file of the model that the recipe's `key` names, by its path there.

    `extras` are the paths of further files, which the model may have.
    """
    described_by = (*_DESCRIPTIONS, *_TOKENIZERS, *extras)
    folder = locate(name)
    if _HUB_NAME.fullmatch(name) and not (folder.is_folder() or folder.is_file()):
        folder = locate(_downloaded(name, key, described_by))
    if not folder.is_folder():
        raise InputError(f"{key} names {name}, which is no folder. Check the path.")
    found = [path for path in described_by if (folder / path).is_file()]
    names = sorted(file.name for file in folder.children()[0])
    kinds = ([each for each in names if fnmatch(each, kind)] for kind in _WEIGHTS)
    weights = next(filter(None, kinds), [])
    needs = {
        "config.json": "config.json" in found,
        "weights": weights,
        "tokenizer": set(found) & set(_TOKENIZERS),
    }
    if missing := [need for need, there in needs.items() if not there]:
        raise InputError(
            f"{name} ({key}) has no {' and no '.join(missing)}. Name a folder in which "
            "transformers saved a model and its tokenizer."
        )
    return {path: str(folder / path) for path in (*found, *weights)}


def _downloaded(name: str, key: str, described_by: Sequence[str]) -> Path:
    """The model's folder in the hub's cache, which is enough if the hub cannot be reached."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    log.info("preprocess: fetching %s from the Hugging Face hub, unless it is cached", name)
    disable_progress_bars()
    for kind in _WEIGHTS:
        try:
            folder = Path(snapshot_download(name, allow_patterns=[*described_by, kind]))
        except Exception as error:  # Its errors and its HTTP client's have no common type.
            cause = str(error).strip().splitlines()[0].rstrip(".").removeprefix("Got: ")
            raise InputError(
                f"{name} ({key}) is no folder here, and cannot be fetched from the Hugging "
                f"Face hub: {cause}. Check the name and HF_TOKEN, or name a folder that holds it."
            ) from error
        if any(folder.glob(kind)):
            break
    return folder
