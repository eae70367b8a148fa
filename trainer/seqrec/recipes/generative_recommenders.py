"""A config file of Meta's generative-recommenders, as a recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqrec.contracts import Json
from seqrec.errors import InputError, did_you_mean
from seqrec.recipes.gin import Binding, read_bindings
from seqrec.recipes.gin_differences import differences


@dataclass(frozen=True)
class _Key:
    """One of the reference's keys, and its counterpart in a recipe."""

    default: Any
    """What the reference takes for a key that a file leaves out."""
    ours: str | None = None
    choices: Mapping[Any, Any] | None = None
    """Each value that it may have, with ours."""


def _only(value: Any, *others: Any) -> _Key:
    """A key that may only have these values, which all name what seqrec does anyway."""
    return _Key(value, None, dict.fromkeys((value, *others)))


_MIXTURE = "create_mol_interaction_module"
_SCOPES = {
    "train_fn": {
        "dataset_name": _Key(
            "ml-20m", "data.core", {"ml-1m": None, "ml-20m": None, "amzn-books": 5}
        ),
        "main_module": _Key("SASRec", "model.encoder", {"HSTU": "hstu", "SASRec": "sasrec"}),
        "max_sequence_length": _Key(200, "model.window"),
        "item_embedding_dim": _Key(240, "model.width"),
        "dropout_rate": _Key(0.2, "model.dropout"),
        "user_embedding_norm": _Key(
            "l2_norm", "model.output_norm", {"l2_norm": "l2", "layer_norm": "layer"}
        ),
        "item_l2_norm": _Key(False, "model.normalize_items"),
        "l2_norm_eps": _Key(1e-6, "model.item_norm_eps"),
        "temperature": _Key(0.05, "model.temperature"),
        "interaction_module_type": _Key(
            "DotProduct", "model.head", {"DotProduct": "dot_product", "MoL": "mixture"}
        ),
        "loss_module": _Key(
            "SampledSoftmaxLoss",
            "loss.kind",
            {"SampledSoftmaxLoss": "sampled_softmax", "BCELoss": "bce"},
        ),
        "num_negatives": _Key(1, "loss.negatives"),
        "sampling_strategy": _Key(
            "in-batch", "loss.negatives_from", {"local": "uniform", "in-batch": "in_batch"}
        ),
        "positional_sampling_ratio": _Key(1.0, "loss.keep_events"),
        "random_seed": _Key(42, "train.seed"),
        "num_epochs": _Key(101, "train.epochs"),
        "local_batch_size": _Key(128, "train.batch_size"),
        "learning_rate": _Key(1e-3, "train.learning_rate"),
        "num_warmup_steps": _Key(0, "train.warmup_updates"),
        "weight_decay": _Key(1e-3, "train.weight_decay"),
        "main_module_bf16": _Key(False, "train.precision", {False: "float32", True: "bfloat16"}),
        "enable_tf32": _Key(False, "train.tf32"),
        "loss_activation_checkpoint": _Key(False, "train.activation_checkpointing"),
        "save_ckpt_every_n": _Key(1000, "train.snapshot_every"),
        "eval_interval": _Key(100, "train.report_every"),
        "full_eval_every_n": _Key(1),
        "eval_batch_size": _Key(128),
        "partial_eval_num_iters": _Key(32),
        "top_k_method": _only("MIPSBruteForceTopK", "MoLBruteForceTopK"),
        "embedding_module_type": _only("local"),
    },
    "hstu_encoder": {
        "num_blocks": _Key(2, "model.blocks"),
        "num_heads": _Key(1, "model.heads"),
        "dqk": _Key(64, "model.query_width"),
        "dv": _Key(64, "model.value_width"),
        "linear_dropout_rate": _Key(0.0, "model.block_dropout"),
        "enable_relative_attention_bias": _Key(True, "model.position_bias"),
        "attn_dropout_rate": _only(0.0),
        "normalization": _only("rel_bias"),
        "linear_config": _only("uvqk"),
        "linear_activation": _only("silu"),
        "concat_ua": _only(False),
    },
    "sasrec_encoder": {
        "num_blocks": _Key(2, "model.blocks"),
        "num_heads": _Key(1, "model.heads"),
        "ffn_hidden_dim": _Key(64, "model.feed_forward"),
        "ffn_activation_fn": _Key("relu", "model.activation", {"relu": "relu", "gelu": "gelu"}),
        "ffn_dropout_rate": _Key(0.2, "model.block_dropout"),
    },
    # The reference has no defaults for these.
    _MIXTURE: {
        "query_dot_product_groups": _Key(4, "model.mixture.queries"),
        "item_dot_product_groups": _Key(2, "model.mixture.keys"),
        "dot_product_dimension": _Key(32, "model.mixture.width"),
        "temperature": _Key(1.0),
        "dot_product_l2_norm": _only(True),
        "gating_query_fn": _only(True),
        "gating_item_fn": _only(True),
        "gating_combination_type": _only("glu_silu"),
    },
}
_KEYS = {f"{scope}.{name}": key for scope, keys in _SCOPES.items() for name, key in keys.items()}
_NO_EFFECT = {
    "train_fn.gr_output_length": "nothing is padded, and HSTU's attention is scaled as for 10",
    "train_fn.eval_user_max_batch_size": "evaluation cuts its own chunks",
    "create_data_loader.prefetch_factor": "there is no loader to tune",
    "create_data_loader.num_workers": "there is no loader to tune",
}
_FIXED_IN_THE_MIXTURE = {
    "the mixture's MLPs follow model.width": (
        "query_hidden_dim item_hidden_dim gating_query_hidden_dim gating_item_hidden_dim "
        "gating_qi_hidden_dim"
    ),
    "the mixture has no dropout": (
        "query_dropout_rate item_dropout_rate softmax_dropout_rate gating_item_dropout_rate "
        "gating_qi_dropout_rate"
    ),
    "the reference ignores it too": (
        "query_nonlinearity item_nonlinearity uid_dropout_rate uid_embedding_hash_sizes "
        "uid_embedding_level_dropout"
    ),
    "the mixture follows train.precision": "bf16_training",
    "the mixture's norms have a fixed one": "eps",
}
_NO_EFFECT |= {
    f"{_MIXTURE}.{name}": reason
    for reason, names in _FIXED_IN_THE_MIXTURE.items()
    for name in names.split()
}
# As in the paper recipes.
_PROTOCOL: Json = {
    "task": "next_item",
    "data.split": "leave_one_out",
    "data.repeats": False,
    "data.baskets": False,
    "data.max_examples": None,
    "model.blend": False,
    "model.surges": False,
    "model.sparse_items": False,
    "model.members": 1,
    "model.time_gaps": False,
    "model.input_table": False,
    "loss.windows": "last",
    "loss.look_ahead": 0,
    "loss.shared_by": 16,
    "loss.skip_seen": False,
    "train.refit_epochs": 0,
    "train.warm_start": False,
    "train.optimizer": "adamw",
    "train.decay_vectors": True,
    "train.schedule": "constant",
    "train.validate_every": 1,
}


