"""The Kubeflow pipeline. `make pipeline` compiles it to seqrec.yaml.

Every parameter is a string, because `kfp recurring-run create` sends nothing else.
"""

import argparse
import sys
from pathlib import Path

from kfp import compiler, dsl, kubernetes

sys.path.insert(0, str(Path(__file__).parents[1]))

from components.evaluate import evaluate
from components.ingest import ingest
from components.preprocess import preprocess
from components.register import register
from components.report import report
from components.train import train

MLFLOW_KEYS = (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "MLFLOW_EXPERIMENT_NAME",
)
S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
RAY_KEYS = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")
DATA_SECRET_PATH = "/var/run/secrets/seqrec-data"
# Argo counts this from a step's first attempt, and ends any later attempt when it has passed. It
# cannot follow the job's deadline_minutes, which is a parameter, so it outlasts any of them.
RETRY_WINDOW = f"{365 * 24}h"


def build(default_image: str, default_store: str):
    """The five stages in a row, inside an exit handler that reports how they ended."""

    @dsl.pipeline(name="seqrec", description="From an event log to a registered recommender.")
    def seqrec(
        recipe: str = "",
        data: str = "",
        store: str = default_store,
        name: str = "",
        settings: str = "",
        no_promote: str = "",
        publish: str = "",
        publish_options: str = "",
        keep: str = "",
        run_id: str = "",
        image: str = default_image,
        launcher: str = "auto",
        workers: str = "1:2",
        worker_cpus: str = "2",
        worker_memory: str = "4Gi",
        worker_gpus: str = "0",
        worker_scratch: str = "5Gi",
        cpus: str = "2",
        memory: str = "4Gi",
        gpus: str = "0",
        scratch: str = "5Gi",
        job: str = "",
        ray: str = "",
        s3_secret: str = "seqrec-s3",
        pull_secret: str = "seqrec-registry",
        data_secret: str = "seqrec-data",
    ):
        parameters = {
            key: value for key, value in locals().items() if key in ingest.required_inputs
        }
        # The placeholder is resolved only where it is a whole argument.
        parameters["pipeline_run_id"] = dsl.PIPELINE_JOB_ID_PLACEHOLDER

        def place(task, task_image, task_cpus, task_memory, task_gpus=None, retries=2):
            # KFP's cache knows only the arguments, and would skip a night's new data.
            task.set_caching_options(False).set_container_image(task_image)
            task.set_cpu_request(task_cpus).set_cpu_limit(task_cpus)
            task.set_memory_request(task_memory).set_memory_limit(task_memory)
            sizes = [task_cpus, task_memory, task_gpus]
            task.register_pipeline_channels(
                [s for s in sizes if isinstance(s, dsl.pipeline_channel.PipelineChannel)]
            )
            if task_gpus is not None:
                task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(task_gpus)
            if retries:
                # Safe, since a stage that is repeated finds its own result or checkpoint.
                # With a `policy`, KFP 2.17 and older would refuse the pipeline.
                task.set_retry(
                    retries,
                    backoff_duration="10s",
                    backoff_factor=3,
                    backoff_max_duration=RETRY_WINDOW,
                )
            kubernetes.set_image_pull_secrets(task, [pull_secret])
            # Under their own names, they would also steer the uploads of KFP's launcher.
            renamed = {key: f"SEQREC_{key}" for key in S3_KEYS}
            kubernetes.use_secret_as_env(task, s3_secret, renamed, optional=True)
            # As files, since a catalogue's or a cloud's settings have too many names to list.
            kubernetes.use_secret_as_volume(task, data_secret, DATA_SECRET_PATH, optional=True)
            token = {key: key for key in RAY_KEYS}
            kubernetes.use_secret_as_env(task, "seqrec-ray", token, optional=True)
            gateway = {"SEQREC_PUSHGATEWAY": "SEQREC_PUSHGATEWAY"}
            kubernetes.use_config_map_as_env(task, "seqrec-monitoring", gateway, optional=True)
            kubernetes.use_field_path_as_env(task, "SEQREC_POD", "metadata.name")
            kubernetes.add_pod_label(task, "app.kubernetes.io/name", "seqrec")
            return task

        handler_keys = ("recipe", "data", "store", "name", "run_id", "pipeline_run_id")
        exit_handler = place(
            report(**{key: parameters[key] for key in handler_keys}),
            image,
            "500m",
            "1Gi",
            retries=0,
        )
        with dsl.ExitHandler(exit_handler, name="stages"):
            started = place(ingest(**parameters), image, cpus, memory).outputs
            run = {"store": store, "run_id": started["run_id"]}
            pinned = started["image"]
            placement = started["placement"]

            prepared = place(preprocess(**run, placement=placement), pinned, cpus, memory)
            sizes = (started[f"train_{size}"] for size in ("cpus", "memory", "gpus"))
            trained = place(train(**run, placement=placement), pinned, *sizes).after(prepared)
            kubernetes.add_pod_label(trained, "seqrec/metrics", "true")
            scored = place(evaluate(**run, placement=placement), pinned, cpus, memory, gpus)
            last = register(
                **run, publish=publish, publish_options=publish_options, keep=keep, ray=ray
            )
            place(last, pinned, cpus, memory).after(scored.after(trained))
            tracker = {key: key for key in MLFLOW_KEYS}
            kubernetes.use_secret_as_env(last, "seqrec-mlflow", tracker, optional=True)

    return seqrec


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compile the pipeline with these defaults.")
    parser.add_argument("--image", default="seqrec:latest")
    parser.add_argument("--store", default="s3://seqrec")
    parser.add_argument("--output", default=str(Path(__file__).with_suffix(".yaml")))
    flags = parser.parse_args()
    if not flags.store.startswith("s3://"):
        parser.error(f"Pods cannot share the store '{flags.store}'. Name one in S3.")
    compiler.Compiler().compile(build(flags.image, flags.store), flags.output)
