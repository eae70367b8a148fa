"""From each predictor's rows to a held-out set's figures, and to the verdict on the baselines."""

from collections.abc import Sequence
from typing import Literal

import polars as pl

from seqrec.contracts import Evaluation
from seqrec.stages.evaluation.paired_bootstrap import PairedBootstrap
from seqrec.stages.evaluation.results import MODEL, GroupResult, SplitResult, Verdict
from seqrec.stages.evaluation.scoring import Rows

_FEWEST_FOR_A_VERDICT = 20


def summarize_split(
    evaluation: Evaluation, split: str, rows: Rows, bootstrap: PairedBootstrap
) -> SplitResult:
    def group(labels: pl.Series, label: str) -> GroupResult:
        members = labels == label
        values = {
            name: evaluation.summarize(frame.filter(members))[bootstrap.goal.metric]
            for name, frame in rows.items()
        }
        return GroupResult(label=str(label), examples=int(members.sum()), values=values)

    return SplitResult(
        examples=bootstrap.examples,
        metrics=bootstrap.metrics,
        intervals={name: bootstrap.intervals(name) for name in rows},
        gains={name: bootstrap.gain(MODEL, over=name) for name in rows if name != MODEL},
        groups={
            labels.name: [group(labels, label) for label in labels.unique().sort()]
            for labels in evaluation.groups(split)
        },
    )


def as_model(figures: SplitResult, variant: str, bootstrap: PairedBootstrap) -> SplitResult:
    """The figures for a `verdict` on this variant in the model's place."""
    metrics = figures.metrics | {MODEL: figures.metrics[variant]}
    gains = {name: bootstrap.gain(variant, over=name) for name in figures.gains}
    return figures.model_copy(update={"metrics": metrics, "gains": gains})


def verdict(
    figures: SplitResult,
    baselines: Sequence[str],
    metric: str,
    split: str,
    subject: str = "The model",
) -> Verdict:
    """The model is called better or worse only where a paired interval leaves out zero."""
    intervals = [figures.gains[name].interval for name in baselines]
    outcome: Literal["better", "unclear", "worse"] = "unclear"
    if figures.examples < _FEWEST_FOR_A_VERDICT:
        headline = "There are too few examples to judge the model."
    elif all(low > 0 for low, _ in intervals):
        outcome = "better"
        headline = f"{subject} beats every baseline."
    elif any(high < 0 for _, high in intervals):
        outcome = "worse"
        headline = f"{subject} loses to a baseline."
    else:
        headline = f"{subject} is not clearly better than the best baseline."
    best = min(baselines, key=lambda name: figures.gains[name].gain)
    low, high = figures.gains[best].interval
    detail = (
        f"On {figures.examples:,} {'test' if split == 'test' else 'validation'} examples its "
        f"{metric} is {figures.metrics[MODEL][metric]:.4f}, and the best baseline, {best}, has "
        f"{figures.metrics[best][metric]:.4f}. The gain is {figures.gains[best].gain:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f})."
    )
    return Verdict(outcome=outcome, headline=headline, detail=detail)
