from typing import NamedTuple

from components import component


@component
def ingest(
    recipe: str,
    data: str,
    store: str,
    name: str,
    settings: str,
    no_promote: str,
    publish: str,
    publish_options: str,
    keep: str,
    run_id: str,
    pipeline_run_id: str,
    image: str,
    launcher: str,
    workers: str,
    worker_cpus: str,
    worker_memory: str,
    worker_gpus: str,
    worker_scratch: str,
    cpus: str,
    memory: str,
    gpus: str,
    scratch: str,
    job: str,
    ray: str,
    s3_secret: str,
    pull_secret: str,
) -> NamedTuple(
    "Started",
    run_id=str,
    image=str,
    placement=str,
    train_cpus=str,
    train_memory=str,
    train_gpus=str,
):
    """Check the parameters, pin the image and read the data."""
    parameters = dict(locals())
    from seqrec.stages import steps

    return steps.ingest(**parameters)
