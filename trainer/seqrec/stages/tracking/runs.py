"""What MLflow gets of one version: a run with its recipe, figures and report, and a `pyfunc`.

All of it comes from the registered model, which names no user, and none from the users artifact.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import mlflow
from markupsafe import escape
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from seqrec.contracts import Json
from seqrec.errors import Damaged
from seqrec.stages.evaluation.results import METRICS, MODEL, REPORT, EvaluationResult
from seqrec.stages.results import TRAINING, Lineage, TrainResult
from seqrec.store.artifacts import find_artifact, open_artifact
from seqrec.store.backends.storage import Storage
from seqrec.store.registry import ResolvedVersion
from seqrec.version import __version__

VERSION_TAG = "seqrec.version"
ARTIFACT_TAG = "seqrec.artifact"

_WITHHELD = "(withheld)"
_PYFUNC_FOLDER = "model"
# Stored in each model in MLflow, so the module cannot move.
_LOADER_MODULE = "seqrec.serving.pyfunc"
_PYFUNC_PARAMS = [ParamSpec("k", "long", 10), ParamSpec("new_only", "boolean", False)]


class VersionRun:
    """The MLflow run that stands for one of our versions."""

    def __init__(self, client: MlflowClient, storage: Storage, found: ResolvedVersion) -> None:
        self._client = client
        self._storage = storage
        self._found = found
        self._model = open_artifact(storage, found.version.model)
        self._result = EvaluationResult.model_validate_json(self._read(METRICS))
        self._milliseconds = int(datetime.fromisoformat(found.version.created).timestamp() * 1000)

    def register(self) -> str:
        """Log the run, register its `pyfunc`, and return MLflow's number for that version."""
        client = self._client
        run = self._open_run()
        if run.status != "FINISHED":
            self._log(run.run_id)
            client.set_terminated(run.run_id, end_time=self._milliseconds)
        source = f"{run.artifact_uri}/{_PYFUNC_FOLDER}"
        version = client.create_model_version(self._found.name, source, run.run_id, self._tags())
        return str(version.version)

    def _open_run(self) -> Any:
        """The run that an interrupted call began, or else a new one."""
        client = self._client
        found = self._found
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or found.name
        existing = client.get_experiment_by_name(name)
        experiment = existing.experiment_id if existing else client.create_experiment(name)
        same = (
            f"tags.`{ARTIFACT_TAG}` = '{self._model.key}' and "
            f"tags.`{VERSION_TAG}` = '{found.number}'"
        )
        if begun := client.search_runs([experiment], same, max_results=1):
            return begun[0].info
        title = f"{found.name}@{found.number}"
        return client.create_run(experiment, self._milliseconds, self._tags(), title).info

    def _tags(self) -> dict[str, str]:
        version = self._found.version
        return {
            VERSION_TAG: str(self._found.number),
            ARTIFACT_TAG: version.model,
            "seqrec.run_id": version.run_id,
            "seqrec.verdict": self._result.verdict.outcome,
            "seqrec.gate": "passed" if self._result.gate.passed else "held",
            "seqrec.reason": version.reason,
        }

    def _log(self, run_id: str) -> None:
        recipe = self._model.summary["recipe"]
        report = self._read(REPORT).decode()
        params = []
        for key, value in recipe.items():
            if _may_name_users(key, value):
                report = report.replace(escape(str(value)), _WITHHELD)
                value = _WITHHELD
            params.append(Param(key, str(value)))
        metrics = [
            Metric(_metric_key(key), value, self._milliseconds, step)
            for key, value, step in self._figures()
        ]
        self._client.log_batch(run_id, metrics, params)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / REPORT).write_text(report, encoding="utf-8")
            verdict = self._result.model_dump_json(include={"verdict", "gate"}, indent=2)
            (folder / "verdict.json").write_text(verdict, encoding="utf-8")
            self._save_pyfunc(folder / _PYFUNC_FOLDER)
            self._client.log_artifacts(run_id, scratch)

    def _figures(self) -> Iterator[tuple[str, float, int]]:
        """Each figure's name, value and step. A curve's steps are its epochs."""
        for split in ("valid", "test"):
            figures = getattr(self._result, split)
            for predictor, metrics in figures.metrics.items() if figures else ():
                yield from _named(split if predictor == MODEL else f"{split}/{predictor}", metrics)
        trained = self._training()
        phases = {"fit": trained.fit, "refit": trained.refit} if trained else {}
        for phase, history in phases.items():
            for each in history.epochs if history else ():
                yield f"{phase}/loss", each.loss, each.epoch
                yield from _named(f"{phase}/valid", each.valid or {}, each.epoch)

    def _training(self) -> TrainResult | None:
        if stored := self._model.read(TRAINING):
            return TrainResult.model_validate_json(stored)
        # An older model has no such file, and gc may have removed what its train stage made.
        trained = find_artifact(self._storage, Lineage.of(self._model).artifacts["train"])
        return TrainResult.of(trained) if trained else None

    def _save_pyfunc(self, folder: Path) -> None:
        """A pointer into the store, so that `forget` reaches every history that it answers from."""
        found = self._found
        pointer: Json = {
            "store": self._storage.uri(),
            "model": f"{found.name}@{found.number}",
            "artifact": self._model.key,
        }
        mlflow.pyfunc.save_model(
            folder,
            loader_module=_LOADER_MODULE,
            model_config=pointer,
            signature=ModelSignature(params=ParamSchema(_PYFUNC_PARAMS)),
            pip_requirements=[f"seqrec>={__version__}"],
        )

    def _read(self, name: str) -> bytes:
        content = self._model.read(name)
        if content is None:
            raise Damaged(f"{self._model.uri(name)} is missing. Restore it from a copy.")
        return content


def _may_name_users(key: str, value: object) -> bool:
    """Whether a setting is a filter or a query, or a location that may have one in it."""
    if value is None or not key.startswith("data."):
        return False
    return key.endswith(("where", "query")) or "=" in str(value)


def _named(
    prefix: str, metrics: Mapping[str, float], step: int = 0
) -> Iterator[tuple[str, float, int]]:
    return ((f"{prefix}/{name}", value, step) for name, value in metrics.items())


def _metric_key(name: str) -> str:
    """`ndcg@10` as `ndcg_at_10`, since MLflow allows few signs in a name."""
    return re.sub(r"[^\w/-]", "_", name.replace("@", "_at_"))
