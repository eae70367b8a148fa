"""From the periods' rows to figures: for each cutoff, for all together, and by a model's age."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import mean

import polars as pl

from seqrec.contracts import CLUSTER, Goal, Metrics, Replaying
from seqrec.errors import InputError
from seqrec.stages.backtest.results import AgeResult, BacktestResult, CutoffResult
from seqrec.stages.backtest.schedule import Period, format_duration
from seqrec.stages.evaluation.paired_bootstrap import PairedBootstrap
from seqrec.stages.evaluation.results import MODEL, SplitResult, Verdict
from seqrec.stages.evaluation.summaries import verdict

# Each older model costs a pass over each period, which would grow with the square of the cutoffs.
AGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
# As shares of the fresh model's figure: a loss that is no reason to retrain, and one that an
# interval has to rule out before an age is called safe.
_SMALL_LOSS = 0.02
_LARGE_LOSS = 0.1


def older(age: int) -> str:
    """The predictor's name of the model from so many cutoffs before."""
    return f"{MODEL}_aged_{age}"


@dataclass(frozen=True)
class Pooling:
    """Paired figures from tables with the columns `user` and `predictor`, and one for each metric.

    Users are resampled whole, because one user's examples, at one cutoff or at several, are not
    independent.
    """

    goal: Goal
    resamples: int

    def figures(self, tables: Iterable[pl.DataFrame], names: Sequence[str]) -> SplitResult:
        """The model's and the other named predictors', on all the tables' examples."""
        table = pl.concat(tables).with_columns(pl.col("user").rank("dense").alias(CLUSTER))
        rows = {
            name: table.filter(predictor=name).drop("user", "predictor") for name in (MODEL, *names)
        }
        bootstrap = PairedBootstrap(rows, _means, self.goal, self.resamples)
        return SplitResult(
            examples=bootstrap.examples,
            metrics=bootstrap.metrics,
            intervals={name: bootstrap.intervals(name) for name in rows},
            gains={name: bootstrap.gain(MODEL, over=name) for name in names},
            groups={},
        )

    def result(
        self,
        periods: list[Period],
        cutoffs: list[CutoffResult],
        tables: dict[int, pl.DataFrame],
        replaying: Replaying | None,
    ) -> BacktestResult:
        """`tables` has the rows of the periods that have any, by their indices."""
        warnings = [
            f"After {each.cutoff}: {each.measured.warning}"
            for each in cutoffs
            if each.measured.warning
        ]
        if not tables:
            cure = warnings[-1] if warnings else "Give other cutoffs, or a longer --every."
            raise InputError(f"No period of the backtest has an example to test. {cure}")
        scored = [cutoffs[index] for index in tables]
        baselines = _in_all([each.baselines for each in scored])
        variants = _in_all([each.variants for each in scored])
        pooled = self.figures(tables.values(), [*variants, *baselines])
        ages = [each for age in AGES if (each := self._age(age, periods, tables))]
        return BacktestResult(
            goal=self.goal.metric,
            protocol=cutoffs[0].protocol,
            baselines=baselines,
            variants=variants,
            verdict=self._verdict(pooled, baselines, replaying),
            advice=advice(ages, self.goal.metric),
            warning=warnings[-1] if warnings else None,
            pooled=pooled,
            cutoffs=cutoffs,
            ages=ages,
        )

    def _verdict(
        self, pooled: SplitResult, baselines: list[str], replaying: Replaying | None
    ) -> Verdict:
        """Like with like: a frozen model is not set against a baseline with live counts."""
        metric = self.goal.metric
        if replaying is None or replaying.live_baseline not in baselines:
            return verdict(pooled, baselines, metric, "test")
        frozen = [name for name in baselines if name != replaying.live_baseline]
        found = verdict(pooled, frozen, metric, "test", "With frozen counts, the model")
        live = [
            f"{name} has {pooled.metrics[name][metric]:.4f}"
            for name in (replaying.live_model, replaying.live_baseline)
            if name in pooled.metrics
        ]
        detail = f"{found.detail} On a live server, {' and '.join(live)}."
        return found.model_copy(update={"detail": detail})

    def _age(
        self, age: int, periods: list[Period], tables: dict[int, pl.DataFrame]
    ) -> AgeResult | None:
        indices = [index for index in tables if index >= age]
        if not indices:
            return None
        name = older(age)
        figures = self.figures((tables[index] for index in indices), [name])
        return AgeResult(
            cutoffs_old=age,
            seconds=mean(periods[index][0] - periods[index - age][0] for index in indices),
            periods=len(indices),
            examples=figures.examples,
            fresh=figures.metrics[MODEL][self.goal.metric],
            old=figures.metrics[name][self.goal.metric],
            loss=figures.gains[name].gain,
            interval=figures.gains[name].interval,
        )


def advice(ages: Sequence[AgeResult], metric: str) -> str:
    """How often to retrain, by the first age whose loss is both clear and worth avoiding."""
    if not ages:
        return "It takes a second cutoff with examples to tell how quality falls with age."

    def evidence(age: AgeResult) -> str:
        return (
            f"{metric} {age.old:.4f} against {age.fresh:.4f}, 95% interval of the loss "
            f"{age.interval[0]:+.4f} to {age.interval[1]:+.4f}"
        )

    enough = None
    for age in ages:
        duration = format_duration(age.seconds)
        low, high = age.interval
        if low > 0 and age.loss > _SMALL_LOSS * age.fresh:
            action = f"more often than every {duration}; a shorter --every can show how often"
            if enough:
                action = f"about every {format_duration(enough.seconds)}, which loses little"
            return (
                f"A model that is {duration} older than a fresh one loses "
                f"{age.loss / age.fresh:.0%} ({evidence(age)}), so retrain {action}."
            )
        if high < _LARGE_LOSS * age.fresh:
            enough = age
    if enough is None:
        return (
            "There are too few examples to tell how often to retrain (at an age of "
            f"{format_duration(ages[0].seconds)}, {evidence(ages[0])}): give more --cutoffs."
        )
    duration = format_duration(enough.seconds)
    return (
        f"A model that is {duration} older than a fresh one loses little or nothing "
        f"({evidence(enough)}), so retraining every {duration} is enough."
    )


def _means(rows: pl.DataFrame) -> Metrics:
    columns = (column for column in rows.get_columns() if column.name != CLUSTER)
    return {column.name: float(column.sum()) / len(rows) for column in columns}


def _in_all(lists: list[list[str]]) -> list[str]:
    """A growing catalogue can rule a baseline out, and then it cannot be pooled."""
    return [name for name in lists[0] if all(name in each for each in lists)]
