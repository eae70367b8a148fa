"""Where a key of Meta's generative-recommenders means something else in seqrec."""

from collections.abc import Container, Iterator, Mapping
from typing import Any


def differences(theirs: Mapping[str, Any], given: Container[str]) -> Iterator[str]:
    """A sentence for each difference that applies.

    `theirs` has every key's value, the defaults too, and `given` the keys that the file sets.
    """
    train = {name.removeprefix("train_fn."): value for name, value in theirs.items()}
    yield from _of_the_updates(train)
    yield from _of_the_loss(train)
    yield from _of_the_evaluation(train, given)
    if "train_fn.random_seed" in given:
        yield "train_fn.random_seed does not seed PyTorch there. Here it seeds everything."
    if "train_fn.save_ckpt_every_n" in given:
        yield "train_fn.save_ckpt_every_n counts epochs from 0 there, and from 1 here."
    if train["main_module"] == "SASRec" and theirs["sasrec_encoder.ffn_dropout_rate"]:
        yield "sasrec_encoder.ffn_dropout_rate also drops attention weights there, and not here."


def _of_the_updates(train: Mapping[str, Any]) -> Iterator[str]:
    yield (
        "train_fn.local_batch_size is for each worker there, and for the whole update here, with "
        "any number of workers. To match a run on several GPUs, set train.batch_size to "
        f"{train['local_batch_size']} times their number."
    )
    if train["main_module_bf16"]:
        yield (
            "train_fn.main_module_bf16 makes the weights bfloat16 there. Here they stay in "
            "float32, and only matrix products are bfloat16."
        )
    if train["loss_activation_checkpoint"]:
        yield (
            "train_fn.loss_activation_checkpoint recomputes the loss there, and the blocks here. "
            "Neither changes the model."
        )


def _of_the_loss(train: Mapping[str, Any]) -> Iterator[str]:
    is_softmax = train["loss_module"] == "SampledSoftmaxLoss"
    if is_softmax:
        yield (
            "train_fn.num_negatives are drawn for each target there. Here about 16 targets share "
            "a draw, unless loss.shared_by is 1."
        )
    if train["sampling_strategy"] == "in-batch":
        correction = ", with the log-Q correction" if is_softmax else ""
        yield (
            "train_fn.sampling_strategy draws evenly from a batch's distinct items there. Here it "
            f"draws from a microbatch's targets, by their frequency{correction}."
        )
    if train["positional_sampling_ratio"] < 1 and train["dataset_name"] != "ml-1m":
        yield (
            "train_fn.positional_sampling_ratio applies only to ml-1m there, and to any data here. "
            f"To match a run on {train['dataset_name']}, set loss.keep_events to 1."
        )
    if train["interaction_module_type"] == "MoL":
        yield (
            "create_mol_interaction_module.temperature divides the cosines before the gate there. "
            "Here the gate sees plain cosines, and both temperatures divide the score."
        )


def _of_the_evaluation(train: Mapping[str, Any], given: Container[str]) -> Iterator[str]:
    yield (
        "train_fn.num_epochs ends on the last epoch's weights there. Here each user's last event "
        "but one is held out too, and the best epoch on those is kept."
    )
    if "train_fn.eval_interval" in given:
        yield (
            "train_fn.eval_interval logs one training batch's loss and ranking metrics there. "
            "Here it logs the loss and the targets' likelihood, and likewise selects nothing."
        )
    if train["full_eval_every_n"] != 1:
        yield (
            "train_fn.full_eval_every_n has the other epochs score a new sample on each worker "
            "there. Here every epoch scores one fixed sample, which chooses the weights."
        )
        return
    for name in ("eval_batch_size", "partial_eval_num_iters"):
        if f"train_fn.{name}" in given:
            yield f"train_fn.{name} has no effect: every validation is a full one."
