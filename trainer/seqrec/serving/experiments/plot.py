"""An experiment's plot: each arm's rates and lifts, as they stood over time."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from textwrap import fill

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from seqrec.errors import InputError
from seqrec.serving.experiments.analysis import Experiment
from seqrec.serving.experiments.results import METRICS, ArmResult, ExperimentReport, Metric
from seqrec.store.locations import locate

_FORMATS = ("png", "svg", "pdf")
_STEPS = 20
_TITLE_CHARACTERS = 115

# A time, an estimate, and the two ends of its interval.
_Point = tuple[float, float, float, float]
_ArmHistory = list[tuple[float, ArmResult]]


def plot_format(uri: str) -> str:
    """The format that a plot's name asks for."""
    suffix = Path(uri).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise InputError(
            f"The name of a plot has to end in .png, .svg or .pdf, and {uri} does not."
        )
    return suffix


def write_plot(experiment: Experiment, report: ExperimentReport, uri: str) -> None:
    """Draw a column for each metric: the rates above and, if there is a split, the lifts below."""
    histories = _arm_histories(experiment, report)
    figure = Figure(figsize=(11, 7), layout="constrained")
    figure.suptitle(fill(report.verdict, _TITLE_CHARACTERS))
    figure.supxlabel("Time of the lists (UTC). The bands are 95% intervals.", fontsize="medium")
    rows = 2 if experiment.split else 1
    grid = figure.subplots(rows, len(METRICS), sharex=True, squeeze=False)
    for metric, column in zip(METRICS, grid.T, strict=True):
        rates = {arm: _rates(history, metric) for arm, history in histories.items()}
        _draw(column[0], f"{metric.capitalize()} rate so far", rates)
        if experiment.split:
            lifts = {arm: _lifts(history, metric) for arm, history in histories.items()}
            _draw(column[1], f"Lift in the {metric} rate over {experiment.split.control}", lifts)
            column[1].axhline(0, color="C0", linewidth=1)
    grid[0, 0].legend()
    with locate(uri).writing() as draft:
        figure.savefig(draft, format=plot_format(uri))


def _arm_histories(experiment: Experiment, report: ExperimentReport) -> dict[str, _ArmHistory]:
    """Each arm's result from the lists until each of some times, between which as many lie."""
    histories: dict[str, _ArmHistory] = {arm.arm: [] for arm in report.arms}
    shares = np.linspace(0, 1, _STEPS + 1)[1:]
    for until in np.unique(np.quantile(experiment.lists["time"].to_numpy(), shares)):
        so_far = Experiment(experiment.lists.filter(pl.col("time") <= until), experiment.split)
        for arm in so_far.report(report.metric, report.min_lift).arms:
            histories[arm.arm].append((date2num(datetime.fromtimestamp(until, UTC)), arm))
    return histories


def _rates(history: _ArmHistory, metric: Metric) -> list[_Point]:
    rates = ((time, arm.rate_of(metric)) for time, arm in history)
    return [(time, rate.rate, *rate.interval) for time, rate in rates if rate]


def _lifts(history: _ArmHistory, metric: Metric) -> list[_Point]:
    rates = ((time, arm.rate_of(metric)) for time, arm in history)
    return [(time, r.lift.value, *r.lift.interval) for time, r in rates if r and r.lift]


def _draw(axes: Axes, title: str, lines: Mapping[str, Sequence[_Point]]) -> None:
    axes.set_title(title)
    for number, (arm, points) in enumerate(lines.items()):
        if not points:
            continue
        colour = f"C{number}"
        times, values, lows, highs = np.array(points).T
        axes.plot(times, values, color=colour, marker=".", label=arm)
        axes.fill_between(times, lows, highs, color=colour, alpha=0.15, linewidth=0)
        axes.vlines(times[-1], lows[-1], highs[-1], color=colour)
    if not any(lines.values()):
        axes.text(0.5, 0.6, "Too few users to compare", ha="center", transform=axes.transAxes)
    locator = AutoDateLocator(tz=UTC, minticks=3, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=UTC))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
