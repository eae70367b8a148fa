"""The `seqrec` command."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from seqrec.cli import (
    backtest,
    doctor,
    experiments,
    housekeeping,
    kubeflow,
    models,
    predict,
    recipes,
    recommend,
    runs,
    schedule,
    serve,
    stages,
    tune,
)
from seqrec.errors import InputError, SeqrecError
from seqrec.version import __version__

app = typer.Typer(
    help="An event log in; a trained, evaluated and registered recommender out.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
stages.add_commands(app)
app.command()(recommend.recommend)
app.command()(predict.predict)
app.command(cls=serve.ServeCommand)(serve.serve)
app.add_typer(experiments.app, name="experiments")
app.command()(recipes.recipes)
app.command()(tune.tune)
app.command()(backtest.backtest)
models.app.command()(housekeeping.prune)
app.add_typer(models.app, name="models")
app.add_typer(runs.app, name="runs")
app.add_typer(housekeeping.app, name="store")
app.command()(housekeeping.forget)
app.command()(kubeflow.submit)
app.add_typer(schedule.app, name="schedule")
app.command()(doctor.doctor)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"seqrec {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _refuse_undecodable(arguments: list[str]) -> None:
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise InputError(f"'{argument}' is not UTF-8. Type it again, or rename it.") from None


def main() -> None:
    # Torch makes a million lasting objects, which each collection would visit, also at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results hold users' ids, which the locale's encoding may not.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        _refuse_undecodable(sys.argv[1:])
        app(prog_name="seqrec")
    except (SeqrecError, OSError) as error:
        from seqrec.telemetry.console import fail

        sys.exit(fail(error))
