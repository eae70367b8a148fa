"""A pretrained sentence model, which turns texts into vectors (Reimers and Gurevych 2019)."""

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from seqrec.contracts import Json, Side, VectorCache
from seqrec.errors import InputError, require_extra
from seqrec.store.checksums import cached_checksum, fingerprint
from seqrec.tasks.common.arrays import Matrix
from seqrec.tasks.common.pretrained_files import pretrained_files

_KEY = "data.text_model"
# The start of the names of its files among the side inputs.
_SIDE = "text model/"
# The files in which sentence-transformers says how to use a model.
_MODULES = "modules.json"
_SETTINGS = "sentence_bert_config.json"
_POOLING = "1_Pooling/config.json"
_MOST_TOKENS = 512
# A longer text is cut before the tokenizer spends time on it.
_MOST_CHARACTERS = 20 * _MOST_TOKENS
_BATCH_TEXTS = 32
# Raise it whenever the same files would give other vectors, so that cached ones are not used.
_REVISION = 1

# From the states [texts, tokens, width] and whether each is a token [texts, tokens, 1].
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, is_token: states[:, 0],
    "max": lambda states, is_token: states.masked_fill(~is_token, -torch.inf).amax(1),
    "mean": lambda states, is_token: (states * is_token).sum(1) / is_token.sum(1),
}


def text_model_sides(name: str | None) -> dict[str, Side]:
    """The files of `data.text_model`, as side inputs of the preprocess stage."""
    if name is None:
        return {}
    require_extra("text", _KEY, "transformers")
    files = pretrained_files(name, _KEY, (_MODULES, _SETTINGS, _POOLING))
    return {_SIDE + path: Side(uri, is_data=False) for path, uri in files.items()}


@dataclass
class TextModel:
    """A sentence model's files. They are loaded only if a text is not in the cache."""

    name: str
    files: Mapping[str, Path]
    cache: VectorCache | None = None

    @classmethod
    def of(
        cls, name: str | None, sides: Mapping[str, list[Path]], cache: VectorCache | None
    ) -> Self | None:
        """The model among the side inputs, if the recipe names one."""
        own = (side for side in sides if side.startswith(_SIDE))
        files = {side.removeprefix(_SIDE): sides[side][0] for side in own}
        return cls(name, files, cache) if name else None

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same files, under any name."""
        return fingerprint([_REVISION, {n: cached_checksum(p) for n, p in self.files.items()}])

    def vectors(self, texts: Sequence[str]) -> Matrix:
        """[texts, width] A vector of length 1 for each."""
        if self.cache is None:
            return self._encode(texts)
        return self.cache.vectors(self.fingerprint, texts, self._encode)

    def _encode(self, texts: Sequence[str]) -> Matrix:
        # Texts of like length share a batch, so that little is padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        batches = np.split(order, range(_BATCH_TEXTS, len(order), _BATCH_TEXTS))
        vectors = torch.cat([self._encoder([texts[row] for row in batch]) for batch in batches])
        return vectors.numpy()[order.argsort()]

    @cached_property
    def _encoder(self) -> "_Encoder":
        with tempfile.TemporaryDirectory() as together:
            for name, path in self.files.items():
                Path(together, name).parent.mkdir(exist_ok=True)
                Path(together, name).symlink_to(path.resolve())
            try:
                encoder = _Encoder(Path(together))
                if not encoder(["A", "A trial"]).isfinite().all():
                    raise ValueError("its vectors are not finite")
            except Exception as error:  # Each file's format has errors of its own.
                cause = str(error).strip().partition("\n")[0].rstrip(".")
                raise InputError(
                    f"{self.name} ({_KEY}) cannot be used as a sentence model: "
                    f"{cause.replace(together, self.name)}. Copy its files again, or name another, "
                    "such as sentence-transformers/all-MiniLM-L6-v2."
                ) from error
        return encoder


class _Encoder:
    """A loaded transformer with its tokenizer and its pooling."""

    def __init__(self, folder: Path) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._pool = _POOLINGS[_pooling_of(folder)]
        network, loading = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
        # BERT's own pooler is never used.
        if missing := [key for key in loading["missing_keys"] if not key.startswith("pooler.")]:
            raise ValueError(f"its weights lack {min(missing)}")
        self._network = network.eval()
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, padding_side="right"
        )
        settings: Json = _read_json(folder / _SETTINGS, {})
        self._lower_case = settings.get("do_lower_case", False)
        self._most_tokens = min(
            settings.get("max_seq_length") or self._tokenizer.model_max_length,
            getattr(network.config, "max_position_embeddings", _MOST_TOKENS),
            _MOST_TOKENS,
        )

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> Tensor:
        texts = [text[:_MOST_CHARACTERS] for text in texts]
        tokens = self._tokenizer(
            [text.lower() for text in texts] if self._lower_case else texts,
            padding=True,
            truncation=True,
            max_length=self._most_tokens,
            return_tensors="pt",
        )
        states = self._network(**tokens).last_hidden_state
        return F.normalize(self._pool(states, tokens["attention_mask"].bool()[..., None]))


def _pooling_of(folder: Path) -> str:
    """The pooling that the model's files name. A plain transformer's is the mean."""
    modules = [each["type"].rpartition(".")[2] for each in _read_json(folder / _MODULES, [])]
    if others := set(modules) - {"Transformer", "Pooling", "Normalize"}:
        raise ValueError(f"it has a {min(others)} module, which seqrec cannot run")
    if not (folder / _POOLING).exists():
        if "Pooling" in modules:
            raise ValueError(f"it lacks {_POOLING}")
        return "mean"
    config = _read_json(folder / _POOLING, {})
    # Older files have a flag for each mode, like `pooling_mode_mean_tokens`.
    flags = [key for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on]
    modes = config.get("pooling_mode") or [
        flag.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")
        for flag in flags
    ]
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if mode not in _POOLINGS:
        raise ValueError(f"it pools by '{mode}', and seqrec only by {', '.join(_POOLINGS)}")
    return mode


def _read_json(path: Path, default: Any) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else default
