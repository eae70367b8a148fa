from components import component


@component
def preprocess(store: str, run_id: str, placement: str):
    """Split the data and prepare it for training."""
    from seqrec.stages import steps

    steps.preprocess(store, run_id, placement)
