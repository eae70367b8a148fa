from kfp.dsl import Model, Output

from components import component


@component
def register(
    store: str,
    run_id: str,
    publish: str,
    publish_options: str,
    keep: str,
    ray: str,
    model: Output[Model],
):
    """Register the model as a numbered version, publish the champion's lists, and clean up."""
    parameters = dict(locals())
    from seqrec.stages import steps

    steps.register(**parameters)
