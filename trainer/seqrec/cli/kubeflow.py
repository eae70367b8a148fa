"""`seqrec submit`, and the options that it shares with `seqrec schedule`."""

import os
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from seqrec.cli.common import (
    JsonOption,
    NoPromoteOption,
    SettingsOption,
    print_json,
    read_pair,
    read_settings,
)
from seqrec.errors import InputError, SeqrecError

if TYPE_CHECKING:
    from seqrec.launch.kubernetes.kubeflow import Kubeflow

Text = str | None
RecipeArgument = Annotated[
    Text, typer.Argument(metavar="RECIPE", help="A built-in name or a file in a bucket.")
]
DataOption = Annotated[
    Text, typer.Option(metavar="URI", help="In a bucket or a database. Default: the demo.")
]
SharedStoreOption = Annotated[
    Text, typer.Option(metavar="URI", help="In S3. Default: $SEQREC_STORE, then the pipeline's.")
]
NameOption = Annotated[Text, typer.Option(metavar="MODEL", help="The model's name.")]
ImageOption = Annotated[Text, typer.Option(metavar="NAME", help="Default: the pipeline's.")]
WorkersOption = Annotated[Text, typer.Option(metavar="MIN:MAX", help="Worker pods.")]
ParametersOption = Annotated[
    list[str] | None,
    typer.Option("--param", metavar="KEY=VALUE", help="Any parameter of the pipeline. Repeatable."),
]
PipelineOption = Annotated[
    Text, typer.Option(metavar="FILE", help="Default: pipelines/seqrec.yaml, then the built-in.")
]
EndpointOption = Annotated[
    Text, typer.Option(metavar="URL", envvar="KF_PIPELINES_ENDPOINT", help="Kubeflow Pipelines.")
]
NamespaceOption = Annotated[Text, typer.Option(metavar="NAME", help="Your namespace.")]
TokenOption = Annotated[
    Text, typer.Option("--token", envvar="SEQREC_KFP_TOKEN", help="For multi-user Kubeflow.")
]
AccountOption = Annotated[Text, typer.Option(metavar="NAME", help="The account of the stages.")]
ExperimentOption = Annotated[str, typer.Option(metavar="NAME", help="KFP's experiment.")]


def connect(endpoint: Text, namespace: Text, token: Text, experiment: str = "seqrec") -> "Kubeflow":
    """The client of Kubeflow Pipelines."""
    if find_spec("kfp") is None:
        raise InputError("This needs seqrec's kubernetes extra. Run `pip install '.[kubernetes]'`.")
    from seqrec.launch.kubernetes.kubeflow import Kubeflow

    return Kubeflow(endpoint, namespace, token, experiment)


def merge_parameters(
    earlier: dict[str, str] | None,
    settings: list[str] | None,
    more: list[str] | None,
    **flags: Text,
) -> dict[str, str]:
    """The flags on top of the parameters of an earlier run or schedule, if there is one."""
    from seqrec.launch.kubernetes.placement import read_pairs, write_pairs

    if earlier is None and flags["store"] is None:
        flags["store"] = os.environ.get("SEQREC_STORE") or None
    values = (earlier or {}) | dict(read_pair(text, "--param") for text in more or [])
    values |= {name: value for name, value in flags.items() if value is not None}
    if settings:
        changed = read_settings(settings)
        values["settings"] = write_pairs(
            read_pairs(values.get("settings", ""), "settings") | changed
        )
    return values


def submit(
    recipe: RecipeArgument = None,
    data: DataOption = None,
    store: SharedStoreOption = None,
    name: NameOption = None,
    settings: SettingsOption = None,
    image: ImageOption = None,
    workers: WorkersOption = None,
    parameters: ParametersOption = None,
    no_promote: NoPromoteOption = False,
    resume: Annotated[Text, typer.Option(metavar="RUN_ID", help="Go on with this run.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and fail if the run does.")] = False,
    pipeline: PipelineOption = None,
    endpoint: EndpointOption = None,
    namespace: NamespaceOption = None,
    token: TokenOption = None,
    service_account: AccountOption = None,
    experiment: ExperimentOption = "seqrec",
    as_json: JsonOption = False,
) -> None:
    """Run the five stages as a Kubeflow pipeline."""
    kubeflow = connect(endpoint, namespace, token, experiment)
    from seqrec.launch.kubernetes.pipeline import Pipeline
    from seqrec.telemetry.console import messages

    earlier = None if resume is None else kubeflow.parameters_of(resume)
    if resume is not None and earlier is None:
        print(f"Note: KFP has no run '{resume}', so only its id is passed on.", file=sys.stderr)
    flags = {"recipe": recipe, "data": data, "store": store, "name": name, "image": image}
    values = merge_parameters(earlier, settings, parameters, workers=workers, **flags)
    if no_promote:
        values["no_promote"] = "true"
    if resume is not None:
        values["run_id"] = values.get("run_id") or resume
    started = kubeflow.submit(Pipeline(pipeline), values, service_account)
    run_id = values.get("run_id") or started
    with messages(quiet=False):
        state = kubeflow.wait(started) if wait else "SUBMITTED"
    if as_json:
        print_json({"run_id": run_id, "pipeline_run_id": started, "state": state})
    else:
        print(f"Run {run_id}: {state.lower()}")
    if state not in ("SUBMITTED", "SUCCEEDED"):
        raise SeqrecError(
            f"The run did not succeed. `seqrec runs show {run_id}` has the cause, and "
            f"`seqrec submit --resume {started}` goes on."
        )
