from kfp.dsl import HTML, Metrics, Output

from components import component


@component
def evaluate(
    store: str, run_id: str, placement: str, metrics: Output[Metrics], report: Output[HTML]
):
    """Score the model beside the baselines."""
    from seqrec.stages import steps

    steps.evaluate(store, run_id, placement, metrics, report)
