"""Experiments without a server: the split, the crediting of events, and the statistics."""

from collections import Counter
from hashlib import blake2b

import numpy as np
import polars as pl
import pytest
from scipy import stats

from seqrec.errors import InputError
from seqrec.serving.experiments.analysis import Experiment
from seqrec.serving.experiments.credit import credit_lists
from seqrec.serving.experiments.split import TrafficSplit
from seqrec.serving.experiments.statistics import ClusteredRate

USERS = [str(number) for number in range(10_000)]
NINETY_TEN = "champion=90,staging=10"
HALVES = "champion=50,staging=50"


def dealt(text, experiment=None):
    split = TrafficSplit.parse(text, experiment)
    return {user: split.arm_of(user, None) for user in USERS}


def members(arms, arm):
    return {user for user in arms if arms[user] == arm}


@pytest.mark.parametrize("text", [NINETY_TEN, "a=1,b=1,c=2", "a=0.99,b=0.01"])
def test_arms_get_their_shares_of_users_with_ids_in_a_row(text):
    split, counts = TrafficSplit.parse(text), Counter(dealt(text).values())
    expected = [split.share(arm) * len(USERS) for arm in counts]
    assert stats.chisquare(list(counts.values()), expected).pvalue > 0.01


def test_a_users_arm_is_the_same_in_every_release():
    """Servers of two releases run side by side during a rollout."""
    digest = blake2b("".join(dealt(NINETY_TEN).values()).encode(), digest_size=4)
    assert digest.hexdigest() == "bd80b77a"
    assert dealt(" staging = 10% , champion=90%") == dealt(NINETY_TEN)


def test_growing_an_arm_keeps_its_users_and_a_new_name_deals_anew():
    before = members(dealt(NINETY_TEN), "staging")
    assert before < members(dealt("champion=70,staging=30"), "staging")
    again = members(dealt(NINETY_TEN, "spring"), "staging")
    assert len(before & again) == pytest.approx(100, abs=30)


def test_a_user_keeps_their_arm_across_sessions_and_nobody_gets_the_control():
    split = TrafficSplit.parse("staging=99,champion=1")
    assert len({split.arm_of("u", session) for session in USERS}) == 1
    assert len({split.arm_of(None, session) for session in USERS}) == 2
    assert split.arm_of(None, None) == "champion"


@pytest.mark.parametrize(
    "text, words",
    [
        ("champion=100", "two arms"),
        ("champion,staging", "a weight above 0 for 'champion'"),
        ("champion=90,staging=0", "a weight above 0 for 'staging'"),
        ("champion=nan,staging=1", "a weight"),
        ("a=1,a=2", "twice"),
        ("a=1,shop@b=2", "cannot be a name of an arm"),
    ],
)
def test_a_bad_split_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        TrafficSplit.parse(text)


def credited(lists, events, targets=("buy",)):
    """Each is given in the order of arrival, by its `at`. Returns the lists clicked, and bought."""
    text = dict.fromkeys(("user", "session", "list_id"), pl.String)
    lists = [{"user": "u", "items": ["a", "b"], "time": each["at"]} | each for each in lists]
    events = [{"user": "u", "item": "a", "time": each["at"]} | each for each in events]
    times = {"time": pl.Float64, "at": pl.Float64}
    lists = pl.LazyFrame(lists, text | times | {"items": pl.List(pl.String)})
    events = pl.LazyFrame(events, text | times | {"item": pl.String, "type": pl.String})
    rows = credit_lists(
        lists.rename({"at": "shown"}), events.rename({"at": "received"}), targets, window=100
    ).collect(engine="streaming")
    return ["".join(sorted(rows.filter(hit)["list_id"])) for hit in ("click", "target")]


X, Y = {"list_id": "x", "at": 10.5}, {"list_id": "y", "at": 20.5}
ANONYMOUS = {"user": "session:s", "session": "s"}


