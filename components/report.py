from kfp.dsl import PipelineTaskFinalStatus

from components import component


@component
def report(
    recipe: str,
    data: str,
    store: str,
    name: str,
    run_id: str,
    pipeline_run_id: str,
    status: PipelineTaskFinalStatus,
):
    """The exit handler: tell the store and the Pushgateway how the run ended."""
    parameters = dict(locals())
    from seqrec.stages import steps

    steps.report(state=parameters.pop("status").state, **parameters)
