"""`seqrec run`, and a command for each stage with the same flags."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from seqrec.cli.common import (
    DataOption,
    JsonOption,
    NoPromoteOption,
    QuietOption,
    RayOption,
    RecipeArgument,
    SettingsOption,
    StoreOption,
    print_json,
    print_table,
    read_pair,
    read_settings,
)
from seqrec.errors import SeqrecError

NameOption = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="The model's name. Default: the recipe's, or demo."),
]
WorkersOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="Processes that train. Default: one for each GPU, or 1."),
]
DeviceOption = Annotated[str, typer.Option(metavar="auto|cpu|0,1", help="The CPU, or these GPUs.")]

_COMMANDS = {
    "run": "Run all five stages, reusing what has not changed.",
    "ingest": "Stage 1: read the data, and start a run.",
    "preprocess": "Stage 2: split the data and prepare it for training.",
    "train": "Stage 3: train the model.",
    "evaluate": "Stage 4: score the model beside the baselines.",
    "register": "Stage 5: register a numbered version, and promote it if it passed the gate.",
}


def add_commands(app: typer.Typer) -> None:
    for name, summary in _COMMANDS.items():
        app.command(name, help=summary)(_command(only=None if name == "run" else name))


def _command(only: str | None) -> Callable[..., None]:
    """The command for one stage, or for all five."""

    def command(
        recipe: RecipeArgument = None,
        data: DataOption = None,
        store: StoreOption = None,
        name: NameOption = None,
        run_id: Annotated[
            str | None, typer.Option(metavar="ID", help="The run to start or to continue.")
        ] = None,
        settings: SettingsOption = None,
        no_promote: NoPromoteOption = False,
        fail_if_held: Annotated[
            bool, typer.Option("--fail-if-held", help="Exit with 1 if the version is held.")
        ] = False,
        publish: Annotated[
            str | None,
            typer.Option(metavar="URI", help="Then write the champion's lists for everyone here."),
        ] = None,
        publish_options: Annotated[
            list[str] | None,
            typer.Option("--publish-option", metavar="KEY=VALUE", help="Like k=20. Repeatable."),
        ] = None,
        keep: Annotated[
            int | None,
            typer.Option(metavar="N", help="Then prune the model to N versions, and clean up."),
        ] = None,
        workers: WorkersOption = None,
        device: DeviceOption = "auto",
        ray: RayOption = None,
        partitions: Annotated[
            int | None,
            typer.Option(metavar="N", help="Cut the work on data into at least N partitions."),
        ] = None,
        metrics_port: Annotated[
            int | None, typer.Option(metavar="PORT", help="Serve metrics here during training.")
        ] = None,
        pushgateway: Annotated[
            str | None,
            typer.Option(
                metavar="URL", help="Push each stage's outcome. Default: $SEQREC_PUSHGATEWAY."
            ),
        ] = None,
        profile: Annotated[
            bool, typer.Option("--profile", help="Write a trace, and show where the time went.")
        ] = False,
        as_json: JsonOption = False,
        quiet: QuietOption = False,
    ) -> None:
        ask_for_huge_pages()
        from seqrec.engine.distributed.group import torchrun_number
        from seqrec.serving.publishing import Publication
        from seqrec.stages.post_run import PostRunActions
        from seqrec.stages.run.context import Request
        from seqrec.stages.run.resources import Resources
        from seqrec.stages.runner import run_stages
        from seqrec.telemetry.console import messages

        request = Request(recipe, data, store, name, run_id, read_settings(settings), no_promote)
        options = dict(read_pair(text, "--publish-option") for text in publish_options or [])
        actions = PostRunActions(Publication.of(publish, options), keep)
        resources = Resources(workers, device, metrics_port, pushgateway, profile, ray, partitions)
        with messages(quiet):
            result = run_stages(request, resources, only, actions)
        if torchrun_number("RANK") != 0:
            return
        if as_json:
            print_json(result)
        else:
            _print_result(result, only)
        if fail_if_held and result.get("held"):
            raise SeqrecError(f"The run made no new champion. {result['reason']}")

    return command


def ask_for_huge_pages() -> None:
    """Make large tensors several times as fast to allocate. Torch reads the setting only once."""
    with suppress(OSError):
        if "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def _print_result(result: dict[str, Any], only: str | None) -> None:
    if "profile" in result:
        from seqrec.stages.run.profiling import format_profile

        print(format_profile(result["profile"]))
    if "verdict" in result:
        if test := result["metrics"]["test"]:
            shown = [metric for metric in test if metric.endswith("@10") or "@" not in metric]
            rows = {"model": test, **result["variants"], **result["baselines"]}
            print()
            print_table(["test", *shown], ([n, *map(m.get, shown)] for n, m in rows.items()))
        if warning := (result["measured"] or {}).get("warning"):
            print(f"\nMost of the held-out data could not be measured. {warning}")
        print(f"\n{result['verdict']['headline']} {result['verdict']['detail']}")
        for finding in result["findings"]:
            print(finding)
        print(f"Report: {result['report']}")
    if "version" in result:
        print(f"Model: {result['model']}@{result['version']}. {result['reason']}")
    elif only:
        if "gate" in result:
            print(" ".join(["Gate:", *(result["gate"]["reasons"] or ["passed."])]))
        print(f"Finished {only} of the run {result['run_id']}")