@pytest.mark.parametrize(
    "lists, events, clicked, bought",
    [
        pytest.param([X, Y], [], "", "", id="no events"),
        pytest.param([X, Y], [{"at": 30}], "y", "", id="the last list"),
        pytest.param([X, Y | {"items": ["b"]}], [{"at": 30}], "x", "", id="that had the item"),
        pytest.param([X, Y], [{"at": 30, "list_id": "x"}], "x", "", id="a named list"),
        pytest.param([X], [{"at": 999, "list_id": "x"}], "x", "", id="named, at any time"),
        pytest.param([X], [{"at": 30, "list_id": "x", "item": "c"}], "", "", id="not listed"),
        pytest.param([X], [{"at": 30, "list_id": "x", "user": "v"}], "", "", id="another's"),
        pytest.param([X], [{"at": 30, "list_id": "z"}], "", "", id="an unknown list"),
        pytest.param([X], [{"at": 5}, {"at": 30, "user": "v"}], "", "", id="earlier, or another"),
        pytest.param([X], [{"at": 111}], "", "", id="past the window"),
        pytest.param([X, Y], [{"at": 30, "time": 15}], "x", "", id="late"),
        pytest.param([X], [{"at": 10.9, "time": 10}], "x", "", id="in whole seconds"),
        pytest.param([X | {"time": 3}], [{"at": 9, "time": 3}], "", "", id="replayed before"),
        pytest.param([X | {"time": 3}], [{"at": 11, "time": 3}], "x", "", id="replayed after"),
        pytest.param([X, Y], [{"at": 15}, {"at": 30, "type": "buy"}], "xy", "y", id="a target"),
        pytest.param([X | ANONYMOUS], [{"at": 30} | ANONYMOUS], "x", "", id="a session"),
        pytest.param([X | ANONYMOUS], [{"at": 30, "session": "s"}], "x", "", id="after login"),
        pytest.param([X | ANONYMOUS], [{"at": 30, "list_id": "x"}], "x", "", id="named, after it"),
        pytest.param([X | ANONYMOUS, Y], [{"at": 30, "session": "s"}], "y", "", id="only once"),
        pytest.param([X | {"items": []}], [{"at": 30, "item": None}], "", "", id="a login"),
    ],
)
def test_which_list_an_event_is_credited_to(lists, events, clicked, bought):
    assert credited(lists, events) == [clicked, bought]


def test_without_target_types_every_event_is_a_target():
    assert credited([X], [{"at": 30}], targets=()) == ["x", "x"]


def simulate(seed, users, text=NINETY_TEN, lift=0.0, tail=1.5, dealt_as=None):
    """Users have a Pareto's number of lists, and each has a click rate of their own."""
    random = np.random.default_rng(seed)
    split = TrafficSplit.parse(text)
    actual = TrafficSplit.parse(dealt_as or text)
    arms = random.choice(len(split.weights), users, p=list(map(actual.share, split.weights)))
    rates = random.beta(2, 12, users) * np.where(arms == 1, 1 + lift, 1)
    owner = np.repeat(np.arange(users), np.ceil(3 * random.pareto(tail, users)).astype(int))
    click = random.random(len(owner)) < rates[owner]
    lists = pl.DataFrame(
        {
            "visitor": owner,
            "arm": pl.Series(list(split.weights)).gather(arms[owner]),
            "click": click,
            "target": click & (random.random(len(owner)) < 0.3),
            "time": random.uniform(1.7e9, 1.701e9, len(owner)),
            "model_version": 1,
        }
    )
    return Experiment(lists, split)


def verdict(experiment):
    return experiment.report("click", 0.1)


def test_about_5_percent_of_experiments_with_equal_arms_report_a_difference():
    experiments = [simulate(seed, 2000) for seed in range(200)]
    reports = list(map(verdict, experiments))
    assert 5 <= sum(report.outcome == "difference" for report in reports) <= 15
    intervals = [report.arms[1].click.interval for report in reports]
    assert 183 <= sum(low < 2 / 14 < high for low, high in intervals) <= 197

    def differs_by_list(lists):
        table = lists.group_by("arm").agg(pl.col("click").sum(), other=(~pl.col("click")).sum())
        return stats.chi2_contingency(table.drop("arm").to_numpy()).pvalue < 0.05

    # These are logs on which taking lists for independent goes wrong.
    assert sum(differs_by_list(each.lists) for each in experiments) > 50


