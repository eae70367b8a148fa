"""From credited lists to each arm's rates, and a verdict."""

import math
from dataclasses import dataclass

import polars as pl

from seqrec.errors import InputError, did_you_mean
from seqrec.serving.experiments.results import (
    METRICS,
    ArmOutcome,
    ArmRate,
    ArmResult,
    ExperimentOutcome,
    ExperimentReport,
    Lift,
    Metric,
    RatioCheck,
)
from seqrec.serving.experiments.split import TrafficSplit
from seqrec.serving.experiments.statistics import (
    ALPHA,
    ClusteredRate,
    RateRatio,
    sample_ratio_p_value,
)
from seqrec.tables.parsing.times import format_time

# Below these the normal approximation is poor, and arms are not compared.
FEWEST_USERS = 50
FEWEST_USERS_WITH_A_HIT = 10
# Strict, because a report is read many times and a mismatch voids the experiment.
_RATIO_ALPHA = 0.001
# A crawler would otherwise be most of its arm. This many times the 99th percentile of lists.
_CAP = 10


@dataclass(frozen=True)
class Experiment:
    """The credited lists that were shown under one split, or under none."""

    lists: pl.DataFrame
    """As `credit_lists` gives them."""
    split: TrafficSplit | None

    @classmethod
    def newest(cls, lists: pl.DataFrame, name: str | None = None) -> "Experiment":
        """The last split that was served, or the last of this name.

        Other weights are another experiment: pooled, a change over time would pass for a lift.
        """
        lists = lists.drop_nulls("visitor")
        if lists.is_empty():
            raise InputError(
                "No list for a user or a session has been logged in that time. Lists are logged by "
                "`seqrec serve --live`."
            )
        candidates = lists.drop_nulls("split")
        if name is not None:
            names = candidates["experiment"].drop_nulls().unique().sort().to_list()
            if name not in names:
                known = f" The log has: {', '.join(names)}." if names else ""
                raise InputError(
                    f"There is no experiment '{name}'.{did_you_mean(name, names)}{known}"
                )
            candidates = candidates.filter(experiment=name)
        if candidates.is_empty():
            return cls(lists, None)
        last = candidates.top_k(1, by="shown").row(0, named=True)
        same = candidates.filter(
            pl.col("experiment").eq_missing(last["experiment"]), split=last["split"]
        )
        return cls(same, TrafficSplit.parse(last["split"], last["experiment"]))

    def report(self, metric: Metric, min_lift: float) -> ExperimentReport:
        """`min_lift` is the smallest relative change that the experiment should not miss."""
        users = _by_user(self.lists)
        names = list(self.split.weights) if self.split else sorted(users["arm"].unique())
        arms = [self._arm_result(name, users, min_lift) for name in names]
        ratio_check = None
        if self.split:
            shares = [self.split.share(name) for name in names]
            p_value = sample_ratio_p_value([arm.users for arm in arms], shares)
            ratio_check = RatioCheck(p_value=p_value, passed=p_value >= _RATIO_ALPHA)
        outcome, verdict = _verdict(arms, ratio_check, metric, min_lift)
        times = self.lists["time"].to_numpy()
        return ExperimentReport(
            experiment=self.split.experiment if self.split else None,
            split=str(self.split) if self.split else None,
            start=format_time(math.floor(times.min())),
            end=format_time(math.floor(times.max())),
            metric=metric,
            min_lift=min_lift,
            arms=arms,
            capped_users=int((users["weight"] < 1).sum()),
            ratio_check=ratio_check,
            outcome=outcome,
            verdict=verdict,
        )

    def _arm_result(self, name: str, users: pl.DataFrame, min_lift: float) -> ArmResult:
        own = users.filter(arm=name)
        rates = {}
        for metric in METRICS if len(own) else ():
            rate = _rate(own, metric)
            rates[metric] = ArmRate(
                lists=int(own[metric].sum()),
                rate=rate.value,
                interval=rate.interval(),
                lift=self._lift(name, users, metric, min_lift),
            )
        return ArmResult(
            arm=name,
            versions=sorted(self.lists.filter(arm=name)["model_version"].unique()),
            planned_share=self.split.share(name) if self.split else None,
            users=len(own),
            lists=int(own["lists"].sum()),
            click=rates.get("click"),
            target=rates.get("target"),
        )

    def _lift(self, name: str, users: pl.DataFrame, metric: Metric, min_lift: float) -> Lift | None:
        if self.split is None or name == self.split.control:
            return None
        own = users.filter(arm=name)
        control = users.filter(arm=self.split.control)
        if not _can_compare(own, control, metric):
            return None
        ratio = RateRatio.of(_rate(own, metric), _rate(control, metric))
        # Bonferroni's correction, so that more arms do not bring more false alarms.
        alpha = ALPHA / (len(self.split.weights) - 1)
        low, high = ratio.lift_interval(alpha)
        needed = math.ceil(len(users) * ratio.growth_to_detect(min_lift, alpha))
        outcome: ArmOutcome = "too_early" if needed > len(users) else "no_difference"
        if low > 0:
            outcome = "better"
        elif high < 0:
            outcome = "worse"
        return Lift(
            value=math.expm1(ratio.log_ratio),
            interval=(low, high),
            p_value=ratio.p_value(),
            outcome=outcome,
            users_needed=needed,
        )


