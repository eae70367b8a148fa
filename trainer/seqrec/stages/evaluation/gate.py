"""The gate: the checks that a version has to pass before it may replace the champion."""

import time
from dataclasses import dataclass
from pathlib import Path

from seqrec.contracts import Check, DayReport, Evaluation, Replaying
from seqrec.settings import GateSettings, Recipe, duration_seconds
from seqrec.stages.evaluation.paired_bootstrap import PairedBootstrap
from seqrec.stages.evaluation.results import MODEL, Champion, ChampionComparison, GateResult
from seqrec.stages.evaluation.scoring import CHAMPION, Rows, Scores
from seqrec.stages.run.parent import Parent
from seqrec.tables.parsing.times import format_time


def check_event_age(newest_event: float | None, limits: GateSettings) -> Check:
    """The check of `gate.max_event_age`, which is the only one that reads the clock."""
    if newest_event is None:
        return Check("event_age", False, "The data has no times, but gate.max_event_age is set.")
    fresh = time.time() - newest_event <= (duration_seconds(limits.max_event_age or "") or 0)
    detail = (
        f"The newest event, at {format_time(newest_event)}, is {'under' if fresh else 'over'} "
        f"{limits.max_event_age} old (gate.max_event_age)."
    )
    return Check("event_age", fresh, detail)


def check_days(report: DayReport, model: str) -> Check:
    """Fails on the night on which a day is set aside. Later runs only say that it is left out."""
    sentences = [f"{day.day} is set aside: {day.reason}." for day in report.having("set_aside")]
    passed = not sentences
    if passed:
        sentences.append(report.note)
    if earlier := report.having("quarantined"):
        sentences.append(f"Still in quarantine: {', '.join(str(day.day) for day in earlier)}.")
    if report.left_out:
        sentences.append(
            "Runs leave such a day out until its events are mended, or you run "
            f"`seqrec models accept {model}`."
        )
    return Check("days", passed, " ".join(sentences))


