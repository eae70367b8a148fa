from kfp.dsl import Model, Output

from components import component


@component
def register(store: str, run_id: str, model: Output[Model]):
    """Register the model as a numbered version."""
    from seqrec.stages import steps

    steps.register(store, run_id, model)