def _by_user(lists: pl.DataFrame) -> pl.DataFrame:
    """A row for each visitor: their arm, lists, lists with each kind of hit, and weight."""
    users = lists.group_by("arm", "visitor").agg(pl.col(METRICS).sum(), lists=pl.len())
    cap = _CAP * pl.col("lists").quantile(0.99, "lower")
    # Sorted, so that sums of floats repeat to the last bit.
    return users.with_columns(weight=(cap / pl.col("lists")).clip(upper_bound=1)).sort("visitor")


def _rate(users: pl.DataFrame, metric: Metric) -> ClusteredRate:
    weights = users["weight"].to_numpy()
    return ClusteredRate.of(users["lists"].to_numpy() * weights, users[metric].to_numpy() * weights)


def _can_compare(arm: pl.DataFrame, control: pl.DataFrame, metric: Metric) -> bool:
    """Hits are counted as equal arms would share them, so that an arm with none can still lose."""
    fewest = min(len(arm), len(control))
    with_a_hit = (pl.concat([arm, control])[metric].to_numpy() > 0).mean()
    return fewest >= FEWEST_USERS and fewest * with_a_hit >= FEWEST_USERS_WITH_A_HIT


def _verdict(
    arms: list[ArmResult], ratio_check: RatioCheck | None, metric: Metric, min_lift: float
) -> tuple[ExperimentOutcome, str]:
    if ratio_check is None:
        return "no_split", "The users were not split, so there is nothing to compare."
    if not ratio_check.passed:
        return "ratio_mismatch", (
            "Do not trust these rates: the arms did not get their planned shares of the users. "
            "Look for an arm that fails or loses its lists."
        )
    control, *others = arms
    lifts = {arm.arm: rate.lift for arm in others if (rate := arm.rate_of(metric)) and rate.lift}
    found = [
        f"{name} is {lift.outcome} than {control.arm}: its {metric} rate differs by {lift}."
        for name, lift in lifts.items()
        if lift.outcome in ("better", "worse")
    ]
    if found:
        return "difference", " ".join(found)
    if len(lifts) < len(others):
        return "too_early", (
            f"It is too early to tell. Each arm needs at least {FEWEST_USERS} users, and "
            f"{FEWEST_USERS_WITH_A_HIT} with a {metric} event."
        )
    goal = f"a lift of {100 * min_lift:g}% in the {metric} rate"
    if any(lift.outcome == "too_early" for lift in lifts.values()):
        needed = max(lift.users_needed for lift in lifts.values())
        return "too_early", (
            f"It is too early to tell. Detecting {goal} takes about {needed:,} users, and there "
            f"have been {sum(arm.users for arm in arms):,}."
        )
    return "no_difference", f"No difference was found, with enough users to detect {goal}."