def test_a_planted_lift_of_10_percent_is_found():
    reports = [verdict(simulate(seed, 30_000, HALVES, 0.1, tail=2.5)) for seed in range(10)]
    lifts = [report.arms[1].click.lift for report in reports]
    assert all(lift.outcome == "better" for lift in lifts)
    assert np.mean([lift.value for lift in lifts]) == pytest.approx(0.1, abs=0.015)
    assert reports[0].verdict.startswith("staging is better than champion")


def test_the_users_that_a_report_asks_for_find_the_lift_four_times_in_five():
    pilot = verdict(simulate(0, 2000, HALVES, tail=3))
    needed = pilot.arms[1].click.lift.users_needed
    assert pilot.outcome == "too_early" and f"{needed:,} users" in pilot.verdict
    outcomes = [verdict(simulate(seed, needed, HALVES, 0.1, 3)).outcome for seed in range(50)]
    assert 32 <= outcomes.count("difference") <= 47
    assert verdict(simulate(1, 2 * needed, HALVES, tail=3)).outcome == "no_difference"


@pytest.mark.parametrize("users", [1, 2, 30, 200])
def test_a_few_users_are_too_few_whatever_they_did(users):
    report = verdict(simulate(0, users, lift=5))
    assert report.outcome == "too_early" and "too early to tell" in report.verdict
    assert "null" not in report.arms[0].click.model_dump_json(exclude={"lift"})


def test_an_arm_that_nobody_clicks_is_worse():
    assert verdict(simulate(0, 3000, HALVES, lift=-1)).arms[1].click.lift.outcome == "worse"


def test_a_wrong_ratio_voids_even_a_large_lift():
    report = verdict(simulate(0, 10_000, lift=1, dealt_as="champion=92,staging=8"))
    assert report.outcome == "ratio_mismatch" and not report.ratio_check.passed


def test_a_crawler_does_not_hide_a_lift():
    honest = simulate(0, 30_000, HALVES, 0.1, tail=2.5)
    crawler = honest.lists.filter(arm="staging", click=False).sample(50_000, with_replacement=True)
    crawler = crawler.with_columns(visitor=pl.lit(-1, pl.Int64))
    report = verdict(Experiment(pl.concat([honest.lists, crawler]), honest.split))
    assert report.arms[1].click.lift.outcome == "better" and report.capped_users >= 1


def test_the_variance_is_that_of_leaving_out_each_user_in_turn():
    random = np.random.default_rng(0)
    lists = random.integers(1, 30, 40).astype(float)
    hits = np.floor(lists * random.random(40))
    without = [np.delete(hits, n).sum() / np.delete(lists, n).sum() for n in range(40)]
    rate = ClusteredRate.of(lists, hits)
    assert rate.variance == pytest.approx(sum((each - rate.value) ** 2 for each in without))


@pytest.mark.parametrize("hits", [0, 3, 400, 1000])
def test_with_one_list_a_user_the_interval_is_wilsons(hits):
    rate = ClusteredRate.of(np.ones(1000), (np.arange(1000) < hits).astype(float))
    wilson = stats.binomtest(hits, 1000).proportion_ci(method="wilson")
    assert rate.interval() == pytest.approx(tuple(wilson), rel=0.01, abs=1e-9)


def test_lists_under_other_weights_or_names_are_another_experiment():
    rows = [(None, None), ("spring", HALVES), (None, HALVES), (None, NINETY_TEN), (None, None)]
    lists = pl.DataFrame(rows, ["experiment", "split"], orient="row").with_row_index("shown")
    lists = lists.with_columns(visitor=pl.lit("u"))
    assert Experiment.newest(lists).lists["shown"].to_list() == [3]
    assert Experiment.newest(lists, "spring").lists["shown"].to_list() == [1]
    assert Experiment.newest(lists.head(1)).split is None
    with pytest.raises(InputError, match="Did you mean 'spring'"):
        Experiment.newest(lists, "sprung")
