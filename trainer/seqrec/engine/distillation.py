"""Complementary online knowledge distillation (Shao and Feng 2022): its order and its loss."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from seqrec.contracts import Logits, Loss
from seqrec.errors import InputError

STUDENT = 0
# Finite, so that a column with no probability adds 0 to the loss, and not 0·∞.
_LOWEST = -1e9


def turns(updates: int, teachers: int) -> Iterator[tuple[int, int]]:
    """Who makes which of an epoch's updates, in order. Teachers are counted from 1.

    Before the student takes a chunk, each teacher takes a different one of the others. With no
    teachers that is plain training. In a short epoch some chunks are empty, but never the last.
    """
    count = teachers + 1
    chunks = [range(updates * n // count, updates * (n + 1) // count) for n in range(count)]
    for turn in range(count):
        for learner in (*range(1, count), STUDENT):
            for update in chunks[(turn + learner) % count]:
                yield learner, update


def require_logits(loss: Loss) -> None:
    if loss.logits is None and loss.weight:
        raise InputError(
            "This model's loss has no logits for teachers to pass on. Set train.distill.teachers=0."
        )


def taught(student: Loss, teachers: Sequence[Loss], alpha: float) -> Tensor:
    """What the student descends in place of its `total`."""
    if student.logits is None:
        return student.total
    with torch.no_grad():
        theirs = [each.logits().values for each in teachers if each.logits]
    total = distillation_loss(student.logits(), theirs, alpha)
    return total if student.rest is None else total + student.rest


def distillation_loss(student: Logits, teachers: Sequence[Tensor], alpha: float) -> Tensor:
    """The weighted sum over targets of (1 - a)·(-log p_y) - a·Σ_v q_v·log p_v.

    p is the student's probability, and q the mean of the teachers', whose logits are given.
    """
    values, targets = student.values, student.targets
    exact = torch.promote_types(values.dtype, torch.float32)
    with torch.no_grad():
        rows = student.rows
        rows = torch.arange(len(targets), device=values.device) if rows is None else rows
        weights = (torch.ones_like(rows) if student.weights is None else student.weights).to(exact)
        of_rows = weights.new_zeros(len(values)).index_add_(0, rows, weights)
        # Both terms are linear in log p, so they are one product with the wanted shares.
        wanted = teachers[0].softmax(1, exact)
        for logits in teachers[1:]:
            wanted += logits.softmax(1, exact)
        wanted *= (alpha / len(teachers) * of_rows)[:, None]
        wanted.index_put_((rows, targets.long()), (1 - alpha) * weights, accumulate=True)
    return -(wanted * values.log_softmax(1, exact).clamp(min=_LOWEST)).sum()