def convert(text: str, source: str) -> tuple[Json, list[str]]:
    """The recipe's values by dotted key, and a sentence for each key that differs here."""
    bindings = read_bindings(text, source)
    notes = []
    if not bindings:
        raise InputError(f"{source} sets nothing. Give a config file of generative-recommenders.")
    theirs = {name: key.default for name, key in _KEYS.items()}
    for name, binding in bindings.items():
        if name in _NO_EFFECT:
            notes.append(f"{name} has no effect: {_NO_EFFECT[name]}.")
        else:
            theirs[name] = _checked(name, binding, source)
    scopes = ["train_fn", f"{theirs['train_fn.main_module'].lower()}_encoder"]
    if theirs["train_fn.interaction_module_type"] == "MoL":
        scopes.append(_MIXTURE)
    values = dict(_PROTOCOL)
    for name, key in _KEYS.items():
        if key.ours and name.partition(".")[0] in scopes:
            values[key.ours] = key.choices[theirs[name]] if key.choices else theirs[name]
    if _MIXTURE in scopes:
        # The reference divides by the mixture's temperature, and then by the loss's.
        values["model.temperature"] *= theirs[f"{_MIXTURE}.temperature"]
    if not values.get("model.position_bias", True):
        values["model.time_bias"] = False
    if (every := theirs["train_fn.full_eval_every_n"]) != 1:
        sample = theirs["train_fn.eval_batch_size"] * theirs["train_fn.partial_eval_num_iters"]
        values |= {"train.full_validation_every": every, "train.validation_sample": sample}
    return values, [*differences(theirs, bindings), *notes]


def _checked(name: str, binding: Binding, source: str) -> Any:
    value = binding.value
    place = f"on line {binding.line} of {source}"
    if name not in _KEYS:
        hint = did_you_mean(name, [*_KEYS, *_NO_EFFECT]) or " Remove it."
        raise InputError(f"seqrec has no counterpart of {name}, {place}.{hint}")
    key = _KEYS[name]
    kind = type(key.default)
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise InputError(f"{name} {place} cannot be {value!r}. Give a value like {key.default!r}.")
    if key.choices and value not in key.choices:
        known = " or ".join(map(repr, key.choices))
        raise InputError(f"{name} {place} cannot be {value!r}. Give {known}.")
    return value