@dataclass(frozen=True)
class Gate:
    """The checks of one trained model. Each comparison is a paired test on the same examples."""

    evaluation: Evaluation
    recipe: Recipe
    scores: Scores
    bootstrap: PairedBootstrap
    """Of the model and the baselines, on the deciding split."""

    def decide(
        self,
        trained: Path,
        parent: Parent | None,
        data_checks: list[Check],
        days: DayReport | None = None,
    ) -> tuple[GateResult, Champion | None]:
        """All the checks, with those of the data made so far, and the champion's figures."""
        beats_floors = self._check_baselines()
        model_checks = [beats_floors, self._check_served_weights(trained), self._check_evidence()]
        champion = None
        if parent:
            champion, comparisons = self._compare_with_champion(parent.number)
            model_checks += comparisons
            data_checks = data_checks + self.evaluation.check_data(parent.files, self.recipe.gate)
        if days and days.closure:
            no_trade = Check("new_events", True, days.closure)
            data_checks = [no_trade if each.name == no_trade.name else each for each in data_checks]
        # If neither the model nor the champion beats popularity, the data may be noise.
        predictable = beats_floors.passed or self._champion_beats_floors(champion)
        checks = model_checks + data_checks
        result = GateResult(
            passed=all(check.passed for check in checks),
            data_passed=predictable and all(check.passed for check in data_checks),
            reasons=[check.detail for check in checks if not check.passed],
            checks=checks,
        )
        return result, champion

    def passes_only_live(self) -> bool:
        """Whether the model's worth shows only with live counts, as where items last for hours.

        Its frozen lists are then neither better nor worse than popularity's. Its live ones are over
        twice as good, and keep up with the live baseline.
        """
        evaluation = self.evaluation
        test = self.bootstrap
        limits = self.recipe.gate
        if not (isinstance(evaluation, Replaying) and self._unbeaten_floors()):
            return False
        live = evaluation.live_model
        if not {live, evaluation.live_baseline} <= test.metrics.keys():
            return False
        rivals = [(live, evaluation.live_baseline), *((MODEL, name) for name in evaluation.floors)]
        if any(test.falls_behind(*pair, limits.margin, limits.confidence) for pair in rivals):
            return False
        return all(
            test.is_better(live, name, limits.confidence, by=test.value(name))
            for name in evaluation.floors
        )

    def _unbeaten_floors(self) -> list[str]:
        confidence = self.recipe.gate.confidence
        floors = self.evaluation.floors
        return [name for name in floors if not self.bootstrap.is_better(MODEL, name, confidence)]

    def _check_evidence(self) -> Check:
        count = self.bootstrap.independent_examples
        least = self.recipe.gate.min_examples
        if count >= least:
            return Check("evidence", True, f"It was tested on {count:,} independent examples.")
        detail = (
            f"Its independent held-out examples number {count:,}, and a promotion needs {least:,} "
            "(gate.min_examples). Give more data, or hold more of it out."
        )
        return Check("evidence", False, detail)

    def _check_baselines(self) -> Check:
        test = self.bootstrap
        floors = self.evaluation.floors
        unbeaten = self._unbeaten_floors()
        others = " and ".join(f"{name} ({test.value(name):.4f})" for name in unbeaten or floors)
        subject = f"Its {test.goal.metric} of {test.value(MODEL):.4f}"
        if not unbeaten:
            return Check("baselines", True, f"{subject} beats {others}.")
        detail = f"is not clearly better than {others} on {test.examples:,} examples"
        if isinstance(self.evaluation, Replaying) and self.passes_only_live():
            live = test.value(self.evaluation.live_model)
            advice = f"With live counts it has {live:.4f}, so serve it with --live."
            return Check("baselines", True, f"{subject} {detail}. {advice}")
        return Check("baselines", False, f"{subject} {detail} (gate.confidence).")

    def _check_served_weights(self, trained: Path) -> Check:
        """The served weights have trained on these examples, so they should do at least as well."""
        limits = self.recipe.gate
        if fault := self.evaluation.serving_fault(trained):
            return Check("served_weights", False, fault)
        for name, rows in self.scores.served.items():
            test = self._paired({"served": rows, "scored": self.scores.deciding[name]})
            if test.falls_behind("served", "scored", limits.served_margin, limits.confidence):
                detail = (
                    f"The refit has spoilt the served weights: {name.replace('_', ' ')}, their "
                    f"{test.goal.metric} is {test.value('served'):.4f} against the scored weights' "
                    f"{test.value('scored'):.4f} (gate.served_margin)."
                )
                return Check("served_weights", False, detail)
        return Check("served_weights", True, "The served weights load, and answer well.")

    def _compare_with_champion(self, version: int) -> tuple[Champion, list[Check]]:
        limits = self.recipe.gate
        left = len(self.scores.with_champion[MODEL])
        # With too few examples in all, `evidence` has failed, and the figures are still shown.
        if left < min(limits.min_examples, self.bootstrap.examples):
            detail = (
                f"Version {version} may have trained on all but {left:,} of the held-out examples, "
                "which is too few to compare them (gate.min_examples). Run again with newer data, "
                "or with that version's split."
            )
            return Champion(version=version, examples=left), [Check("champion", False, detail)]
        test = self._paired(self.scores.with_champion)
        gain = test.gain(MODEL, over=CHAMPION)
        low, high = gain.interval
        behind = test.falls_behind(MODEL, CHAMPION, limits.margin, limits.confidence)
        sentence = (
            f"Its {test.goal.metric} is {test.value(MODEL):.4f} against version {version}'s "
            f"{test.value(CHAMPION):.4f}, on {test.examples:,} examples: a gain of "
            f"{gain.gain:+.4f}, with a 95% interval of {low:+.4f} to {high:+.4f}"
        )
        comparison = ChampionComparison(
            version=version,
            examples=test.examples,
            metrics=test.metrics[CHAMPION],
            gain=gain.gain,
            interval=gain.interval,
        )
        checks = [_check("champion", not behind, sentence, "gate.margin")]
        return comparison, checks + self._check_coverage(version)

    def _check_coverage(self, version: int) -> list[Check]:
        """The check of the number of distinct answers, if the task counts them."""
        ours = self.evaluation.breadth(self.scores.with_champion[MODEL])
        theirs = self.evaluation.breadth(self.scores.with_champion[CHAMPION])
        if ours is None or theirs is None:
            return []
        enough = ours >= (1 - self.recipe.gate.max_coverage_drop) * theirs
        sentence = (
            f"Its lists hold {ours:,} distinct items, and version {version}'s hold {theirs:,}"
        )
        return [_check("coverage", enough, sentence, "gate.max_coverage_drop")]

    def _champion_beats_floors(self, champion: Champion | None) -> bool:
        return isinstance(champion, ChampionComparison) and all(
            self.bootstrap.goal.gain(champion.metrics, over=self.bootstrap.metrics[name]) > 0
            for name in self.evaluation.floors
        )

    def _paired(self, rows: Rows) -> PairedBootstrap:
        resamples = self.recipe.evaluate.resamples
        return PairedBootstrap.of(self.evaluation, rows, self.bootstrap.goal, resamples)


def _check(name: str, passed: bool, sentence: str, key: str) -> Check:
    """A check whose sentence, if it fails, ends with the recipe key that sets its limit."""
    return Check(name, passed, f"{sentence}." if passed else f"{sentence} ({key}).")
