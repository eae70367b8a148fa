"""`seqrec experiments`: how the arms of a server's split have done."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from seqrec.cli.common import JsonOption, StoreOption, open_store, print_json, print_table
from seqrec.errors import InputError

if TYPE_CHECKING:
    from seqrec.serving.experiments.results import ArmRate, ExperimentReport
    from seqrec.store.backends.storage import Storage

app = typer.Typer(help="Measure the arms of `seqrec serve --split`.", no_args_is_help=True)


@app.command()
def report(
    model: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Default: the store's only model.")
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the last that was served.")
    ] = None,
    metric: Annotated[
        Literal["click", "target"], typer.Option(help="The rate that the verdict goes by.")
    ] = "click",
    target: Annotated[
        str | None,
        typer.Option(metavar="TYPES", help="Like purchase. Default: data.target_events, or all."),
    ] = None,
    min_lift: Annotated[
        float, typer.Option(metavar="SHARE", help="The smallest lift that should not be missed.")
    ] = 0.1,
    window: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long a list earns events without a list_id."),
    ] = "1d",
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only the lists from then on.")
    ] = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the rates: .png, .svg or .pdf.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give each arm's click and target rates, check the split's ratio, and compare the arms."""
    from seqrec.serving.experiments.loading import load_experiment
    from seqrec.settings import duration_seconds
    from seqrec.tables.parsing.times import parse_time
    from seqrec.tables.writing import check_output

    seconds = duration_seconds(window)
    if not seconds:
        raise InputError(f"--window cannot be '{window}'. Give a duration like 30m or 1d.")
    if not 1e-4 <= min_lift <= 1:
        raise InputError("--min-lift is a share from 0.0001 to 1. For 5%, give 0.05.")
    storage = open_store(store)
    if plot is not None:
        from seqrec.serving.experiments.plot import plot_format, write_plot

        plot_format(plot)
        check_output(plot, {}, storage)
    name = model.partition("@")[0] if model else _only_model(storage)
    start = None if since is None else parse_time(since)
    found = load_experiment(storage, name, experiment, start, seconds, target)
    result = found.report(metric, min_lift)
    if plot is not None:
        write_plot(found, result, plot)
    if as_json:
        print_json({"model": name, **result.model_dump(), "plot": plot})
    else:
        _print_report(name, result)
        print(f"Plot: {plot}" if plot else "For a plot, add --plot FILE.png.")


def _only_model(storage: "Storage") -> str:
    from seqrec.store.registry import Registry

    names = Registry(storage).names()
    if len(names) != 1:
        known = ", ".join(names) or "none"
        raise InputError(f"Name the model. The store {storage.uri()} has: {known}.")
    return names[0]


def _print_report(model: str, result: "ExperimentReport") -> None:
    from seqrec.serving.experiments.results import METRICS

    subject = ", ".join(filter(None, (model, result.experiment, result.split)))
    print(f"{subject}: {result.start} to {result.end}\n")
    rows = [
        [arm.arm, ",".join(map(str, arm.versions)) or None, f"{arm.users:,}", f"{arm.lists:,}"]
        for arm in result.arms
    ]
    print_table(["arm", "versions", "users", "lists"], rows)
    for metric in METRICS:
        print()
        rows = [[arm.arm, *_rate_cells(arm.rate_of(metric))] for arm in result.arms]
        print_table(["arm", f"{metric} rate (95%)", "lift", "outcome"], rows)
    print()
    if result.capped_users:
        print(f"{result.capped_users:,} user(s) had far more lists than the rest, and count less.")
    if check := result.ratio_check:
        finding = "is as planned" if check.passed else "is NOT as planned"
        print(f"The ratio of users {finding} (p = {check.p_value:.2g}).")
    print(result.verdict)


def _rate_cells(rate: "ArmRate | None") -> list[str | None]:
    if rate is None:
        return [None, None, None]
    low, high = rate.interval
    estimate = f"{rate.rate:.2%} ({low:.2%} to {high:.2%})"
    if rate.lift is None:
        return [estimate, None, None]
    return [estimate, str(rate.lift), rate.lift.outcome.replace("_", " ")]
